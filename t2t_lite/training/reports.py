"""What a run tells: the console, train.log, history.jsonl, TensorBoard and curves.png."""

import collections
import contextlib
import functools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from t2t_lite.evaluation.selection import decodes, metrics_in
from t2t_lite.runs.events import EventWriter
from t2t_lite.runs.history import History, Report
from t2t_lite.training.curves import draw_curves
from t2t_lite.utils import console

logger = logging.getLogger(__name__)

_COLUMNS = ("loss", "perplexity", "accuracy", "accuracy_per_sequence")
_EARLIER_ROWS_SHOWN = 20
_SECONDS_BETWEEN_CURVES = 60


class _LogFileFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        label = "Warning: " if record.levelno >= logging.WARNING else ""
        when = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{when} {label}{console.printable(record.getMessage())}"


@contextlib.contextmanager
def log_file(folder: Path) -> Iterator[None]:
    """Copies the library's messages, and the error that ends a run, to train.log."""
    library = logging.getLogger("t2t_lite")
    handler = logging.FileHandler(folder / "train.log", encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(_LogFileFormatter())
    level = library.level
    library.setLevel(min(library.getEffectiveLevel(), logging.INFO))
    library.addHandler(handler)
    try:
        yield
    except Exception as error:
        handler.handle(logging.makeLogRecord({"msg": f"Error: {error}", "levelno": logging.INFO}))
        raise
    finally:
        library.removeHandler(handler)
        library.setLevel(level)
        handler.close()


def _log_to_file_only(text: str) -> None:
    for handler in logging.getLogger("t2t_lite").handlers:
        if isinstance(handler.formatter, _LogFileFormatter):
            handler.handle(logging.makeLogRecord({"msg": text, "levelno": logging.INFO}))


def _in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel")


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if abs(value) < 1e5 else f"{value:.2e}"


def status(loss: float | None, speed: float, epochs: float, skipped: int) -> str:
    return f"loss {_number(loss)}, {speed:,.0f} tokens/s, epoch {epochs:.2f}, {skipped} skipped"


class RunningAverages:
    """Over the last few updates, for the progress bar."""

    def __init__(self) -> None:
        self._losses: collections.deque[float] = collections.deque(maxlen=20)
        self._work: collections.deque[tuple[int, float]] = collections.deque(maxlen=20)

    def add(self, loss: float | None, tokens: int, seconds: float) -> None:
        self._work.append((tokens, seconds))
        if loss is not None:
            self._losses.append(loss)

    @property
    def loss(self) -> float | None:
        return sum(self._losses) / len(self._losses) if self._losses else None

    @property
    def speed(self) -> float:
        tokens, seconds = map(sum, zip(*self._work, strict=True))
        return tokens / seconds


def _table_line(cells: list[str]) -> str:
    widths = [8, 12, *(max(10, len(name)) for name in _COLUMNS)]
    return "  ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))


def table_header() -> str:
    return _table_line(["step", "split", *_COLUMNS])


def table_row(row: Report) -> str:
    line = _table_line([str(row["step"]), row["split"], *(_number(row.get(c)) for c in _COLUMNS)])
    further = (name for name in metrics_in(row, shown_only=True) if name not in _COLUMNS)
    shown = ((name, 2 if decodes(name) else 4) for name in further)
    return line + "".join(f"  {name} {row[name]:.{digits}f}" for name, digits in shown)


class Reporter:
    """Sends each row everywhere it belongs. Only the chief has one."""

    def __init__(
        self, folder: Path, problem: str, model: str, resumed_step: int | None = None
    ) -> None:
        self.history = History(folder)
        self._folder = folder
        self._title = f"{model} on {problem}"
        self._problem = problem
        self._events = functools.cache(lambda place: EventWriter(place, resumed_step))
        self._has_bar = False
        self._needs_header = True
        self._needs_curves = False
        self._drawn_at = time.monotonic()

    def show_earlier_evaluations(self) -> None:
        rows = [row for row in self.history.rows() if row["split"] != "train"]
        if rows:
            logger.info("\n".join([table_header(), *map(table_row, rows[-_EARLIER_ROWS_SHOWN:])]))
            self._needs_header = False

    def report(self, row: Report) -> None:
        self.history.append(row)
        self._write_events(row)
        self._needs_curves = True
        if row["split"] == "train":
            facts = (row["loss"], row["target_tokens_per_second"], row["epoch"])
            line = f"step {row['step']}: {status(*facts, row['skipped_steps'])}"
            (_log_to_file_only if self._has_bar else logger.info)(line)
            self._needs_header |= not self._has_bar
            return
        if self._has_bar and _in_notebook():
            print(file=sys.stderr)
        if self._needs_header:
            logger.info(table_header())
            self._needs_header = False
        logger.info(table_row(row))
        if "bleu_signature" in row:
            logger.info(f"sacreBLEU signature: {row['bleu_signature']}")

    def draw(self, final: bool = True) -> None:
        """Drawing takes about a second, so only a final one is made whatever the time."""
        due = final or time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_CURVES
        if self._needs_curves and due:
            self._drawn_at = time.monotonic()
            draw_curves(self.history.rows(), self._title, self._folder / "curves.png")
            self._needs_curves = False

    def _write_events(self, row: Report) -> None:
        """With T2T's tags and folders: training in the run folder, each split in one below it."""
        training = row["split"] == "train"
        prefix = "" if training else f"metrics-{self._problem}/targets/"
        scalars = {
            name if name == "loss" else prefix + name: min(value, 3e38)
            for name, value in row.items()
            if name != "step" and type(value) in (int, float)
        }
        folder = self._folder if training else self._folder / row["split"]
        self._events(folder).write(row["step"], scalars)

    @contextlib.contextmanager
    def bar(self, total: int | None, completed: int) -> Iterator[Callable[[int, str], None]]:
        """A live bar on a terminal or in a notebook; elsewhere, a line every 30 seconds."""
        self._has_bar = _in_notebook() or sys.stderr.isatty()
        try:
            if _in_notebook():
                yield _NotebookBar(total)
                print(file=sys.stderr)
            else:
                with console.progress("Training", total, completed) as update:
                    yield update
        finally:
            self._has_bar = False


class _NotebookBar:
    """Notebooks redraw a line after a carriage return, and need no widget package for it."""

    def __init__(self, total: int | None) -> None:
        self._total = total
        self._drawn = 0.0

    def __call__(self, step: int, note: str) -> None:
        if time.monotonic() - self._drawn < 0.5 and step != self._total:
            return
        self._drawn = time.monotonic()
        count = f"step {step}"
        if self._total:
            count = f"[{'#' * (20 * step // self._total):-<20}] {step}/{self._total}"
        print(f"\r{count} {note}   ", end="", file=sys.stderr, flush=True)
