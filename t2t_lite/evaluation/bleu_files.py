"""BLEU of translated files: one against its reference, or a folder's as a TensorBoard curve."""

import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sacrebleu.metrics import BLEU

from t2t_lite.evaluation.t2t_bleu import t2t_bleu
from t2t_lite.evaluation.text_scores import lacks_spaces, sacre_score, tokenizer_for
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.runs import step_files
from t2t_lite.runs.events import EventWriter
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

_LAST_STEP_FILE = "last_evaluated_step.txt"


class FileScores(NamedTuple):
    t2t: dict[str, float]  # By T2T's names, BLEU_uncased and BLEU_cased.
    sacre: float
    signature: str

    def t2t_lines(self) -> list[str]:
        return [f"{name} = {score:6.2f}" for name, score in self.t2t.items()]

    def sacre_line(self) -> str:
        return f"sacreBLEU = {self.sacre:6.2f} ({self.signature})"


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
        settings = "bleu", self._variant == "uncased", self._tokenizer
        return FileScores(t2t, *sacre_score(found, wanted[0], *settings, wanted[1:]))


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
        for line in [*scores.t2t_lines(), scores.sacre_line()]:
            logger.info(f"{file.path}: {line}")
        named = scores.t2t | {"sacreBLEU": scores.sacre}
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
