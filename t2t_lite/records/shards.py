"""Shards: their names, which examples each gets, and writing them."""

import dataclasses
import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from t2t_lite.records import shuffle, streams, tfrecord
from t2t_lite.records.faults import ExampleError
from t2t_lite.records.stats import Stats
from t2t_lite.utils import files

SHARD_NAME = re.compile(r"(?P<stem>.*)-(?P<index>\d{5,})-of-(?P<total>\d{5,})(?P<suffix>\.\w+)?")

Rewrite = Callable[[Iterator[bytes]], Iterable[bytes]]
"""Changes one shard's serialized examples after the shuffle, as packing does."""


def sharded_name(base_name: str, shard: int, total_shards: int) -> str:
    return f"{base_name}-{shard:05d}-of-{total_shards:05d}"


def stem_of(path: str) -> str:
    """What the shards of one split share: `dir/name-train`."""
    match = SHARD_NAME.fullmatch(path)
    return match["stem"] if match else path


def split_label(path: str) -> str:
    """ "train", "dev" or "test"."""
    return os.path.basename(stem_of(path)).rpartition("-")[2]


def by_split(paths: Sequence[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(stem_of(path), []).append(path)
    return list(groups.values())


@dataclasses.dataclass(frozen=True)
class Shard:
    path: str
    examples: int
    bytes: int
    sha256: str


@dataclasses.dataclass(frozen=True)
class Written:
    """Shards of one split, with the statistics of their examples where those are known."""

    shards: list[Shard]
    stats: Stats | None


class Layout:
    """Sends each position in a stream of examples to a split, with a sort key.

    As in T2T, examples are dealt to `paths` in turn, `cycle` at a time, and that decides their
    split. With a seed, the keys shuffle each split across all of its shards.
    """

    def __init__(self, paths: Sequence[str], seed: int | None, cycle: int = 1) -> None:
        self.splits = by_split(paths)
        self.full_round = len(paths) * cycle
        self._seed, self._cycle = seed, cycle
        places = {p: (s, i) for s, split in enumerate(self.splits) for i, p in enumerate(split)}
        self._split_of_slot, self._shard_of_slot = np.array([places[path] for path in paths]).T

    def assign(self, positions: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
        """Each position's split and key. `total` need only be exact below `full_round`."""
        slots = positions // self._cycle % len(self._split_of_slot)
        if total < self.full_round:
            slots = self._slots_of_few(total)[positions]
        splits = self._split_of_slot[slots]
        keys = np.empty(len(positions), np.uint64)
        for index, paths in enumerate(self.splits):
            chosen = splits == index
            if self._seed is None:
                shards = self._shard_of_slot[slots[chosen]]
                keys[chosen] = shuffle.ordered_keys(positions[chosen], shards, len(paths))
            else:
                first = paths[0].removeprefix(stem_of(paths[0]))
                salt = f"{self._seed} {split_label(paths[0])} {first}"
                keys[chosen] = shuffle.shuffle_keys(positions[chosen], salt)
        return splits, keys

    def _slots_of_few(self, total: int) -> np.ndarray:
        """A split that one round of dealing would not reach takes a tenth, from the end."""
        slots = np.arange(total) // self._cycle
        missed = sorted(set(range(len(self.splits))) - set(self._split_of_slot[slots].tolist()))
        end = total
        for split in reversed(missed):
            start = end - max(1, total // 10)
            slots[max(start, 0) : end] = np.argmax(self._split_of_slot == split)
            end = max(start, 0)
        if len(set(self._split_of_slot[slots].tolist())) < len(self.splits):
            raise ExampleError(
                f"{total} example(s) cannot fill {len(self.splits)} splits. Give it more data"
            )
        return slots


def write_sorted(
    blocks: Iterable[shuffle.Block], paths: Sequence[str], rewrite: Rewrite | None = None
) -> list[Shard]:
    """Cuts framed records, sorted by key, into the shards at `paths`."""
    groups = itertools.groupby(cut_by_shard(blocks, len(paths)), key=lambda part: part[0])
    written = {
        index: write_shard(paths[index], (records for _, (_, records) in parts), rewrite)
        for index, parts in groups
    }
    return [written.get(index) or write_shard(path, []) for index, path in enumerate(paths)]


def cut_by_shard(
    blocks: Iterable[shuffle.Block], num_shards: int
) -> Iterator[tuple[int, shuffle.Block]]:
    """Sorted blocks, in pieces that each belong to one shard."""
    for keys, records in blocks:
        shards = shuffle.shard_of(keys, num_shards)
        starts = np.flatnonzero(np.diff(shards, prepend=-1)).tolist()
        for start, stop in itertools.pairwise([*starts, len(records)]):
            yield int(shards[start]), (keys[start:stop], records[start:stop])


def write_shard(path: str, blocks: Iterable[list[bytes]], rewrite: Rewrite | None = None) -> Shard:
    """Writes lists of framed records."""
    if rewrite:
        records = rewrite(map(tfrecord.unframe, itertools.chain.from_iterable(blocks)))
        blocks = map(tfrecord.frame, streams.batches(records, len))
    examples, size, digest = 0, 0, hashlib.sha256()
    with files.atomic_write(path, "wb") as stream:
        for block in blocks:
            content = b"".join(block)
            stream.write(content)
            digest.update(content)
            examples, size = examples + len(block), size + len(content)
    return Shard(path, examples, size, digest.hexdigest())


def scan_shard(path: str) -> Written:
    """Reads and checks a shard that something else wrote."""
    stats = Stats.of_records(tfrecord.read_records(path))
    return Written([Shard(path, stats.examples, files.size(path), files.sha256_file(path))], stats)
