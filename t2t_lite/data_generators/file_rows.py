"""The rows of the files that t2t-datagen's flags name, as tasks that can be read apart."""

import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from t2t_lite.data_generators import text_iterators
from t2t_lite.readers import json_lines, reading_log, tables, text_lines
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

Row = tuple[str, int, Any]
"""The file of the last cell, the line's number, and an iterable of texts, none of them blank."""
RowTask = Callable[[], Iterator[Row]]

_FORMATS = {".tsv": "tsv", ".tab": "tsv", ".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_FORMATS[".json"] = "jsonl"


def absolute_patterns(value: Any) -> str:
    """A flag's paths, made absolute, between commas."""
    return ",".join(map(files.absolute, _patterns(os.fspath(value))))


def _patterns(value: str) -> list[str]:
    if files.exists(os.path.expanduser(value)):
        return [value]
    return [part.strip() for part in value.split(",") if part.strip()]


def existing_files(value: str) -> list[str]:
    return [path for pattern in _patterns(value) for path in files.glob(pattern)]


def named_files(options: Mapping[str, Any], flag: str) -> list[LineRange]:
    for pattern in _patterns(options[flag]):
        if not files.glob(pattern):
            raise UserError(f"--{flag}: there is no file {pattern}. Check the path.")
    paths = existing_files(options[flag])
    for path in paths:
        if not (files.is_remote(path) or os.path.isfile(path)):
            raise UserError(f"--{flag}: {path} is not a regular file. It is read more than once.")
    return [text_lines.whole_file(path) for path in paths]


def row_tasks(
    options: Mapping[str, Any], label: str, columns: Sequence[tables.Column]
) -> list[RowTask]:
    """The tasks of the split that `label` names: "train", "dev" or "test"."""
    if f"{label}_file" in options:
        files = named_files(options, f"{label}_file")
        return [task for file in files for task in _tasks_of_file(file, options, columns)]
    sources, targets = (named_files(options, f"{label}_{side}") for side in ("inputs", "targets"))
    if len(sources) != len(targets):
        raise UserError(
            f"--{label}_inputs names {len(sources)} file(s) and --{label}_targets {len(targets)}. "
            "They must pair up."
        )
    pairs = zip(sources, targets, strict=True)
    return [task for pair in pairs for task in _tasks_of_lines(pair)]


def _tasks_of_lines(files: Sequence[LineRange]) -> list[RowTask]:
    return [functools.partial(_line_rows, part) for part in text_iterators.aligned_ranges(files)]


def _line_rows(files: Sequence[LineRange]) -> Iterator[Row]:
    path = files[-1].path
    for number, cells in text_iterators.whole_rows(files, functools.partial(map, str.strip)):
        yield path, number, cells


def _tasks_of_file(
    file: LineRange, options: Mapping[str, Any], columns: Sequence[tables.Column]
) -> list[RowTask]:
    kind = options.get("file_format") or _guess_format(file, len(columns))
    table: tables.Table | json_lines.JsonLines
    if kind in ("text", "jsonl") and options.get("skip_rows"):
        raise UserError(f"--skip_rows is for TSV and CSV files, and {file.path} is read as {kind}.")
    if kind == "text":
        if len(columns) > 1 or columns[0].given:
            raise UserError(
                f"{file.path} is read as plain text, which has no columns. Set --file_format."
            )
        return _tasks_of_lines([file])
    if kind == "jsonl":
        table = json_lines.open_json_lines(file, columns)
    else:
        table = tables.open_table(file, kind == "csv", columns, options.get("skip_rows"))
    parts = table.split(text_iterators.LINES_PER_TASK)
    return [functools.partial(_table_rows, table, lines) for lines in parts]


def _guess_format(file: LineRange, columns: int) -> str:
    name = re.sub(r"\.(gz|bz2|xz)$", "", file.path.lower())
    if kind := _FORMATS.get(os.path.splitext(name)[1]):
        return kind
    first = next((line.strip() for line in file if line.strip()), "")
    if first.startswith('{"') and first.endswith("}"):
        return "jsonl"
    return "text" if columns == 1 else "tsv"


def _table_rows(table: Any, lines: LineRange) -> Iterator[Row]:
    dropped = []
    try:
        for number, cells in table.read(lines):
            if all(cells):
                yield lines.path, number, cells
            elif any(cells) or len(cells) == 1:
                dropped.append(number)
    finally:
        reading_log.note_skipped(lines.path, "with a blank cell", dropped)
