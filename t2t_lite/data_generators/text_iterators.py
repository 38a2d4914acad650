"""Samples from plain text files. Import these from `text_problems`.

Each iterator can also be split into tasks, so a problem that returns one runs on Beam.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from t2t_lite.readers import reading_log, text_lines
from t2t_lite.readers.file_rows import aligned_ranges, side_by_side, stripped, whole_rows
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils import streams
from t2t_lite.utils.errors import UserError, did_you_mean
from t2t_lite.utils.files import PathLike

LINES_PER_TASK = 100_000

Sample = dict[str, Any]
Reader = Callable[..., Iterator[Any]]
"""Takes a LineRange of each of some files, all from the same line on."""


def samples_from_tasks(function: Callable[[Any], Iterable[Any]], tasks: Iterable[Any]) -> Iterator:
    """The samples of `function(task)` for each task in turn. On Beam, tasks run side by side."""
    calls: list[streams.Task] = [functools.partial(function, task) for task in tasks]
    return streams.Splittable(lambda: calls)


def from_files(
    reader: Reader, paths: Sequence[PathLike], encoding: str | None
) -> streams.Splittable:
    files = [text_lines.whole_file(path, encoding) for path in paths]
    parts = functools.partial(aligned_ranges, files, LINES_PER_TASK)
    return streams.Splittable(
        plan=lambda: [functools.partial(reader, *ranges) for ranges in parts()],
        whole=functools.partial(reader, *files),
    )


def _lines_as(encoding: str | None, **paths: PathLike) -> Iterator[Sample]:
    """Each sample holds a line of each file, under its keyword."""
    return from_files(functools.partial(_named_lines, list(paths)), list(paths.values()), encoding)


def _named_lines(names: list[str], *files: LineRange) -> Iterator[Sample]:
    return (dict(zip(names, row, strict=True)) for row in side_by_side(files))


def txt_line_iterator(txt_path: PathLike, encoding: str | None = None) -> Iterator[str]:
    """Each line, stripped."""
    return from_files(stripped, [txt_path], encoding)


def text2text_txt_iterator(
    source_txt_path: PathLike, target_txt_path: PathLike, encoding: str | None = None
) -> Iterator[Sample]:
    """`inputs` and `targets` from the lines of two files. Blank lines are kept, as in T2T."""
    return from_files(_pairs, [source_txt_path, target_txt_path], encoding)


def _pairs(*files: LineRange) -> Iterator[Sample]:
    # A literal is much faster than `_named_lines`, and most corpora come this way.
    return ({"inputs": inputs, "targets": targets} for inputs, targets in side_by_side(files))


def whole_pairs(
    source: PathLike, target: PathLike, encoding: str | None = None
) -> Iterator[Sample]:
    """`text2text_txt_iterator`, but a pair with a blank side is dropped and counted."""
    return from_files(_whole_pairs, [source, target], encoding)


def _whole_pairs(*files: LineRange) -> Iterator[Sample]:
    for _, (inputs, targets) in whole_rows(files):
        yield {"inputs": inputs, "targets": targets}


def text2text_txt_iterator_with_index(
    source_txt_path: PathLike, target_txt_path: PathLike, encoding: str | None = None
) -> Iterator[Sample]:
    samples = text2text_txt_iterator(source_txt_path, target_txt_path, encoding)
    return ({**sample, "idx": [index]} for index, sample in enumerate(samples))


def txt_and_label_iterator(txt_path: PathLike, encoding: str | None = None) -> Iterator[list[Any]]:
    """[text, label] from lines of the form `text<tab>Extra_Label: 3`."""
    lines = enumerate(txt_line_iterator(txt_path, encoding), 1)
    return (_text_and_label(txt_path, number, line) for number, line in lines)


def _text_and_label(path: PathLike, number: int, line: str) -> list[Any]:
    if not (match := re.fullmatch(r"(.*)\tExtra_Label:\s+(-?\d+)", line)):
        raise UserError(f"{path}, line {number}: expected text, a tab and `Extra_Label: NUMBER`.")
    return [match[1], int(match[2])]


def text2text_txt_iterator_with_label(
    source_txt_path: PathLike, target_txt_path: PathLike, encoding: str | None = None
) -> Iterator[Sample]:
    samples = text2text_txt_iterator(source_txt_path, target_txt_path, encoding)
    for number, sample in enumerate(samples, 1):
        targets, label = _text_and_label(target_txt_path, number, sample["targets"])
        yield {**sample, "targets": targets, "extra_label": [label]}


def text2text_distill_iterator(
    source_txt_path: PathLike,
    target_txt_path: PathLike,
    distill_txt_path: PathLike,
    encoding: str | None = None,
) -> Iterator[Sample]:
    return _lines_as(
        encoding, inputs=source_txt_path, targets=target_txt_path, dist_targets=distill_txt_path
    )


def text2self_txt_iterator(txt_path: PathLike, encoding: str | None = None) -> Iterator[Sample]:
    return _lines_as(encoding, targets=txt_path)


def text2class_txt_iterator(
    source_txt_path: PathLike,
    label_txt_path: PathLike,
    class_strs: Sequence[str] | None = None,
    encoding: str | None = None,
) -> Iterator[Sample]:
    """`inputs` and `label`. The labels are numbers, or else names from `class_strs`."""
    reader = functools.partial(_labelled, list(class_strs or ()))
    return from_files(reader, [source_txt_path, label_txt_path], encoding)


def _annotated(files: Sequence[LineRange], noun: str) -> Iterator[tuple[int, str, str]]:
    with reading_log.skipping(files[0].path, f"with no text and no {noun}") as dropped:
        for number, (text, note) in enumerate(side_by_side(files), files[0].first_line):
            if text or note:
                yield number, text, note
            else:
                dropped.add(number)


def _labelled(classes: list[str], *files: LineRange) -> Iterator[Sample]:
    ids = {name: index for index, name in enumerate(classes)}
    for number, inputs, label in _annotated(files, "label"):
        try:
            index = ids[label] if ids else int(label)
        except (KeyError, ValueError):
            wanted = f"one of the {len(ids)} classes" if ids else "a whole number"
            raise UserError(
                f"{files[1].path}, line {number}: the label {label!r} is not {wanted}."
                + did_you_mean(label, classes)
            ) from None
        yield {"inputs": inputs, "label": index}


def text2real_txt_iterator(
    source_txt_path: PathLike, target_txt_path: PathLike, encoding: str | None = None
) -> Iterator[Sample]:
    """`inputs`, and as `targets` the numbers on each line of the second file."""
    return from_files(_with_numbers, [source_txt_path, target_txt_path], encoding)


def _with_numbers(*files: LineRange) -> Iterator[Sample]:
    for number, inputs, line in _annotated(files, "numbers"):
        try:
            targets = [float(word) for word in line.split() or [""]]
        except ValueError:
            raise UserError(
                f"{files[1].path}, line {number}: expected numbers such as 0.5, not {line!r:.60}."
            ) from None
        yield {"inputs": inputs, "targets": targets}


def text2text_txt_tab_iterator(txt_path: PathLike, encoding: str | None = None) -> Iterator[Sample]:
    """`inputs` and `targets` on either side of each line's first tab.

    As in T2T, a line without one is dropped; here it is also counted.
    """
    return from_files(_tabbed, [txt_path], encoding)


def _tabbed(lines: LineRange) -> Iterator[Sample]:
    with reading_log.skipping(lines.path, "with no tab between two texts") as dropped:
        for number, line in enumerate(stripped(lines), lines.first_line):
            inputs, tab, targets = line.partition("\t")
            if tab:
                yield {"inputs": inputs.strip(), "targets": targets.strip()}
            elif line:
                dropped.add(number)
