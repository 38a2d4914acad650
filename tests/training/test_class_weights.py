import json
import re

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_class_weight
from toy_runs import arrays, history, largest_difference, train

import t2t_lite
from t2t_lite.data_generators.generation import generate
from t2t_lite.modalities import modalities_of
from t2t_lite.training import class_weights
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparams_lib import create_hparams
from t2t_lite.utils.tf_import import tf

LABELS = ["ham"] * 9 + ["spam"] * 2 + ["eggs"]
TEXTS = [f"line {i} of {name}" for i, name in enumerate(LABELS)]
FILES = {
    "classify_files": "text\tlabel\n" + "".join(map("{}\t{}\n".format, TEXTS, LABELS)),
    "tagging_files": "".join(f"word{i}\t{x}\n" + "\n" * (i % 2) for i, x in enumerate(LABELS)),
}
CLASSES = sorted(set(LABELS))
BALANCED = compute_class_weight("balanced", classes=np.array(CLASSES), y=LABELS)
PLAIN = {
    **{"hidden_size": 8, "filter_size": 8, "num_heads": 2, "num_hidden_layers": 1},
    **dict.fromkeys(["layer_prepostprocess_dropout", "attention_dropout", "relu_dropout"], 0),
    **{"label_smoothing": 0, "use_fixed_batch_size": True, "batch_size": 12, "optimizer": "sgd"},
    **{"learning_rate_schedule": "constant", "learning_rate_constant": 0.1},
}


def made(folder, name):
    (file := folder / "rows").write_text(FILES[name])
    options = {"train_file": file, "dev_file": file, "vocab_type": "character"}
    generate(name, folder, options=options, num_concurrent_processes=1)
    return folder


def resolved(folder, value, name="classify_files"):
    problem, text = registry.problem(name), class_weights.as_text({"class_weights": value})
    spec, hparams = problem.task_spec(made(folder, name)), create_hparams("basic_1", text)
    targets = modalities_of(spec, hparams, problem.get_feature_encoders(folder))["targets"]
    return class_weights.resolve(hparams.class_weights, targets, problem, str(folder))


@pytest.mark.parametrize("name", FILES)
def test_balanced_weights_are_scikit_learns(tmp_path, name):
    expected = dict(zip(CLASSES, BALANCED, strict=True))
    assert resolved(tmp_path, "balanced", name) == pytest.approx(expected)


def test_weights_go_by_order_or_by_name(tmp_path):
    by_order = ["[2,1,5]", "2,1,5", [2, 1, 5], np.array([2.0, 1, 5])]
    for value in [*by_order, "spam:5, eggs:2", {"spam": 5, "eggs": np.float32(2)}]:
        assert resolved(tmp_path, value) == {"eggs": 2, "ham": 1, "spam": 5}


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("balance", "takes balanced, a weight for each"),
        ("[1,2]", "lists 2 weights. The 3 classes are eggs, ham, spam"),
        ("[1,2,3,4,5]", "lists 5 weights"),
        ("spa:2", "no class. Did you mean"),
        ("ham:1,ham:2", "twice"),
        ("ham:-1", "above 0"),
        ("ham:nan", "above 0"),
    ],
)
def test_bad_weights_are_refused(tmp_path, value, message):
    with pytest.raises(UserError, match=message):
        resolved(tmp_path, value)


def test_text_has_no_classes(tmp_path, data):
    with pytest.raises(UserError, match="class_weights is for a label or tags"):
        train(tmp_path, data, hparams="class_weights=balanced")


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_the_loss_is_scikit_learns_however_the_batch_is_split(tmp_path, name):
    def run(folder, steps, **hparams):
        names = {"model": "transformer_encoder", "hparams_set": "transformer_test"}
        names |= {"problem": name, "data_dir": made(tmp_path, name), "schedule": "train"}
        hparams = {**PLAIN, "class_weights": "balanced", "batch_size": size, **hparams}
        t2t_lite.train(folder, **names, hparams=hparams, train_steps=steps, xla_compile=False)

    size = 12 if name == "classify_files" else 6
    whole, split, problem = tmp_path / "whole", tmp_path / "split", registry.problem(name)
    run(whole, 0)
    model, chances, right = t2t_lite.load(whole).model, [], []
    first = model.modalities["targets"].class_ids[0]
    for example in problem.dataset("eval", tmp_path).as_numpy_iterator():
        batch = {key: tf.constant(value[None], tf.int32) for key, value in example.items()}
        scored = example["targets"] >= first
        chances += list(softmax(model.logits(batch).numpy()[0, scored, first:].astype(float), 1))
        right += list(example["targets"][scored] - first)
    run(whole, 1)
    expected = log_loss(right, y_proba=chances, sample_weight=BALANCED[right])
    multiplier = model.spec.loss_multiplier
    assert history(whole)[0]["loss"] == pytest.approx(multiplier * expected, rel=1e-4)
    assert expected != pytest.approx(log_loss(right, y_proba=chances), rel=1e-2)
    stored = json.loads((whole / "training.json").read_text())["class_weights"]
    assert [stored[each] for each in CLASSES] == pytest.approx(BALANCED)
    unit = "examples" if name == "classify_files" else "tokens"
    assert re.search(rf"step 1: loss [\d.]+, [\d.,]+ {unit}/s", (whole / "train.log").read_text())

    run(split, 3, batch_size=size // 3, optimizer_multistep_accumulate_steps=3)
    assert largest_difference(arrays(split, under="model"), arrays(whole, under="model")) < 1e-5
