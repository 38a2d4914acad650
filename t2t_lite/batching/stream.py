"""The endless, shuffled steps of a split, a window at a time."""

import concurrent.futures
import dataclasses
import itertools
from collections.abc import Generator

import numpy as np

from t2t_lite.batching.examples import Examples
from t2t_lite.batching.plan import RowGroup, micro_batches, plan_steps
from t2t_lite.batching.shapes import BatchShapes
from t2t_lite.batching.source import Position, Step
from t2t_lite.batching.split import Split
from t2t_lite.batching.windows import Cursor, Window, WindowReader

_LEAST_WINDOW = 8192
_STEPS_PER_WINDOW = 48
_LEAST_CURRICULUM_STEPS = 8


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


def position_at(cursor: Cursor, steps_before: int = 0, steps_taken: int = 0) -> Position:
    """A window, the steps before it, and the steps taken from it."""
    return {"cursor": dict(vars(cursor)), "steps_before": steps_before, "steps_taken": steps_taken}


@dataclasses.dataclass(frozen=True)
class TrainingStream:
    """Steps that depend only on the data, the layout, the seed and the worker."""

    split: Split
    layout: BatchShapes
    seed: int
    examples_per_step: int
    worker: int = 0
    workers: int = 1
    curriculum: Curriculum | None = None

    def steps(self, start: Position) -> Generator[Step, None, None]:
        """Endless. The next window is read in the background while this one is used."""
        share = self.worker, self.workers
        reader = WindowReader(self.split.files, self.seed, *share, self.split.parser.overlap)
        cursor, before, skip = (
            Cursor(**start["cursor"]),
            start["steps_before"],
            start["steps_taken"],
        )
        dropped = 0
        with concurrent.futures.ThreadPoolExecutor(1, "batches") as background:
            coming = background.submit(self._plan, reader, cursor, before)
            while True:
                window, examples, plan, left_out = coming.result()
                after = window.next, before + len(plan)
                coming = background.submit(self._plan, reader, *after)
                dropped += 0 if skip else left_out
                begin, end = window.epochs
                for taken, groups in enumerate(plan[skip:], skip + 1):
                    yield Step(
                        micro_batches(examples, groups, self.layout),
                        position_at(*(after if taken == len(plan) else (cursor, before, taken))),
                        end if taken == len(plan) else begin + (end - begin) * taken / len(plan),
                        *_count(examples, groups),
                        dropped,
                    )
                    dropped = 0
                cursor, before, skip = *after, 0

    def _plan(
        self, reader: WindowReader, cursor: Cursor, steps_before: int
    ) -> tuple[Window, Examples, list[list[RowGroup]], int]:
        limit = self.curriculum.limit(steps_before) if self.curriculum else None
        steps = max(_STEPS_PER_WINDOW, _LEAST_WINDOW // self.examples_per_step)
        if self.curriculum and limit is not None:
            # The limit rises between windows, but a small one leaves its batches half empty.
            steps = min(steps, max(_LEAST_CURRICULUM_STEPS, self.curriculum.updates // 64))
        steps = max(1, min(steps, self.split.parser.most_records // self.examples_per_step))
        window = reader.read(cursor, steps * self.examples_per_step)
        rng = np.random.default_rng([self.seed, self.worker, *dataclasses.astuple(cursor)])
        examples = self.split.examples(window, int(rng.spawn(1)[0].integers(2**62)))
        chosen = self.split.kept(examples)
        dropped = examples.size - len(chosen)
        if limit is not None and len(chosen):
            longest = examples.longest()[chosen]
            chosen = chosen[longest <= max(limit, longest.min())]
        plan = plan_steps(examples, chosen, self.layout, rng)
        if not plan and self.workers > 1 and window.next.epoch > cursor.epoch:
            # A worker whose share is empty must still take part in the others' steps.
            plan = [[]]
        return window, examples, plan, dropped


def _count(examples: Examples, groups: list[RowGroup]) -> tuple[int, int]:
    members = list(itertools.chain.from_iterable(row for group in groups for row in group.rows))
    targets = examples.sequences.get("targets")
    return len(members), len(members) if targets is None else int(targets.lengths[members].sum())
