"""Seeds for random preprocessing that depend only on the run's seed and the example's place.

That is what lets a resumed run repeat an unbroken one's augmentation.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


@dataclasses.dataclass
class _Scope:
    seed: Any
    draws: int = 0


_scope: ContextVar[_Scope | None] = ContextVar("example_seeds", default=None)


@contextmanager
def for_window(seed: Any) -> Iterator[None]:
    """Around the building of a window's pipeline. `seed` is an int64 scalar."""
    token = _scope.set(None if seed is None else _Scope(seed))
    try:
        yield
    finally:
        _scope.reset(token)


def for_example(index: Any) -> Any:
    """Around the preprocessing of the window's record number `index`."""
    window = _scope.get()
    return for_window(None if window is None else window.seed + index)


def next_seed() -> Any:
    """A seed for a stateless random operation. Outside a trainer, a fresh one."""
    from t2t_lite.utils.tf_import import tf

    if (scope := _scope.get()) is None:
        return tf.random.uniform([2], maxval=2**62, dtype=tf.int64)
    scope.draws += 1
    return tf.stack([scope.seed, tf.constant(scope.draws, tf.int64)])
