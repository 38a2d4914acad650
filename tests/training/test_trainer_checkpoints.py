"""Which checkpoints stay, when patience ends, warm starts, and the search over runs."""

import functools
import json
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor

import pytest
from toy_runs import (
    FORKS,
    arrays,
    flags,
    history,
    largest_difference,
    make_data,
    saved_steps,
    skip_slow_parts,
    train,
)

import t2t_lite
from t2t_lite import UserError
from t2t_lite.training import reports

pytestmark = pytest.mark.slow

WATCHED = {"local_eval_frequency": 5, "eval_train_examples": 0, "keep_checkpoint_max": 2}


@pytest.fixture
def overfits(tmp_path):
    """The dev set shares the training set's letters but not their order."""
    train_pairs, dev_pairs = [("x", "abcabc")] * 9, [("x", "acbacb")] * 3
    return make_data(tmp_path / "data", train=train_pairs, eval=dev_pairs)


def best_steps(run):
    return [each["step"] for each in json.loads((run / "best.json").read_text())["checkpoints"]]


def test_the_best_checkpoints_survive_overfitting_and_resumes(tmp_path, overfits):
    run = tmp_path / "run"
    train(run, overfits, **WATCHED, schedule=None, train_steps=40, keep_best_checkpoints=2)
    t2t_lite.train(run, train_steps=60)
    ranked = [row["step"] for row in sorted(history(run, "eval"), key=lambda row: row["loss"])]
    assert max(ranked[:2]) < 35
    assert best_steps(run) == ranked[:2]
    assert saved_steps(run) == [*sorted(ranked[:2]), 55, 60]
    assert len(list(run.glob("*.data-*"))) == 4
    assert t2t_lite.evaluate(run, checkpoint="best", eval_text_metrics="none")["step"] == ranked[0]

    t2t_lite.train(run, train_steps=65, best_metric="loss", best_metric_minimize=False)
    losses = {row["step"]: row["loss"] for row in history(run, "eval")}
    assert best_steps(run) == sorted([55, 60, 65], key=losses.get)[:0:-1]


# The other tests' schedule, train_and_evaluate, is another name for the second.
@pytest.mark.parametrize("schedule", ["train", "continuous_train_and_eval"])
def test_patience_ends_a_run_and_carries_over_a_resume(tmp_path, overfits, schedule, capsys):
    run = tmp_path / "run"
    patience = {"eval_early_stopping_steps": 15, "eval_early_stopping_metric_delta": 0.0}
    patience["eval_early_stopping_metric"] = "metrics-toy_text/targets/neg_log_perplexity"
    train(run, overfits, **WATCHED, **patience, schedule=schedule, train_steps=20)
    result = t2t_lite.train(run, train_steps=500)
    best = max(history(run, "eval"), key=lambda row: row["neg_log_perplexity"])["step"]
    assert best <= 20 < result.step
    assert (result.stop_reason, result.step) == ("early_stopping", best + 15)
    assert f"has not improved by more than 0.0 since step {best}" in capsys.readouterr().err
    assert {"train", "eval", "test"} == set(result.metrics)
    if schedule == "train":
        assert t2t_lite.train(run).step == result.step
        followed = t2t_lite.evaluate(run, schedule="continuous_eval", eval_timeout_mins=0)
        assert followed == result.metrics["eval"]
        assert "No new checkpoint" not in capsys.readouterr().err


def test_clocks_save_keep_and_throttle(tmp_path, data):
    clocks = {"save_checkpoints_secs": 1e-9, "eval_throttle_seconds": 9999, "schedule": None}
    train(tmp_path, data, **WATCHED, **clocks, train_steps=16, keep_best_checkpoints=0)
    assert saved_steps(tmp_path) == [15, 16]
    assert [row["step"] for row in history(tmp_path, "eval")] == [5, 16]
    t2t_lite.train(tmp_path, train_steps=20, keep_checkpoint_every_n_hours=1e-12, schedule="train")
    assert saved_steps(tmp_path) == [17, 18, 19, 20]


def test_the_curriculum_starts_with_short_examples(tmp_path, data):
    hparams = "curriculum_start_length=2,curriculum_steps=1000,grad_noise_scale=0.01"
    row = train(tmp_path, data, hparams=hparams).metrics["train"]
    assert row["target_tokens"] == 2 * row["examples"]


def test_a_warm_start_reports_what_it_loaded_and_can_freeze_it(tmp_path, data, capsys):
    source = tmp_path / "source"
    train(source, data)
    train(tmp_path / "exact", data, warm_start_from=source, warm_start_exact=True, train_steps=0)
    assert (
        largest_difference(*(arrays(f, under="model/") for f in (source, tmp_path / "exact"))) == 0
    )

    capsys.readouterr()
    other = {"model": "lstm_seq2seq", "hparams_set": "lstm_seq2seq", "xla_compile": False}
    other |= {"hparams": "hidden_size=8,num_hidden_layers=1,batch_size=64"}
    other |= {"warm_start_from": source / "model.ckpt-4", "train_steps": 1}
    with pytest.raises(UserError, match="does not match this model(.|\n)*Unused in the source"):
        train(tmp_path / "other", data, **other, warm_start_exact=True)
    rename = "embeddings/inputs=embeddings/targets,embeddings/targets=,head="
    train(tmp_path / "other", data, **other, warm_start_map=rename, freeze="embeddings/targets")
    messages = capsys.readouterr().err
    assert "Loaded (1): embeddings/targets/table" in messages
    assert "Skipped, as the source lacks them" in messages
    assert "Unused in the source (2): dense/*" in messages
    assert "2,064 of them frozen" in messages
    moved = arrays(tmp_path / "other")["model/embeddings/targets/table"]
    assert (moved == arrays(source)["model/embeddings/inputs/table"]).all()

    with pytest.raises(UserError, match="No weight of .* matches(.|\n)*shapes differ"):
        train(tmp_path / "wider", data, warm_start_from=source, hparams="hidden_size=12")


def test_a_warm_start_refuses_another_vocabulary_of_equal_size(tmp_path):
    first, second = (make_data(tmp_path / w, "toy_words", words=w) for w in ("abcdef", "bacdef"))
    train(tmp_path / "source", first, problem="toy_words", train_steps=1)
    warm = {"problem": "toy_words", "warm_start_from": tmp_path / "source", "train_steps": 0}
    with pytest.raises(UserError, match="another vocabulary") as refusal:
        train(tmp_path / "run", second, **warm)
    advice = str(refusal.value).rpartition("--warm_start_map=")[2]
    train(tmp_path / "run", second, **warm, warm_start_map=advice)
    ours, theirs = (arrays(tmp_path / name, under="model/") for name in ("run", "source"))
    same = {name for name in ours if (ours[name] == theirs[name]).all()}
    assert same == {"model/dense/kernel", "model/dense/bias"}


def search_flags(folder, data, *more):
    search = ["--hparams_range=toy_range", "--autotune_objective=metrics-toy_text/accuracy"]
    return [*flags(folder, data, eval_train_examples=0), *search, *more]


def test_a_search_is_resumed_inside_a_trial_and_finds_the_best(
    tmp_path, data, run_command, monkeypatch
):
    steps = []

    def interrupt_the_second_trial(*facts):
        steps.append(facts)
        if len(steps) == 6:
            os.kill(os.getpid(), signal.SIGINT)
        return ""

    monkeypatch.setattr(reports, "status", interrupt_the_second_trial)
    command = search_flags(tmp_path, data, "--autotune_max_trials=3")
    assert run_command("t2t-trainer", *command).status == 130
    stopped = json.loads((tmp_path / "search.json").read_text())["trials"]
    assert [trial["state"] for trial in stopped] == ["complete", "running"]

    outcome = run_command("t2t-trainer", *command)
    assert "Resuming from step 1" in outcome.stderr
    results = json.loads((tmp_path / "search.json").read_text())
    trials = results["trials"]
    assert [trial["hparams"] for trial in trials[:2]] == [trial["hparams"] for trial in stopped]
    assert len({trial["hparams"]["learning_rate_constant"] for trial in trials}) == 3
    for trial in trials:
        folder = tmp_path / trial["folder"]
        assert trial["hparams"].items() <= json.loads((folder / "hparams.json").read_text()).items()
        assert trial["value"] == history(folder, "eval")[-1]["accuracy"]
    assert results["best"]["value"] == max(trial["value"] for trial in trials)
    assert f"Best trial: {tmp_path / results['best']['folder']}" in outcome.stderr
    changed = run_command("t2t-trainer", *command, "--autotune_objective=loss")
    assert "has objective 'accuracy', not 'loss'" in changed.stderr


def test_trials_run_in_parallel_processes_and_save_when_the_search_gets_sigterm(
    tmp_path, data, run_command, monkeypatch
):
    monkeypatch.setattr("multiprocessing.get_context", lambda method=None: FORKS)
    pool = functools.partial(ProcessPoolExecutor, initializer=skip_slow_parts)
    monkeypatch.setattr("concurrent.futures.ProcessPoolExecutor", pool)
    folders = [tmp_path / f"trial-{number}" for number in (1, 2)]
    ended = threading.Event()

    def stop_once_both_train():
        while not ended.wait(0.1):
            if all((folder / "history.jsonl").exists() for folder in folders):
                return signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)

    command = search_flags(
        tmp_path, data, "--autotune_max_trials=2", "--autotune_parallel_trials=2"
    )
    threading.Thread(target=stop_once_both_train).start()
    outcome = run_command("t2t-trainer", *command, "--train_steps=9999", "--log_step_count_steps=1")
    ended.set()
    assert outcome.status == 143, outcome.output
    stopped = list(map(saved_steps, folders))
    assert all(len(steps) == 1 and steps[0] < 9999 for steps in stopped)

    outcome = run_command("t2t-trainer", *command, "--train_steps=1")
    assert outcome.status == 0, outcome.output
    assert [[history(folder, "eval")[0]["step"]] for folder in folders] == stopped
