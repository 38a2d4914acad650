"""history.jsonl: one JSON object for each report of a run."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from t2t_lite.utils.files import PathLike, atomic_write

Report = dict[str, Any]


def finite_or_none(row: Mapping[str, Any]) -> Report:
    """JSON has no NaN or infinity."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in row.items()
    }


class History:
    def __init__(self, folder: PathLike, name: str = "history.jsonl") -> None:
        self.path = Path(folder) / name

    def append(self, row: Mapping[str, Any]) -> None:
        """One write, so that a trainer and an evaluator can share the file."""
        line = json.dumps(finite_or_none(row)).encode() + b"\n"
        with open(self.path, "a+b") as stream:
            if stream.tell():
                stream.seek(-1, 2)
                line = line if stream.read(1) == b"\n" else b"\n" + line
            stream.write(line)

    def rows(self) -> list[Report]:
        """Every whole row. A line that a kill cut short is not one."""
        return [row for row in map(_parse, self._lines()) if row is not None]

    def evaluations(self, split: str) -> dict[int, Report]:
        """The run's own evaluations of `split` by step, without those made on request."""
        lines = [line for line in self._lines() if b'"split": "train",' not in line]
        return {
            row["step"]: row
            for row in map(_parse, lines)
            if row and row["split"] == split and not row.get("on_request")
        }

    def rewind(self, step: int) -> None:
        """Forgets what came after `step`, since a resumed run does that work again."""
        lines = self._lines()
        kept = [line for line in lines if (row := _parse(line)) and row["step"] <= step]
        if len(kept) < len(lines):
            with atomic_write(self.path, "wb") as stream:
                stream.writelines(line + b"\n" for line in kept)

    def _lines(self) -> list[bytes]:
        return self.path.read_bytes().splitlines() if self.path.exists() else []


def _parse(line: bytes) -> Report | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    whole = isinstance(row, dict) and isinstance(row.get("step"), int) and "split" in row
    return row if whole else None
