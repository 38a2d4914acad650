"""t2t-avg-all: means of consecutive checkpoints."""

import logging
from collections.abc import Sequence

from t2t_lite.bin.cli import Command, Flag, Flags
from t2t_lite.runs.averaging import average_checkpoints

logger = logging.getLogger(__name__)

FOLLOWING_FLAGS = (
    Flag("model_dir", None, "The run folder. It is only read.", required=True, is_path=True),
    Flag("min_steps", 0, "Skip checkpoints of earlier steps."),
    Flag("wait_minutes", 0.0, "How long to wait for a new checkpoint.", minimum=0),
)
COMMAND = Command(
    "t2t-avg-all",
    "Averages every --n consecutive checkpoints of a run, ours or T2T's, into a folder that "
    "decodes and exports like the run.",
    [
        *FOLLOWING_FLAGS,
        Flag("output_dir", "avg/", "Where the averaged checkpoints go.", is_path=True),
        Flag("n", 8, "How many checkpoints go into each mean.", minimum=1),
    ],
    example="t2t-avg-all --model_dir=run --output_dir=run/avg --n=5",
)


def run(flags: Flags) -> None:
    settings = flags.n, flags.min_steps, flags.wait_minutes
    for prefix in average_checkpoints(flags.model_dir, flags.output_dir, *settings):
        logger.info(f"Wrote {prefix}, the mean of {flags.n} checkpoints.")


def main(argv: Sequence[str] | None = None) -> None:
    COMMAND.main(run, argv)
