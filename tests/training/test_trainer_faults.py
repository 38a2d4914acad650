"""The faults that long runs meet: each is refused, or survived and counted."""

import os
import shutil
import signal
import time

import numpy as np
import pytest
from toy_runs import (
    EVALUATED,
    FIXTURES,
    TOYS,
    TRANSFORMER,
    ForkedTrainer,
    arrays,
    flags,
    history,
    largest_difference,
    make_data,
    pairs,
    saved_steps,
    train,
    untimed,
)

import t2t_lite
from t2t_lite import UserError
from t2t_lite.runs import weights


def test_max_length_that_drops_everything_is_an_error(tmp_path, run_command):
    data = make_data(tmp_path / "data", train=[("a" * 49, "b" * 49)] * 10)
    outcome = run_command("t2t-trainer", *flags(tmp_path / "run", data, hparams="max_length=8"))
    assert outcome.status == 1
    assert "All 10 training examples would be dropped: they have 50 to 50" in outcome.stderr
    assert "--hparams=max_length=50" in outcome.stderr


@pytest.mark.parametrize("count", [200, 4000])
@pytest.mark.slow
def test_kept_and_dropped_examples_are_counted(tmp_path, capsys, count):
    data = make_data(tmp_path / "data", train=pairs(count))
    kept = sum(len(source) + 1 <= 8 for source, _ in pairs(count))
    changes = {"hparams": "max_length=8,batch_size=2048", "train_steps": None, "train_epochs": 1}
    row = train(tmp_path / "run", data, **changes).metrics["train"]
    assert f"Training examples: {kept:,} kept, {count - kept:,} dropped" in capsys.readouterr().err
    assert (row["examples"], row["dropped_examples"]) == (kept, count - kept)


@pytest.mark.slow
def test_a_learning_rate_of_1e9_is_skipped_counted_and_stopped(tmp_path, data, run_command):
    changes = {
        "hparams": "learning_rate_constant=1e9",
        "train_steps": 99,
        "local_eval_frequency": 2,
    }
    outcome = run_command("t2t-trainer", *flags(tmp_path, data, **TRANSFORMER, **changes))
    last = history(tmp_path)[-1]
    assert outcome.status == 1
    assert f"Stopped at step {last['step']}: 10 updates in a row were skipped" in outcome.stderr
    assert last["step"] < 20 and last["skipped_steps"] >= 10
    assert saved_steps(tmp_path)
    for step in saved_steps(tmp_path):
        assert all(np.isfinite(array).all() for array in arrays(tmp_path, step).values())


def test_weights_that_overflow_are_never_saved(tmp_path, data):
    hparams = "optimizer=sgd,learning_rate_constant=3e38,clip_grad_norm=0,weight_decay=100"
    with pytest.raises(UserError, match="step 1: .* is no longer finite"):
        train(tmp_path, data, hparams=hparams, train_steps=1)
    assert saved_steps(tmp_path) == []


@pytest.mark.slow
def test_the_largest_batch_is_tried_first_and_the_error_names_what_to_lower(tmp_path, data):
    with pytest.raises(UserError, match="Out of memory on the largest batch.*hparam batch_size"):
        train(tmp_path, data, model="hungry", hparams="most_tokens=100")
    assert train(tmp_path, data, model="hungry", hparams="most_tokens=100,batch_size=96").step == 4


@pytest.mark.slow
def test_a_later_batch_that_does_not_fit_is_split_or_skipped(tmp_path):
    data = make_data(tmp_path / "data", train=[*pairs(8), ("z z", "a"), ("z", "b c"), ("z", "d")])

    def run(marks):
        hparams = f"most_marks={marks},dropout=0,batch_size=256"
        result = train(tmp_path / str(marks), data, model="hungry", hparams=hparams, train_steps=2)
        return result.metrics["train"], arrays(tmp_path / str(marks))

    (whole, expected), (split, actual), (skipped, _) = run(9), run(2), run(1)
    assert "split_batches" not in whole
    assert split["split_batches"] >= 2 and "skipped_rows" not in split
    assert largest_difference(actual, expected) < 1e-5
    assert skipped["skipped_rows"] == 2


@pytest.mark.slow
def test_sigkill_while_saving_resumes_to_the_same_run(tmp_path, data, run_command):
    changes = {**TRANSFORMER, **EVALUATED, "save_checkpoints_secs": 1e-6}
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    trainer = ForkedTrainer(flags(broken, data, **changes | {"train_steps": 10**6}))
    assert any("step 12:" in line for line in trainer.stderr)

    def is_saving():
        return any(broken.glob(weights.SCRATCH_PREFIX + "*"))

    while trainer.process.is_alive():
        if is_saving():
            os.kill(trainer.process.pid, signal.SIGSTOP)
            time.sleep(0.05)
            if is_saving():
                break
            os.kill(trainer.process.pid, signal.SIGCONT)
    second = run_command("t2t-trainer", *flags(broken, data, **changes))
    trainer.kill()
    assert trainer.finish()[0] == -signal.SIGKILL
    assert second.status == 1
    assert f"Another trainer is using {broken}" in second.stderr

    rest = {"train_steps": saved_steps(broken)[-1] + 12, "save_checkpoints_secs": 0}
    t2t_lite.train(broken, **rest)
    train(whole, data, **changes | rest)
    assert largest_difference(arrays(broken), arrays(whole)) == 0
    assert untimed(history(broken)) == untimed(history(whole))
    assert not any(broken.glob(".incomplete*"))


@pytest.mark.slow
def test_a_damaged_newest_checkpoint_gives_way_to_the_one_before(tmp_path, data, capsys):
    train(tmp_path, data, train_steps=6, local_eval_frequency=3, keep_checkpoint_max=2)
    expected = arrays(tmp_path)
    os.truncate(tmp_path / "model.ckpt-6.data-00000-of-00001", 100)
    with open(tmp_path / "history.jsonl", "a") as stream:
        stream.write('{"step": 7, "spl')
    t2t_lite.train(tmp_path)
    messages = capsys.readouterr().err
    assert "model.ckpt-6 is damaged" in messages and "Resuming from step 3" in messages
    assert largest_difference(arrays(tmp_path), expected) == 0
    assert [row["step"] for row in history(tmp_path)] == [6]


@pytest.mark.slow
def test_resuming_with_another_model_or_other_data_shows_the_difference(tmp_path, data, capsys):
    run = tmp_path / "run"
    train(run, data, hparams="hidden_size=6")
    before = {path: path.read_bytes() for path in run.iterdir()}
    for changes, message in [
        ({"hparams": "hidden_size=12"}, "hidden_size: 6 in the run, 12 now"),
        ({"data_dir": make_data(tmp_path / "other", train=pairs(200, 5))}, r"data\..* in the run"),
        ({"model": "hungry"}, "model: 'bigram' in the run, 'hungry' now"),
        ({"random_seed": 1}, "seed: 1234 in the run, 1 now"),
    ]:
        with pytest.raises(UserError, match=message):
            train(run, data, train_steps=8, **changes)
    assert {path: path.read_bytes() for path in run.iterdir()} == before

    moved = shutil.copytree(data, tmp_path / "moved")
    assert train(run, moved, train_steps=8, hparams="batch_size=64").step == 8
    assert "Resuming with another batch_size: 128 in the run, 64 now" in capsys.readouterr().err


def test_a_missing_or_cut_shard_is_refused_by_name(tmp_path, data):
    copy = shutil.copytree(data, tmp_path / "data")
    os.truncate(copy / "toy_text-train-00001-of-00003", 500)
    with pytest.raises(UserError, match="toy_text-train-00001-of-00003"):
        train(tmp_path / "run", copy)


def test_a_t2t_folder_is_never_trained_into(tmp_path, data, shared):
    folder = shutil.copytree(shared / "reference/models/transformer", tmp_path / "t2t")
    with pytest.raises(UserError, match=f"--warm_start_from={folder}"):
        train(folder, data)
    assert sorted(os.listdir(folder)) == sorted(os.listdir(shared / "reference/models/transformer"))


@pytest.mark.slow
def test_a_run_of_format_1_resumes_and_decodes(tmp_path, run_command, capsys):
    stored = shutil.copytree(FIXTURES / "version_1", tmp_path / "stored")
    run = stored / "run"
    for path in run.glob("model.ckpt-202.*"):
        path.unlink()
    result = t2t_lite.train(run, usr_dir=TOYS, data_dir=stored / "data")
    assert (result.step, saved_steps(run)[-2:]) == (202, [200, 202])
    assert "afresh" not in capsys.readouterr().err
    assert result.metrics["train"]["epoch"] > 40 and result.metrics["train"]["loss"] < 0.3
    assert 0 < largest_difference(arrays(run), arrays(run, 200)) < 0.5
    assert t2t_lite.load(run).predict(["a b", "c f"], beam_size=1) == ["b a", "f c"]

    text = (run / "training.json").read_text()
    (run / "training.json").write_text(text.replace('"format_version": 1', '"format_version": 99'))
    assert "Upgrade t2t_lite" in run_command("t2t-trainer", f"--output_dir={run}").stderr
