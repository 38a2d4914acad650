"""Packs short examples into rows of up to a fixed length, for problems with `packed_length`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from t2t_lite.records import example
from t2t_lite.utils import streams

PackedRow = dict[str, list[int]]


def pack_examples(
    examples: Iterable[Mapping[str, Sequence[int]]],
    has_inputs: bool,
    packed_length: int = 256,
    spacing: int = 2,
    queue_size: int = 10,
    chop_long_sequences: bool = False,
) -> Iterator[PackedRow]:
    """Puts each example in the first of `queue_size` open rows that has room for it.

    With a spacing of 0, the targets [5, 1] and [6, 7, 1] give

        targets               [5, 1, 6, 7, 1]
        targets_segmentation  [1, 1, 2, 2, 2]
        targets_position      [0, 1, 0, 1, 2]

    An example longer than `packed_length` gets a row of its own, or several when chopped.
    """
    if has_inputs and chop_long_sequences:
        raise ValueError("Only examples without inputs can be chopped.")
    names = ("inputs", "targets") if has_inputs else ("targets",)
    open_rows: list[PackedRow] = []
    for whole in examples:
        step = packed_length if chop_long_sequences else max(len(whole[name]) for name in names)
        for start in range(0, len(whole["targets"]), step or 1):
            part = {name: whole[name][start : start + step] for name in names}
            room = {name: packed_length - spacing - len(ids) for name, ids in part.items()}
            row = next((r for r in open_rows if all(len(r[n]) <= room[n] for n in names)), None)
            if row is None:
                if len(open_rows) == queue_size:
                    yield open_rows.pop(0)
                # T2T stores a placeholder input in rows that have none.
                row = {} if has_inputs else {"inputs": [0]}
                open_rows.append(row)
            _append(row, part, spacing)
    yield from open_rows


def _append(row: PackedRow, part: Mapping[str, Sequence[int]], spacing: int) -> None:
    for name, ids in part.items():
        segments = row.setdefault(f"{name}_segmentation", [])
        gap, segment = ([0] * spacing, segments[-1] + 1) if segments else ([], 1)
        row.setdefault(name, []).extend([*gap, *ids])
        row.setdefault(f"{name}_position", []).extend([*gap, *range(len(ids))])
        segments.extend(gap + [segment] * len(ids))


def pack_records(pack: Callable[..., Iterable[PackedRow]], records: Iterable[bytes]) -> Iterator:
    """Applies `pack` to serialized examples."""
    rows = pack(map(example.parse_example, records))
    for batch in streams.batches(rows, lambda row: sum(map(len, row.values()))):
        yield from example.serialize_examples(batch)
