"""Metrics of teacher-forced predictions, as sums over examples.

Each example adds a (sum, weight) pair in float64, so that no result depends on batching.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from t2t_lite.evaluation.text_scores import TEXT_METRICS
from t2t_lite.utils.errors import UserError, did_you_mean
from t2t_lite.utils.metrics import Metrics

_BLEU_ORDERS = 4


@dataclasses.dataclass(frozen=True)
class Scored:
    """One example's scored positions. `ranks` counts the ids likelier than the target."""

    targets: np.ndarray
    predictions: np.ndarray
    ranks: np.ndarray
    log_probabilities: np.ndarray

    @property
    def correct(self) -> np.ndarray:
        return self.targets == self.predictions


Result = Scored | dict[str, float]
"""What evaluating one example gives: its ids' scores, or the values that its model measured."""


def _ngrams(ids: np.ndarray, order: int) -> Iterable[tuple[int, ...]]:
    items = ids.tolist()
    return zip(*(items[i:] for i in range(order)), strict=False)


def _rouge_2(example: Scored) -> float:
    wanted, made = set(_ngrams(example.targets, 2)), set(_ngrams(example.predictions, 2))
    return 2 * len(wanted & made) / max(1, len(wanted) + len(made))


def common_subsequence_length(first: Sequence[int], second: Sequence[int]) -> int:
    """The longest common subsequence, a row of its table being the bits of one integer."""
    places: dict[int, int] = collections.defaultdict(int)
    for i, item in enumerate(first):
        places[item] |= 1 << i
    row = ones = (1 << len(first)) - 1
    for item in second:
        matches = row & places[item]
        row = ((row + matches) | (row - matches)) & ones
    return len(first) - row.bit_count()


def _rouge_l(example: Scored) -> float:
    # Both sequences have one length, so precision, recall and every F-measure are equal.
    common = common_subsequence_length(example.targets.tolist(), example.predictions.tolist())
    return common / len(example.targets)


def edit_distance(first: np.ndarray, second: np.ndarray) -> int:
    steps = row = np.arange(len(second) + 1)
    for i, item in enumerate(first, 1):
        row = np.append(i, np.minimum(row[1:] + 1, row[:-1] + (second != item)))
        row = np.minimum.accumulate(row - steps) + steps  # Insertions run along the row.
    return int(row[-1])


_SUMS: dict[str, Callable[[Scored], tuple[Any, float]]] = {
    Metrics.ACC: lambda e: (e.correct.sum(), len(e.targets)),
    Metrics.ACC_TOP5: lambda e: ((e.ranks < 5).sum(), len(e.targets)),
    Metrics.ACC_PER_SEQ: lambda e: (e.correct.all(), 1),
    Metrics.NEG_LOG_PERPLEXITY: lambda e: (e.log_probabilities.sum(dtype=float), len(e.targets)),
    Metrics.PREFIX_ACCURACY: lambda e: (np.cumprod(e.correct).mean(), 1),
    Metrics.EDIT_DISTANCE: lambda e: (
        edit_distance(e.predictions[e.predictions != 0], e.targets),
        len(e.targets),
    ),
    Metrics.ROUGE_2_F: lambda e: (_rouge_2(e), 1),
    Metrics.ROUGE_L_F: lambda e: (_rouge_l(e), 1),
}
_ERRORS = (Metrics.PIXEL_ERROR, Metrics.PIXEL_SQUARED_ERROR, Metrics.LAST_FRAME_PIXEL_ERROR)
ID_METRICS = (*_SUMS, Metrics.PERPLEXITY, Metrics.APPROX_BLEU, Metrics.ROC_AUC, Metrics.ENTITY_F1)
MEASURED_METRICS = (*_ERRORS, Metrics.REWARD_ACCURACY)


def lower_is_better(metric: str) -> bool:
    costs = ("loss", Metrics.PERPLEXITY, Metrics.EDIT_DISTANCE, *_ERRORS)
    return metric in costs or metric.startswith("losses/")


def check_metric_name(name: str) -> None:
    known = ["loss", *ID_METRICS, *MEASURED_METRICS, *TEXT_METRICS]
    if name not in known and not name.startswith("losses/"):
        hint = did_you_mean(name, known) or f" The metrics are: {', '.join(known)}."
        raise UserError(f"There is no metric {name!r} to watch.{hint}")


def plain_metric_name(name: str) -> str:
    """Takes T2T's TensorBoard spelling, `metrics-PROBLEM/targets/accuracy`, to `accuracy`."""
    return name.rpartition("/")[2] if name.startswith("metrics-") else name


class Tally:
    """Adds up the named metrics, and perplexity, over examples."""

    def __init__(self, names: Iterable[str], encoder: Any = None) -> None:
        """`encoder` is the targets'; entities are read from its tags."""
        self._encoder = encoder
        self._entities = self._right_entities = 0
        self._names = [*names, Metrics.NEG_LOG_PERPLEXITY]
        self._sums = {name: [0.0, 0.0] for name in self._names if name in _SUMS}
        self._matched, self._ngrams = [0] * _BLEU_ORDERS, [0] * _BLEU_ORDERS
        self._confusion = np.zeros((2, 2))

    def add(self, example: Result) -> dict[str, float]:
        """Counts one example, and returns its own values."""
        if not isinstance(example, Scored):
            for name, value in example.items():
                total, count = self._sums.get(name, (0.0, 0.0))
                self._sums[name] = [total + value, count + 1]
            return example
        own = {}
        if len(example.targets):
            for name, pair in self._sums.items():
                value, weight = map(float, _SUMS[name](example))
                pair[0] += value
                pair[1] += weight
                own[name] = value / weight
        if Metrics.APPROX_BLEU in self._names:
            for i in range(_BLEU_ORDERS):
                made = collections.Counter(_ngrams(example.predictions, i + 1))
                wanted = collections.Counter(_ngrams(example.targets, i + 1))
                self._matched[i] += (made & wanted).total()
                self._ngrams[i] += made.total()
        if Metrics.ROC_AUC in self._names:
            cells = (np.minimum(example.targets, 1), np.minimum(example.predictions, 1))
            np.add.at(self._confusion, cells, 1)
        if Metrics.ENTITY_F1 in self._names and hasattr(self._encoder, "entities"):
            right, found = map(self._encoder.entities, (example.targets, example.predictions))
            self._entities += len(right) + len(found)
            self._right_entities += 2 * len(right & found)
        return own

    def results(self) -> dict[str, float]:
        values = {name: total / weight for name, (total, weight) in self._sums.items() if weight}
        if Metrics.NEG_LOG_PERPLEXITY in values:
            entropy = -values[Metrics.NEG_LOG_PERPLEXITY]
            values[Metrics.PERPLEXITY] = math.inf if entropy > 700 else math.exp(entropy)
        if self._ngrams[0]:
            from sacrebleu.metrics import BLEU

            length = self._ngrams[0]
            bleu = BLEU.compute_bleu(self._matched[:], self._ngrams[:], length, length, "exp")
            values[Metrics.APPROX_BLEU] = bleu.score / 100
        if Metrics.ENTITY_F1 in self._names and hasattr(self._encoder, "entities"):
            values[Metrics.ENTITY_F1] = self._right_entities / max(1, self._entities)
        if self._confusion.sum(axis=1).all():
            # T2T's curve has one point, that of the predicted class: the mean of the two recalls.
            recalls = self._confusion.diagonal() / self._confusion.sum(axis=1)
            values[Metrics.ROC_AUC] = float(recalls.mean())
        return values
