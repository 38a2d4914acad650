"""Output folders that Tensor2Tensor wrote."""

import gzip
import json
import shutil

import numpy as np
import pytest

import t2t_lite
from t2t_lite.runs import weights
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf


@pytest.fixture
def folder(shared, tmp_path):
    source = shared / "reference/models/transformer"
    (tmp_path / "run").mkdir()
    for path in source.iterdir():
        shutil.copyfile(path, tmp_path / "run" / path.name)
    return tmp_path / "run"


@pytest.mark.parametrize(("name", "count"), [("transformer", 1000), ("universal_transformer", 200)])
@pytest.mark.slow
def test_trained_runs_give_t2ts_translations(shared, name, count):
    """The whole test set is compared in benchmarks/speed.py."""
    run = shared / "reference/runs" / name
    text = gzip.decompress((shared / "data/multi30k/test_2016_flickr.en.gz").read_bytes()).decode()
    ours = t2t_lite.load(run).predict(text.splitlines()[:count])
    theirs = (run / "test.beam4.de").read_text("utf-8").splitlines()
    assert sum(a == b for a, b in zip(ours, theirs, strict=False)) >= 0.99 * count


def test_a_2018_checkpoint_with_optimizer_state_loads(shared):
    upstream = shared / "reference/upstream"
    predictor = t2t_lite.load(upstream / "transformer_test_ckpt", data_dir=upstream)
    stored = tf.train.load_variable(
        str(upstream / "transformer_test_ckpt"),
        "transformer/symbol_modality_8190_16/shared/weights_1",
    )
    np.testing.assert_array_equal(predictor.model.head.table.numpy()[512:1024], stored)
    assert predictor.logits({"inputs": [[5, 1]], "targets": [[7, 8, 1]]}).shape == (1, 3, 8190)
    with pytest.raises(UserError, match="--data_dir"):
        t2t_lite.load(upstream / "transformer_test_ckpt")


def test_flags_complete_a_bare_checkpoint_and_nothing_is_written(folder):
    overrides = "hidden_size=32,filter_size=48"
    expected = t2t_lite.load(folder).score(["1 2 3"], ["3 2 1"])
    for name in ("flags.txt", "hparams.json", "checkpoint"):
        (folder / name).unlink()
    before = sorted(folder.iterdir())
    with pytest.raises(UserError, match="--hparams_set"):
        t2t_lite.load(folder)
    with pytest.raises(UserError, match="--problem"):
        t2t_lite.load(folder, hparams_set="transformer_tiny")
    names = {"problem": "algorithmic_reverse_decimal40", "hparams_set": "transformer_tiny"}
    predictor = t2t_lite.load(folder / "model.ckpt-250", hparams=overrides, **names)
    assert predictor.score(["1 2 3"], ["3 2 1"]) == expected
    assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("num_decoder_layers=3", "missing: stacks/decoder/blocks/2"),
        ("num_encoder_layers=1", "left over: transformer/body/encoder/layer_1"),
        ("filter_size=50", r"ffn/layer/expand/kernel has the shape \(32, 48\)"),
    ],
)
def test_a_weight_that_does_not_fit_is_named(folder, overrides, message):
    with pytest.raises(UserError, match=message):
        t2t_lite.load(folder, hparams=overrides)


def test_t2ts_diagonal_neural_gpu_is_refused_with_the_reason(folder):
    (folder / "flags.txt").write_text("--model=diagonal_neural_gpu\n")
    with pytest.raises(UserError, match="first step"):
        t2t_lite.load(folder)


def test_a_feature_that_we_lack_is_refused_rather_than_ignored(folder):
    stored = json.loads((folder / "hparams.json").read_text())
    (folder / "hparams.json").write_text(json.dumps(stored | {"hard_attention_k": 2}))
    with pytest.raises(UserError, match="hard_attention_k"):
        t2t_lite.load(folder)


def test_optimizer_slots_are_passed_over(folder):
    prefix = folder / "model.ckpt-250"
    arrays = weights.read_arrays(prefix)
    slots = {f"training/{name}/Adafactor": array for name, array in arrays.items()}
    weights.write_arrays(prefix, arrays | slots | {"training/beta1_power": np.float32(1)})
    assert t2t_lite.load(folder).predict("6 4 0") == "0 4 6"
