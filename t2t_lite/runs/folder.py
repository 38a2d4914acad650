"""The trainer's hold on a run folder: its lock, and which checkpoints stay."""

import glob
import os
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Self

import filelock

from t2t_lite.runs import weights
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError


def local_folder(output_dir: files.PathLike | None) -> Path:
    if not output_dir:
        raise UserError("--output_dir is required: the folder that holds the run.")
    if files.is_remote(output_dir):
        raise UserError(f"A run folder must be local or mounted, and {output_dir} is a URL.")
    folder = Path(output_dir).expanduser()
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--output_dir must be a folder, and {folder} is a file.")
    return folder


class Lock:
    """The operating system frees it when its process dies, however that happens."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".trainer.lock"
        self._lock = filelock.FileLock(self._path)

    def __enter__(self) -> Self:
        self.renew()
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.release()

    def renew(self) -> None:
        self._lock.release()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except filelock.Timeout as error:
            raise UserError(
                f"Another trainer is using {self._path.parent}. Stop it, or choose another "
                "--output_dir."
            ) from error
        self._file = self._path.stat()

    def is_held(self) -> bool:
        """Deleting the folder takes the lock with it."""
        try:
            return os.path.samestat(self._file, self._path.stat())
        except OSError:
            return False


def remove_debris(folder: Path) -> None:
    """Deletes what a kill left half-written. Needs the lock."""
    for path in folder.glob(weights.SCRATCH_PREFIX + "*"):
        shutil.rmtree(path, ignore_errors=True)
    for path in folder.glob(".*.incomplete"):
        path.unlink(missing_ok=True)
    for path in folder.glob("model.ckpt-*.data-*"):
        if not Path(f"{weights.as_prefix(path)}.index").exists():
            path.unlink(missing_ok=True)


def saved_steps(folder: Path, up_to: float = float("inf")) -> list[int]:
    """The steps of the trainer's own checkpoints, oldest first; not those of averaged ones."""
    present = weights.list_checkpoints(folder)
    own = (p for p in present if p == weights.checkpoint_prefix(folder, weights.step_of(p)))
    return [step for step in map(weights.step_of, own) if step <= up_to]


def write_best(folder: Path, metric: str, minimize: bool, ranked: list[tuple[int, float]]) -> None:
    """`ranked` holds (step, value), best first."""
    stored = {"format_version": weights.BEST_FORMAT_VERSION, "metric": metric, "minimize": minimize}
    checkpoints = [{"step": step, "value": value} for step, value in ranked]
    files.write_json(folder / weights.BEST_FILE, stored | {"checkpoints": checkpoints})


def prune(folder: Path, newest: int, keep_recent: int, keep_also: Collection[int] = ()) -> None:
    """Deletes the checkpoints up to `newest` that are neither recent nor in `keep_also`.

    The `checkpoint` file then lists those that are left. With `keep_recent=0` all stay.
    """
    steps = saved_steps(folder, newest)
    kept = [step for step in steps if step in steps[-keep_recent:] or step in keep_also]
    weights.write_checkpoint_index(folder, [weights.checkpoint_prefix(folder, s) for s in kept])
    for step in sorted(set(steps) - set(kept)):
        prefix = weights.checkpoint_prefix(folder, step)
        # The index goes first: without it the rest is debris, not a damaged checkpoint.
        Path(f"{prefix}.index").unlink()
        for path in folder.glob(glob.escape(prefix.name) + ".data-*"):
            path.unlink()
