"""All that a run must remember besides its arrays. Every checkpoint holds it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from t2t_lite.evaluation.selection import EvaluationOptions, lower_is_better, plain_metric_name
from t2t_lite.training.settings import Settings


@dataclasses.dataclass(frozen=True)
class Criterion:
    """A metric and its direction."""

    metric: str
    minimize: bool

    @classmethod
    def of(cls, metric: str, minimize: bool | None) -> "Criterion":
        metric = plain_metric_name(metric)
        return cls(metric, lower_is_better(metric) if minimize is None else minimize)

    @classmethod
    def for_stopping(cls, settings: Settings) -> "Criterion":
        return cls.of(
            settings.eval_early_stopping_metric, settings.eval_early_stopping_metric_minimize
        )

    @classmethod
    def for_best(cls, settings: Settings) -> "Criterion":
        if settings.best_metric:
            return cls.of(settings.best_metric, settings.best_metric_minimize)
        stopping = cls.for_stopping(settings)
        if settings.best_metric_minimize is None:
            return stopping
        return cls(stopping.metric, settings.best_metric_minimize)

    def cost(self, row: Mapping[str, Any]) -> float:
        """Lower is better. A row without a finite value is worst."""
        value = row.get(self.metric)
        if value is None or not math.isfinite(value):
            return math.inf
        return value if self.minimize else -value


def evaluation_options(settings: Settings) -> EvaluationOptions:
    watched = Criterion.for_best(settings).metric, Criterion.for_stopping(settings).metric
    return EvaluationOptions(
        watched,
        settings.eval_steps or 0,
        settings.eval_train_examples,
        settings.eval_text_metrics,
        settings.eval_text_examples,
        settings.decode_hparams,
        settings.eval_per_example_dir,
    )


@dataclasses.dataclass
class Patience:
    """Early stopping's memory: the last real improvement, and the last evaluation."""

    metric: str = ""
    minimize: bool = True
    best_cost: float | None = None
    best_step: int | None = None
    last_step: int = 0

    def observe(self, row: Mapping[str, Any], settings: Settings) -> None:
        criterion = Criterion.for_stopping(settings)
        if criterion != Criterion(self.metric, self.minimize) or self.best_step is None:
            self.metric, self.minimize = criterion.metric, criterion.minimize
            self.best_cost, self.best_step = None, row["step"]
        self.last_step = row["step"]
        best = math.inf if self.best_cost is None else self.best_cost
        if criterion.cost(row) < best - settings.eval_early_stopping_metric_delta:
            self.best_cost, self.best_step = criterion.cost(row), row["step"]

    def has_run_out(self, settings: Settings) -> bool:
        same = Criterion.for_stopping(settings) == Criterion(self.metric, self.minimize)
        if not (settings.eval_early_stopping_steps and same) or self.best_step is None:
            return False
        return self.last_step - self.best_step >= settings.eval_early_stopping_steps

    def explanation(self, settings: Settings) -> str:
        return (
            f"Stopped early: {self.metric} has not improved by more than "
            f"{settings.eval_early_stopping_metric_delta} since step {self.best_step}."
        )


@dataclasses.dataclass
class Progress:
    step: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    examples: int = 0
    target_tokens: int = 0
    dropped_examples: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    split_batches: int = 0
    skipped_rows: int = 0
    # Each named loss's [sum, weight] since the last report.
    unreported: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    # One batch_stream.Position for each worker.
    positions: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    batching: str = ""
    # A checkpoint is saved before it is evaluated, so that a crash there loses no training.
    evaluation_due: bool = False
    patience: Patience = dataclasses.field(default_factory=Patience)
    # Checkpoints kept for keep_checkpoint_every_n_hours, and `seconds` at the last of them.
    milestones: list[int] = dataclasses.field(default_factory=list)
    milestone_seconds: float = 0.0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Progress":
        return cls(**{**stored, "patience": Patience(**stored["patience"])})
