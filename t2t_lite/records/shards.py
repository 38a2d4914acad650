"""Shards: their names, which examples each gets and in what order, and writing them.

The shuffle is global, in bounded memory: each record gets a key and is sorted by it. A key depends
only on the seed and the record's position, so the order is the same however the work is divided.
"""

import hashlib
import itertools
import marshal
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from t2t_lite.records import tfrecord
from t2t_lite.records.manifest import Stats, locate
from t2t_lite.utils import files, streams
from t2t_lite.utils.errors import ExampleError

SHARD_NAME = re.compile(r"(?P<stem>.*)-(?P<index>\d{5,})-of-(?P<total>\d{5,})(?P<suffix>\.\w+)?")

Rewrite = Callable[[Iterator[bytes]], Iterable[bytes]]
"""Changes one shard's serialized examples after the shuffle, as packing does."""
MEMORY_BYTES = 96 << 20
_RECORD_OVERHEAD = 64
_BLOCKS_PER_RUN = 256

KeyedRecords = tuple[np.ndarray, list[bytes]]
"""Keys, and a record for each."""


def sharded_name(base_name: str, shard: int, total_shards: int) -> str:
    return f"{base_name}-{shard:05d}-of-{total_shards:05d}"


def stem_of(path: str) -> str:
    """What the shards of one split share: `dir/name-train`."""
    match = SHARD_NAME.fullmatch(path)
    return match["stem"] if match else path


def split_label(path: str) -> str:
    """The split's word in a shard's name: train, dev or test."""
    return os.path.basename(stem_of(path)).rpartition("-")[2]


def by_split(paths: Sequence[str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(stem_of(path), []).append(path)
    return list(groups.values())


class Shard(NamedTuple):
    path: str
    examples: int
    bytes: int
    sha256: str

    def to_json(self, data_dir: str) -> dict[str, Any]:
        name = locate(files.absolute(self.path), {"data_dir": data_dir})["path"]
        return {"name": name, "examples": self.examples, "bytes": self.bytes, "sha256": self.sha256}


class Written(NamedTuple):
    """Shards of one split, with the statistics of their examples where those are known."""

    shards: list[Shard]
    stats: Stats | None


class ShardPlan:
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
                keys[chosen] = ordered_keys(positions[chosen], shards, len(paths))
            else:
                first = paths[0].removeprefix(stem_of(paths[0]))
                salt = f"{self._seed} {split_label(paths[0])} {first}"
                keys[chosen] = shuffle_keys(positions[chosen], salt)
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
    blocks: Iterable[KeyedRecords], paths: Sequence[str], rewrite: Rewrite | None = None
) -> list[Shard]:
    """Cuts framed records, sorted by key, into the shards at `paths`."""
    groups = itertools.groupby(cut_by_shard(blocks, len(paths)), key=lambda part: part[0])
    written = {
        index: write_shard(paths[index], (records for _, (_, records) in parts), rewrite)
        for index, parts in groups
    }
    return [written.get(index) or write_shard(path, []) for index, path in enumerate(paths)]


def cut_by_shard(
    blocks: Iterable[KeyedRecords], num_shards: int
) -> Iterator[tuple[int, KeyedRecords]]:
    """Sorted blocks, in pieces that each belong to one shard. Each takes an equal range of keys."""
    for keys, records in blocks:
        shards = ((keys >> 32) * num_shards >> 32).astype(np.int64)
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


def shuffle_keys(positions: np.ndarray, salt: str) -> np.ndarray:
    """SplitMix64 of each position. It is a bijection, so no two keys are equal."""
    start = int.from_bytes(hashlib.sha256(salt.encode()).digest()[:8], "little")
    keys = positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(start)
    keys = (keys ^ keys >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> 27) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> 31


def ordered_keys(positions: np.ndarray, shards: np.ndarray, num_shards: int) -> np.ndarray:
    """Keys that put each record in the given shard, in order of position."""
    lowest = ((shards.astype(np.uint64) << 32) + (num_shards - 1)) // num_shards
    return (lowest << 32) + positions.astype(np.uint64)


class Sorter:
    """Sorts records by key. What exceeds MEMORY_BYTES goes to a nameless file, in sorted runs."""

    def __init__(self, spill_folder: str | None) -> None:
        self._spill_folder = spill_folder
        self._spill: Any = None
        self._runs: list[list[int]] = []  # Where each block of a run starts and ends.
        self._held: list[KeyedRecords] = []
        self._held_bytes = 0

    def add(self, keys: np.ndarray, records: list[bytes]) -> None:
        self._held.append((keys, records))
        self._held_bytes += sum(map(len, records)) + _RECORD_OVERHEAD * len(records)
        if self._held_bytes > MEMORY_BYTES:
            self._store_run()

    def sorted_blocks(self) -> Iterator[KeyedRecords]:
        if not self._runs:
            return self._take_held()
        self._store_run()
        return _merged(list(map(self._load_run, self._runs)))

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def _take_held(self) -> Iterator[KeyedRecords]:
        held, self._held, self._held_bytes = self._held, [], 0
        if held:
            keys, records = sort_blocks(held)
            step = -(-len(records) // _BLOCKS_PER_RUN) or 1
            for start in range(0, len(records), step):
                yield keys[start : start + step], records[start : start + step]

    def _store_run(self) -> None:
        try:
            self._spill = self._spill or tempfile.TemporaryFile(dir=self._spill_folder)  # noqa: SIM115
            self._runs.append([self._spill.tell()])
            for keys, records in self._take_held():
                self._spill.write(marshal.dumps((keys.tobytes(), records)))
                self._runs[-1].append(self._spill.tell())
            self._spill.flush()
        except OSError as error:
            error.filename = self._spill_folder or tempfile.gettempdir()
            raise

    def _load_run(self, offsets: list[int]) -> Iterator[KeyedRecords]:
        for start, stop in itertools.pairwise(offsets):
            self._spill.seek(start)
            keys, records = marshal.loads(self._spill.read(stop - start))
            yield np.frombuffer(keys, np.uint64), records


def sort_blocks(blocks: list[KeyedRecords]) -> KeyedRecords:
    keys = np.concatenate([keys for keys, _ in blocks])
    records = list(itertools.chain.from_iterable(records for _, records in blocks))
    order = np.argsort(keys)
    return keys[order], list(map(records.__getitem__, order.tolist()))


def _merged(runs: list[Iterator[KeyedRecords]]) -> Iterator[KeyedRecords]:
    """Each round gives all records up to a key that every unfinished run has been read past."""
    loaded: list[KeyedRecords] = [(np.empty(0, np.uint64), []) for _ in runs]
    wanted = [1] * len(runs)
    while True:
        for index, run in enumerate(runs):
            keys, records = loaded[index]
            if len(records) < wanted[index]:
                more_keys, more = next(run, (keys[:0], []))
                loaded[index] = np.concatenate([keys, more_keys]), records + more
                wanted[index] = len(more)
        reached = [keys[-1] for (keys, _), more in zip(loaded, wanted, strict=True) if more]
        if not reached:
            yield sort_blocks(loaded)
            return
        cuts = [int(np.searchsorted(keys, min(reached), "right")) for keys, _ in loaded]
        pairs = list(zip(loaded, cuts, strict=True))
        yield sort_blocks([(keys[:cut], records[:cut]) for (keys, records), cut in pairs])
        loaded = [(keys[cut:], records[cut:]) for (keys, records), cut in pairs]
