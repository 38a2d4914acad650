"""What all tables share, and the reader of TSV and CSV files.

What no flag states follows from three rules. The delimiter and the quoting are those that give an
even table. The header is the first row that names the wanted columns. Where two readings remain, or
the first row is unlike those below it, the error names the flag that decides.
"""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from t2t_lite.readers import reading_log, text_lines
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils.errors import UserError, did_you_mean

DELIMITERS = {"tab": "\t", "comma": ",", "semicolon": ";", "bar": "|"}
QUOTINGS: dict[str, dict[str, Any]] = {"csv": {}, "backslash": {"escapechar": "\\"}, "none": {}}

_SAMPLE_ROWS = 1000
_MAX_TITLE_ROWS = 20
_NAME = re.compile(r"[\w#%/()&-]{0,30}([ .][\w#%/()&-]{1,30}){0,3}")
NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
_QUOTED = re.compile(r'("?)((?:[^"]|"")*+)("?)')

Cells = list[str]


@dataclasses.dataclass(frozen=True)
class WantedColumn:
    """A column to read: its flag, and the name or the number from 1 that the user gave for it."""

    flag: str
    given: str | None
    usual_names: Sequence[Sequence[str]] = ()
    """For when none is given. A name in an earlier group wins; two in one group are a tie."""

    @property
    def is_named(self) -> bool:
        return bool(self.given and not self.given.isdecimal())

    def knows(self, name: str) -> bool:
        return plain_name(name) in itertools.chain(*self.usual_names)

    def places(self, names: Sequence[str], taken: Iterable[int] = ()) -> list[int]:
        """Where it may be among a table's columns."""
        if self.given and self.given.isdecimal():
            if int(self.given) < 1:
                raise UserError(f"--{self.flag} counts columns from 1.")
            return [int(self.given) - 1] if int(self.given) <= len(names) else []
        free = {i: name for i, name in enumerate(names) if i not in taken}
        found = [[i for i, name in free.items() if name == self.given]]
        for group in [[plain_name(self.given)]] if self.given else self.usual_names:
            found.append([i for i, name in free.items() if plain_name(name) in group])
        return next(filter(None, found), [])


_LANGUAGE = WantedColumn("", None, [("en", "eng", "english", "german", "french", "spanish")])


def wanted_columns(
    usual_names: Mapping[str, Sequence[Sequence[str]]], stated: Mapping[str, Any]
) -> list[WantedColumn]:
    """Both arguments have the columns' flags as keys."""
    given = {flag: str(value) for flag, value in stated.items() if value is not None}
    return [WantedColumn(flag, given.get(flag), names) for flag, names in usual_names.items()]


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip('\ufeff"').casefold())


def is_bookkeeping(name: str) -> bool:
    pattern = r"|#|(.*_)?(id|idx|index|no|nr|number|row|date|time)|unnamed.*|_index_level.*"
    return bool(re.fullmatch(pattern, plain_name(name)))


def choose_columns(
    wanted: Sequence[WantedColumn], names: Sequence[str], where: str, in_order: bool = False
) -> list[int]:
    """The columns' places. One that is not recognised is the only one left over."""
    places: dict[WantedColumn, int] = {}
    listing = f"{where}: the columns are {list(names)!r:.300}"
    for column in sorted(wanted, key=lambda column: not column.given):
        found = column.places(names, places.values())
        if len(found) > 1 or column.given and not found:
            hint = "" if found else did_you_mean(column.given or "", names)
            cause = "several fit" if found else f"there is no column {column.given!r}"
            raise UserError(f"{listing}, and {cause}.{hint} Choose with --{column.flag}.")
        if found:
            places[column] = found[0]
    missing = [column for column in wanted if column not in places]
    unused = [i for i in range(len(names)) if i not in places.values()]
    spare = [i for i in unused if not is_bookkeeping(names[i])]
    if len(missing) == len(spare) and (in_order or places and len(missing) == 1):
        places.update(zip(missing, spare, strict=True))
    elif missing or len(set(places.values())) < len(wanted):
        flags = " and ".join(f"--{column.flag}" for column in missing or wanted)
        raise UserError(f"{listing}. Choose a column of its own with {flags}.")
    return [places[column] for column in wanted]


@dataclasses.dataclass(frozen=True)
class Table:
    """A CSV, TSV, JSON or Parquet file, streamed. `row[key]` is a cell, for each of `keys`."""

    file: LineRange
    names: Sequence[str] = ()
    """Of all columns; without a header, their numbers."""
    keys: Sequence[Any] = ()
    """Of the wanted columns."""

    def flags(self) -> list[str]:
        """The flags that state this reading, but for the columns."""
        raise NotImplementedError

    def rows(self, part: LineRange) -> Iterator[tuple[int, Any]]:
        """Each row's line number, and all of its cells as they are stored."""
        raise NotImplementedError

    def texts(self, part: LineRange) -> Iterator[tuple[int, Cells]]:
        """The same for the wanted cells, as stripped text. A gap is blank."""
        raise NotImplementedError

    @property
    def chosen_names(self) -> Sequence[str]:
        return self.keys

    def split(self, lines_each: int) -> list[LineRange]:
        """Parts that can be read apart. `file` is the whole."""
        return [self.file]

    def examples(self, part: LineRange) -> Iterator[tuple[str, int, Cells]]:
        """The path and `texts`, less rows with a gap, which are counted."""
        reason = f"with a blank cell in column {' or '.join(map(repr, self.chosen_names))}"
        with reading_log.skipping(part.path, reason) as dropped:
            for number, cells in self.texts(part):
                if all(cells):
                    yield part.path, number, cells
                else:
                    dropped.add(number)


@dataclasses.dataclass(frozen=True)
class DelimitedTable(Table):
    delimiter: str = "\t"
    quoting: str = "none"
    has_header: bool = False
    first_line: int = 1
    """Of the examples."""
    keeps_all: bool = False
    """Whether rows of empty cells, and those that repeat the header, are rows too."""
    keeps_spaces: bool = False
    """Whether a cell may start with a space. Then a quote after that space opens no cell."""

    def flags(self) -> list[str]:
        header = "--header" if self.has_header else "--noheader"
        return [f"--delimiter={_named(self.delimiter)}", f"--quoting={self.quoting}", header]

    @property
    def chosen_names(self) -> Sequence[str]:
        return [self.names[key] or str(key + 1) for key in self.keys]

    def split(self, lines_each: int) -> list[LineRange]:
        may_span_lines = self.quoting != "none"
        return [self.file] if may_span_lines else text_lines.split_file(self.file, lines_each)

    def texts(self, part: LineRange) -> Iterator[tuple[int, Cells]]:
        keys = self.keys
        return ((number, [cells[key].strip() for key in keys]) for number, cells in self.rows(part))

    def rows(self, part: LineRange) -> Iterator[tuple[int, Cells]]:
        width, filled, last = len(self.names), _width(self.names), self.keys[-1]
        header = [plain_name(self.names[key]) for key in self.keys]
        last_name = self.has_header and not self.keeps_all and self.names[last].casefold()
        with reading_log.skipping(part.path, "that repeat the header") as repeats:
            for number, cells in self.parse(part):
                if number < self.first_line:
                    continue
                if not (cells and cells[0].strip() or _width(cells)):
                    if self.keeps_all and (cells[1:] or width == 1):  # Else it is a blank line.
                        yield number, [""] * width
                    continue
                if len(cells) != width:
                    if not _width(cells) <= filled <= len(cells):  # Empty ones at the end may vary.
                        raise UserError(
                            f"{part.path}, line {number}: found {len(cells)} column(s), and the "
                            f"table has {width}. Mend the line, or change "
                            f"{' or '.join(self.flags()[:2])}."
                        )
                    cells = (cells + [""] * width)[:width]
                is_alike = last_name and cells[last].strip().casefold() == last_name
                if is_alike and [plain_name(cells[key]) for key in self.keys] == header:
                    repeats.add(number)
                else:
                    yield number, cells

    def parse(self, part: LineRange) -> Iterator[tuple[int, Cells]]:
        """Every row, with titles, the header and blank ones."""
        if self.quoting == "none":
            yield from enumerate((line.split(self.delimiter) for line in part), part.first_line)
            return
        skips_spaces = self.delimiter != " " and not self.keeps_spaces
        dialect: Any = QUOTINGS[self.quoting] | {"skipinitialspace": skips_spaces}
        ended = (line + "\n" for line in part)
        reader = csv.reader(ended, delimiter=self.delimiter, strict=True, **dialect)
        limit = text_lines.line_limit()
        while True:
            number = part.first_line + reader.line_num
            usual_limit = csv.field_size_limit(limit)  # The whole process shares it.
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise UserError(
                    f"{part.path}, line {number}: the quotes do not pair up ({error}). If quotes "
                    'are plain text, add --quoting=none; if written \\", --quoting=backslash.'
                ) from None
            finally:
                csv.field_size_limit(usual_limit)
            if cells is None:
                return
            yield number, cells


def _named(delimiter: str) -> str:
    return next((name for name, own in DELIMITERS.items() if own == delimiter), repr(delimiter))


def _width(cells: Sequence[str]) -> int:
    return max((i + 1 for i, cell in enumerate(cells) if cell.strip()), default=0)


def stated_delimiter(stated: Mapping[str, Any]) -> str | None:
    given = stated.get("delimiter")
    delimiter = given and (DELIMITERS | {"\\t": "\t", "space": " "}).get(given, given)
    if delimiter and (len(delimiter) > 1 or delimiter in '"\\\r\n'):
        raise UserError(f"--delimiter is {', '.join(DELIMITERS)}, space or one other character.")
    return delimiter


def open_delimited(
    file: LineRange, is_csv: bool, wanted: Sequence[WantedColumn], stated: Mapping[str, Any]
) -> DelimitedTable:
    """`stated` holds what was given of `delimiter`, `quoting`, `header` and `skip_rows`."""
    start, given = next(text_lines.text_blocks(file)), stated_delimiter(stated)
    own = given or ("," if is_csv else "\t")
    others = [each for each in DELIMITERS.values() if each in start and each != own and not given]
    quotings = [stated["quoting"]] if "quoting" in stated else _evident_quotings(file)
    if not QUOTINGS.keys() >= set(quotings):
        raise UserError(f"--quoting is one of {', '.join(QUOTINGS)}.")
    readings = [
        _Reading(DelimitedTable(file, delimiter=delimiter, quoting=quoting), wanted, stated)
        for delimiter in [own, *others]
        for quoting in quotings or (_tab_quotings(file) if delimiter == "\t" else ["csv"])
    ]
    if headed := [reading for reading in readings if reading.header_depth is not None]:
        allowed = [min(headed, key=lambda r: (r.header_depth, -r.width)).table.delimiter]
    else:  # Punctuation may be even by chance, so in a TSV file it must stand between quotes.
        allowed = [own, *(each for each in others if is_csv or f'"{each}"' in start)]
    left = [r for r in readings if r.table.delimiter in allowed and (headed or r.width > 1)]
    even = [reading for reading in left if len(left) == 1 or reading.is_even()]
    if len(even) > 1:
        pairs = zip(even[0].table.flags(), even[1].table.flags(), strict=True)
        one, other = next(pair for pair in pairs if pair[0] != pair[1])
        raise UserError(f"{file.path} can be read with {one} and with {other}. Add the right one.")
    return (even or left or readings)[0].finished(is_csv)  # An uneven one names its bad line.


def _evident_quotings(file: LineRange) -> list[str]:
    """For a file that has no quote, or a backslash before each."""
    has_quotes = False
    for block in text_lines.text_blocks(file):
        if block.count('"') > block.count('\\"'):
            return []
        has_quotes = has_quotes or '"' in block
    return ["none", "backslash"] if has_quotes else ["none"]


def _tab_quotings(file: LineRange) -> list[str]:
    """Between tabs, quotes are the text's own unless a CSV writer would have put them there."""
    lines: collections.Counter[str] = collections.Counter()  # By the kinds of cell that they hold.
    for line in filter(str.strip, file):
        lines["any"] += 1
        if '"' in line or not lines["bare comma"] and ("," in line or not lines["bare"]):
            lines.update(set(map(_kind_of_cell, line.split("\t"))))
    if lines["stray"]:
        return ["none"] if lines["stray"] > lines["doubled"] else ["csv", "none"]
    if lines["doubled"] or not (lines["bare"] or lines["bare comma"] or lines["broken"]):
        return ["csv"]
    is_like_excel = lines["quoted comma"] and not lines["bare comma"]
    is_usual = lines["quoted"] + lines["quoted comma"] > lines["any"] / 2
    return ["csv", "none"] if lines["broken"] or is_like_excel or is_usual else ["none"]


def _kind_of_cell(cell: str) -> str:
    if cell in ("", "NA", "TRUE", "FALSE") or NUMBER.fullmatch(cell):
        return "never quoted"  # Even by R and others that quote every text.
    if not (match := _QUOTED.fullmatch(cell)):
        return "stray"
    opens, text, closes = match.groups()
    if not (opens or closes):
        return "bare comma" if "," in text else "bare"
    if '"' in text:
        return "doubled"
    if opens != closes:
        return "broken"  # By a tab or a line end.
    return "quoted comma" if "," in text else "quoted"


class _Reading:
    """The start of a file under one delimiter and quoting, from its header on if it has one."""

    def __init__(
        self, table: DelimitedTable, wanted: Sequence[WantedColumn], stated: Mapping[str, Any]
    ) -> None:
        self.table, self.wanted, self.stated = table, wanted, stated
        self.numbers, self.rows = list[int](), list[Cells]()
        rows = itertools.islice(table.parse(table.file), stated.get("skip_rows", 0), None)
        with suppress(UserError):  # It comes again if this reading is chosen.
            for number, cells in itertools.islice((r for r in rows if _width(r[1])), _SAMPLE_ROWS):
                self.numbers.append(number)
                self.rows.append([cell.strip() for cell in cells])
        depths = range(min(len(self.rows), _MAX_TITLE_ROWS) if stated.get("header", True) else 0)
        self.header_depth = next(filter(self._names_the_columns, depths), None)
        depth = self.header_depth or 0
        self.titles = self.numbers[:depth]
        del self.numbers[:depth], self.rows[:depth]
        self.width = len(self.rows[0]) if self.rows else 0

    def _names_the_columns(self, depth: int) -> bool:
        cells = self.rows[depth]
        if named := [column for column in self.wanted if column.is_named]:
            return all(column.places(cells) for column in named)
        known = [any(c.knows(cells[i]) for i in c.places(cells)) for c in self.wanted]
        if all(known) and (len(known) > 1 or not depth):
            return True
        # One word is little: it may be a label, or a text below other rows.
        is_widest = max(map(_width, self.rows[:depth]), default=0) < _width(cells)
        fits = any(known) and len(cells) >= len(known) and is_widest
        return fits and _are_names(cells) and not _recurs(self.rows[depth:])

    def is_even(self) -> bool:
        """Whether all rows of the file have the first one's columns."""
        with suppress(UserError, IndexError), reading_log.recording():
            names, number = self.rows[0], self.numbers[0]
            table = dataclasses.replace(self.table, names=names, keys=[0], first_line=number)
            return all(table.rows(table.file))
        return False

    def finished(self, is_csv: bool) -> DelimitedTable:
        table, wanted, path = self.table, self.wanted, self.table.file.path
        if not self.rows:
            all(table.parse(table.file))  # If bad quotes are the cause, this says so.
            raise UserError(f"{path} has no rows. Check the path, and any --skip_rows.")
        where = f"{path}, line {self.numbers[0]}"
        if self.width < len(wanted):
            raise UserError(
                f"{where}: found {self.width} column(s) with {table.flags()[0]}, and "
                f"{len(wanted)} are needed. Change that, or skip a title with --skip_rows."
            )
        is_named = self.header_depth is not None or any(column.is_named for column in wanted)
        has_header = self.stated.get("header", is_named)
        # Rows with too few texts to be examples are dropped anyway, so the next one counts.
        top = next((i for i, row in enumerate(self.rows) if sum(map(bool, row)) >= len(wanted)), 0)
        if "header" not in self.stated and not is_named and self._may_be_header(top, is_csv):
            raise UserError(
                f"{path}, line {self.numbers[top]}: is {self.rows[top]!r:.200} a header? If so, "
                "add --header, or name the columns; if it is an example, add --noheader. "
                "--skip_rows skips titles."
            )
        # A separator at the end of every row makes no column.
        filled = max(len(wanted), *(_width(cells[: self.width]) for cells in self.rows))
        numbers = [str(i + 1) if i < filled else "" for i in range(self.width)]
        names = self.rows[0] if has_header else numbers
        reading_log.note_skipped(path, "above the header", self.titles)
        keys = choose_columns(wanted, names, where, in_order=True)
        first_line = self.numbers[0] + bool(has_header)
        return dataclasses.replace(
            table, names=names, keys=keys, has_header=has_header, first_line=first_line
        )

    def _may_be_header(self, top: int, is_csv: bool) -> bool:
        """For a row in which the columns' names were not recognised."""
        first, *below = self.rows[top:]
        if list(filter(None, first)) == list(map(str, range(sum(map(bool, first))))):
            return "skip_rows" not in self.stated  # As pandas names columns that have no names.
        if self.stated.get("skip_rows") == 0 or _recurs([first, *below]):
            return False
        columns = [list(filter(None, cells)) for cells in zip(*below, strict=False)]
        stands_out, are_names = any(map(_stands_out, first, columns)), _are_names(first)
        if "skip_rows" in self.stated:  # That may have been the header.
            return stands_out and are_names
        if is_csv:  # Most have a header.
            return stands_out or are_names or not all(column.given for column in self.wanted)
        if not are_names:
            return stands_out and not any(map(_is_sentence, first, columns))
        is_known = any(c.knows(cell) for c in (*self.wanted, _LANGUAGE) for cell in first)
        return stands_out or is_known or len(below) >= max(2, 10 * sum(map(_are_names, below)))


def _recurs(rows: list[Cells]) -> bool:
    """Whether a cell of the first row comes again, as a label does and a name doesn't."""
    first, *later = ([cell.lstrip("\ufeff").casefold() for cell in cells] for cells in rows)
    pairs = (pair for row in later if row != first for pair in zip(first, row, strict=False))
    return any(one == other != "" for one, other in pairs)


def _are_names(cells: Cells) -> bool:
    return all(_NAME.fullmatch(c.strip('"')) and not NUMBER.fullmatch(c) for c in cells)


def _is_sentence(cell: str, below: Cells) -> bool:
    """A question may be a survey's header, so it counts only above other questions."""
    if cell.endswith("?"):
        return sum(text.endswith("?") for text in below) > len(below) / 2
    return cell.endswith((".", "!")) and " " in cell or cell.endswith("。")


def _stands_out(cell: str, below: Cells) -> bool:
    """A word above numbers or above a few classes, or the only cell with a capital."""
    if len(below) < 2 or not cell or NUMBER.fullmatch(cell):
        return False
    has_classes = 1 < len(set(below)) <= len(below) / 2
    is_capital = cell.istitle() and all(text[0].islower() for text in below)
    return has_classes or is_capital or all(map(NUMBER.fullmatch, below))
