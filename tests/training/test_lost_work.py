"""Whatever stops a run from outside, its work is saved first and the cause is plain."""

import io
import os
import random
import resource
import shutil
import signal
import sys

import numpy as np
import pytest
from toy_runs import (
    EVALUATED,
    TOYS,
    arrays,
    flags,
    history,
    largest_difference,
    pairs,
    saved_steps,
    train,
    untimed,
)

import t2t_lite
from t2t_lite import Callback, UserError
from t2t_lite.data_generators.generation import generate
from t2t_lite.runs.folder import Lock
from t2t_lite.utils.tf_import import keras, tf

pytestmark = pytest.mark.slow


class At(Callback):
    def __init__(self, step, action, *arguments):
        self.step, self.action, self.arguments = step, action, arguments

    def on_step(self, step, loss):
        if step == self.step:
            self.action(*self.arguments)


def draws():
    values = random.random(), np.random.rand(), tf.random.uniform([]), keras.random.uniform([])
    return list(map(float, values))


def test_a_run_that_meets_every_stop_equals_an_unbroken_one(
    tmp_path, data, run_command, monkeypatch
):
    keras.utils.set_random_seed(5)
    expected_draws = [draws(), draws()]
    keras.utils.set_random_seed(5)
    first_draws = draws()
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(whole, data, **EVALUATED)
    assert [first_draws, draws()] == expected_draws  # The host's generators are left alone.

    # Ctrl-C through `tee`, which ends first.
    reader, writer = os.pipe()
    with monkeypatch.context() as patch, open(writer, "wb", buffering=0) as pipe:
        patch.setattr(sys, "stderr", io.TextIOWrapper(pipe, write_through=True))
        stops = [At(7, os.close, reader), At(7, signal.raise_signal, signal.SIGINT)]
        result = train(broken, data, **EVALUATED, callbacks=stops)
    assert (result.step, result.stop_reason, saved_steps(broken)) == (7, "SIGINT", [7])

    with pytest.raises(ZeroDivisionError):
        t2t_lite.train(broken, callbacks=[At(13, divmod, 1, 0)])
    assert saved_steps(broken) == [7, 10, 13]

    class SignalBeforeEvaluating(Callback):
        def on_checkpoint(self, step, path):
            signal.raise_signal(signal.SIGTERM)

    result = t2t_lite.train(broken, callbacks=[SignalBeforeEvaluating()])
    assert (result.step, result.stop_reason, set(result.metrics)) == (20, "SIGTERM", {"train"})
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler

    assert run_command("t2t-trainer", f"--output_dir={broken}").status == 0
    assert largest_difference(arrays(broken), arrays(whole)) == 0
    assert untimed(r for r in history(broken) if r["step"] not in (7, 13)) == untimed(
        history(whole)
    )


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_the_command_exits_with_the_signals_status(tmp_path, data, run_command, monkeypatch, name):
    number = signal.Signals[name]
    before = signal.signal(number, signal.SIG_DFL)  # The suite itself may run under nohup.
    monkeypatch.setattr("t2t_lite.training.reports.status", lambda *_: signal.raise_signal(number))
    monkeypatch.setattr("t2t_lite.training.reports.Reporter.report", lambda *_: None)
    outcome = run_command("t2t-trainer", *flags(tmp_path, data))
    signal.signal(number, before)
    assert (outcome.status, saved_steps(tmp_path)) == (128 + number, [1])
    assert f"{name}: step 1 is saved" in outcome.stderr


def test_sigterm_at_the_start_or_in_t2t_eval_leaves_no_scratch_file(
    tmp_path, data, run_command, monkeypatch
):
    def sigterm(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)

    run = tmp_path / "run"
    with monkeypatch.context() as patch:
        patch.setattr("t2t_lite.training.update.Updater.try_out", sigterm)
        assert run_command("t2t-trainer", *flags(run, data)).status == 143
    assert run_command("t2t-trainer", *flags(run, data, train_steps=0)).status == 0
    monkeypatch.setattr("t2t_lite.evaluation.evaluator.Evaluator._score", sigterm)
    outcome = run_command("t2t-eval", f"--output_dir={run}", f"--eval_per_example_dir={run}")
    assert (outcome.status, outcome.stdout) == (143, "")
    assert not [*run.glob("*incomplete*"), *run.glob("eval-*")]


def test_datagen_does_not_replace_the_data_of_a_running_trainer(tmp_path, data):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "train.tsv").write_text("a\tb\n" * 9)

    def make_again():
        generate("toy_text", copy, copy, overwrite=True, num_concurrent_processes=1)

    def is_refused():
        with pytest.raises(UserError, match="is reading the data of toy_text"):
            make_again()
        os.utime(copy / "toy_text-train-00000-of-00003", (1, 1))  # Touching it harms nothing.

    changes = {"train_steps": None, "train_epochs": 2, "callbacks": [At(1, is_refused)]}
    row = train(tmp_path / "run", copy, **changes).metrics["train"]
    assert row["target_tokens"] == 2 * sum(len(target) + 1 for _, target in pairs(200))
    make_again()


def overwritten_at(offset):
    def damage(path):
        with open(path, "r+b") as stream:
            stream.seek(offset)
            stream.write(b"zz")

    return damage


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("toy_words-train-00001-of-00003", os.remove),
        ("toy_words-train-00002-of-00003", overwritten_at(900)),
        ("vocab.toy_words", overwritten_at(12)),
    ],
    ids=["deleted", "damaged", "vocabulary"],
)
def test_data_that_changes_stops_the_run_once_it_is_saved(tmp_path, words_data, name, damage):
    copy, run = shutil.copytree(words_data, tmp_path / "data"), tmp_path / "run"
    changes = {"problem": "toy_words", "train_steps": 999, "local_eval_frequency": 50}
    with pytest.raises(UserError, match=f"{name} was changed or deleted"):
        train(run, copy, **changes, callbacks=[At(3, damage, copy / name)])
    (step,) = saved_steps(run)
    assert 3 <= step <= 50 and history(run)[-1]["step"] == step


def test_a_full_disk_is_a_plain_error_and_the_last_checkpoint_resumes(tmp_path, data, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    full = At(3, resource.setrlimit, resource.RLIMIT_FSIZE, (0, limits[1]))
    changes = {"train_steps": 9, "local_eval_frequency": 2, "log_step_count_steps": 1}
    try:
        with pytest.raises(UserError, match="model.ckpt-3: File too large. Free some disk space"):
            train(tmp_path, data, **changes, keep_checkpoint_max=1, callbacks=[full])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Traceback" not in capsys.readouterr().err
    assert saved_steps(tmp_path) == [2] and not list(tmp_path.glob("*incomplete*"))

    def fill_for_reports_only():
        (tmp_path / "history.jsonl").rename(tmp_path / "kept")
        (tmp_path / "history.jsonl").symlink_to("/dev/full")

    with pytest.raises(UserError, match="reports in .*: No space left on device"):
        t2t_lite.train(tmp_path, callbacks=[At(5, fill_for_reports_only)])
    assert saved_steps(tmp_path)[-1] == 5


def test_a_deleted_run_folder_is_saved_again_unless_another_trainer_has_it(tmp_path, data):
    run = tmp_path / "run"
    changes = {"train_steps": 99, "log_step_count_steps": 4}
    with pytest.raises(UserError, match="run was deleted while in use"):
        train(run, data, **changes, callbacks=[At(3, shutil.rmtree, run)])
    assert t2t_lite.load(run, usr_dir=TOYS) and saved_steps(run) == [4]

    other = Lock(run)
    with pytest.raises(UserError, match="Another trainer is using"):
        t2t_lite.train(run, callbacks=[At(6, shutil.rmtree, run), At(6, other.renew)])
    assert {path.name for path in run.iterdir()} <= {".trainer.lock", "train.log"}
