"""Saves and restores everything that the next update depends on."""

import dataclasses
import json
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from t2t_lite.runs import folder as run_folder
from t2t_lite.runs import weights
from t2t_lite.runs.history import History
from t2t_lite.training.callbacks import DivergedError
from t2t_lite.training.progress import Criterion, Progress
from t2t_lite.training.settings import Settings
from t2t_lite.training.update import Updater, UpdateState
from t2t_lite.utils.files import check_format_version

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_STATE = "trainer/state"


def rank_checkpoints(folder: Path, settings: Settings, up_to: float = math.inf) -> list[int]:
    """Writes best.json from the history, and returns the steps to keep for being best."""
    criterion = Criterion.for_best(settings)
    rows = History(folder).evaluations(settings.watched_split)
    steps = [step for step in run_folder.saved_steps(folder, up_to) if step in rows]
    steps = [step for step in steps if criterion.cost(rows[step]) < math.inf]
    steps.sort(key=lambda step: criterion.cost(rows[step]))
    best = steps[: max(1, settings.keep_best_checkpoints)]
    if best or (folder / weights.BEST_FILE).exists():
        ranked = [(step, rows[step][criterion.metric]) for step in best]
        run_folder.write_best(folder, criterion.metric, criterion.minimize, ranked)
    return best[: settings.keep_best_checkpoints]


class Checkpointer:
    """All workers restore; only the one that `writes` saves."""

    def __init__(
        self, folder: Path, model: Any, updater: Updater, settings: Settings, writes: bool
    ) -> None:
        self.folder = folder
        self.saved_step: int | None = None
        self._updater = updater
        self._settings = settings
        self._writes = writes
        self._weights = model.named_weights()
        named = {id(weight) for weight in self._weights.values()}
        # Such as the seed of a Keras Dropout layer.
        unnamed = [variable for variable in model.variables if id(variable) not in named]
        self._others = {f"model_state/{i}": variable for i, variable in enumerate(unnamed)}
        for name, slots in updater.slots.items():
            self._others |= {f"optimizer/{name}/{slot}": value for slot, value in slots.items()}

    def save(self, progress: Progress) -> str:
        prefix = weights.checkpoint_prefix(self.folder, progress.step)
        span = self._settings.keep_checkpoint_every_n_hours * 3600
        if span and progress.seconds - progress.milestone_seconds >= span:
            progress.milestones.append(progress.step)
            progress.milestone_seconds = progress.seconds
        for weight in self._weights.values():
            if not weight.trainable:  # Running averages differ between devices until now.
                weight.assign(weight.numpy())
        if self._writes:
            weights.write_arrays(prefix, self._arrays(progress))
            run_folder.prune(self.folder, progress.step, keep_recent=0)
        self.saved_step = progress.step
        return str(prefix)

    def tidy(self, progress: Progress) -> None:
        """Deletes the checkpoints that are not recent, best or milestones."""
        best = rank_checkpoints(self.folder, self._settings, progress.step)
        keep = self._settings.keep_checkpoint_max
        run_folder.prune(self.folder, progress.step, keep, {*best, *progress.milestones})

    def restore(self) -> Progress:
        prefix, step, arrays = weights.read_checkpoint(self.folder)
        state = None
        if _STATE in arrays:
            state = json.loads(arrays[_STATE].tobytes())
            check_format_version(prefix, state.get("format_version"), _FORMAT_VERSION)
        weights.assign_weights(self._weights, model_arrays(arrays), prefix)
        self.saved_step = step
        if state is None:
            logger.warning(f"{prefix} holds weights only: the optimizer and the data start afresh.")
            return Progress(step=step)
        fresh = 0
        for name, variable in self._others.items():
            if name in arrays and arrays[name].shape == tuple(variable.shape):
                variable.assign(arrays[name])
            else:
                fresh += 1
        if fresh:
            logger.warning(f"{prefix} lacks {fresh} of the optimizer's arrays; those start afresh.")
        update = UpdateState(**state["update"])
        if (update.loss_scale is None) != (self._updater.state.loss_scale is None):
            update.loss_scale = self._updater.state.loss_scale
        self._updater.state = update
        return Progress.from_json(state["progress"])

    def _arrays(self, progress: Progress) -> dict[str, np.ndarray]:
        variables = {weights.MODEL_PREFIX + name: w for name, w in self._weights.items()}
        arrays = {name: np.asarray(v.numpy()) for name, v in (variables | self._others).items()}
        for name, array in arrays.items():
            if not np.isfinite(array).all():
                raise DivergedError(
                    f"Stopped at step {progress.step}: {name} is no longer finite, so it was not "
                    "saved. Earlier checkpoints are kept. Lower the learning rate."
                )
        state = {
            "format_version": _FORMAT_VERSION,
            "progress": dataclasses.asdict(progress),
            "update": dataclasses.asdict(self._updater.state),
        }
        arrays[_STATE] = np.frombuffer(json.dumps(state).encode(), np.uint8)
        return arrays | {"global_step": np.array(progress.step, np.int64)}


def model_arrays(arrays: weights.Arrays) -> weights.Arrays:
    """A checkpoint's weights, under the model's own names."""
    start = weights.MODEL_PREFIX
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
