"""Evaluates checkpoints on disk: one on request, or each new one as a trainer saves them."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from t2t_lite.evaluation.evaluator import Evaluator
from t2t_lite.inference.loaded_run import LoadedRun
from t2t_lite.inference.loading import open_run
from t2t_lite.runs import weights
from t2t_lite.runs.description import RunDescription
from t2t_lite.runs.history import History, Report
from t2t_lite.training import experiment, reports
from t2t_lite.training.checkpoints import rank_checkpoints
from t2t_lite.training.devices import Devices, limit_threads, open_devices
from t2t_lite.training.progress import Patience, evaluation_options
from t2t_lite.training.settings import Settings
from t2t_lite.utils import files, hparams_lib
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike
from t2t_lite.vocab import encoder_store

logger = logging.getLogger(__name__)

_SPLITS = {"eval": "eval", "dev": "eval", "test": "test", "train_sample": "train_sample"}
_POLL_SECONDS = 1.0


def evaluate_run(
    folder: Path,
    request: experiment.Request,
    split: str | None,
    checkpoint: PathLike | None,
    given: Mapping[str, Any],
) -> Report:
    settings = Settings.resolve(given)
    if split is not None and split not in _SPLITS:
        raise UserError(f"The split must be eval, test or train_sample, not {split!r}.")
    split = _SPLITS[split or settings.watched_split]
    limit_threads(settings.intra_op_parallelism_threads, settings.inter_op_parallelism_threads)
    devices = open_devices(settings.worker_gpu, use_cluster=False)
    with devices.in_use():
        if settings.schedule == "continuous_eval":
            if checkpoint:
                raise UserError("continuous_eval follows new checkpoints. Leave the choice out.")
            return _follow(folder, request, split, given, devices)
        run = _open(folder, checkpoint, request, devices)
        evaluator = _evaluator(run, request, split, settings, devices)
        # Its data or its hparams may not be the run's, so it takes no part in choosing the best.
        row = evaluator(split, run.step, last=True) | {"on_request": True}
        with _reporter(folder, run) as reporter:
            _report(row, reporter)
        return row


def _open(
    folder: Path, checkpoint: PathLike | None, request: experiment.Request, devices: Devices
) -> LoadedRun:
    with devices.scope():
        return open_run(folder, checkpoint, **vars(request), engine="tensorflow")


def _evaluator(
    run: LoadedRun, request: experiment.Request, split: str, settings: Settings, devices: Devices
) -> Evaluator:
    description = run.description
    hparams_lib.check_for_training(description.hparams)
    problem = experiment.find_problem(description.problem, description)
    if not (data_dir := request.data_dir or description.data_dir):
        raise UserError("The run does not say where its data is. Give --data_dir.")
    data_dir = files.absolute(data_dir)
    if not problem.split_files(data_dir, "train" if split == "train_sample" else split):
        raise UserError(f"The problem {description.problem} has no {split} split.")
    in_data = encoder_store.describe(problem.get_feature_encoders(data_dir))[0]
    if changes := experiment.vocabulary_changes(description.encoders, in_data):
        raise UserError(
            "\n  ".join([f"The data in {data_dir} has another vocabulary than the run:", *changes])
            + "\nGenerate the data with the run's vocabulary."
        )
    return Evaluator(
        run.network, problem, data_dir, run.encoders, devices, evaluation_options(settings)
    )


@contextlib.contextmanager
def _reporter(folder: Path, run: LoadedRun) -> Iterator[reports.Reporter | None]:
    """None for a folder that is not ours to write in."""
    if not (RunDescription.exists(folder) and os.access(folder, os.W_OK)):
        yield None
        return
    yield reports.Reporter(folder, run.description.problem, run.description.model)


def _report(row: Report, reporter: reports.Reporter | None) -> None:
    if reporter:
        reporter.report(row)
        reporter.draw()
    else:
        logger.info(f"{reports.table_header()}\n{reports.table_row(row)}")


def _follow(
    folder: Path,
    request: experiment.Request,
    split: str,
    given: Mapping[str, Any],
    devices: Devices,
) -> Report:
    timeout = Settings.resolve(given).eval_timeout_mins
    newest = _wait_for_checkpoint(folder, -1, timeout)
    if newest is None:
        raise UserError(f"No checkpoint appeared in {folder} within {timeout:g} minutes.")
    run = _open(folder, None, request, devices)
    settings = _shared_with_trainer(folder, given)
    evaluator = _evaluator(run, request, split, settings, devices)
    patience = Patience()
    with _reporter(folder, run) as reporter:
        for _, earlier in sorted(History(folder).evaluations(split).items()):
            patience.observe(earlier, settings)
        step = run.step
        while True:
            last = settings.train_steps is not None and step >= settings.train_steps
            row = History(folder).evaluations(split).get(step)
            if row is None:
                _report(row := evaluator(split, step, last=last), reporter)
                patience.observe(row, settings)
                if reporter and split == settings.watched_split:
                    rank_checkpoints(folder, settings)
            if patience.has_run_out(settings):
                logger.info(patience.explanation(settings))
                return row
            if last or (newest := _wait_for_checkpoint(folder, newest, timeout)) is None:
                return row
            # The evaluator's traced functions hold the first model, so its weights are replaced.
            fresh = open_run(folder, **vars(request))
            values = {name: w.numpy() for name, w in fresh.network.named_weights().items()}
            weights.assign_weights(run.network.named_weights(), values, fresh.checkpoint)
            step = fresh.step


def _shared_with_trainer(folder: Path, given: Mapping[str, Any]) -> Settings:
    """The trainer's last step and its idea of best hold here too."""
    remembered = experiment.remembered(folder)["settings"]
    prefixes = ("train_", "best_", "keep_best_", "eval_early_stopping_", "eval_use_test_set")
    shared = {name: value for name, value in remembered.items() if name.startswith(prefixes)}
    return Settings.resolve(given, shared)


def _wait_for_checkpoint(folder: Path, after: int, timeout_mins: float) -> int | None:
    deadline = time.monotonic() + 60 * timeout_mins
    announced = False
    while True:
        if weights.list_checkpoints(folder):
            step = weights.step_of(weights.find_checkpoints(folder)[0])
            if step > after:
                return step
        if timeout_mins >= 0 and time.monotonic() >= deadline:
            logger.info(f"No new checkpoint in {timeout_mins:g} minutes.")
            return None
        if not announced:
            logger.info(f"Waiting for a new checkpoint in {folder}.")
            announced = True
        time.sleep(_POLL_SECONDS)
