"""Metrics from plug-ins, and the problem's settings that evaluation and batching follow."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest

import t2t_lite
from t2t_lite.batching.shards import ShardBatches
from t2t_lite.data_generators import text_problems
from t2t_lite.data_generators.generation import generate
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparams_lib import create_hparams
from t2t_lite.utils.tf_import import tf

EXAMPLE = Path(__file__).parents[2] / "examples/own_metric"
TEXTS = ["a", "ab", "abc", "ba", "cab", "cc"]


class Echo(text_problems.Text2TextProblem):
    vocab_type = text_problems.VocabType.CHARACTER
    is_generate_per_split = True
    dataset_splits = [{"split": "train", "shards": 1}, {"split": "eval", "shards": 1}]
    dev_texts, settings = TEXTS, {}

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        texts = TEXTS * 50 if dataset_split == "train" else self.dev_texts
        return ({"inputs": text, "targets": text} for text in texts)

    def hparams(self, defaults, model_hparams):
        super().hparams(defaults, model_hparams)
        for name, value in self.settings.items():
            setattr(defaults, name, value)


def with_data(folder, **members):
    registry.register_problem(type("Echo", (Echo,), members))
    generate("echo", folder / "data")
    return registry.problem("echo")


def train(folder, hparams="", **settings):
    return t2t_lite.train(
        folder / "run",
        problem="echo",
        model="neural_gpu",
        hparams_set="neural_gpu",
        hparams="hidden_size=4,learning_rate_schedule=constant,learning_rate_constant=0," + hparams,
        data_dir=folder / "data",
        **{"xla_compile": False, "eval_text_metrics": "none", "eval_train_examples": 0} | settings,
    )


@pytest.mark.slow
def test_early_stopping_watches_a_usr_dirs_metric(tmp_path):
    with_data(tmp_path, eval_metrics=lambda self: ["first_id_accuracy"])
    result = train(
        tmp_path,
        usr_dir=EXAMPLE,
        train_steps=50,
        local_eval_frequency=1,
        eval_early_stopping_metric="worst_id_loss",
        eval_early_stopping_steps=2,
    )
    assert (result.stop_reason, result.step) == ("early_stopping", 3)
    assert json.loads((tmp_path / "run/best.json").read_text())["minimize"] is True
    predictor, worst, first = t2t_lite.load(tmp_path / "run"), [], []
    for ids in map(predictor.encode_source, TEXTS):
        [logits] = predictor.logits({"inputs": [ids], "targets": [ids]})
        worst.append(-tf.nn.log_softmax(logits).numpy()[range(len(ids)), ids].min())
        first.append(logits[0].argmax() == ids[0])
    row = result.metrics["eval"]
    assert row["worst_id_loss"] == pytest.approx(np.mean(worst), abs=1e-5)
    assert row["first_id_accuracy"] == np.mean(first)


@pytest.mark.slow
def test_a_t2t_problems_metric_functions_are_called(tmp_path, caplog):
    def own_log_probability(predictions, labels, weights_fn=None):
        assert (predictions.shape.rank, labels.shape.rank) == (5, 4)
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, predictions)
        return -losses, weights_fn(labels)

    def input_length(predictions, labels, **more):
        return tf.shape(more["features"]["inputs"])[1], 1.0

    def eval_metric_fns(self, model_hparams):
        own = {"own": own_log_probability, "input_length": input_length}
        return Echo.eval_metric_fns(self, model_hparams) | own

    with_data(tmp_path, eval_metric_fns=eval_metric_fns)
    row = train(tmp_path, train_steps=1, best_metric="own").metrics["eval"]
    assert row["own"] == pytest.approx(row["neg_log_perplexity"], abs=1e-5)
    assert row["input_length"] == pytest.approx(np.mean([len(text) + 1 for text in TEXTS]))
    assert "eval_metric_fns" not in (tmp_path / "run/train.log").read_text()


@pytest.mark.slow
def test_a_dev_line_of_30000_ids_is_refused_before_training_or_left_out(tmp_path):
    with_data(tmp_path, dev_texts=[*TEXTS, "a" * 29_999])
    with pytest.raises(UserError, match="30,000.*8,192.*eval_drop_long_sequences"):
        train(tmp_path, train_steps=1)
    assert not list((tmp_path / "run").glob("model.ckpt*"))
    row = train(tmp_path, "eval_drop_long_sequences=true", train_steps=0).metrics["eval"]
    assert (row["examples"], row["dropped_examples"]) == (6, 1)


def test_a_problems_batch_size_multiplier_multiplies_the_batch(tmp_path):
    def tokens_in_a_step(multiplier, batch_size):
        problem = with_data(tmp_path, settings={"batch_size_multiplier": multiplier})
        data, hparams = (
            str(tmp_path / "data"),
            create_hparams("basic_1", {"batch_size": batch_size}),
        )
        spec = problem.task_spec(data, hparams)
        batches = ShardBatches(problem, data, hparams, spec, seed=0, pack=True, xla=False)
        return next(batches.steps(batches.resumed([], "", 0, 0))).target_tokens

    assert tokens_in_a_step(1, 64) < tokens_in_a_step(2, 64) == tokens_in_a_step(1, 128)
    with pytest.raises(UserError, match="batch_size_multiplier"):
        create_hparams("basic_1", "batch_size_multiplier=2")


@pytest.mark.parametrize("value", [False, True])
def test_turning_stop_at_eos_off_is_warned_about(value, tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        type("Echo", (Echo,), {"settings": {"stop_at_eos": value}})().task_spec(tmp_path)
    assert ("force_decode_length" in caplog.text) is not value
