"""Seeds for random preprocessing that depend only on the run's seed and the example's place.

That is what lets a resumed run repeat an unbroken one's augmentation.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_scope: ContextVar[tuple[Any, Any]] = ContextVar("example_seeds", default=(None, None))
"""The seed in force, and a counter of the draws from it."""


@contextmanager
def for_window(seed: Any) -> Iterator[None]:
    """Around the building of a window's pipeline. `seed` is an int64 scalar."""
    token = _scope.set((seed, itertools.count(1)))
    try:
        yield
    finally:
        _scope.reset(token)


def for_example(index: Any) -> Any:
    """Around the preprocessing of the window's record number `index`."""
    seed, _ = _scope.get()
    return for_window(None if seed is None else seed + index)


def next_seed() -> Any:
    """A seed for a stateless random operation. Outside a trainer, a fresh one."""
    from t2t_lite.utils.tf_import import tf

    seed, draws = _scope.get()
    if seed is None:
        return tf.random.uniform([2], maxval=2**62, dtype=tf.int64)
    return tf.stack([seed, tf.constant(next(draws), tf.int64)])
