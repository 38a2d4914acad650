"""Files whose names end in a training step, as they appear in a folder."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2.0


class StepFile(NamedTuple):
    step: int
    path: Path  # Less the suffix, so a checkpoint's prefix.
    written: float


def watch(
    place: PathLike, suffix: str = "", min_step: int = 0, wait_minutes: float = 0
) -> Iterator[StepFile]:
    """Yields each `NAME-STEP<suffix>` by rising step, until none has come for `wait_minutes`.

    `place` is a folder, or a folder and the start of the names.
    """
    seen: set[Path] = set()
    deadline, announced = time.monotonic() + 60 * wait_minutes, False
    while True:
        new = [f for f in _present(place, suffix) if f.step >= min_step and f.path not in seen]
        for file in new:
            if Path(f"{file.path}{suffix}").exists():
                yield file
            else:
                logger.warning(f"{file.path} was deleted before its turn came.")
            seen.add(file.path)
            min_step = file.step
        if new:
            deadline, announced = time.monotonic() + 60 * wait_minutes, False
        if (left := deadline - time.monotonic()) <= 0:
            break
        if not announced:
            logger.info(f"Waiting up to {wait_minutes:g} minutes for a new file in {place}.")
            announced = True
        time.sleep(min(_POLL_SECONDS, left))
    if not Path(place).is_dir() and not _present(place, suffix):
        raise UserError(f"There is no folder {place}. Check the path.")


def _present(place: PathLike, suffix: str) -> list[StepFile]:
    folder, start = Path(place), ""
    if not folder.is_dir():
        folder, start = folder.parent, folder.name
    pattern = re.compile(rf"(?!\.)({re.escape(start)}.*-([0-9]+)){re.escape(suffix)}")
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        if (match := pattern.fullmatch(path.name)) and path.is_file():
            with suppress(FileNotFoundError):  # A trainer deletes old checkpoints at any time.
                found.append(StepFile(int(match[2]), folder / match[1], path.stat().st_mtime))
    return sorted(found)
