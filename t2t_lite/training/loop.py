"""The training loop: update, report, save, evaluate, until there is a reason to stop.

Every worker runs it in step with the others. Whatever depends on a clock, a signal or a callback
is agreed between them before it is acted on, and only the chief writes.
"""

import contextlib
import dataclasses
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

from t2t_lite.batching.source import BatchSource, Step
from t2t_lite.evaluation.evaluator import Evaluator
from t2t_lite.evaluation.metrics import loss_columns
from t2t_lite.runs.history import Report, finite_or_none
from t2t_lite.training import reports
from t2t_lite.training.callbacks import Callback, DivergedError, TrainResult
from t2t_lite.training.checkpoints import Checkpointer
from t2t_lite.training.devices import Devices
from t2t_lite.training.interrupts import Interrupted, Interrupts
from t2t_lite.training.profiling import Profiler
from t2t_lite.training.progress import Patience, Progress
from t2t_lite.training.schedules import Schedule
from t2t_lite.training.settings import Settings
from t2t_lite.training.update import Update, Updater
from t2t_lite.utils import process

logger = logging.getLogger(__name__)

_REQUESTS = ("SIGTERM", "SIGINT", "callback")


def _no_bar(step: int, note: str, /) -> None:
    pass


@dataclasses.dataclass
class Loop:
    """`reporter` and `evaluator` are the chief's alone; `evaluates` is the same on all workers."""

    settings: Settings
    devices: Devices
    batches: BatchSource
    schedule: Schedule
    updater: Updater
    checkpointer: Checkpointer
    progress: Progress
    evaluates: bool
    evaluator: Evaluator | None
    reporter: reports.Reporter | None
    callbacks: Sequence[Callback]
    after_first_update: Callable[[], None]

    def __post_init__(self) -> None:
        self._interrupts = Interrupts()
        self._callback_asked = False
        self._request: str | None = None
        progress = self.progress
        saved = progress.positions, progress.batching, progress.epochs, progress.step
        self._position = self.batches.resumed(*saved)
        self._first_step = self._reported_step = self.progress.step
        self._saved_at = self._clock = time.monotonic()
        self._evaluated_at = -float("inf")
        self._recent_tokens, self._recent_seconds = 0, 0.0
        self._averages = reports.RunningAverages()
        self._gradient_norm: float | None = None

    def run(self) -> TrainResult:
        progress = self.progress
        with contextlib.ExitStack() as stack:
            steps = stack.enter_context(contextlib.closing(self.batches.steps(self._position)))
            if progress.evaluation_due and self.evaluates:
                self._evaluate()
            if not self._stop_reason():
                self._try_worst_cases()
            stack.enter_context(self._interrupts)
            with contextlib.ExitStack() as training:
                show: Callable[[int, str], None] = _no_bar
                if self.reporter:
                    bar = self.reporter.bar(self.settings.train_steps, progress.step)
                    show = training.enter_context(bar)
                wanted = self.settings.profile and self.devices.is_chief
                profiler = training.enter_context(Profiler(self.checkpointer.folder, wanted))
                self._clock = time.monotonic()
                while not self._stop_reason():
                    with profiler.step(progress.step):
                        self._advance(next(steps), show)
            return self._finish()

    def _try_worst_cases(self) -> None:
        with process.returning_freed_memory():
            for trial in self.batches.worst_cases():
                self.updater.try_out(trial)

    def _limit_reached(self) -> str | None:
        settings, progress = self.settings, self.progress
        if settings.train_steps is not None and progress.step >= settings.train_steps:
            return "train_steps"
        if settings.train_epochs is not None and progress.epochs >= settings.train_epochs:
            return "train_epochs"
        return None

    def _stop_reason(self) -> str | None:
        if reason := self._request or self._limit_reached():
            return reason
        return "early_stopping" if self.progress.patience.has_run_out(self.settings) else None

    def _advance(self, step: Step, show: Callable[[int, str], None]) -> None:
        progress, settings = self.progress, self.settings
        before = progress.step
        update = self.updater(step.micro_batches, before, self.schedule(before))
        progress.step += self.batches.steps_per_update
        progress.step = min(progress.step, settings.train_steps or progress.step)
        self._position = step.position
        time_to_save, may_evaluate = self._count(step, update)
        if before == self._first_step:
            self.after_first_update()
        facts = (self._averages.loss, self._averages.speed, progress.epochs, progress.skipped_steps)
        show(progress.step, reports.status(*facts))
        self._tell("on_step", progress.step, update.loss)
        if progress.skipped_in_a_row >= settings.max_skipped_steps:
            self._give_up()

        def passed(interval: int) -> bool:
            return bool(interval) and progress.step // interval > before // interval

        periodic = passed(settings.local_eval_frequency)
        evaluate = self.evaluates and periodic and may_evaluate
        if evaluate or passed(settings.log_step_count_steps):
            self._report_training()
        if evaluate or time_to_save or (periodic and not settings.save_checkpoints_secs):
            self._save(evaluate)
            self._clock = time.monotonic()
        self._agree_on_requests()

    def _count(self, step: Step, update: Update) -> tuple[bool, bool]:
        """Adds the step to the totals, and says whether it is time to save and to evaluate."""
        progress, settings, now = self.progress, self.settings, time.monotonic()
        counts = [step.target_tokens, step.examples, step.dropped]
        counts += [update.split_batches, update.skipped_rows]
        clocks = [
            0 < settings.save_checkpoints_secs <= now - self._saved_at,
            now - self._evaluated_at >= settings.eval_throttle_seconds,
        ]
        epochs, *totals = self.devices.sum_over_workers([step.epochs, *counts, *clocks])
        tokens, examples, dropped, split, skipped_rows, save, evaluate = map(int, totals)
        if (split and not progress.split_batches) or (skipped_rows and not progress.skipped_rows):
            logger.warning(
                f"Out of memory at step {progress.step}. Such batches are split, and a single row "
                "that does not fit is skipped; history.jsonl counts both. Lower batch_size."
            )
        seconds, self._clock = max(now - self._clock, 1e-9), now
        progress.epochs = float(epochs) / self.devices.workers
        progress.seconds += seconds
        progress.target_tokens += tokens
        progress.examples += examples
        progress.dropped_examples += dropped
        progress.split_batches += split
        progress.skipped_rows += skipped_rows
        self._recent_tokens += tokens
        self._recent_seconds += seconds
        self._averages.add(update.loss if update.applied else None, tokens, seconds)
        if update.applied:
            progress.skipped_in_a_row, self._gradient_norm = 0, update.gradient_norm
            for name, (total, weight) in update.losses.items():
                pair = progress.unreported.get(name, [0.0, 0.0])
                progress.unreported[name] = [pair[0] + total, pair[1] + weight]
        else:
            progress.skipped_steps += 1
            progress.skipped_in_a_row += not update.scale_was_too_high
        return bool(save), bool(evaluate)

    def _give_up(self) -> None:
        self._report_training()
        if self.reporter:
            self.reporter.draw()
        progress, saved = self.progress, self.checkpointer.saved_step
        kept = (
            "No checkpoint was written"
            if saved is None
            else f"The checkpoint of step {saved} is kept"
        )
        raise DivergedError(
            f"Stopped at step {progress.step}: {progress.skipped_in_a_row} updates in a row were "
            f"skipped ({progress.skipped_steps} in all) because the loss or the gradient was not "
            f"finite, or no row fitted in memory. {kept}. Lower the learning rate (it is "
            f"{self.schedule(progress.step):.3g} now), lengthen its warm-up, or set clip_grad_norm."
        )

    def _report_training(self) -> None:
        progress = self.progress
        if self._reported_step == progress.step:
            return
        row: Report = {"step": progress.step, "split": "train", **loss_columns(progress.unreported)}
        row |= {
            "learning_rate": self.schedule(progress.step),
            "target_tokens": progress.target_tokens,
            "target_tokens_per_second": round(self._recent_tokens / self._recent_seconds, 1),
            "examples": progress.examples,
            "epoch": round(progress.epochs, 6),
            "seconds": round(progress.seconds, 3),
            "gradient_norm": self._gradient_norm,
            "skipped_steps": progress.skipped_steps,
        }
        seldom = {
            "dropped_examples": progress.dropped_examples,
            "split_batches": progress.split_batches,
            "skipped_rows": progress.skipped_rows,
            "loss_scale": self.updater.state.loss_scale,
        }
        self._report(row | {name: value for name, value in seldom.items() if value})
        self._reported_step, progress.unreported = progress.step, {}
        self._recent_tokens, self._recent_seconds = 0, 0.0

    def _report(self, row: Report) -> None:
        if self.reporter:
            self.reporter.report(row)
            self._tell("on_report", finite_or_none(row))

    def _save(self, evaluate: bool) -> None:
        progress = self.progress
        progress.positions = self.devices.gather(self._position)
        progress.batching = self.batches.fingerprint
        progress.evaluation_due = evaluate
        path = self.checkpointer.save(progress)
        self._tell("on_checkpoint", progress.step, path)
        self._saved_at = time.monotonic()
        if evaluate:
            self._evaluate()
        else:
            self._tidy()

    def _evaluate(self, last: bool = False) -> None:
        progress, settings = self.progress, self.settings
        self._evaluated_at = time.monotonic()
        last = last or bool(self._limit_reached())
        with contextlib.suppress(Interrupted):
            if row := self._evaluate_once(settings.watched_split, last):
                progress.patience.observe(row, settings)
            if settings.eval_train_examples:
                self._evaluate_once("train_sample", last)
        progress.patience = Patience(**self.devices.gather(vars(progress.patience))[0])
        self._tidy()

    def _evaluate_once(self, split: str, last: bool) -> Report | None:
        if not (self.evaluator and self.reporter and self.evaluator.has(split)):
            return None
        step = self.progress.step
        row = self.reporter.history.evaluations(split).get(step)
        if row is None:
            row = self.evaluator(split, step, last=last, check=self._interrupts.check)
            self._report(row)
        return row

    def _tidy(self, final: bool = False) -> None:
        if self.reporter:
            self.checkpointer.tidy(self.progress)
            if not self._interrupts.received:
                self.reporter.draw(final)

    def _tell(self, event: str, *arguments: Any) -> None:
        if self.devices.is_chief:
            for callback in self.callbacks:
                self._callback_asked |= getattr(callback, event)(*arguments) is True

    def _agree_on_requests(self) -> None:
        mine = self._interrupts.received or ("callback" if self._callback_asked else None)
        votes = self.devices.sum_over_workers([mine == request for request in _REQUESTS])
        self._request = next((r for r, vote in zip(_REQUESTS, votes, strict=True) if vote), None)

    def _finish(self) -> TrainResult:
        progress, reason = self.progress, self._stop_reason() or ""
        evaluate = self.evaluates and not reason.startswith("SIG")
        self._report_training()
        if self.checkpointer.saved_step != progress.step:
            self._save(evaluate)
        if evaluate:
            self._evaluate(last=True)
            with contextlib.suppress(Interrupted):
                self._evaluate_once("test", last=True)
        self._tidy(final=True)
        self._agree_on_requests()
        reason = self._stop_reason() or reason
        if reason == "early_stopping":
            logger.info(progress.patience.explanation(self.settings))
        elif reason.startswith("SIG"):
            logger.info(
                f"{reason}: step {progress.step} is saved. The same command resumes from it."
            )
        elif progress.step == self._first_step:
            logger.info(
                f"The run is at step {progress.step} already; --{reason} counts earlier starts."
            )
        else:
            logger.info(
                f"Finished at step {progress.step}. The run is in {self.checkpointer.folder}."
            )
        if progress.skipped_steps:
            logger.warning(f"{progress.skipped_steps} updates were skipped as not finite.")
        rows = self.reporter.history.rows() if self.reporter else []
        metrics = {row["split"]: row for row in rows if row["step"] == progress.step}
        return TrainResult(str(self.checkpointer.folder), progress.step, reason, metrics)
