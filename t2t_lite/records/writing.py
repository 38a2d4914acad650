"""From a stream of examples to shards: batch, encode in workers, sort, write."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from t2t_lite.records import example, shards, tfrecord
from t2t_lite.records.manifest import NO_EXAMPLES, Stats
from t2t_lite.utils import console, errors, files, jobs, streams
from t2t_lite.utils.jobs import current_job

FeatureEncoder = Callable[[Sequence[Any], int], example.FeatureBatch]
"""Takes one feature's raw values, such as texts, and the position of the first."""
Row = dict[str, Any]
"""An example's checked values, but for the features that an encoder has yet to encode."""


class PendingBatch(NamedTuple):
    first: int
    size: int
    features: dict[str, list[Any]]


class EncodedBatch(NamedTuple):
    """The part of an encoded batch that belongs to one split."""

    split: int
    keys: np.ndarray
    records: list[bytes]
    stats: Stats


def write_examples(
    rows: Iterable[Row],
    encoders: Mapping[str, FeatureEncoder],
    paths: Sequence[str],
    *,
    shuffled: bool = False,
    max_cases: int | None = None,
    cycle: int = 1,
    rewrite: shards.Rewrite | None = None,
) -> None:
    """Writes the shards at `paths`, which may span splits, as the current job says."""
    job = current_job()
    plan = shards.ShardPlan(paths, job.seed if shuffled else None, cycle)
    limit = min(filter(None, [max_cases, job.max_cases]), default=None)
    with errors.blaming(split=shards.split_label(paths[0])):
        write = job.cluster.write_examples if job.cluster else _write_here
        results = write(rows, encoders, plan, limit, rewrite)
    job.written += [shards.Written(own, None if rewrite else stats) for own, stats in results]


def _write_here(
    rows: Iterable[Row],
    encoders: Mapping[str, FeatureEncoder],
    plan: shards.ShardPlan,
    limit: int | None,
    rewrite: shards.Rewrite | None,
) -> list[tuple[list[shards.Shard], Stats]]:
    job = current_job()
    stream = batched(itertools.islice(rows, limit), first=0)
    head, total = [], 0
    while total < plan.full_round and (batch := next(stream, None)):
        head.append(batch)
        total += batch.size
    check_not_empty(plan, total)
    encode = functools.partial(encode_batch, encoders=encoders, plan=plan, total=total)
    # With nothing left to encode, sending a batch to a worker costs more than it saves.
    processes = min(job.processes, jobs.MAX_FED_BY_ONE_READER) if encoders else 1
    totals = [Stats() for _ in plan.splits]
    with ExitStack() as stack:
        sorters = [stack.enter_context(closing(shards.Sorter(job.spill_folder))) for _ in totals]
        title = os.path.basename(shards.stem_of(plan.splits[0][0]))
        update = stack.enter_context(console.progress(f"Examples of {title}"))
        for pieces in jobs.ordered_map(encode, itertools.chain(head, stream), processes):
            for piece in pieces:
                sorters[piece.split].add(piece.keys, piece.records)
                totals[piece.split].add(piece.stats)
            update(sum(stats.examples for stats in totals))
        return [
            (shards.write_sorted(sorter.sorted_blocks(), paths, rewrite), stats)
            for sorter, paths, stats in zip(sorters, plan.splits, totals, strict=True)
        ]


def write_in_order(examples: Iterable[Any], path: str) -> shards.Written:
    """Streams examples to one shard, holding a batch at a time."""
    plan, stats = shards.ShardPlan([path], None), Stats()

    def blocks() -> Iterator[list[bytes]]:
        for batch in batched(errors.guarded(examples, example.checked_example), first=0):
            [piece] = encode_batch(batch, {}, plan, total=1)
            stats.add(piece.stats)
            yield piece.records

    return shards.Written([shards.write_shard(path, blocks())], stats)


def check_not_empty(plan: shards.ShardPlan, total: int) -> None:
    """A call that writes only some of a split's shards may well have no examples."""
    name = shards.SHARD_NAME.fullmatch(plan.splits[0][0])
    if not total and (not name or int(name["total"]) == len(plan.splits[0])):
        raise errors.ExampleError(NO_EXAMPLES)


def batched(rows: Iterable[Row], first: int) -> Iterator[PendingBatch]:
    for batch in streams.batches(rows, lambda row: sum(map(len, row.values()))):
        features = {name: [row.get(name) for row in batch] for name in set().union(*batch)}
        yield PendingBatch(first, len(batch), features)
        first += len(batch)


def encode_batch(
    batch: PendingBatch, encoders: Mapping[str, FeatureEncoder], plan: shards.ShardPlan, total: int
) -> list[EncodedBatch]:
    features = {}
    for name, values in sorted(batch.features.items()):
        encode = encoders.get(name, functools.partial(example.feature_batch, name))
        features[name] = encode(values, batch.first)
    records = tfrecord.frame(example.serialize_batch(features))
    positions = batch.first + np.arange(batch.size)
    splits, keys = plan.assign(positions, total)
    pieces = []
    for split in range(len(plan.splits)):
        if (chosen := splits == split).any():
            kept = list(itertools.compress(records, chosen.tolist()))
            stats = Stats.of_batch(features, positions + 1, chosen)
            pieces.append(EncodedBatch(split, keys[chosen], kept, stats))
    return pieces


def shuffle_shards(
    sources: Sequence[str], targets: Sequence[str], rewrite: shards.Rewrite | None = None
) -> dict[str, int]:
    """Shuffles the records of one split's files across `targets`. Returns each source's count."""
    job = current_job()
    plan = shards.ShardPlan(targets, job.seed)
    counts, position = dict.fromkeys(sources, 0), 0
    with closing(shards.Sorter(job.spill_folder)) as sorter:
        for source in sources:
            for records in streams.batches(tfrecord.read_records(source), len):
                _, keys = plan.assign(position + np.arange(len(records)), plan.full_round)
                sorter.add(keys, tfrecord.frame(records))
                position += len(records)
                counts[source] += len(records)
        result = shards.write_sorted(sorter.sorted_blocks(), targets, rewrite)
    before = [w for w in job.written if [shard.path for shard in w.shards] == list(sources)]
    job.written[:] = [w for w in job.written if not {s.path for s in w.shards} & set(sources)]
    job.written.append(shards.Written(result, before[-1].stats if before and not rewrite else None))
    return counts


def measure(paths: Sequence[str]) -> tuple[list[shards.Shard], Stats]:
    """Of one split. Uses what the job noted while writing, and reads only the other shards."""
    job = current_job()
    unknown = set(map(files.absolute, paths))
    parts: list[shards.Written] = []
    for written in reversed(job.written):
        own = {files.absolute(shard.path) for shard in written.shards}
        is_current = own <= unknown and all(files.size(s.path) == s.bytes for s in written.shards)
        if written.stats and is_current:
            parts.insert(0, written)
            unknown -= own
    parts += jobs.ordered_map(shards.scan_shard, sorted(unknown), job.processes)
    stats = Stats()
    for part in parts:
        stats.add(part.stats or Stats(), renumber=True)
    listed = (shard for part in parts for shard in part.shards)
    return sorted(listed, key=lambda shard: files.absolute(shard.path)), stats
