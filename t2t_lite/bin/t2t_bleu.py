"""t2t-bleu: T2T's BLEU and sacreBLEU of translated files."""

import logging
import sys
from collections.abc import Sequence

from t2t_lite.bin.cli import Command, Flag, Flags
from t2t_lite.bin.file_flags import TOKENIZER_FLAG
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

_FOR_FOLDERS = {"event_dir", "tag_suffix", "min_steps", "wait_minutes", "report_zero"}

COMMAND = Command(
    "t2t-bleu",
    "Prints T2T's uncased and cased BLEU, then sacreBLEU and chrF with 95% intervals.",
    [
        Flag(
            "reference",
            None,
            "The right translations, one a line. Repeat the flag for several.",
            list,
            required=True,
            takes_urls=True,
        ),
        Flag("translation", None, "The file to score.", takes_urls=True),
        Flag(
            "bleu_variant",
            "both",
            "With a single one, its line is all of stdout and sacreBLEU goes to stderr.",
            choices=("both", "cased", "uncased"),
        ),
        TOKENIZER_FLAG,
        Flag("encoding", None, "The files' encoding, if it is not UTF-8."),
        Flag("translations_dir", None, "Score t2t-translate-all's files instead.", is_path=True),
        Flag("event_dir", None, "Where their curve goes; by default beside them.", is_path=True),
        Flag("tag_suffix", "", "Added to the curves' names."),
        Flag("min_steps", -1, "Skip earlier steps. -1 goes on after the last one scored."),
        Flag("wait_minutes", 0.0, "How long to wait for a new file.", minimum=0),
        Flag("report_zero", None, "Start the curve at step 0, as a first run does.", kind=bool),
    ],
    example="t2t-bleu --translation=output.de --reference=test.de",
)


def run(flags: Flags) -> None:
    from t2t_lite.evaluation import bleu_files

    if bool(flags.translation) == bool(flags.translations_dir):
        raise UserError("Give either --translation=FILE or --translations_dir=FOLDER.")
    scorer = bleu_files.Scorer(flags.reference, flags.bleu_variant, flags.encoding, flags.tokenizer)
    if flags.translation:
        if idle := sorted(flags.given & _FOR_FOLDERS):
            logger.info(f"These flags have no effect with --translation: --{', --'.join(idle)}.")
        scores = scorer.score(flags.translation)
        print(*scores.t2t_lines(), sep="\n", flush=True)
        # A script that asks for one variant takes all of stdout for its figure.
        stream = sys.stdout if flags.bleu_variant == "both" else sys.stderr
        print(*scores.sacre_lines(), sep="\n", file=stream)
        return
    event_dir = flags.event_dir or flags.translations_dir
    count = bleu_files.score_folder(
        scorer,
        flags.translations_dir,
        event_dir,
        min_step=flags.min_steps,
        wait_minutes=flags.wait_minutes,
        tag_suffix=flags.tag_suffix,
        report_zero=flags.report_zero,
    )
    logger.info(f"Scored {count:,} new files. See the curve: tensorboard --logdir={event_dir}")


def main(argv: Sequence[str] | None = None) -> None:
    COMMAND.main(run, argv)
