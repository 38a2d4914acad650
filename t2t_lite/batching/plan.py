"""Divides a window of examples into steps, and builds each step's arrays.

A step is one or more groups of rows. Nothing is left over at a window's end: a bucket's rows
are spread evenly over as few steps as hold them, and a group too small for a step of its own
joins another step, where it counts by its tokens.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from t2t_lite.batching.examples import Examples, RaggedFeature
from t2t_lite.batching.shapes import BatchShapes
from t2t_lite.batching.source import Batch, MicroBatch

Rows = list[list[int]]


@dataclasses.dataclass(frozen=True)
class RowGroup:
    """Rows of example indices, in one of the layout's shapes or, if None, in none of them."""

    rows: Rows
    lengths: tuple[int, ...] | None
    fill: float


def plan_steps(
    examples: Examples, chosen: np.ndarray, layout: BatchShapes, rng: np.random.Generator | None
) -> list[list[RowGroup]]:
    """Puts each of the `chosen` examples in exactly one step; shuffled, given an `rng`."""
    lengths = examples.lengths()
    left = chosen if rng is None else rng.permutation(chosen)
    groups: list[RowGroup] = []
    for shape in layout.shapes:
        fits = (lengths[left] <= np.array(shape, np.int64)).all(axis=1)
        members, left = left[fits], left[~fits]
        if layout.packed:
            rows = [members[row].tolist() for row in pack_rows(lengths[members], shape)]
        else:
            rows = members[:, None].tolist()
        capacity = layout.rows_per_step(shape)
        groups += [
            RowGroup(share, shape, len(share) / capacity)
            for share in _spread(rows, -(-len(rows) // capacity))
        ]
    groups += _oversized_groups(examples, left, layout)
    if rng is None:
        return [[group] for group in groups]
    groups = [groups[i] for i in rng.permutation(len(groups))]
    steps = [[group] for group in groups if group.fill >= 0.5]
    if groups and not steps:
        steps = [[]]
    for i, group in enumerate(group for group in groups if group.fill < 0.5):
        steps[i % len(steps)].append(group)
    return steps


def _spread(rows: Rows, count: int) -> list[Rows]:
    return [rows[len(rows) * i // count : len(rows) * (i + 1) // count] for i in range(count)]


def _oversized_groups(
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
    found = []
    for group in step:
        if group.lengths is None:
            lengths = examples.lengths()[[row[0] for row in group.rows]]
            shape = tuple(np.maximum(lengths.max(axis=0), 1).tolist())
            height = oversized_rows(layout, max(shape))
            height = min(height, -(-len(group.rows) // layout.replicas))
        else:
            shape, height = group.lengths, layout.rows_per_part(group.lengths)
        count = -(-len(group.rows) // (height * layout.replicas))
        for share in _spread(group.rows, count):
            parts = _spread(share, layout.replicas)
            batches = [build_batch(examples, rows, height, shape, layout.packed) for rows in parts]
            found.append(MicroBatch(batches, parts, group.lengths is not None))
    return found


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
    dtype = _model_dtype(column.values)
    padding = np.nan if dtype is np.float32 else 0
    arrays: Batch = {"": np.full(shape + column.values.shape[1:], padding, dtype)}
    arrays[""][place] = column.values[column.starts[members][owner] + position]
    if packed:
        arrays["_segmentation"] = np.zeros(shape, np.int32)
        arrays["_segmentation"][place] = owner - first_in_row[owner] + 1
        arrays["_position"] = np.zeros(shape, np.int32)
        arrays["_position"][place] = position
    return arrays


_POOL = 32


def pack_rows(lengths: np.ndarray, capacity: Sequence[int]) -> list[list[int]]:
    """Returns rows of indices into `lengths`, which is [examples, features].

    Every example must fit an empty row. Sorting by size and taking the first fit uses up the short
    examples early and leaves gaps. Here a row is filled in the (shuffled) order given until about
    two examples' room is left, then closed with the one or two of the next few that fill it best.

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
