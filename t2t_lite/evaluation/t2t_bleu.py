"""BLEU exactly as Tensor2Tensor computed it, so that old figures stay comparable.

Its word splitter follows mteval-v14 on Unicode 11's tables, whatever this Python has, and leaves
the backslash out of the punctuation.
"""

import collections
import functools
import importlib.resources
import math
import operator
import re
from collections.abc import Sequence

import numpy as np

_ORDERS = (1, 2, 3, 4)


@functools.cache
def _spacing_rules() -> list[tuple[re.Pattern[str], str]]:
    table = importlib.resources.files(__package__) / "unicode11_bleu_classes.txt"
    classes = {}
    for block in table.read_text("ascii").split("\n\n"):
        name, _, ranges = block.partition("\n")
        classes[name] = re.sub(r"(\w+)\s*", lambda code: f"\\U{code[1]:0>8}", ranges)
    other_than_digit, mark = f"([^{classes['digits']}])", f"([{classes['punctuation']}])"
    return [
        (re.compile(other_than_digit + mark), r"\1 \2 "),
        (re.compile(mark + other_than_digit), r" \1 \2"),
        (re.compile(f"([{classes['symbols']}])"), r" \1 "),
    ]


def words_of(line: str) -> list[str]:
    """Symbols stand alone, and so does punctuation unless digits are on both sides of it."""
    for pattern, spaced in _spacing_rules():
        line = pattern.sub(spaced, line)
    return line.split()


def t2t_bleu(hypotheses: Sequence[str], references: Sequence[Sequence[str]], cased: bool) -> float:
    """From 0 to 100. T2T took one file of references; several count as in Papineni et al."""
    proposed, matched = dict.fromkeys(_ORDERS, 0), dict.fromkeys(_ORDERS, 0)
    wanted_length = 0
    for lines in zip(hypotheses, *references, strict=True):
        found, *wanted = (words_of(line if cased else line.lower()) for line in lines)
        wanted_length += min(map(len, wanted), key=lambda n: (abs(n - len(found)), n))
        for order in _ORDERS:
            runs = _runs(found, order)
            proposed[order] += runs.total()
            allowed = functools.reduce(operator.or_, (_runs(each, order) for each in wanted))
            matched[order] += (runs & allowed).total()
    if not proposed[1]:
        return 0.0
    log_precisions, stand_in = 0.0, 1.0
    for order in filter(proposed.get, _ORDERS):
        if not matched[order]:
            stand_in /= 2  # mteval's smoothing: half a match, then a quarter, and so on.
        log_precisions += math.log((matched[order] or stand_in) / proposed[order])
    brevity = min(0.0, 1 - wanted_length / proposed[1])
    # T2T rounds to single precision, which can decide the last printed digit.
    return 100 * float(np.float32(math.exp(log_precisions / len(_ORDERS) + brevity)))


def _runs(words: list[str], order: int) -> collections.Counter[tuple[str, ...]]:
    return collections.Counter(zip(*(words[skip:] for skip in range(order)), strict=False))
