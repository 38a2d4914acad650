"""TensorBoard event files, in T2T's folders and with its tags."""

import os
import socket
import time
import uuid
from pathlib import Path
from typing import Any

from t2t_lite.runs.history import Report
from t2t_lite.utils.tf_import import tf


class EventWriter:
    """Training goes in the run folder itself, and each evaluated split in a folder of its name."""

    def __init__(self, folder: Path, problem: str, resumed_step: int | None = None) -> None:
        self._folder = folder
        self._problem = problem
        self._resumed_step = resumed_step
        self._files: dict[str, Any] = {}

    def write(self, row: Report) -> None:
        split = row["split"]
        values = []
        for name, value in row.items():
            if name != "step" and type(value) in (int, float):
                plain = split == "train" or name == "loss"
                tag = name if plain else f"metrics-{self._problem}/targets/{name}"
                values.append({"tag": tag, "simple_value": min(value, 3e38)})
        if split not in self._files:
            self._open(split)
        self._add(split, step=row["step"], summary={"value": values})

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _open(self, split: str) -> None:
        folder = self._folder if split == "train" else self._folder / split
        folder.mkdir(exist_ok=True)
        unique = f"{socket.gethostname()}.{os.getpid()}.{uuid.uuid4().hex[:6]}"
        path = folder / f"events.out.tfevents.{int(time.time())}.{unique}"
        self._files[split] = tf.io.TFRecordWriter(str(path))
        self._add(split, file_version="brain.Event:2")
        if self._resumed_step is not None:
            # Makes TensorBoard discard what a killed run wrote after its last checkpoint.
            self._add(split, step=self._resumed_step + 1, session_log={"status": "START"})

    def _add(self, split: str, **fields: Any) -> None:
        event = tf.compat.v1.Event(wall_time=time.time(), **fields)
        self._files[split].write(event.SerializeToString())
        self._files[split].flush()
