"""What acts between two updates: a caller's callbacks, signals and the profiler."""

import contextlib
import dataclasses
import importlib.util
import logging
import signal
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

SIGNALS = ("SIGTERM", "SIGHUP", "SIGINT")
_WARM_UP_UPDATES = 2
_TRACED_UPDATES = 10


class DivergedError(UserError):
    """Training cannot go on with these hparams."""


class Callback:
    """Override any of these. Returning True saves a checkpoint and ends training.

    In a cluster only the chief calls them.
    """

    def on_step(self, step: int, loss: float) -> bool | None:
        """After each update. The loss of a skipped one may not be finite."""
        return None

    def on_report(self, row: dict[str, Any]) -> bool | None:
        """With each row of history.jsonl, for training and for evaluation."""
        return None

    def on_checkpoint(self, step: int, path: str) -> bool | None:
        """Once a checkpoint is whole on disk."""
        return None


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """How training ended.

    Attributes:
        stop_reason: "train_steps", "train_epochs", "early_stopping", "callback", or a signal's
            name, such as "SIGINT".
        metrics: For each split, its row of history.jsonl at `step`.
    """

    output_dir: str
    step: int
    stop_reason: str
    metrics: dict[str, dict[str, Any]]


class Interrupted(Exception):
    """Abandons an evaluation, whose checkpoint is already saved."""


class Interrupts:
    """Notes a signal's name in `received`. A second Ctrl-C stops at once, without saving."""

    received: str | None = None

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        with contextlib.ExitStack() as undo:
            for number in (n for n in signal.Signals if n.name in SIGNALS and is_main):
                previous = signal.getsignal(number) or signal.SIG_DFL
                if (number.name, previous) != ("SIGHUP", signal.SIG_IGN):  # As under nohup.
                    undo.callback(signal.signal, number, previous)
                    signal.signal(number, self._note)
            yield

    def check(self) -> None:
        if self.received:
            raise Interrupted

    def _note(self, number: int, frame: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = signal.Signals(number).name


def profiled_updates(folder: Path, first_step: int) -> Generator[None, None, None]:
    """Advance it before each update, and it traces a few of them for TensorBoard's profiler."""
    from t2t_lite.utils.tf_import import tf

    try:
        yield from [None] * _WARM_UP_UPDATES
    except GeneratorExit:
        logger.warning(f"No profile: tracing starts after {_WARM_UP_UPDATES} updates.")
        return
    tf.profiler.experimental.start(str(folder))
    try:
        for number in range(_WARM_UP_UPDATES, _WARM_UP_UPDATES + _TRACED_UPDATES):
            with tf.profiler.experimental.Trace("train", step_num=first_step + number, _r=1):
                yield
    finally:
        tf.profiler.experimental.stop()
        logger.info(f"Wrote a profile to {folder / 'plugins' / 'profile'}.")
        if not importlib.util.find_spec("xprof"):
            logger.warning('To show it, TensorBoard needs a plug-in: pip install ".[profile]"')
