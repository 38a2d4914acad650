"""Tagged sentences from CoNLL and CoNLL-U files: a word on each line, a blank line between."""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from t2t_lite.readers import reading_log
from t2t_lite.readers.text_lines import LineRange
from t2t_lite.utils.errors import UserError

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # CoNLL-U's ranges and empty nodes.
_COMMENT = re.compile(r"# (\S+ = |new(doc|par)\b)")
_HEADER = re.compile(r"(?i)(word|token)s?\s(.*\s)?(tag|label|ner|pos)(_?tag)?s?")


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: list[str]
    tags: list[str]
    places: list[str]
    """Where each word stands, for messages."""

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)


def read(
    file: LineRange, word_column: str | None = None, tag_column: str | None = None
) -> Iterator[tuple[str, int, Sentence]]:
    """By default the first and the last column; in CoNLL-U, `form` and `upos`."""
    columns, width, is_conllu = None, 0, False
    for is_blank, group in itertools.groupby(enumerate(file, 1), lambda pair: not pair[1].strip()):
        sentence, first = Sentence([], [], []), 0
        for number, line in () if is_blank else group:
            place, line = f"{file.path}, line {number}", line.strip(" \t\ufeff")
            if line.startswith("-DOCSTART-"):
                continue
            cells = [cell.strip(" ") for cell in re.split("\t+" if "\t" in line else " +", line)]
            # A word may start with #, but its line has the file's number of columns.
            fits = "\t" in line or (len(cells) == (width or 2) and not is_conllu)
            if line.startswith("#") and not sentence.words and (not fits or _COMMENT.match(line)):
                continue
            if columns is None:
                if _HEADER.fullmatch(line):
                    reading_log.note_skipped(file.path, "of column names", [number])
                    continue
                width = len(cells)
                is_conllu = width == len(_CONLLU) and cells[0][:1].isdecimal()
                columns = _columns(place, width, is_conllu, word_column, tag_column)
            if len(cells) != width:
                raise UserError(
                    f"{place}: {len(cells)} column(s), and the first word's line has {width}. "
                    "Each line needs a word and its tag, with a blank line between sentences."
                )
            if not (is_conllu and _NOT_A_WORD.fullmatch(cells[0])):
                first = first or number
                sentence.words.append(cells[columns[0]])
                sentence.tags.append(cells[columns[1]])
                sentence.places.append(place)
        if sentence.words:
            yield file.path, first, sentence


def _columns(
    place: str, width: int, is_conllu: bool, word: str | None, tag: str | None
) -> tuple[int, int]:
    if width < 2:
        raise UserError(f"{place}: expected a word and its tag, with a tab or a space between.")
    names = {str(index + 1): index for index in range(width)}
    names |= {name: index for index, name in enumerate(_CONLLU) if is_conllu}
    word, tag = word or ("form" if is_conllu else "1"), tag or ("upos" if is_conllu else str(width))
    for given in (word, tag):
        if given.lower() not in names:
            raise UserError(
                f"{place}: there is no column {given!r}. Use one of {', '.join(names)}."
            )
    return names[word.lower()], names[tag.lower()]
