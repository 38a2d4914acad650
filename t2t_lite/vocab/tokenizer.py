"""Splits text into words, invertibly.

A word is a run of letters and digits, or a run of anything else. A single space between two
words is dropped:

    "Dude - that's so cool." -> ["Dude", " - ", "that", "'", "s", "so", "cool", "."]

Letters and digits are those of Unicode 11, whatever this Python knows, as T2T's vocabularies need.
"""

import collections
import functools
import itertools
import os
import re
from collections.abc import Iterable, Iterator

from t2t_lite.readers.text_lines import read_lines
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError


@functools.cache
def _alphanumeric_ranges() -> list[tuple[int, int]]:
    path = os.path.join(os.path.dirname(__file__), "unicode11_alphanumeric.txt")
    with open(path, encoding="ascii") as stream:
        spans = [span.split("-") for span in stream.read().split()]
    return [(int(first, 16), int(last, 16)) for first, last in spans]


@functools.cache
def alphanumeric_table() -> bytes:
    """1 or 0 for each code point."""
    table = bytearray(0x110000)
    for first, last in _alphanumeric_ranges():
        table[first : last + 1] = b"\1" * (last + 1 - first)
    return bytes(table)


@functools.cache
def _word_pattern() -> re.Pattern[str]:
    letters = "".join(f"{chr(first)}-{chr(last)}" for first, last in _alphanumeric_ranges())
    return re.compile(f"[{letters}]+|[^{letters}]+")


def encode(text: str) -> list[str]:
    runs = _word_pattern().findall(text or "")
    if len(runs) < 3:
        return runs
    return [runs[0], *[run for run in runs[1:-1] if run != " "], runs[-1]]


def decode(tokens: Iterable[str]) -> str:
    table, parts, after_word = alphanumeric_table(), [], 0
    for token in tokens:
        is_word = table[ord(token[0])]
        parts.append(" " + token if is_word and after_word else token)
        after_word = is_word
    return "".join(parts)


def corpus_token_counts(
    text_filepattern: str, corpus_max_lines: int | None, split_on_newlines: bool = True
) -> collections.Counter[str]:
    """Word counts of files, from their stripped lines or else from each file as one text."""
    counts: collections.Counter[str] = collections.Counter()
    numbered = itertools.islice(_matching_lines(text_filepattern), corpus_max_lines or None)
    for _, group in itertools.groupby(numbered, key=lambda item: item[0]):
        lines = (line for _, _, line in group)
        texts = map(str.strip, lines) if split_on_newlines else ["\n".join([*lines, ""])]
        for text in texts:
            counts.update(encode(text))
    return counts


def vocab_token_counts(text_filepattern: str, max_lines: int | None) -> dict[str, int]:
    """Word counts from lines of the form `word,count`."""
    counts = {}
    for path, number, line in itertools.islice(
        _matching_lines(text_filepattern), max_lines or None
    ):
        word, comma, count = line.strip().rpartition(",")
        if comma and count.strip().isdecimal():
            counts[word] = int(count)
        elif line.strip():
            raise UserError(f"{path}, line {number}: expected `word,count`, not {line!r:.60}.")
    return counts


def _matching_lines(pattern: str) -> Iterator[tuple[str, int, str]]:
    for path in files.glob(pattern) or [pattern]:
        for number, line in enumerate(read_lines(path), 1):
            yield path, number, line
