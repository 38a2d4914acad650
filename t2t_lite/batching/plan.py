"""Divides a window of examples into steps, and builds each step's arrays.

A step is one or more blocks of rows. Nothing is left over at a window's end: a bucket's rows
are spread evenly over as few steps as hold them, and a block too small for a step of its own
joins another step, where it counts by its tokens.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from t2t_lite.batching.examples import Examples, RaggedFeature
from t2t_lite.batching.packing import pack_rows
from t2t_lite.batching.shapes import BatchShapes

Batch = dict[str, np.ndarray]
Rows = list[list[int]]


@dataclasses.dataclass(frozen=True)
class RowGroup:
    """Rows of example indices, in one of the layout's shapes or, if None, in none of them."""

    rows: Rows
    lengths: tuple[int, ...] | None
    fill: float


@dataclasses.dataclass(frozen=True)
class MicroBatch:
    """One batch for each replica, and the examples in each of their rows."""

    batches: list[Batch]
    rows: list[Rows]
    common_shape: bool


def plan_steps(
    examples: Examples, chosen: np.ndarray, layout: BatchShapes, rng: np.random.Generator | None
) -> list[list[RowGroup]]:
    """Puts each of the `chosen` examples in exactly one step; shuffled, given an `rng`."""
    lengths = examples.lengths()
    left = chosen if rng is None else rng.permutation(chosen)
    blocks: list[RowGroup] = []
    for shape in layout.shapes:
        fits = (lengths[left] <= np.array(shape, np.int64)).all(axis=1)
        members, left = left[fits], left[~fits]
        if layout.packed:
            rows = [members[row].tolist() for row in pack_rows(lengths[members], shape)]
        else:
            rows = members[:, None].tolist()
        capacity = layout.rows_per_step(shape)
        blocks += [
            RowGroup(share, shape, len(share) / capacity)
            for share in _spread(rows, -(-len(rows) // capacity))
        ]
    blocks += _oversized_blocks(examples, left, layout)
    if rng is None:
        return [[block] for block in blocks]
    blocks = [blocks[i] for i in rng.permutation(len(blocks))]
    steps = [[block] for block in blocks if block.fill >= 0.5]
    if blocks and not steps:
        steps = [[]]
    for i, block in enumerate(block for block in blocks if block.fill < 0.5):
        steps[i % len(steps)].append(block)
    return steps


def _spread(rows: Rows, count: int) -> list[Rows]:
    return [rows[len(rows) * i // count : len(rows) * (i + 1) // count] for i in range(count)]


def _oversized_blocks(
    examples: Examples, members: np.ndarray, layout: BatchShapes
) -> Iterator[RowGroup]:
    longest = examples.longest()
    budget = layout.batch_size * layout.parts
    rows: Rows = []
    used = 0
    for index in sorted(members.tolist(), key=longest.__getitem__):
        cost = layout.row_cost((int(longest[index]),))
        if rows and (used + cost > budget or longest[index] > 1.5 * longest[rows[0][0]]):
            yield RowGroup(rows, None, used / budget)
            rows, used = [], 0
        rows.append([index])
        used += cost
    if rows:
        yield RowGroup(rows, None, used / budget)


def oversized_rows(layout: BatchShapes, length: int) -> int:
    """How many oversized examples of this length go in one batch.

    Attention needs memory for rows x length x length, which must not pass that of the usual
    batches (unless one example alone does).
    """
    if not layout.counts_tokens:
        return layout.batch_size
    area = layout.batch_size * max(layout.row_cost(shape) for shape in layout.shapes)
    return max(1, min(layout.batch_size // length, area // length**2))


def micro_batches(
    examples: Examples, step: list[RowGroup], layout: BatchShapes
) -> list[MicroBatch]:
    """The arrays of one step. Rows that only fill a shape have `example_weight` 0."""
    rounds = []
    for block in step:
        if block.lengths is None:
            lengths = examples.lengths()[[row[0] for row in block.rows]]
            shape = tuple(np.maximum(lengths.max(axis=0), 1).tolist())
            height = oversized_rows(layout, max(shape))
            height = min(height, -(-len(block.rows) // layout.replicas))
        else:
            shape, height = block.lengths, layout.rows_per_part(block.lengths)
        count = -(-len(block.rows) // (height * layout.replicas))
        for share in _spread(block.rows, count):
            parts = _spread(share, layout.replicas)
            batches = [build_batch(examples, rows, height, shape, layout.packed) for rows in parts]
            rounds.append(MicroBatch(batches, parts, block.lengths is not None))
    return rounds


def build_batch(
    examples: Examples, rows: Rows, height: int, lengths: tuple[int, ...], packed: bool
) -> Batch:
    """Lays `rows` of examples out as arrays of `height` rows."""
    members = np.array([index for row in rows for index in row], np.int64)
    counts = np.array([len(row) for row in rows], np.int64)
    row_of = np.repeat(np.arange(len(rows)), counts)
    first_in_row = np.repeat(np.cumsum(counts) - counts, counts)
    batch = {"example_weight": (np.arange(height) < len(rows)).astype(np.float32)}
    for (name, column), length in zip(examples.sequences.items(), lengths, strict=True):
        laid_out = _lay_out(column, members, row_of, first_in_row, (height, length), packed)
        batch.update({name + suffix: array for suffix, array in laid_out.items()})
    for name, values in examples.fixed.items():
        if values.dtype != object and not packed:
            # Copies of real rows, unlike zeros, leave a normalisation's statistics sensible.
            filled = np.resize(members, height) if rows else np.zeros(height, np.int64)
            batch[name] = values[filled].astype(_model_dtype(values))
    return batch


def _model_dtype(values: np.ndarray) -> type:
    return np.float32 if values.dtype.kind == "f" else np.int32


def _lay_out(
    column: RaggedFeature,
    members: np.ndarray,
    row_of: np.ndarray,
    first_in_row: np.ndarray,
    shape: tuple[int, int],
    packed: bool,
) -> Batch:
    lengths = column.lengths[members]
    starts = np.cumsum(lengths) - lengths
    owner = np.repeat(np.arange(len(members)), lengths)  # [tokens]
    position = np.arange(len(owner)) - starts[owner]
    place = (row_of[owner], (starts - starts[first_in_row])[owner] + position)
    arrays: Batch = {"": np.zeros(shape + column.values.shape[1:], _model_dtype(column.values))}
    arrays[""][place] = column.values[column.starts[members][owner] + position]
    if packed:
        arrays["_segmentation"] = np.zeros(shape, np.int32)
        arrays["_segmentation"][place] = owner - first_in_row[owner] + 1
        arrays["_position"] = np.zeros(shape, np.int32)
        arrays["_position"][place] = position
    return arrays
