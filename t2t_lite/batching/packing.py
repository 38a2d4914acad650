"""Packs examples into rows of a fixed length, each feature with a capacity of its own.

Sorting by size and taking the first fit uses up the short examples early and leaves rows with
gaps. Here a row is filled in the (shuffled) order given until about two examples' room is left,
and is then closed with whichever one or two of the next few examples fill it best.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

_POOL = 32


def pack_rows(lengths: np.ndarray, capacity: Sequence[int]) -> list[list[int]]:
    """Returns rows of indices into `lengths`, which is [examples, features].

    Every example must fit an empty row.

    >>> pack_rows(np.array([[5], [4], [2], [3], [2]]), [8])
    [[0, 3], [1, 2, 4]]
    """
    sizes = lengths.tolist()
    closing_room = (2.5 * lengths.mean(axis=0)).tolist() if sizes else []
    waiting = list(range(len(sizes)))[::-1]  # The next example is at the end.
    rows = []
    while waiting:
        row: list[int] = []
        room = list(capacity)
        while waiting:
            roomy = all(
                left >= max(size, closing)
                for left, size, closing in zip(room, sizes[waiting[-1]], closing_room, strict=True)
            )
            places = [-1] if roomy or not row else _best_fit(lengths[waiting[-_POOL:]], room)
            if not places:
                break
            for place in places:
                row.append(waiting.pop(place))
                room = [left - size for left, size in zip(room, sizes[row[-1]], strict=True)]
        rows.append(row)
    return rows


def _best_fit(pool: np.ndarray, room: list[int]) -> list[int]:
    """The one or two members of `pool` that fill most of `room`, as places from its end."""
    if (pool.min(axis=0) > room).any():
        return []
    count = len(pool)
    fill = np.ones((count, count), np.int64)
    fits = np.ones((count, count), bool)
    for sizes, left in zip(pool.T, room, strict=True):
        together = sizes[:, None] + sizes
        together.flat[:: count + 1] = sizes  # The diagonal stands for one example alone.
        fits &= together <= left
        fill += together
    fill *= fits
    first, second = divmod(int(fill.argmax()), count)
    if not fill[first, second]:
        return []
    return [place - count for place in sorted({first, second})]
