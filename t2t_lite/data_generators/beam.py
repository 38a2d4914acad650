"""Counting, encoding, shuffling and writing on Apache Beam.

The steps call the same functions as a local run, on the same positions and keys, so the bytes are
the same. Small results come back through JSON files in a shared folder.
"""

import dataclasses
import functools
import itertools
import json
import logging
import os
import pickle
import sys
import uuid
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from t2t_lite.readers import reading_log
from t2t_lite.records import shards, writing
from t2t_lite.records.manifest import FeatureStats, Stats, by_length
from t2t_lite.utils import errors, files, registry, streams
from t2t_lite.utils.errors import UserError, require_extra

_WORD_PARTS = 16


class _Shipped:
    """A value that may refer to a plug-in, unpickled once the worker has loaded the usr_dirs."""

    def __init__(self, value: Any) -> None:
        self._usr_dirs = list(registry.loaded_usr_dirs)
        try:
            self._pickled = pickle.dumps(value)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UserError(
                f"Beam cannot send this problem's tasks to its workers ({error}). "
                "Make each task a functools.partial of a top-level function or of a method."
            ) from error

    def open(self) -> Any:
        # Where a folder is missing, the plug-in has to be installed.
        registry.load_plug_ins(filter(os.path.isdir, self._usr_dirs))
        return pickle.loads(self._pickled)


@dataclasses.dataclass(frozen=True)
class _Mailbox:
    """Where workers leave results for the launcher. A retried step replaces its own."""

    folder: str
    encoding: str | None

    def put(self, kind: str, key: object, value: Any) -> None:
        content = json.dumps(value, default=vars).encode()
        files.write_bytes(f"{self.folder}/{kind}-{key}.json", content)

    def take(self, kind: str) -> Iterator[Any]:
        for name in files.names_in(self.folder):
            if name.startswith(f"{kind}-"):
                yield json.loads(files.read_bytes(f"{self.folder}/{name}"))

    @contextmanager
    def reporting(self, task: int, with_log: bool = True) -> Iterator[None]:
        """Passes on any error that is the user's to fix, and what the task read and skipped."""
        try:
            with reading_log.recording(self.encoding) as log, errors.blaming():
                yield
        except UserError as error:
            self.put("error", f"{task:09d}", f"task {task + 1} on Beam: {error}")
            raise
        if with_log:
            self.put("log", task, log.to_json())


@dataclasses.dataclass(frozen=True)
class BeamCluster:
    options: Sequence[str]
    shared_folder: str
    """A scratch folder that the workers reach too."""

    def count_words(
        self, tasks: list[streams.Task], count: Callable[[list[str]], Any]
    ) -> dict[bytes, int]:
        """Adds up the (word, times) pairs that `count` gives for batches of the tasks' texts."""
        with self._pipeline() as (beam, pipeline, mailbox, run):
            _ = (
                _numbered_tasks(beam, pipeline, tasks)
                | "Count" >> beam.FlatMap(_count_task, count=count, mailbox=mailbox)
                | "Add" >> beam.CombinePerKey(_add_counts)
                | "Return" >> beam.Map(_return_counts, mailbox=mailbox)
            )
            run()
            parts = mailbox.take("words")
            return {word.encode("latin-1"): n for part in parts for word, n in part.items()}

    def write_examples(
        self,
        rows: Iterable[writing.Row],
        encoders: Mapping[str, writing.FeatureEncoder],
        plan: shards.ShardPlan,
        limit: int | None,
        rewrite: shards.Rewrite | None,
    ) -> list[tuple[list[shards.Shard], Stats]]:
        """Counts each task's examples to learn their places, then encodes and groups by shard."""
        if (planned := streams.tasks_of(rows)) is None:
            raise errors.ExampleError(
                "it cannot run on Beam, since its input is not split into tasks. Return "
                "text_problems.samples_from_tasks(...) or a text2*_iterator from generate_samples, "
                "or drop --beam_pipeline_options"
            )
        places = [(s, i) for s, paths in enumerate(plan.splits) for i in range(len(paths))]
        with self._pipeline() as (beam, pipeline, mailbox, run):
            tasks = _numbered_tasks(beam, pipeline, planned)
            sizes = tasks | "Measure" >> beam.Map(_measure_task, mailbox=mailbox)
            pieces = tasks | "Encode" >> beam.FlatMap(
                _encode_task,
                sizes=beam.pvalue.AsDict(sizes),
                shipped=_Shipped((encoders, plan, limit)),
                mailbox=mailbox,
            )
            nothing: shards.KeyedRecords = (np.empty(0, np.uint64), [])
            every_shard = pipeline | "Shards" >> beam.Create([(place, nothing) for place in places])
            _ = (
                (pieces, every_shard)
                | "Join" >> beam.Flatten()
                | "Shuffle" >> beam.GroupByKey()
                | "Write" >> beam.Map(_write, shipped=_Shipped((plan, rewrite)), mailbox=mailbox)
            )
            run()
            written = {shard[0]: shards.Shard(*shard) for shard in mailbox.take("shard")}
            totals = [Stats() for _ in plan.splits]
            for task_stats in mailbox.take("stats"):
                for total, stored in zip(totals, task_stats, strict=True):
                    total.add(_stats_from_json(stored))
        writing.check_not_empty(plan, sum(total.examples for total in totals))
        by_split = [[written[path] for path in paths] for paths in plan.splits]
        return list(zip(by_split, totals, strict=True))

    @contextmanager
    def _pipeline(self) -> Iterator[tuple[Any, Any, _Mailbox, Callable[[], None]]]:
        """Yields the module, a pipeline, its mailbox, and the function that runs it."""
        beam: Any = require_extra("apache_beam", "beam")
        folder = f"{self.shared_folder}/{uuid.uuid4().hex}"
        mailbox = _Mailbox(folder, reading_log.default_encoding())
        options = beam.options.pipeline_options.PipelineOptions(list(self.options))
        standard = options.view_as(beam.options.pipeline_options.StandardOptions)
        if (standard.runner or "direct").lower() in ("direct", "directrunner"):
            # Left to choose, Beam's local runner downloads a program; this one is built in.
            standard.runner = "apache_beam.runners.portability.fn_api_runner.FnApiRunner"
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise UserError(f"--beam_pipeline_options: {error}") from error

        def run() -> None:
            root = logging.getLogger()
            handlers = list(root.handlers)
            try:
                pipeline.run().wait_until_finish()
            except Exception as error:
                for message in mailbox.take("error"):
                    raise errors.ExampleError(message) from error
                raise
            finally:
                root.handlers[:] = handlers  # Beam adds one, which would repeat every message.
            for log in mailbox.take("log"):
                reading_log.replay(log)

        try:
            yield beam, pipeline, mailbox, run
        finally:
            files.remove_folder(folder)


def _numbered_tasks(beam: Any, pipeline: Any, tasks: list[streams.Task]) -> Any:
    return pipeline | "Tasks" >> beam.Create(list(enumerate(map(_Shipped, tasks))))


def _count_task(numbered: Any, count: Any, mailbox: _Mailbox) -> Any:
    index, task = numbered
    parts: list[dict[bytes, int]] = [{} for _ in range(_WORD_PARTS)]
    with mailbox.reporting(index):
        for batch in streams.batches(task.open()(), len):
            for word, times in count(batch):
                part = parts[zlib.crc32(word) % _WORD_PARTS]
                part[word] = part.get(word, 0) + times
    return list(enumerate(parts))


def _add_counts(parts: Any) -> Any:
    total: Counter[bytes] = Counter()
    for part in parts:
        total.update(part)
    return dict(total)


def _return_counts(numbered: Any, mailbox: _Mailbox) -> None:
    part, counts = numbered
    mailbox.put("words", part, {word.decode("latin-1"): n for word, n in counts.items()})


def _measure_task(numbered: Any, mailbox: _Mailbox) -> Any:
    index, task = numbered
    with mailbox.reporting(index):
        return index, sum(1 for _ in task.open()())


def _encode_task(numbered: Any, sizes: Any, shipped: _Shipped, mailbox: _Mailbox) -> Any:
    index, task = numbered
    encoders, plan, limit = shipped.open()
    first = sum(sizes[earlier] for earlier in range(index))
    total = min(sum(sizes.values()), limit or sys.maxsize)
    encode = functools.partial(writing.encode_batch, encoders=encoders, plan=plan, total=total)
    totals = [Stats() for _ in plan.splits]
    rows = itertools.islice(task.open()(), max(0, total - first))
    pieces = itertools.chain.from_iterable(map(encode, writing.batched(rows, first)))
    while True:
        # Not around the yield, during which Beam runs later steps.
        with mailbox.reporting(index, with_log=False):
            if (piece := next(pieces, None)) is None:
                break
        totals[piece.split].add(piece.stats)
        block = shards.sort_blocks([(piece.keys, piece.records)])
        for shard, part in shards.cut_by_shard([block], len(plan.splits[piece.split])):
            yield (piece.split, shard), part
    mailbox.put("stats", index, totals)


def _write(group: Any, shipped: _Shipped, mailbox: _Mailbox) -> None:
    plan, rewrite = shipped.open()
    (split, index), blocks = group
    with closing(shards.Sorter(spill_folder=None)) as sorter:
        for keys, records in blocks:
            sorter.add(keys, records)
        in_order = (records for _, records in sorter.sorted_blocks())
        shard = shards.write_shard(plan.splits[split][index], in_order, rewrite)
    mailbox.put("shard", f"{split}-{index}", shard)


def _stats_from_json(stored: Any) -> Stats:
    stats = Stats(stored["examples"], longest=Counter(by_length(stored["longest"])))
    for name, feature in stored["features"].items():
        lengths = Counter(by_length(feature["lengths"]))
        stats.features[name] = FeatureStats(**feature | {"lengths": lengths})
    return stats
