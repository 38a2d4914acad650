"""Columns of text from TSV and CSV files, as people and spreadsheets save them.

The delimiter, the quoting and the header row are worked out from the file's start. Where that is
ambiguous, or a row does not fit, the error names the line.
"""

import csv
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from t2t_lite.readers import reading_log, text_lines
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils.errors import UserError, did_you_mean

logger = logging.getLogger(__name__)

_SAMPLE_LINES = 1000
_MAX_TITLE_ROWS = 20
_DELIMITERS = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_BOOKKEEPING = re.compile(r"|#|(.*_)?(id|idx|index|no|nr|number|row|date|time)|unnamed.*")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')

Row = tuple[int, list[str]]
"""A line number and cells."""


@dataclasses.dataclass(frozen=True)
class Column:
    """A wanted column: its flag, what the user gave for it, and the names that it often has."""

    flag: str
    given: str | None
    usual_names: Sequence[str]

    @property
    def index(self) -> int | None:
        if not (self.given and self.given.isdecimal()):
            return None
        if int(self.given) < 1:
            raise UserError(f"--{self.flag} counts columns from 1.")
        return int(self.given) - 1

    @property
    def is_named(self) -> bool:
        return bool(self.given) and self.index is None

    def find(self, names: Sequence[str], taken: Sequence[int] = ()) -> int | None:
        """Its place among a header's names."""
        if self.index is not None:
            return self.index
        plain = [plain_name(name) if i not in taken else "" for i, name in enumerate(names)]
        wanted = [plain_name(self.given)] if self.given else self.usual_names
        return next((plain.index(name) for name in wanted if name in plain), None)


def announce(path: str, columns: Sequence[Column], names: Sequence[str]) -> None:
    """Says which columns were taken, if the user left that open."""
    if not all(column.given for column in columns):
        flags = (f"--{column.flag}={name}" for column, name in zip(columns, names, strict=True))
        logger.info(f"Reading {path} as with {' '.join(flags)}.")


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lstrip("\ufeff").casefold())


def locate_columns(columns: Sequence[Column], names: Sequence[str]) -> list[int] | None:
    """The columns' places. Where one of two is recognised, the other is the one left over."""
    places: dict[str, int] = {}
    for column in sorted(columns, key=lambda column: not column.given):
        if (place := column.find(names, list(places.values()))) is not None:
            places[column.flag] = place
    missing = [column for column in columns if column.flag not in places]
    unused = (i for i in range(len(names)) if i not in places.values())
    spare = [i for i in unused if not _BOOKKEEPING.fullmatch(plain_name(names[i]))]
    if places and len(missing) == len(spare) == 1 and not missing[0].given:
        places[missing.pop().flag] = spare[0]
    return None if missing else [places[column.flag] for column in columns]


@dataclasses.dataclass(frozen=True)
class Table:
    file: LineRange
    delimiter: str
    is_quoted: bool
    places: Sequence[int] = ()
    width: int = 0
    header: Sequence[str] = ()
    last_heading_line: int = 0

    def split(self, lines_each: int) -> list[LineRange]:
        """A quoted cell may span lines, so a quoted table cannot be cut at any line."""
        return [self.file] if self.is_quoted else text_lines.split_file(self.file, lines_each)

    def read(self, lines: LineRange) -> Iterator[Row]:
        """The wanted cells of each data row, stripped; they may be blank."""
        last_name = self.header[-1].casefold() if self.header else None
        for number, cells in self.all_cells(lines, lines.first_line):
            if number <= self.last_heading_line:
                continue
            if len(cells) != self.width and not self._fits(cells):
                name = _DELIMITERS[self.delimiter]
                raise UserError(
                    f"{lines.path}, line {number}: found {len(cells)} column(s), and the table has "
                    f"{self.width}. Put one {name} between columns, and none in an unquoted text."
                )
            wanted = [cells[place].strip() if place < len(cells) else "" for place in self.places]
            if wanted[-1].casefold() == last_name and self._is_header(wanted):
                reading_log.note_skipped(lines.path, "that repeat the header", [number])
            else:
                yield number, wanted

    def _fits(self, cells: list[str]) -> bool:
        """A blank row does, and so does one with spare empty cells."""
        return not "".join(cells[self.width :] if len(cells) > self.width else cells).strip()

    def _is_header(self, wanted: list[str]) -> bool:
        return list(map(plain_name, wanted)) == list(map(plain_name, self.header))

    def all_cells(self, lines: Iterable[str], first_line: int = 1) -> Iterator[Row]:
        if not self.is_quoted:
            yield from enumerate((line.split(self.delimiter) for line in lines), first_line)
            return
        csv.field_size_limit(max(csv.field_size_limit(), text_lines.MAX_LINE_LENGTH))
        ended = (line + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        number = first_line
        try:
            for cells in reader:
                yield number, cells
                number = first_line + reader.line_num
        except csv.Error as error:
            raise UserError(
                f"{self.file.path}, line {number}: the quotes do not pair up ({error}). "
                'Put a cell that holds a quote in quotes, and double the inner one: "a ""b"" c".'
            ) from None


def open_table(
    file: LineRange, is_csv: bool, columns: Sequence[Column], skip_rows: int | None
) -> Table:
    lines = list(itertools.islice(file, _SAMPLE_LINES))
    candidates = []
    for delimiter in sorted(_DELIMITERS, key=lambda d: is_csv and d == "\t"):
        table = Table(file, delimiter, delimiter != "\t" or _has_quoting(lines))
        rows = _readable_rows(table, lines)
        skipped, rows = rows[: skip_rows or 0], rows[skip_rows or 0 :]
        table = dataclasses.replace(table, last_heading_line=skipped[-1][0] if skipped else 0)
        candidates.append((table, [row for row in rows if "".join(row[1]).strip()]))
    if not any(rows for _, rows in candidates):
        list(candidates[0][0].all_cells(lines))  # If bad quotes are the cause, this says so.
        raise UserError(f"{file.path} has no rows. Check the path.")
    found = filter(None, (_with_header(table, rows, columns) for table, rows in candidates))
    if best := min(found, key=lambda item: item[0].last_heading_line, default=None):
        reading_log.note_skipped(file.path, "above the header", best[1])
        announce(file.path, columns, best[0].header)
        return best[0]
    if is_csv:
        candidates.sort(key=lambda candidate: -_evenness(candidate[1]))
    return _without_header(*candidates[0], columns, is_csv, skip_rows is not None)


def _has_quoting(lines: list[str]) -> bool:
    """Whether a TSV file's quotes come from a spreadsheet, and are not the text's own."""
    text = "\n".join(lines)
    cell = re.compile(rf"(?:^|(?<=\t)){_QUOTED_CELL.pattern}(?=\t|$)", re.MULTILINE)
    if len(lines) == _SAMPLE_LINES and text.count('"') % 2:  # The sample ends inside a cell.
        text += '"'
    quoted = [match[1:-1] for match in cell.findall(text)]
    rest = cell.sub("", text)
    if not quoted or '"' in rest:
        return False
    is_needed = any(re.search('["\t\n]', content) for content in quoted)
    return is_needed or any("\t" in line and not line.strip("\t") for line in rest.split("\n")[:1])


def _readable_rows(table: Table, lines: list[str]) -> list[Row]:
    """The sample's rows, up to any that this delimiter cannot read."""
    rows: list[Row] = []
    try:
        rows.extend(table.all_cells(lines))
    except UserError:
        return rows
    return rows


def _with_header(
    table: Table, rows: list[Row], columns: Sequence[Column]
) -> tuple[Table, list[int]] | None:
    """The table, if one of its first rows is a header; and the lines of the titles above it."""
    for depth, (number, cells) in enumerate(rows[:_MAX_TITLE_ROWS]):
        places = locate_columns(columns, cells)
        if places is None or max(places) >= len(cells):
            continue
        names = [cells[place].strip() for place in places]
        known = [
            c.is_named or plain_name(n) in c.usual_names
            for c, n in zip(columns, names, strict=True)
        ]
        # A text that happens to read "label" must not turn the rows above it into titles.
        is_sure = all(known) or any(column.is_named for column in columns)
        if is_sure or (any(known) and all(_width(row) < len(columns) for _, row in rows[:depth])):
            found = dataclasses.replace(
                table, places=places, width=_width(cells), header=names, last_heading_line=number
            )
            return found, [line for line, _ in rows[:depth]]
    return None


def _width(cells: list[str]) -> int:
    return max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)


def _evenness(rows: list[Row]) -> int:
    """How many rows share the first one's width, if that is more than one column."""
    widths = [len(cells) for _, cells in rows]
    return widths.count(widths[0]) if widths and widths[0] > 1 else 0


def _without_header(
    table: Table, rows: list[Row], columns: Sequence[Column], is_csv: bool, is_stated: bool
) -> Table:
    number, first = rows[0] if rows else (1, [])
    heading = f"{table.file.path}, line {number}"
    flags = " and ".join(f"--{column.flag}" for column in columns)
    if named := [column for column in columns if column.is_named]:
        lost = next((c for c in named if c.find(first) is None), None)
        if lost is None:
            raise UserError(f"{heading}: the columns are {first!r:.200}. Choose with {flags}.")
        raise UserError(
            f"{heading}: there is no column {lost.given!r} in {first!r:.200}."
            f"{did_you_mean(lost.given or '', first)} Set --{lost.flag} to a name or a number."
        )
    places = [column.index for column in columns if column.index is not None]
    is_numbered = len(places) == len(columns)
    width = max(_width(first), len(columns), *(place + 1 for place in places))
    if len(first) < width:
        raise UserError(
            f"{heading}: found {len(first)} {_DELIMITERS[table.delimiter]}-separated column(s), "
            f"and {width} are needed. Check --file_format, or skip a title with --skip_rows."
        )
    if not is_numbered:
        if width > len(columns):
            raise UserError(f"{heading}: the columns are {first!r:.200}. Choose with {flags}.")
        spare = (place for place in range(width) if place not in places)
        places = [next(spare) if c.index is None else c.index for c in columns]
    if not is_stated and (is_csv and not is_numbered or _may_be_header(rows, places)):
        raise UserError(
            f"{heading}: is {first!r:.200} a header? If so, name the columns with {flags}; "
            "if it is an example, add --skip_rows=0."
        )
    announce(table.file.path, columns, [str(place + 1) for place in places])
    return dataclasses.replace(table, places=places, width=width)


def _may_be_header(rows: list[Row], places: Sequence[int]) -> bool:
    """Single words, above rows that nearly all hold sentences."""
    if not all(re.fullmatch(r"[\w-]{1,20}", rows[0][1][place].strip()) for place in places):
        return False
    sentences = sum(any(" " in cell.strip() for cell in cells) for _, cells in rows[1:])
    return sentences >= max(2, 0.9 * (len(rows) - 1))
