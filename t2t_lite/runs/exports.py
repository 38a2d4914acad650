"""What every export shares: it describes itself, and appears only once it has been checked."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from t2t_lite.modalities import Modality
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

EXPORT_FILE = "export.json"
FORMAT_VERSION = 1


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A scratch folder that becomes `target` if the block succeeds."""
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.incomplete")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        os.rename(scratch, target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_facts(folder: Path, **facts: Any) -> None:
    files.write_json(folder / EXPORT_FILE, {"format_version": FORMAT_VERSION, **facts})


def read_facts(folder: Path) -> dict[str, Any]:
    stored = files.read_json(folder / EXPORT_FILE)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    files.check_format_version(folder / EXPORT_FILE, version, FORMAT_VERSION)
    return stored


def made_up(kinds: Mapping[str, Modality], name: str) -> list[np.ndarray]:
    """Features of several lengths to check an export on, since a run need not have its data."""
    rng = np.random.default_rng(0)
    return [kinds[name].made_up(rng, length) for length in (1, 2, 5, 9)]


def mismatch(kind: str, what: str) -> UserError:
    return UserError(
        f"The {kind} export does not give the model's {what}, so it was not kept. "
        "Please report this, with the run's hparams.json."
    )
