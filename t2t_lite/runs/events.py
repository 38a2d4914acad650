"""TensorBoard's event files, written without TensorFlow."""

import socket
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from t2t_lite.utils.files import PathLike


class EventWriter:
    """Writes scalars to a new event file in `folder`. Nothing stays open between two writes.

    With `resumed_step`, TensorBoard discards what earlier files hold after that step.
    """

    def __init__(self, folder: PathLike, resumed_step: int | None = None) -> None:
        self._folder = Path(folder)
        self._resumed_step = resumed_step
        self._path: Path | None = None

    def write(
        self, step: int, scalars: Mapping[str, float], wall_time: float | None = None
    ) -> None:
        # Its EventFileWriter would import TensorFlow, and report a full disk from a thread.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        events: list[dict[str, Any]] = []
        path, self._path = self._path, None  # After a failed write, a torn file is left alone.
        if path is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            path = self._folder / f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}"
            events.append({"file_version": "brain.Event:2"})
            if self._resumed_step is not None:
                events.append({"step": self._resumed_step + 1, "session_log": {"status": "START"}})
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        events.append({"step": step, "summary": {"value": values}})
        when = time.time() if wall_time is None else wall_time
        with open(path, "ab") as stream:
            for fields in events:
                RecordWriter(stream).write(Event(wall_time=when, **fields).SerializeToString())
        self._path, self._resumed_step = path, None
