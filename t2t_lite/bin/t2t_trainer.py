"""t2t-trainer: trains a model on a problem, or resumes a run."""

import logging
import re
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from t2t_lite.bin.cli import Command, Flag, Flags
from t2t_lite.bin.t2t_datagen import DATA_FLAGS
from t2t_lite.bin.t2t_eval import NAME_FLAGS, evaluate_and_print, given_arguments, setting_flag
from t2t_lite.training.settings import EVALUATION_SCHEDULES, FIELDS, Settings
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import read_json
from t2t_lite.utils.hparams_lib import spelled

logger = logging.getLogger(__name__)

_AUTOTUNE_FLAGS = (
    Flag("autotune_objective", "loss", "The metric that the search improves."),
    Flag("autotune_maximize", None, "Whether higher is better; else the metric decides.", bool),
    Flag("autotune_max_trials", 10, "How many trials to run, counting earlier starts.", minimum=1),
    Flag("autotune_parallel_trials", 1, "How many of them run at once, up to 256.", minimum=1),
)

COMMAND = Command(
    "t2t-trainer",
    "Trains a model on a problem. Run it again, even with --output_dir alone, to resume.",
    (
        *NAME_FLAGS,
        Flag("config", None, "A JSON object of flags. The command line wins.", is_path=True),
        *map(setting_flag, FIELDS),
        Flag("hparams_range", None, "Search this registered range, with a run for each trial."),
        *_AUTOTUNE_FLAGS,
        Flag("generate_data", False, "Make the problem's data first, unless it is there."),
        Flag("tmp_dir", None, "Where downloads go and files are looked for.", takes_urls=True),
        *DATA_FLAGS,
    ),
    example="t2t-trainer --generate_data --problem=algorithmic_reverse_decimal40 \\\n"
    "  --model=transformer --hparams_set=transformer_tiny \\\n"
    "  --data_dir=data --output_dir=run --train_steps=2000",
)


def _with_config(flags: Flags) -> Flags:
    config = read_json(flags.config)
    if not isinstance(config, dict) or "config" in config:
        raise UserError(f'{flags.config} must hold one object of flags, as {{"train_steps": 100}}.')
    if isinstance(hparams := config.get("hparams"), dict):
        config["hparams"] = spelled(hparams)
    for name, value in config.items():
        if isinstance(value, dict | list):
            raise UserError(f"{flags.config}: {name} takes one value, not {value!r}.")
    try:
        merged = COMMAND.parse([f"--{n}={v}" for n, v in config.items() if v is not None]) or flags
    except UserError as error:
        raise UserError(f"{flags.config}: {error}") from error
    assignments = re.split(r",\s*(?=\w+(?:\[\d+\])?\s*=)", f"{merged.hparams},{flags.hparams}")
    latest = {each.partition("=")[0].strip(", "): each.strip(",") for each in assignments}
    vars(merged).update({name: getattr(flags, name) for name in flags.given})
    merged.hparams = ",".join(filter(None, latest.values()))
    merged.given |= flags.given
    return merged


def _generate(flags: Flags, settings: Mapping[str, Any]) -> None:
    from t2t_lite.training import experiment

    if not flags.output_dir:
        raise UserError("--generate_data needs --output_dir.")
    names = flags.problem, flags.model, flags.hparams_set, flags.data_dir, flags.hparams
    experiment.generate_data(experiment.Request(*names), settings, flags.tmp_dir, flags.values())


def _refuse_idle_flags(flags: Flags) -> None:
    for needed, group in (("generate_data", DATA_FLAGS), ("hparams_range", _AUTOTUNE_FLAGS)):
        idle = [f.name for f in group if getattr(flags, f.name) != f.default]
        if idle and not getattr(flags, needed):
            logger.warning(f"--{idle[0]} has no effect without --{needed}.")


def run(flags: Flags) -> None:
    if flags.config:
        flags = _with_config(flags)
    arguments = given_arguments(flags)
    settings = {name: value for name, value in arguments.items() if name in FIELDS}
    Settings.resolve(settings)
    _refuse_idle_flags(flags)
    if flags.generate_data:
        _generate(flags, settings)
    if flags.schedule in EVALUATION_SCHEDULES:
        evaluate_and_print(flags.output_dir, arguments)
        return
    from t2t_lite import api

    if flags.hparams_range:
        from t2t_lite.training.tuning import Search, search

        plan = Search(flags.hparams_range, *(getattr(flags, f.name) for f in _AUTOTUNE_FLAGS))
        result = search(flags.output_dir, plan, arguments)
    else:
        result = api.train(flags.output_dir, **arguments)
    if result and result.stop_reason.startswith("SIG"):
        # Not status 0, so that a script does not go on as if training had finished.
        raise SystemExit(128 + signal.Signals[result.stop_reason])


def main(argv: Sequence[str] | None = None) -> None:
    COMMAND.main(run, argv)


if __name__ == "__main__":
    main()
