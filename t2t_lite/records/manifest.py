"""The manifest, `<name>.manifest.json`: written last, it says that a data set is whole."""

import dataclasses
import json
import os
from typing import Any, Self

from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

FORMAT_VERSION = 1
SUFFIX = ".manifest.json"


class DamagedDataError(UserError):
    """Data that is missing, unfinished or changed. Generating it again mends it."""


@dataclasses.dataclass(frozen=True)
class Manifest:
    """docs/data.md describes each field."""

    problem: str
    settings: dict[str, Any]
    options: dict[str, Any]
    task_spec: dict[str, Any] | None
    vocabularies: dict[str, dict[str, Any]]
    sources: list[dict[str, Any]]
    dropped: list[dict[str, Any]]
    splits: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, data_dir: files.PathLike, name: str) -> Self | None:
        path = manifest_path(data_dir, name)
        if not files.exists(path):
            return None
        damaged = DamagedDataError(f"{path} is damaged. Run t2t-datagen to make the data again.")
        try:
            stored = json.loads(files.read_bytes(path))
            version = int(stored["format_version"])
        except (ValueError, KeyError, TypeError):
            raise damaged from None
        files.check_format_version(path, version, FORMAT_VERSION)
        try:
            return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})
        except KeyError:
            raise damaged from None

    def write(self, data_dir: files.PathLike, name: str) -> None:
        stored = {"format_version": FORMAT_VERSION, **vars(self)}
        files.write_json(manifest_path(data_dir, name), stored)

    def stats(self, split: str) -> dict[str, Any]:
        """The split's count and histograms, keyed by int."""
        stored = self.splits[split]
        features = {
            name: {**feature, "lengths": _by_int(feature["lengths"])}
            for name, feature in stored["features"].items()
        }
        longest = _by_int(stored["longest"])
        return {"examples": stored["examples"], "longest": longest, "features": features}

    def checked_shards(self, data_dir: files.PathLike, split: str, checksums: bool) -> list[str]:
        """The split's paths, once each has the recorded size and, if asked, checksum."""
        paths = []
        for shard in self.splits[split]["shards"]:
            path = os.path.join(data_dir, shard["name"])
            if not files.exists(path):
                fault = "is missing"
            elif (size := files.size(path)) != shard["bytes"]:
                fault = f"has {size:,} bytes, and was written with {shard['bytes']:,}"
            elif checksums and files.sha256_file(path) != shard["sha256"]:
                fault = "fails its checksum"
            else:
                paths.append(path)
                continue
            raise DamagedDataError(f"The shard {path} {fault}. Run t2t-datagen to mend it.")
        return paths

    def check_vocabularies(self, data_dir: files.PathLike) -> None:
        for name, recorded in self.vocabularies.items():
            path = os.path.join(data_dir, name)
            if not files.exists(path):
                raise DamagedDataError(
                    f"The vocabulary {path} is missing. Restore it, or run t2t-datagen."
                )
            if files.sha256_file(path) != recorded["sha256"]:
                raise UserError(
                    f"The vocabulary {path} has changed since the data was encoded with it. "
                    "Restore it, or run t2t-datagen --overwrite to encode with the new one."
                )


def manifest_path(data_dir: files.PathLike, name: str) -> str:
    return os.path.join(data_dir, name + SUFFIX)


def _by_int(histogram: dict[Any, int]) -> dict[int, int]:
    return {int(length): count for length, count in histogram.items()}
