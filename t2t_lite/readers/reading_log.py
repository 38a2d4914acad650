"""Which of a user's files a job read, and which of their lines it left out."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from t2t_lite.utils import files
from t2t_lite.utils.files import PathLike

logger = logging.getLogger(__name__)

_WHOLE_FILE = 0  # In place of a line's number.
_MASK_BITS = 4096


class LineSet:
    """Line numbers at one bit each, since a file may hold millions of blank lines."""

    def __init__(self) -> None:
        self.masks: collections.Counter[int] = collections.Counter()

    def add(self, first: int, count: int = 1) -> None:
        while count > 0:
            block, start = divmod(first, _MASK_BITS)
            taken = min(count, _MASK_BITS - start)
            self.masks[block] |= (1 << taken) - 1 << start
            first, count = first + taken, count - taken

    def __len__(self) -> int:
        return sum(mask.bit_count() for mask in self.masks.values())

    def __iter__(self) -> Iterator[int]:
        for block, mask in sorted(self.masks.items()):
            yield from (block * _MASK_BITS + i for i in range(mask.bit_length()) if mask >> i & 1)


@dataclasses.dataclass
class ReadingLog:
    encoding: str | None = None
    """The encoding of files for which the reading code names none."""
    paths: set[str] = dataclasses.field(default_factory=set)
    skipped: dict[tuple[str, str], LineSet] = dataclasses.field(default_factory=dict)
    """Line numbers by (path, reason), so that reading a file twice counts them once."""

    def to_json(self) -> dict[str, Any]:
        skipped = [[*key, sorted(lines.masks.items())] for key, lines in self.skipped.items()]
        return {"paths": sorted(self.paths), "skipped_masks": skipped}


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


@contextmanager
def skipping(path: PathLike, reason: str) -> Iterator[LineSet]:
    """Counts the lines that the block adds as left out; warns of them if no job is recording."""
    lines = LineSet()
    try:
        yield lines
    finally:
        if lines and (log := _active.get()):
            known = log.skipped.setdefault((files.absolute(path), reason), LineSet())
            for block, mask in lines.masks.items():
                known.masks[block] |= mask
        elif lines:
            logger.warning(describe_skipped(path, reason, lines))


def note_skipped(path: PathLike, reason: str, numbers: Iterable[int]) -> None:
    with skipping(path, reason) as lines:
        for number in numbers:
            lines.add(number)


def note_skipped_file(path: PathLike, cause: str) -> None:
    """`cause` continues a sentence that starts with the file's name."""
    note_skipped(path, cause, [_WHOLE_FILE])


def replay(stored: dict[str, Any]) -> None:
    """Notes what another process or an earlier run noted, from its log's `to_json`."""
    for path, reason, masks in stored["skipped_masks"]:
        with skipping(path, reason) as lines:
            lines.masks.update(dict(masks))
    for path in stored["paths"]:
        note_read(path)


def describe_skipped(path: PathLike, reason: str, lines: LineSet) -> str:
    if (firsts := list(itertools.islice(lines, 5))) == [_WHOLE_FILE]:
        return f"{path} {reason}, so it is left out."
    listed = ", ".join(map(str, firsts)) + (", ..." if len(lines) > 5 else "")
    noun = "line" if len(lines) == 1 else "lines"
    return f"{path}: dropped {len(lines):,} {noun} {reason} ({noun} {listed})."


def describe_all_skipped() -> list[str]:
    skipped = (_active.get() or ReadingLog()).skipped
    return [describe_skipped(*key, lines) for key, lines in skipped.items()]
