"""Which of a user's files a job read, and which of their lines it left out."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from t2t_lite.utils import files
from t2t_lite.utils.files import PathLike

logger = logging.getLogger(__name__)

_WHOLE_FILE = 0  # In place of a line's number.


@dataclasses.dataclass
class ReadingLog:
    encoding: str | None = None
    """The encoding of files for which the reading code names none."""
    paths: set[str] = dataclasses.field(default_factory=set)
    skipped: dict[tuple[str, str], set[int]] = dataclasses.field(default_factory=dict)
    """Line numbers by (path, reason), so that reading a file twice counts them once."""

    def to_json(self) -> dict[str, Any]:
        skipped = [[*key, sorted(lines)] for key, lines in self.skipped.items()]
        return {"paths": sorted(self.paths), "skipped": skipped}


_active: ContextVar[ReadingLog | None] = ContextVar("reading_log", default=None)


@contextmanager
def recording(encoding: str | None = None) -> Iterator[ReadingLog]:
    log = ReadingLog(encoding)
    token = _active.set(log)
    try:
        yield log
    finally:
        _active.reset(token)


def default_encoding() -> str | None:
    log = _active.get()
    return log.encoding if log else None


def note_read(path: PathLike) -> None:
    if log := _active.get():
        log.paths.add(files.absolute(path))


def note_skipped(path: PathLike, reason: str, lines: Iterable[int]) -> None:
    """Counts lines that were left out; warns at once when no job is recording."""
    numbers = set(lines)
    if not numbers:
        return
    if log := _active.get():
        log.skipped.setdefault((files.absolute(path), reason), set()).update(numbers)
    else:
        logger.warning(describe_skipped(path, reason, numbers))


def note_skipped_file(path: PathLike, cause: str) -> None:
    """`cause` continues a sentence that starts with the file's name."""
    note_skipped(path, cause, [_WHOLE_FILE])


def replay(stored: dict[str, Any]) -> None:
    """Notes what another process or an earlier run noted, from its log's `to_json`."""
    for path in stored["paths"]:
        note_read(path)
    for path, reason, lines in stored["skipped"]:
        note_skipped(path, reason, lines)


def describe_skipped(path: PathLike, reason: str, lines: set[int]) -> str:
    if lines == {_WHOLE_FILE}:
        return f"{path} {reason}, so it is left out."
    listed = ", ".join(map(str, sorted(lines)[:5])) + (", ..." if len(lines) > 5 else "")
    noun = "line" if len(lines) == 1 else "lines"
    return f"{path}: dropped {len(lines):,} {noun} {reason} ({noun} {listed})."
