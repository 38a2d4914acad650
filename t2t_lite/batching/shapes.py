"""Chooses the few shapes that batches come in.

Each shape costs seconds of compiling and each padded position costs time in every step. So
examples are packed into rows of one shape where the model allows, and otherwise fall into the
few length buckets that waste least on a sample of the data. An example that fits no shape is
still used, in a batch of its own size that is not compiled.
"""

from __future__ import annotations

import dataclasses

import numpy as np

_COVERED_SHARE = 0.998
_BUCKET_MUST_SAVE = 0.03


@dataclasses.dataclass(frozen=True)
class BatchShapes:
    """How examples become batches.

    Attributes:
        shapes: For each bucket, shortest first, the length of each sequence feature.
        batch_size: What one part holds: padded tokens, or examples if not `counts_tokens`.
        replicas: Parts that run side by side.
        accumulated: How many times the replicas run for one update.
        packed: Whether a row holds several examples.
        most_rows: The number of examples, when there are too few to fill a batch.
    """

    shapes: tuple[tuple[int, ...], ...]
    batch_size: int
    counts_tokens: bool = True
    replicas: int = 1
    accumulated: int = 1
    packed: bool = False
    most_rows: int | None = None

    @property
    def parts(self) -> int:
        return self.replicas * self.accumulated

    def row_cost(self, lengths: tuple[int, ...]) -> int:
        return max((1, *lengths)) if self.counts_tokens else 1

    def rows_per_step(self, lengths: tuple[int, ...]) -> int:
        # Dividing the whole step's budget makes its examples the same however it is split.
        return max(self.parts, self.batch_size * self.parts // self.row_cost(lengths))

    def rows_per_part(self, lengths: tuple[int, ...]) -> int:
        rows = min(self.rows_per_step(lengths), self.most_rows or np.iinfo(np.int64).max)
        return -(-rows // self.parts)


def _round_up(lengths: np.ndarray) -> np.ndarray:
    return -(-np.ceil(lengths).astype(np.int64) // 8) * 8


def _covered(lengths: np.ndarray, longest: int) -> np.ndarray:
    """Per feature, a length that holds nearly all examples: all, if that is not much longer."""
    usual = np.quantile(lengths, _COVERED_SHARE, axis=0, method="higher")
    if longest > 1.4 * usual.max():
        return usual
    # The sample may have missed the longest example, and any long feature may be the cause.
    return np.where(lengths.max(axis=0) * 2 > longest, longest, lengths.max(axis=0))


def packed_shape(lengths: np.ndarray, longest: int, batch_size: int) -> tuple[int, ...]:
    """The row lengths for packing examples like `lengths`, which is [examples, features]."""
    means = np.maximum(lengths.mean(axis=0), 1)
    covered = np.maximum(_covered(lengths, longest), 1)
    if (lengths == lengths[0]).all():
        return tuple(covered.tolist())
    # Rows in the features' own proportion fill up together; three to a row leaves small gaps.
    per_row = max((covered / means).max(), min(3.0, min(64, batch_size) / means.max()))
    if covered.max() <= 1.25 * means.max():
        return tuple(covered.tolist())
    row = _round_up(np.maximum(covered, per_row * means - 4))
    return tuple(np.minimum(row, np.maximum(covered, batch_size)).tolist())


def bucket_shapes(lengths: np.ndarray, longest: int, most: int) -> tuple[tuple[int, ...], ...]:
    """Up to `most` buckets that leave the least padding in examples like `lengths`."""
    if not lengths.shape[1]:
        return ((),)
    top = np.maximum(_covered(lengths, longest), 1)
    lengths = lengths[(lengths <= top).all(axis=1)]
    sizes = lengths.max(axis=1)
    bounds = _best_bounds(sizes, most) if len(sizes) else []
    shapes = []
    for bound in bounds[:-1]:
        shapes.append(tuple(np.maximum(lengths[sizes <= bound].max(axis=0), 1).tolist()))
    return (*shapes, tuple(top.tolist()))


def _best_bounds(sizes: np.ndarray, most: int) -> list[int]:
    """Upper bounds that minimise the padded total, adding one only while it pays."""
    ends = np.unique(np.quantile(sizes, np.linspace(0, 1, 65), method="higher"))
    below = np.searchsorted(np.sort(sizes), ends, side="right")
    # best[i]: the cheapest (cost, bounds) for the examples up to ends[i].
    best = [(int(count * end), [int(end)]) for count, end in zip(below, ends, strict=True)]
    for _ in range(most - 1):
        finer = [
            min(
                [best[i]]
                + [
                    (best[j][0] + int((below[i] - below[j]) * end), [*best[j][1], int(end)])
                    for j in range(i)
                ]
            )
            for i, end in enumerate(ends)
        ]
        if finer[-1][0] > (1 - _BUCKET_MUST_SAVE) * best[-1][0]:
            break
        best = finer
    return best[-1][1]
