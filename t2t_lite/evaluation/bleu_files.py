"""BLEU of translated files: one against its reference, or a folder's as a TensorBoard curve."""

import logging
import time
import unicodedata
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple

from t2t_lite.evaluation.t2t_bleu import t2t_bleu
from t2t_lite.evaluation.text_scores import sacre_score
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.records import tfrecord
from t2t_lite.runs import step_files
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

VARIANTS = {"both": ("uncased", "cased"), "uncased": ("uncased",), "cased": ("cased",)}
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
    """Scores files against one reference, which is read once, so it may be a pipe."""

    def __init__(self, reference: files.PathLike, variant: str, encoding: str | None) -> None:
        self._path, self._variant, self._encoding = reference, variant, encoding
        self._lines = list(read_lines(reference, encoding))
        if not any(map(str.strip, self._lines)):
            raise UserError(f"The reference {reference} is empty.")

    def score(self, translation: files.PathLike) -> FileScores:
        found, wanted = list(read_lines(translation, self._encoding)), self._lines
        count = min(len(found), len(wanted))
        if any(map(str.strip, found[count:] + wanted[count:])):
            raise UserError(
                f"{translation} has {len(found):,} lines but {self._path} has {len(wanted):,}. "
                "BLEU needs one translation for each reference, in the same order."
            )
        found, wanted = found[:count], wanted[:count]
        if _is_composed(found) != _is_composed(wanted):
            logger.warning(
                f"Only one of {translation} and {self._path} spells accents as separate marks "
                "(Unicode NFD), and such words do not match. Save both as NFC."
            )
        t2t = {
            f"BLEU_{case}": t2t_bleu(found, wanted, cased=case == "cased")
            for case in VARIANTS[self._variant]
        }
        return FileScores(t2t, *sacre_score(found, wanted, lowercase=self._variant == "uncased"))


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
    count = 0
    events = Path(event_dir) / f"events.out.tfevents.{int(time.time())}.{uuid.uuid4().hex[:8]}"
    for count, file in enumerate(step_files.watch(folder, "", min_step, wait_minutes), 1):
        scores = scorer.score(file.path)
        for line in [*scores.t2t_lines(), scores.sacre_line()]:
            logger.info(f"{file.path}: {line}")
        named = scores.t2t | {"sacreBLEU": scores.sacre}
        values = {name + tag_suffix: score for name, score in named.items()}
        events.parent.mkdir(parents=True, exist_ok=True)
        with open(events, "ab") as stream:
            if count == 1 and report_zero:
                # The oldest file dates the start of training, for TensorBoard's relative time.
                start = min(p.stat().st_mtime for p in file.path.parent.iterdir() if p.is_file())
                _write_event(stream, 0, start, dict.fromkeys(values, 0.0))
            _write_event(stream, file.step, file.written, values)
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


def _write_event(stream: IO[bytes], step: int, when: float, values: Mapping[str, float]) -> None:
    from tensorboard.compat.proto.event_pb2 import Event

    summary = {"value": [{"tag": tag, "simple_value": value} for tag, value in values.items()]}
    event = Event(step=step, wall_time=when, summary=summary)
    stream.writelines(tfrecord.frame([event.SerializeToString()]))
