"""The manifest, `<name>.manifest.json`: written last, it says that a data set is whole.

It holds each split's statistics, and fingerprints of the files that the data was made from.
"""

import dataclasses
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from t2t_lite.records import example
from t2t_lite.utils import files
from t2t_lite.utils.errors import ExampleError, UserError
from t2t_lite.utils.streams import batches

FORMAT_VERSION = 1
MANIFEST_SUFFIX = ".manifest.json"


@dataclasses.dataclass
class FeatureStats:
    kind: str
    lengths: Counter[int]
    extremes: list[tuple[int, int]]
    """The least and the greatest id, each with the number of the first example that holds it."""
    unknown: int = 0


@dataclasses.dataclass
class Stats:
    examples: int = 0
    features: dict[str, FeatureStats] = dataclasses.field(default_factory=dict)
    longest: Counter[int] = dataclasses.field(default_factory=Counter)
    """The histogram of each example's longest numeric feature."""

    @classmethod
    def of_batch(
        cls, features: Mapping[str, example.FeatureBatch], numbers: np.ndarray, chosen: np.ndarray
    ) -> Self:
        """Of the rows that the mask `chosen` marks. `numbers` names the rows in errors."""
        stats = cls(int(chosen.sum()))
        longest = np.zeros(stats.examples, np.int64)
        for name, batch in features.items():
            feature = stats.features[name] = FeatureStats(batch.kind, Counter(), [])
            if batch.kind == example.BYTES:
                continue
            all_lengths = np.maximum(batch.lengths, 0)
            lengths, values = all_lengths[chosen], batch.values
            feature.lengths = _histogram(lengths)
            feature.unknown = batch.unknown if chosen[0] else 0  # Once for the whole batch.
            longest = np.maximum(longest, lengths)
            if stats.examples < len(chosen):
                values = values[np.repeat(chosen, all_lengths)]
            if batch.kind == example.INT and len(values):
                places = [values.argmin(), values.argmax()]
                rows = np.searchsorted(np.cumsum(lengths), places, side="right")
                found = zip(values[places].tolist(), numbers[chosen][rows].tolist(), strict=True)
                feature.extremes = list(found)
        stats.longest = _histogram(longest)
        return stats

    @classmethod
    def of_records(cls, records: Iterable[bytes]) -> Self:
        stats = cls()
        for batch in batches(records, len):
            parsed = map(example.parse_example, batch)
            rows = [{n: example.checked_value(n, v) for n, v in p.items() if v} for p in parsed]
            features = {
                name: example.feature_batch(name, [row.get(name) for row in rows], stats.examples)
                for name in set().union(*rows)
            }
            numbers = stats.examples + 1 + np.arange(len(rows))
            stats.add(cls.of_batch(features, numbers, np.ones(len(rows), bool)))
        return stats

    def add(self, other: "Stats", renumber: bool = False) -> Self:
        """With `renumber`, the other's examples are counted on from ours."""
        shift = self.examples if renumber else 0
        self.examples += other.examples
        self.longest.update(other.longest)
        for name, theirs in other.features.items():
            ours = self.features.setdefault(name, FeatureStats(theirs.kind, Counter(), []))
            if ours.kind != theirs.kind:
                kinds = f"{ours.kind} values in some examples and {theirs.kind} in others"
                raise ExampleError(f"the feature {name!r} holds {kinds}")
            ours.lengths.update(theirs.lengths)
            ours.unknown += theirs.unknown
            if both := ours.extremes + [(id_, at + shift) for id_, at in theirs.extremes]:
                ours.extremes = [min(both), max(both, key=lambda pair: (pair[0], -pair[1]))]
        return self

    def to_json(self) -> dict[str, Any]:
        features: dict[str, Any] = {}
        for name, feature in sorted(self.features.items()):
            features[name] = {"kind": feature.kind, "lengths": _sorted(feature.lengths)}
            if feature.extremes:
                features[name] |= {"min": feature.extremes[0][0], "max": feature.extremes[1][0]}
        return {"examples": self.examples, "longest": _sorted(self.longest), "features": features}


def _histogram(lengths: np.ndarray) -> Counter[int]:
    values, counts = np.unique(lengths, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _sorted(histogram: Counter[int]) -> Any:
    return dict(sorted(histogram.items()))


def locate(path: str, folders: Mapping[str, str]) -> dict[str, Any]:
    """A path relative to the first of the named folders that holds it, so that those can move."""
    for name, folder in folders.items():
        prefix = os.path.join(files.absolute(folder), "")
        if path.startswith(prefix):
            return {"folder": name, "path": path.removeprefix(prefix)}
    return {"folder": None, "path": path}


def resolve_source(source: Mapping[str, Any], folders: Mapping[str, str]) -> str:
    return os.path.join(folders.get(source["folder"], ""), source["path"])


def fingerprints(paths: Iterable[str], folders: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {**locate(path, folders), "bytes": files.size(path), "sha256": files.sha256_file(path)}
        for path in sorted(filter(files.is_file, paths))
    ]


def changed_sources(sources: Iterable[Mapping[str, Any]], folders: Mapping[str, str]) -> list[str]:
    """The files that differ from their fingerprints. A deleted one has not changed."""
    found = ((resolve_source(source, folders), source) for source in sources)
    return [
        path
        for path, source in found
        if files.is_file(path)
        and (files.size(path) != source["bytes"] or files.sha256_file(path) != source["sha256"])
    ]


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
    return os.path.join(data_dir, name + MANIFEST_SUFFIX)


def _by_int(histogram: dict[Any, int]) -> dict[int, int]:
    return {int(length): count for length, count in histogram.items()}
