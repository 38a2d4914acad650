"""Fields of text from JSON Lines: one object, or one list, on each line."""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from t2t_lite.readers import text_lines
from t2t_lite.readers.tables import Column, Row, announce, locate_columns, plain_name
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils.errors import UserError


@dataclasses.dataclass(frozen=True)
class JsonLines:
    """A nested field's key has dots, as in `translation.en`; a list's items count from 1."""

    file: LineRange
    keys: Sequence[str]

    def split(self, lines_each: int) -> list[LineRange]:
        return text_lines.split_file(self.file, lines_each)

    def read(self, lines: LineRange) -> Iterator[Row]:
        for number, line in enumerate(lines, lines.first_line):
            place = f"{lines.path}, line {number}"
            if line.strip():
                fields = _fields(line, place)
                yield number, [_text(fields, key, place) for key in self.keys]
            else:
                yield number, [""] * len(self.keys)


def open_json_lines(file: LineRange, columns: Sequence[Column]) -> JsonLines:
    filled = ((number, line) for number, line in enumerate(file, 1) if line.strip())
    for number, line in itertools.islice(filled, 1):
        keys = list(_fields(line, f"{file.path}, line {number}"))
        places = locate_columns(columns, keys)
        if places is None and keys == [str(i + 1) for i in range(len(columns))]:
            places = list(range(len(columns)))
        if places is None or max(places) >= len(keys):
            flags = " and ".join(f"--{column.flag}" for column in columns)
            raise UserError(
                f"{file.path}, line {number}: the keys are {keys!r:.200}. Choose with {flags}. "
                "The file must have one example on each line."
            )
        chosen = [keys[place] for place in places]
        announce(file.path, columns, chosen)
        return JsonLines(file, chosen)
    raise UserError(f"{file.path} has no rows. Check the path.")


def parse_line(line: str, place: str) -> Any:
    try:
        return json.loads(line.lstrip("\ufeff"), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise UserError(
            f"{place}: not valid JSON ({cause}). JSON Lines has one whole object on each line."
        ) from None


def _fields(line: str, place: str) -> dict[str, Any]:
    value = parse_line(line, place)
    if not isinstance(value, dict | list):
        raise UserError(f"{place}: expected a JSON object, not {line.strip()!r:.60}.")
    try:
        return dict(_flattened(value, ""))
    except RecursionError:
        raise UserError(f"{place}: the JSON is nested too deeply. Flatten it.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs) and any(found[key] != value for key, value in pairs):
        raise ValueError("a key has two values")
    return found


def _flattened(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
        if isinstance(inner, dict | list):
            yield from _flattened(inner, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", inner


def _text(fields: dict[str, Any], key: str, place: str) -> str:
    if key not in fields:
        alike = [other for other in fields if plain_name(other) == plain_name(key)]
        if not alike:
            raise UserError(f"{place}: there is no text or number under the key {key!r}.")
        key = alike[0]
    value = fields[key]
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else json.dumps(value)
