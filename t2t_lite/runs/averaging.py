"""The mean of a run's consecutive checkpoints, in a folder that opens like the run itself."""

import collections
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from t2t_lite.runs import description, foreign, step_files, weights
from t2t_lite.runs.description import RunDescription
from t2t_lite.runs.step_files import StepFile
from t2t_lite.runs.weights import Arrays, DamagedCheckpointError
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

MARKER_FILE = "averaged.json"
FORMAT_VERSION = 1


def _is_model_array(name: str) -> bool:
    return name.startswith(weights.MODEL_PREFIX)


class _Window:
    """A running sum over the last few checkpoints, so that memory does not grow with them."""

    def __init__(self, is_ours: bool) -> None:
        self.members: collections.deque[StepFile] = collections.deque()
        self._is_wanted = _is_model_array if is_ours else foreign.is_model_weight
        self._sums: Arrays = {}
        self._newest: Arrays = {}

    def add(self, file: StepFile) -> None:
        try:
            arrays = self._read(file)
        except DamagedCheckpointError as error:
            logger.warning(f"{error} It is left out.")
            return
        if self.members and _shapes(arrays) != _shapes(self._newest):
            raise UserError(
                f"{file.path} and {self.members[-1].path} hold different models, so they have no "
                "mean. Move one away, or give --min_steps."
            )
        for name, array in arrays.items():
            if array.dtype.kind == "f":
                self._sums.setdefault(name, np.zeros(array.shape))
                self._sums[name] += array
        self._newest = arrays
        self.members.append(file)

    def drop_oldest(self) -> None:
        oldest = self.members.popleft()
        try:
            arrays = self._read(oldest)
            is_same = os.path.getmtime(f"{oldest.path}.index") == oldest.written
        except (DamagedCheckpointError, FileNotFoundError):
            is_same = False
        if not is_same:  # A trainer has deleted it since, or written it again.
            rest, self.members, self._sums = self.members, collections.deque(), {}
            for file in rest:
                self.add(file)
            return
        for name, total in self._sums.items():
            total -= arrays[name]

    def mean(self) -> Arrays:
        """Whole numbers, such as counters, keep their newest value."""
        return self._newest | {
            name: (total / len(self.members)).astype(self._newest[name].dtype)
            for name, total in self._sums.items()
        }

    def _read(self, file: StepFile) -> Arrays:
        arrays = weights.read_arrays(file.path, self._is_wanted)
        # One NaN would stay in the running sum for good.
        if not all(np.isfinite(a).all() for a in arrays.values() if a.dtype.kind == "f"):
            raise DamagedCheckpointError(f"The checkpoint {file.path} holds NaN or infinity.")
        return arrays


def average_checkpoints(
    run_dir: files.PathLike,
    output_dir: files.PathLike,
    count: int = 8,
    min_step: int = 0,
    wait_minutes: float = 0,
) -> Iterator[Path]:
    """Writes the mean of every `count` consecutive checkpoints under the last one's step."""
    source, target = Path(run_dir), Path(output_dir)
    window, written = None, False
    for file in step_files.watch(source, ".index", min_step, wait_minutes):
        source = file.path.parent
        if window is None:
            _check_target(source, target)
            window = _Window(RunDescription.exists(source))
        if len(window.members) == count:
            window.drop_oldest()
        window.add(file)
        if len(window.members) == count:
            written = True
            yield _write(window, source, target)
    if not written:
        found = len(window.members) if window else 0
        fix = f"Give --n={found}, or train with" if found else "Check the path, or train with"
        raise UserError(
            f"{source} has {found} checkpoints from step {min_step} on, and the mean needs "
            f"{count}. {fix} a smaller --local_eval_frequency."
        )


def _describing_files(folder: Path) -> list[Path]:
    """In the order to copy them: run.json, which vouches for the rest, comes last."""
    names = [description.HPARAMS_FILE, "flags.txt", "flags_t2t.txt", description.RUN_FILE]
    paths = [*sorted(folder.glob("vocab*")), *(folder / name for name in names)]
    return [path for path in paths if path.is_file()]


def _check_target(source: Path, target: Path) -> None:
    marker = target / MARKER_FILE
    if marker.is_file():
        stored = files.read_json(marker)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        files.check_format_version(marker, version, FORMAT_VERSION)
        if stored.get("source") == str(source.resolve()):
            return
        holds = f"the means of another run, {stored.get('source')}"
    elif target.resolve() == source.resolve():
        holds = "the checkpoints that are to be averaged"
    elif (target / description.HPARAMS_FILE).exists():  # T2T's own averages have none.
        holds = "another run"
    else:
        return
    raise UserError(f"{target} holds {holds}, which would be overwritten. Change --output_dir.")


def _write(window: _Window, source: Path, target: Path) -> Path:
    last, arrays = window.members[-1], window.mean()
    marker = target / MARKER_FILE
    steps = files.read_json(marker).get("steps", {}) if marker.is_file() else {}
    steps[str(last.step)] = [file.step for file in window.members]
    stored = {"format_version": FORMAT_VERSION, "source": str(source.resolve()), "steps": steps}
    files.write_json(marker, stored)
    for path in _describing_files(source):
        copy_with_time(path, target / path.name)
    if not RunDescription.exists(source):
        arrays["global_step"] = np.array(last.step, np.int64)  # So that T2T reads it too.
    prefix = weights.checkpoint_prefix(target, last.step)
    weights.write_arrays(prefix, arrays)
    os.utime(f"{prefix}.index", (last.written, last.written))
    weights.write_checkpoint_index(target, weights.list_checkpoints(target))
    return prefix


def copy_with_time(source: Path, target: Path) -> None:
    """The file keeps its time, from which t2t-bleu dates the start of training."""
    with files.atomic_write(target, "wb") as stream:
        stream.write(source.read_bytes())
    os.utime(target, (source.stat().st_atime, source.stat().st_mtime))


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items()}
