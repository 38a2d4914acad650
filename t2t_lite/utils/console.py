"""Messages and progress on stderr: a live bar on a terminal, plain lines elsewhere."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, cast

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PLAIN_LINE_SECONDS = 30.0

logger = logging.getLogger(__name__)


def printable(text: str) -> str:
    """Spells out control characters, so that users' text cannot steer a terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match.group()):02x}", text)


class _Unfailing:
    """A stream whose reader may go away. Lost messages must not stop the work that they report."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


def say(text: str = "", end: str = "\n") -> None:
    """Prints on stderr, if anything still reads it."""
    if sys.stderr:  # Looked up each time, because a live bar redirects it.
        print(printable(text), end=end, file=_Unfailing(sys.stderr), flush=True)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        say(label + record.getMessage())


@contextmanager
def messages_on_console() -> Iterator[None]:
    """Prints the library's notes and warnings while a command runs."""
    library = logging.getLogger("t2t_lite")
    if any(isinstance(handler, _ConsoleHandler) for handler in library.handlers):
        yield
        return
    handler, level, propagate = _ConsoleHandler(), library.level, library.propagate
    library.addHandler(handler)
    library.setLevel(logging.INFO)
    library.propagate = False
    try:
        yield
    finally:
        library.removeHandler(handler)
        library.setLevel(level)
        library.propagate = propagate


@contextmanager
def progress(
    title: str, total: float | None = None, completed: float = 0
) -> Iterator[Callable[..., None]]:
    """Yields `update(completed, note="")`. Off a terminal it logs a line every 30 seconds."""
    if not (sys.stderr and sys.stderr.isatty()):
        last_line = time.monotonic()

        def log_line(completed: float, note: str = "") -> None:
            nonlocal last_line
            if time.monotonic() - last_line >= _PLAIN_LINE_SECONDS:
                last_line = time.monotonic()
                of_total = f" of {total:,.0f}" if total else ""
                logger.info(f"{title}: {completed:,.0f}{of_total} {note}".rstrip())

        yield log_line
        return

    from rich import progress as bars
    from rich.console import Console

    stream = cast(IO[str], _Unfailing(sys.stderr))
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[note]}", markup=False),
        console=Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True),
        transient=True,
        redirect_stdout=bool(sys.stdout and sys.stdout.isatty()),
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task(printable(title), total=total, completed=int(completed), note="")
        yield lambda completed, note="": bar.update(task, completed=completed, note=printable(note))
