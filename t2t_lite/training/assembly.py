"""Puts a run together from its parts, and starts the loop."""

import contextlib
import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from t2t_lite.batching.shards import ShardBatches
from t2t_lite.evaluation.evaluator import Evaluator
from t2t_lite.models.base import create_model
from t2t_lite.runs import folder as run_folder
from t2t_lite.runs.history import History
from t2t_lite.training import fine_tuning, reports
from t2t_lite.training.callbacks import Callback, TrainResult
from t2t_lite.training.checkpoints import Checkpointer
from t2t_lite.training.devices import Devices, cluster_place, limit_threads, open_devices
from t2t_lite.training.experiment import Experiment
from t2t_lite.training.loop import Loop
from t2t_lite.training.progress import Progress, evaluation_options
from t2t_lite.training.schedules import Schedule
from t2t_lite.training.update import Updater
from t2t_lite.training.warm_start import warm_start
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import keras

logger = logging.getLogger(__name__)


def hold_folder(folder: Path) -> contextlib.AbstractContextManager[Any]:
    """The chief locks the run folder; other workers only read it."""
    place = cluster_place()
    return contextlib.nullcontext() if place and place[0] else run_folder.Lock(folder)


def run_experiment(experiment: Experiment, callbacks: Sequence[Callback]) -> TrainResult:
    settings, description = experiment.settings, experiment.description
    hparams, folder = description.hparams, experiment.folder
    schedule = Schedule(hparams, settings.train_steps)
    limit_threads(settings.intra_op_parallelism_threads, settings.inter_op_parallelism_threads)
    devices = open_devices(settings.worker_gpu)
    with contextlib.ExitStack() as stack:
        stack.enter_context(devices.in_use())
        if devices.is_chief:
            stack.enter_context(reports.log_file(folder))
        keras.utils.set_random_seed(settings.random_seed % 2**32)  # For plug-ins' own layers.
        with devices.scope():
            model = create_model(description.model, hparams, description.spec, description.seed)
        xla = model.jit_compile if settings.xla_compile is None else settings.xla_compile
        batches = ShardBatches(
            experiment.problem,
            experiment.data_dir,
            hparams,
            description.spec,
            replicas=devices.replicas,
            worker=devices.worker,
            workers=devices.workers,
            seed=description.seed,
            pack=model.supports_packing and settings.pack_examples,
            xla=xla,
        )
        updater = Updater(
            model,
            hparams,
            batches.signature,
            devices,
            seed=description.seed,
            xla=xla,
            freeze=settings.freeze,
        )
        evaluator = _evaluator(experiment, model, devices)
        checkpointer = Checkpointer(folder, model, updater, settings, devices.is_chief)
        progress = _starting_point(experiment, model, checkpointer, devices)
        _introduce(experiment, model, updater, devices, xla)
        batches.introduce()
        if unread := sorted(
            description.spec.features.keys() - {"inputs", "targets", *model.other_inputs}
        ):
            logger.info(f"The model does not take these features as inputs: {', '.join(unread)}.")

        reporter = None
        if devices.is_chief:
            run_folder.remove_debris(folder)
            experiment.write()
            History(folder).rewind(progress.step if experiment.resumes else -1)
            reporter = reports.Reporter(
                folder, description.problem, description.model, progress.step
            )
            reporter.show_earlier_evaluations()
        return Loop(
            settings=settings,
            devices=devices,
            batches=batches,
            schedule=schedule,
            updater=updater,
            checkpointer=checkpointer,
            progress=progress,
            evaluates=evaluator is not None,
            evaluator=evaluator if devices.is_chief else None,
            reporter=reporter,
            callbacks=callbacks,
            after_first_update=lambda: _warn_of_idle_overrides(experiment, schedule),
        ).run()


def _evaluator(experiment: Experiment, model: Any, devices: Devices) -> Evaluator | None:
    settings = experiment.settings
    # Patience and a named best metric mean nothing without evaluations, so they bring them.
    watches = bool(settings.eval_early_stopping_steps or settings.best_metric)
    if settings.schedule == "train" and not watches:
        return None
    evaluator = Evaluator(
        model,
        experiment.problem,
        experiment.data_dir,
        experiment.encoders,
        devices,
        evaluation_options(settings),
    )
    if not evaluator.has(settings.watched_split):
        lack = f"The problem {experiment.description.problem} has no {settings.watched_split} split"
        if watches or settings.eval_use_test_set:
            raise UserError(f"{lack} to evaluate on. Add one to its dataset_splits.")
        logger.warning(f"{lack}, so there is no evaluation on it and no best checkpoint.")
    evaluator.has("test")  # A damaged shard is better refused now than after days of training.
    return evaluator


def _starting_point(
    experiment: Experiment, model: Any, checkpointer: Checkpointer, devices: Devices
) -> Progress:
    progress = Progress()
    if experiment.resumes:
        progress = checkpointer.restore()
        unused = " --warm_start_from applied to the first start only."
        logger.info(
            f"Resuming from step {progress.step}."
            + unused * bool(experiment.settings.warm_start_from)
        )
    elif experiment.settings.warm_start_from:
        warm_start(model, experiment)
    elif experiment.settings.pretrained:
        fine_tuning.load_weights(model, experiment.settings.pretrained, experiment.encoders)
    description = experiment.description
    mine = [progress.step, experiment.settings.to_remember(), description.hparams.to_json()]
    everyone = devices.gather([*mine, description.data_identity] if devices.workers > 1 else mine)
    if any(theirs != everyone[0] for theirs in everyone):
        raise UserError(
            "The workers differ in their flags, their data or the step that they resume from "
            f"({', '.join(str(theirs[0]) for theirs in everyone)}). Give all the same command, "
            "with an --output_dir on a file system that they share."
        )
    return progress


def _introduce(
    experiment: Experiment, model: Any, updater: Updater, devices: Devices, xla: bool
) -> None:
    def size(weights: Any) -> int:
        return sum(math.prod(weight.shape) for weight in weights)

    description = experiment.description
    total = size(weight for weight in model.named_weights().values() if weight.trainable)
    frozen = total - size(updater.weights.values())
    logger.info(
        f"Training {description.model} ({description.hparams_set}) on {description.problem}: "
        f"{total:,} parameters{f', {frozen:,} of them frozen' if frozen else ''}."
    )
    logger.info(
        f"Devices: {devices}, {'with' if xla else 'without'} XLA. Seed: {description.seed}."
    )


def _warn_of_idle_overrides(experiment: Experiment, schedule: Schedule) -> None:
    """By the end of the first update, all that affects training has been read."""
    hparams = experiment.description.hparams
    for name in hparams.unread(experiment.overrides):
        if name.startswith(("eval_", "sampling_")):
            continue
        why = "this model, problem and optimizer do not use it"
        if name.startswith("learning_rate"):
            keys = ", ".join(schedule.keys_read)
            why = f"learning_rate_schedule={hparams.learning_rate_schedule} reads {keys}"
        elif name == "dropout":
            read = [
                n for n in hparams.values() if n.endswith("_dropout") and not hparams.unread([n])
            ]
            why = f"this model reads {', '.join(read) or 'no dropout rate'}"
        elif name == "pack_dataset":
            why = "examples are packed whenever the model allows; see --pack_examples"
        logger.warning(f"The override of {name} has no effect: {why}.")
