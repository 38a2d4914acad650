"""BLEU of translated files: one against its reference, or a folder's as a TensorBoard curve.

Beside sacreBLEU it gives BLEU exactly as Tensor2Tensor computed it, so that old figures stay
comparable.
"""

import collections
import functools
import importlib.resources
import logging
import math
import operator
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU

from t2t_lite.evaluation.text_scores import (
    described_interval,
    interval_scores,
    lacks_spaces,
    tokenizer_for,
)
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.runs import step_files
from t2t_lite.runs.events import EventWriter
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

_LAST_STEP_FILE = "last_evaluated_step.txt"
_ORDERS = (1, 2, 3, 4)


@functools.cache
def _spacing_rules() -> list[tuple[re.Pattern[str], str]]:
    """mteval-v14's, on Unicode 11 whatever this Python has. A backslash is no punctuation."""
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


class FileScores(NamedTuple):
    t2t: dict[str, float]  # By T2T's names, BLEU_uncased and BLEU_cased.
    sacre: dict[str, Any]  # As `interval_scores` gives them.

    def t2t_lines(self) -> list[str]:
        return [f"{name} = {score:6.2f}" for name, score in self.t2t.items()]

    def sacre_lines(self) -> list[str]:
        """Scripts search for "BLEU", so no later line holds that word."""
        found, titles = self.sacre, {"bleu": "sacreBLEU", "chrf": "chrF"}
        return [
            *(f"{t} = {found[n]:6.2f} ({found[f'{n}_signature']})" for n, t in titles.items()),
            *(f"{n} 95% interval = {described_interval(*found[f'{n}_interval'])}" for n in titles),
        ]


class Scorer:
    """Scores files against references, which are read once, so they may be pipes."""

    def __init__(
        self, references: Sequence[str], variant: str, encoding: str | None, tokenizer: str | None
    ) -> None:
        self._variant, self._encoding, self._tokenizer = variant, encoding, tokenizer
        self._references = [(path, list(read_lines(path, encoding))) for path in references]
        for path, lines in self._references:
            if not any(map(str.strip, lines)):
                raise UserError(f"The reference {path} is empty.")
        every_line = [line for _, lines in self._references for line in lines]
        tokenizer = tokenizer or tokenizer_for(every_line)
        self._split = str
        if tokenizer in ("zh", "char") and lacks_spaces(every_line):
            self._split = BLEU(tokenize=tokenizer).tokenizer
            logger.info(
                "T2T's BLEU would take each phrase of this script for one word, so its figures "
                "count characters here, as sacreBLEU's does. --tokenizer=13a gives T2T's own."
            )
        elif tokenizer in ("zh", "char"):
            logger.info("T2T's figures count the words between spaces; sacreBLEU's, characters.")

    def score(self, translation: files.PathLike) -> FileScores:
        found = list(read_lines(translation, self._encoding))
        texts = [found, *(lines for _, lines in self._references)]
        # Blank lines at the end may differ, and count for nothing.
        count = min(len(found), max(map(len, texts[1:])))
        for path, lines in self._references:
            common = min(len(found), len(lines))
            if any(map(str.strip, found[common:] + lines[common:])):
                raise UserError(
                    f"{translation} has {len(found):,} lines but {path} has {len(lines):,}. "
                    "BLEU needs one translation for each reference, in the same order."
                )
            if _is_composed(found) != _is_composed(lines):
                logger.warning(
                    f"Only one of {translation} and {path} spells accents as separate marks "
                    "(Unicode NFD), and such words do not match. Save both as NFC."
                )
        found, *wanted = texts = [(lines + [""] * count)[:count] for lines in texts]
        words = [list(map(self._split, lines)) for lines in texts]
        cases = ("uncased", "cased") if self._variant == "both" else (self._variant,)
        t2t = {f"BLEU_{case}": t2t_bleu(words[0], words[1:], case == "cased") for case in cases}
        lowercase = self._variant == "uncased"
        return FileScores(t2t, interval_scores(found, wanted, lowercase, self._tokenizer))


def _is_composed(lines: list[str]) -> bool:
    return all(unicodedata.is_normalized("NFC", line) for line in lines)


def score_folder(
    scorer: Scorer,
    folder: files.PathLike,
    event_dir: files.PathLike,
    *,
    min_step: int = -1,
    wait_minutes: float = 0,
    tag_suffix: str = "",
    report_zero: bool | None = None,
) -> int:
    """Scores each `NAME-STEP` file. A negative `min_step` goes on after the last one scored."""
    progress = Path(event_dir) / _LAST_STEP_FILE
    if min_step < 0:
        min_step = _first_unscored(progress)
    report_zero = min_step == 0 if report_zero is None else report_zero
    count, events = 0, EventWriter(event_dir)
    for count, file in enumerate(step_files.watch(folder, "", min_step, wait_minutes), 1):
        scores = scorer.score(file.path)
        for line in [*scores.t2t_lines(), *scores.sacre_lines()]:
            logger.info(f"{file.path}: {line}")
        named = scores.t2t | {"sacreBLEU": scores.sacre["bleu"], "chrF": scores.sacre["chrf"]}
        values = {name + tag_suffix: score for name, score in named.items()}
        if count == 1 and report_zero:
            # The oldest file dates the start of training, for TensorBoard's relative time.
            start = min(p.stat().st_mtime for p in file.path.parent.iterdir() if p.is_file())
            events.write(0, dict.fromkeys(values, 0.0), start)
        events.write(file.step, values, file.written)
        with files.atomic_write(progress) as stream:
            stream.write(f"{file.step}\n")
    if not count and not min_step:
        raise UserError(
            f"{folder} holds no file named NAME-STEP. t2t-translate-all writes such files."
        )
    return count


def _first_unscored(progress: Path) -> int:
    if not progress.is_file():
        return 0
    text = progress.read_text("utf-8-sig", "replace").strip()
    if not text.isdecimal():
        raise UserError(f"{progress} does not hold a step. Delete it, or give --min_steps.")
    return int(text) + 1
