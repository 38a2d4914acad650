"""What a run folder says about itself: `run.json`, `hparams.json` and its vocabularies."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import t2t_lite
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import TaskSpec
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.hparams_lib import with_defaults

FORMAT_VERSION = 1
RUN_FILE = "run.json"
HPARAMS_FILE = "hparams.json"


@dataclasses.dataclass(frozen=True)
class RunDescription:
    problem: str
    model: str
    hparams_set: str
    hparams: HParams
    spec: TaskSpec
    encoders: Mapping[str, Any]  # As `encoder_store.describe` gives them.
    data_identity: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    seed: int = 0
    data_dir: str | None = None
    usr_dir: str | None = None  # Named in messages, never imported: a run folder runs no code.
    columns: Mapping[str, Any] | None = None  # Of the training file. Older runs lack the key.

    @staticmethod
    def exists(folder: files.PathLike) -> bool:
        return (Path(folder) / RUN_FILE).is_file()

    def write(self, folder: files.PathLike, vocabulary_files: Mapping[str, bytes]) -> None:
        folder = Path(folder)
        for name, content in vocabulary_files.items():
            with files.atomic_write(folder / name, "wb") as stream:
                stream.write(content)
        with files.atomic_write(folder / HPARAMS_FILE) as stream:
            stream.write(self.hparams.to_json(indent=1) + "\n")
        hashes = {name: hashlib.sha256(data).hexdigest() for name, data in vocabulary_files.items()}
        stored = {name: value for name, value in vars(self).items() if name != "hparams"} | {
            "spec": self.spec.to_json(),
            "vocabulary_sha256": hashes,
            "format_version": FORMAT_VERSION,
            "written_by": f"t2t_lite {t2t_lite.__version__}",
        }
        files.write_json(folder / RUN_FILE, stored)  # Last, so that it vouches for the rest.

    @classmethod
    def read(cls, folder: files.PathLike) -> Self:
        """Also checks that the folder's vocabularies are the ones that the run trained with."""
        folder = Path(folder)
        path = folder / RUN_FILE
        if not path.is_file():
            raise UserError(f"{folder} is not a t2t_lite run folder: it has no {RUN_FILE}.")
        stored = files.read_json(path)
        version = stored.get("format_version") if isinstance(stored, dict) else None
        files.check_format_version(path, version, FORMAT_VERSION)
        try:
            stored["hparams"] = with_defaults(files.read_json(folder / HPARAMS_FILE))
            stored.setdefault("columns", None)
            stored["spec"] = TaskSpec.from_json(stored["spec"])
            description = cls(**{f.name: stored[f.name] for f in dataclasses.fields(cls)})
            hashes = stored["vocabulary_sha256"].items()
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore it from a copy.") from error
        for name, expected in hashes:
            if not (folder / name).is_file() or files.sha256_file(folder / name) != expected:
                raise UserError(
                    f"{folder / name} is missing or has changed since training, so the model's "
                    "ids would mean other words. Copy the original back from the data folder."
                )
        return description


def changes(old: Any, new: Any, name: str = "") -> dict[str, str]:
    """Each leaf that differs between two JSON values, by its dotted name, in words."""
    old, new = json.loads(json.dumps([old, new]))  # As stored: a tuple equals its list.
    if isinstance(old, dict) or isinstance(new, dict):
        old, new = (each if isinstance(each, dict) else {} for each in (old, new))
        keys = sorted(old.keys() | new.keys())
        found = (changes(old.get(k), new.get(k), f"{name}.{k}".lstrip(".")) for k in keys)
        return {key: text for each in found for key, text in each.items()}
    return {} if old == new else {name: f"{name}: {old!r} in the run, {new!r} now"}


def hparams_changes(old: HParams, new: HParams) -> dict[str, str]:
    return changes(json.loads(old.to_json()), json.loads(new.to_json()))


def vocabulary_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """How two results of `encoder_store.describe` differ, apart from their files' names."""
    found = changes(old, new, "vocabulary")
    return [text[:300] for key, text in found.items() if not key.endswith(".file")]
