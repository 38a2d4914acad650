"""What every export shares: it describes itself, and appears only once it has been checked."""

import dataclasses
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import EOS_ID, TaskSpec
from t2t_lite.vocab import encoder_store

if TYPE_CHECKING:
    from t2t_lite.inference.loading import LoadedRun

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


def describe(run: "LoadedRun", folder: Path, **facts: Any) -> None:
    """Writes the run's description, its vocabularies and export.json."""
    described, vocabularies = encoder_store.describe(run.encoders)
    folder.mkdir(exist_ok=True)
    dataclasses.replace(run.description, encoders=described).write(folder, vocabularies)
    origin = {"step": run.step, "checkpoint": str(run.checkpoint.absolute())}
    files.write_json(folder / EXPORT_FILE, {"format_version": FORMAT_VERSION, **origin, **facts})


def read_facts(folder: Path) -> dict[str, Any]:
    stored = files.read_json(folder / EXPORT_FILE)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    files.check_format_version(folder / EXPORT_FILE, version, FORMAT_VERSION)
    return stored


def made_up_ids(spec: TaskSpec, name: str) -> list[list[int]]:
    """Sequences of several lengths to check an export on, since a run need not have its data."""
    rng, size = np.random.default_rng(0), max(3, spec.features[name].vocab_size or 0)
    return [[*rng.integers(2, size, length).tolist(), EOS_ID] for length in (1, 2, 5, 9)]


def mismatch(kind: str, what: str) -> UserError:
    return UserError(
        f"The {kind} export does not give the model's {what}, so it was not kept. "
        "Please report this, with the run's hparams.json."
    )
