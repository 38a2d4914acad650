"""Steps of batches from a split's shards: endless and shuffled, or each example once in order."""

import concurrent.futures
import dataclasses
import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from t2t_lite.batching.examples import ExampleParser, Examples, find_bad_id
from t2t_lite.batching.plan import MicroBatch, RowGroup, micro_batches, plan_steps
from t2t_lite.batching.shapes import BatchShapes
from t2t_lite.batching.windows import Cursor, Window, WindowReader
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf

_LEAST_WINDOW = 8192
_STEPS_PER_WINDOW = 48
_LEAST_CURRICULUM_STEPS = 8


@dataclasses.dataclass(frozen=True)
class Source:
    """A split's shards, how to parse them, and which lengths to keep."""

    files: Sequence[str]
    parser: ExampleParser
    vocab_sizes: Mapping[str, int]
    min_length: int = 0
    max_length: int | None = None

    def examples(self, window: Window, seed: int = 0) -> Examples:
        where = window.files[0] + (" or a shard read after it" if window.files[1:] else "")
        try:
            examples = self.parser(window.records, seed)
        except tf.errors.InvalidArgumentError as error:
            cause = error.message.strip().splitlines()
            raise UserError(
                f"{where} holds an example that this problem cannot read: "
                f"{' '.join(line.strip() for line in cause[-3:])}"
            ) from error
        if fault := find_bad_id(examples, self.vocab_sizes):
            raise UserError(
                f"In {where}, {fault}. The data was made with another vocabulary, or the "
                "problem states too small a size. Mend that and run t2t-datagen --overwrite."
            )
        return examples

    def kept(self, examples: Examples) -> np.ndarray:
        longest = examples.longest()
        limit = np.inf if self.max_length is None else self.max_length
        return np.flatnonzero((longest >= self.min_length) & (longest <= limit))

    def windows(self, count: int) -> Iterator[tuple[Examples, bool]]:
        """The whole split in its stored order, each window with whether it is the last."""
        reader, cursor = WindowReader(self.files, overlap=self.parser.overlap), Cursor()
        while cursor.epoch == 0:
            window = reader.read(cursor, min(count, self.parser.most_records))
            cursor = window.next
            yield self.examples(window), cursor.epoch > 0


@dataclasses.dataclass(frozen=True)
class Curriculum:
    """A length limit that rises in a straight line from `start` to `end`, and is then lifted."""

    start: int
    end: int
    updates: int

    def limit(self, update: int) -> float | None:
        if update >= self.updates:
            return None
        return self.start + max(0, self.end - self.start) * update / self.updates


@dataclasses.dataclass(frozen=True)
class Position:
    """Where a stream stands: a window, the steps before it, and the steps taken from it."""

    cursor: Cursor = Cursor()
    steps_before: int = 0
    steps_taken: int = 0

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(Cursor(**stored["cursor"]), stored["steps_before"], stored["steps_taken"])


@dataclasses.dataclass(frozen=True)
class Step:
    """The batches of one update, and the stream's state after it.

    `dropped` counts the examples left out for their length since the previous step.
    """

    rounds: list[MicroBatch]
    position: Position
    epochs: float
    examples: int
    target_tokens: int
    dropped: int


@dataclasses.dataclass(frozen=True)
class TrainingStream:
    """Steps that depend only on the data, the layout, the seed and the worker."""

    source: Source
    layout: BatchShapes
    seed: int
    examples_per_step: int
    worker: int = 0
    workers: int = 1
    curriculum: Curriculum | None = None

    def steps(self, start: Position) -> Generator[Step, None, None]:
        """Endless. The next window is read in the background while this one is used."""
        share = self.worker, self.workers
        reader = WindowReader(self.source.files, self.seed, *share, self.source.parser.overlap)
        cursor, before, skip = start.cursor, start.steps_before, start.steps_taken
        dropped = 0
        with concurrent.futures.ThreadPoolExecutor(1, "batches") as background:
            coming = background.submit(self._plan, reader, cursor, before)
            while True:
                window, examples, plan, left_out = coming.result()
                after = Position(window.next, before + len(plan))
                coming = background.submit(self._plan, reader, after.cursor, after.steps_before)
                dropped += 0 if skip else left_out
                begin, end = window.epochs
                for taken, blocks in enumerate(plan[skip:], skip + 1):
                    yield Step(
                        micro_batches(examples, blocks, self.layout),
                        after if taken == len(plan) else Position(cursor, before, taken),
                        end if taken == len(plan) else begin + (end - begin) * taken / len(plan),
                        *_count(examples, blocks),
                        dropped,
                    )
                    dropped = 0
                cursor, before, skip = after.cursor, after.steps_before, 0

    def _plan(
        self, reader: WindowReader, cursor: Cursor, steps_before: int
    ) -> tuple[Window, Examples, list[list[RowGroup]], int]:
        limit = self.curriculum.limit(steps_before) if self.curriculum else None
        steps = max(_STEPS_PER_WINDOW, _LEAST_WINDOW // self.examples_per_step)
        if self.curriculum and limit is not None:
            # The limit rises between windows, but a small one leaves its batches half empty.
            steps = min(steps, max(_LEAST_CURRICULUM_STEPS, self.curriculum.updates // 64))
        steps = max(1, min(steps, self.source.parser.most_records // self.examples_per_step))
        window = reader.read(cursor, steps * self.examples_per_step)
        rng = np.random.default_rng([self.seed, self.worker, *dataclasses.astuple(cursor)])
        examples = self.source.examples(window, int(rng.spawn(1)[0].integers(2**62)))
        chosen = self.source.kept(examples)
        dropped = examples.size - len(chosen)
        if limit is not None and len(chosen):
            longest = examples.longest()[chosen]
            chosen = chosen[longest <= max(limit, longest.min())]
        plan = plan_steps(examples, chosen, self.layout, rng)
        if not plan and self.workers > 1 and window.next.epoch > cursor.epoch:
            # A worker whose share is empty must still take part in the others' steps.
            plan = [[]]
        return window, examples, plan, dropped


def _count(examples: Examples, blocks: list[RowGroup]) -> tuple[int, int]:
    members = list(itertools.chain.from_iterable(row for block in blocks for row in block.rows))
    targets = examples.sequences.get("targets")
    return len(members), len(members) if targets is None else int(targets.lengths[members].sum())
