"""The manifest, `<name>.manifest.json`: written last, it says that a data set is whole.

It holds each split's statistics, and fingerprints of the files that the data was made from.
"""

import dataclasses
import json
import logging
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from t2t_lite.records import example
from t2t_lite.records.tfrecord import DamagedDataError
from t2t_lite.utils import files
from t2t_lite.utils.errors import ExampleError, UserError
from t2t_lite.utils.streams import batches

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST_SUFFIX = ".manifest.json"
NO_EXAMPLES = "the generator yielded no examples. Check its input files"
_MANY_UNKNOWN = 0.1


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
            features = example.columns(rows, stats.examples)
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

    def check(self, id_counts: Mapping[str, int], heading: str) -> None:
        """Raises for an id outside its vocabulary, and warns if many words are unknown."""
        if not self.examples:
            raise ExampleError(NO_EXAMPLES)
        for name, feature in self.features.items():
            size = id_counts.get(name)
            if size and feature.kind != example.INT:
                raise ExampleError(f"the feature {name!r} holds {feature.kind} values, not ids")
            for id_, at in feature.extremes:
                if size and not 0 <= id_ < size:
                    ids = f"its vocabulary's ids run from 0 to {size - 1}. Mend the id or the size"
                    raise ExampleError(f"the feature {name!r} holds the id {id_}, and {ids}", at)
            words = sum((length - 1) * count for length, count in feature.lengths.items())
            if feature.unknown > _MANY_UNKNOWN * words > 0:
                logger.warning(
                    f"{heading}: {min(1, feature.unknown / words):.0%} of the words in {name} are "
                    "unknown to the vocabulary. Check that it has one token on each line, and that "
                    "the text is cased and split as it expects."
                )

    def to_json(self) -> dict[str, Any]:
        features: dict[str, Any] = {}
        for name, feature in sorted(self.features.items()):
            features[name] = {"kind": feature.kind, "lengths": by_length(feature.lengths)}
            if feature.extremes:
                features[name] |= {"min": feature.extremes[0][0], "max": feature.extremes[1][0]}
        return {"examples": self.examples, "longest": by_length(self.longest), "features": features}


def _histogram(lengths: np.ndarray) -> Counter[int]:
    values, counts = np.unique(lengths, return_counts=True)
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def by_length(histogram: Mapping[Any, int]) -> Any:
    """In order of length, with the keys as numbers even if they come from JSON."""
    return dict(sorted((int(length), count) for length, count in histogram.items()))


def locate(path: str, folders: Mapping[str, str]) -> dict[str, Any]:
    """A path relative to the first of the named folders that holds it, so that those can move."""
    for name, folder in folders.items():
        prefix = os.path.join(files.absolute(folder), "")
        if path.startswith(prefix):
            return {"folder": name, "path": path.removeprefix(prefix)}
    return {"folder": None, "path": path}


def source_path(source: Mapping[str, Any], folders: Mapping[str, str]) -> str:
    return os.path.join(folders.get(source["folder"], ""), source["path"])


def fingerprints(paths: Iterable[str], folders: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {**locate(path, folders), "bytes": files.size(path), "sha256": files.sha256_file(path)}
        for path in sorted(filter(files.is_file, paths))
    ]


def changed_sources(sources: Iterable[Mapping[str, Any]], folders: Mapping[str, str]) -> list[str]:
    """The files that differ from their fingerprints. A deleted one has not changed."""
    found = ((source_path(source, folders), source) for source in sources)
    return [
        path
        for path, source in found
        if files.is_file(path)
        and (files.size(path) != source["bytes"] or files.sha256_file(path) != source["sha256"])
    ]


@dataclasses.dataclass(frozen=True)
class Manifest:
    """docs/formats.md describes each field."""

    problem: str
    settings: dict[str, Any]
    options: dict[str, Any]
    task_spec: dict[str, Any] | None
    vocabularies: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    sources: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    dropped: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    splits: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, data_dir: files.PathLike, name: str) -> Self | None:
        path = manifest_path(data_dir, name)
        if not files.exists(path):
            return None
        with suppress(json.JSONDecodeError, UnicodeError, KeyError, TypeError):
            stored = json.loads(files.read_bytes(path))
            if isinstance(version := stored["format_version"], int):
                files.check_format_version(path, version, FORMAT_VERSION)
                return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})
        raise DamagedDataError(f"{path} is damaged. Run t2t-datagen to make the data again.")

    def write(self, data_dir: files.PathLike, name: str) -> None:
        stored = {"format_version": FORMAT_VERSION, **vars(self)}
        files.write_json(manifest_path(data_dir, name), stored)

    def stats(self, split: str) -> dict[str, Any]:
        """The split's count and histograms, keyed by int."""
        stored = self.splits[split]
        features = {
            name: {**feature, "lengths": by_length(feature["lengths"])}
            for name, feature in stored["features"].items()
        }
        longest = by_length(stored["longest"])
        return {"examples": stored["examples"], "longest": longest, "features": features}

    def checked_shards(self, data_dir: files.PathLike, split: str, checksums: bool) -> list[str]:
        """The split's paths, once each has the recorded size and, if asked, checksum."""
        listed = {os.path.join(data_dir, s["name"]): s for s in self.splits[split]["shards"]}
        for path, shard in listed.items():
            if not files.exists(path):
                fault = "is missing"
            elif (size := files.size(path)) != shard["bytes"]:
                fault = f"has {size:,} bytes, and was written with {shard['bytes']:,}"
            elif checksums and files.sha256_file(path) != shard["sha256"]:
                fault = "fails its checksum"
            else:
                continue
            raise DamagedDataError(f"The shard {path} {fault}. Run t2t-datagen to mend it.")
        return list(listed)

    def learned_vocabularies(self, data_dir: files.PathLike) -> list[str]:
        """Those that datagen made and nobody has touched since."""
        return [
            name
            for name, recorded in self.vocabularies.items()
            if recorded["learned"]
            and files.exists(path := os.path.join(data_dir, name))
            and files.sha256_file(path) == recorded["sha256"]
        ]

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
