"""Iterators that also know how to be read in parts, so that the parts can run elsewhere."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from t2t_lite.utils import errors

Task = Callable[[], Iterable[Any]]
Stage = Callable[[Iterable[Any]], Iterator[Any]]

BATCH_SIZE = 1 << 19
"""In characters, ids or bytes: small enough for the processor's cache."""
_ITEM_OVERHEAD = 32


class LazyStream(Iterator[Any]):
    """An iterator that tells whether anyone has taken from it, and else may be bypassed."""

    _iterator: Iterator[Any] | None = None

    def _start(self) -> Iterator[Any]:
        raise NotImplementedError

    @property
    def is_untouched(self) -> bool:
        return self._iterator is None

    def __iter__(self) -> Iterator[Any]:
        if self._iterator is None:
            self._iterator = self._start()
        return self._iterator

    def __next__(self) -> Any:
        return next(iter(self))


class Splittable(LazyStream):
    """The items of `plan()`'s tasks, in order. `whole` gives the same items without planning.

    A plan of None means that the items turn out not to be splittable.
    """

    def __init__(self, plan: Callable[[], list[Task] | None], whole: Task | None = None) -> None:
        self.plan, self._whole = plan, whole

    def _start(self) -> Iterator[Any]:
        return iter(self._whole()) if self._whole else _chained(self.plan() or [])


def _chained(tasks: Iterable[Task]) -> Iterator[Any]:
    for task in tasks:
        yield from task()


def tasks_of(items: Iterable[Any]) -> list[Task] | None:
    """The parts of a splittable stream that nobody has taken from; else None."""
    return items.plan() if isinstance(items, Splittable) and items.is_untouched else None


def deferred(make: Callable[[], Iterable[Any]], stage: Stage) -> Splittable:
    """`stage(make())`, but `make` is only called once items or tasks are asked for."""
    items = functools.cache(make)

    def plan() -> list[Task] | None:
        tasks = tasks_of(items())
        return tasks and [functools.partial(_run_stage, stage, task) for task in tasks]

    return Splittable(plan, lambda: stage(items()))


def converted(items: Iterable[Any], convert: Callable[[Any], Any]) -> Iterator[Any]:
    """`map(convert, items)`, with faults located, and still splittable if `items` is."""
    stage = functools.partial(errors.guarded, convert=convert)
    return deferred(lambda: items, stage) if isinstance(items, Splittable) else stage(items)


def _run_stage(stage: Stage, task: Task) -> Iterator[Any]:
    return stage(task())


def batches(items: Iterable[Any], size_of: Callable[[Any], int]) -> Iterator[list[Any]]:
    """Consecutive items, about BATCH_SIZE at a time."""
    batch: list[Any] = []
    room = BATCH_SIZE
    for item in items:
        batch.append(item)
        room -= size_of(item) + _ITEM_OVERHEAD
        if room <= 0:
            yield batch
            batch, room = [], BATCH_SIZE
    if batch:
        yield batch


def peek(items: Iterable[Any], count: int) -> tuple[list[Any], Iterator[Any]]:
    """The first `count` items, and an iterator that still begins with them."""
    iterator = iter(items)
    head = list(itertools.islice(iterator, count))
    return head, itertools.chain(head, iterator)
