"""Tagged sentences from CoNLL and CoNLL-U files: a word on each line, a blank line between."""

import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Mapping
from typing import Any

from t2t_lite.readers import reading_log, tables
from t2t_lite.readers.tables import Cells, WantedColumn
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

FLAGS = ("input_column", "target_column", "delimiter", "header", "comments")

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_NUMBER = re.compile(r"\d+([-.]\d+)?")  # With CoNLL-U's ranges and empty nodes.
_ENTITY_TAG = re.compile(r"O|[BIESLU]-.+")
_TAG_NAMES = ("tag", "tags", "label", "labels", "ner", "ner_tag", "ner_tags", "nertag")
_USUAL_NAMES = {
    "input_column": (("word", "words", "token", "tokens", "form"),),
    "target_column": (_TAG_NAMES, ("pos", "upos", "pos_tag", "pos_tags", "postag")),
}


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: list[str]
    tags: list[str]
    places: list[str]
    """Where each word stands, for messages."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __repr__(self) -> str:
        return " ".join(map("{!r}/{}".format, self.words, self.tags))


def read(file: LineRange, **stated: Any) -> Iterator[tuple[str, int, Sentence]]:
    return ConllFile(file, stated).sentences()


class ConllFile:
    """`stated` holds what was given of FLAGS. The rest must follow from the whole file."""

    def __init__(self, file: LineRange, stated: Mapping[str, Any]) -> None:
        self._file, self._stated, self._header_line = file, stated, 0
        self._delimiter = tables.stated_delimiter(stated)
        rows = (row for block in self._blocks() for row in block if row[1][0][:1] != "#")
        if not (first := next(rows, None)):
            raise UserError(f"{file.path} has no words. Check the path.")
        (number, cells), where = first, f"{file.path}, line {first[0]}"
        if len(cells) < 2:
            raise UserError(f"{where}: expected a word and its tag. Check --delimiter.")
        is_named = all(
            c.places(cells) if c.is_named else any(map(c.knows, cells)) for c in self._wanted()
        )
        has_header = stated.get("header", is_named)
        self._header_line, self._width = number if has_header else 0, len(cells)
        reading_log.note_skipped(file.path, "of column names", [number] if has_header else [])
        numbers = (bool(_WORD_NUMBER.fullmatch(cells[0])) for cells in self._words())
        has_number, later = next(numbers, False), set(numbers)
        self._is_numbered = self._width > 2 and later | {has_number} == {True}
        self._word, self._tag = self._columns(where, cells)
        self._tag_counts = collections.Counter(cells[self._tag] for cells in self._words())
        is_odd = self._width > 2 and later == {True} or self._is_odd_tag(cells[self._tag])
        if is_odd and not (has_header or self._is_numbered or "header" in stated):
            raise UserError(f"{where}: is {cells!r:.200} a header? Add --header or --noheader.")
        logger.info(
            f"Reading {file.path} as with --{'' if has_header else 'no'}header "
            f"--input_column={self._word + 1} --target_column={self._tag + 1}."
        )

    def _blocks(self) -> Iterator[Iterator[tuple[int, Cells]]]:
        lines = ((n, line.strip(" \t\ufeff")) for n, line in enumerate(self._file, 1))
        for is_filled, block in itertools.groupby(lines, self._is_filled):
            if is_filled:
                yield ((n, self._cells(line)) for n, line in block if line[:10] != "-DOCSTART-")

    def _is_filled(self, line: tuple[int, str]) -> bool:
        return bool(line[1].strip()) and line[0] != self._header_line

    def _cells(self, line: str) -> Cells:
        delimiter = self._delimiter or ("\t" if "\t" in line else " ")
        cells = [cell.strip(" ") for cell in line.split(delimiter)]
        return list(filter(None, cells)) if delimiter.isspace() else cells

    def _words(self) -> Iterator[Cells]:
        """The lines that can only be words."""
        for block in self._blocks():
            for _, cells in itertools.dropwhile(lambda row: row[1][0][:1] == "#", block):
                if len(cells) == self._width:
                    yield cells

    def _wanted(self, word: Any = None, tag: Any = None) -> list[WantedColumn]:
        defaults = {"input_column": word, "target_column": tag}
        return tables.wanted_columns(_USUAL_NAMES, {**defaults, **self._stated})

    def _columns(self, where: str, first: Cells) -> list[int]:
        if self._header_line:
            return tables.choose_columns(self._wanted(), first, where, in_order=True)
        if self._is_numbered and self._width == len(_CONLLU):
            return tables.choose_columns(self._wanted("form", "upos"), _CONLLU, where)
        # The first column may number the words, or name their sentence or document.
        starts = [cells[0] for cells in itertools.islice(self._words(), 1000)]
        repeats = sum(one == other for one, other in itertools.pairwise(starts))
        wanted = self._wanted(1, self._width)
        if self._is_numbered or self._width > 2 and repeats > len(starts) / 2:
            wanted = self._wanted(None, 3 if self._width == 3 else None)
        if flags := " and ".join(f"--{column.flag}" for column in wanted if not column.given):
            raise UserError(f"{where}: {first!r:.200} starts with no word. Choose with {flags}.")
        return tables.choose_columns(wanted, [str(i + 1) for i in range(self._width)], where)

    def _is_odd_tag(self, tag: str) -> bool:
        """Whether it is used once, where the others are entity tags or are used often."""
        others = self._tag_counts.keys() - {tag}
        if self._tag_counts[tag] > 1 or _ENTITY_TAG.fullmatch(tag) or not others:
            return False
        return all(map(_ENTITY_TAG.fullmatch, others)) or self._tag_counts.total() > 5 * len(others)

    def _is_comment(self, number: int, cells: Cells) -> bool:
        """For a line before a sentence's first word. A word may start with # too."""
        if not cells[0].startswith("#") or "comments" in self._stated:
            return cells[0].startswith("#") and self._stated["comments"]
        if self._is_numbered or re.match(r"# (\S+ =( |$)|new(doc|par)\b)", " ".join(cells)):
            return True
        if len(cells) != self._width or cells[0].startswith("# "):
            return cells[0].split()[0] == "#" or cells[-1] not in self._tag_counts
        tag = cells[self._tag]
        if tag in self._tag_counts or tag == "#" or _ENTITY_TAG.fullmatch(tag):
            return False
        raise UserError(
            f"{self._file.path}, line {number}: is {cells!r:.200} a comment? Add --comments if "
            "every such line before a sentence is one, or --nocomments if none is."
        )

    def sentences(self) -> Iterator[tuple[str, int, Sentence]]:
        path = self._file.path
        for block in self._blocks():
            sentence, first = Sentence([], [], []), 0
            for number, cells in block:
                if not first and self._is_comment(number, cells):
                    continue
                if len(cells) != self._width or not (cells[self._word] and cells[self._tag]):
                    raise UserError(
                        f"{path}, line {number}: {sum(map(bool, cells))} column(s), and the first "
                        f"word's line has {self._width}. Each line needs a word and its tag, "
                        "with a blank line between sentences."
                    )
                if not (self._is_numbered and self._word and not cells[0].isdecimal()):
                    first = first or number
                    sentence.words.append(cells[self._word])
                    sentence.tags.append(cells[self._tag])
                    sentence.places.append(f"{path}, line {number}")
            if first:
                yield path, first, sentence
