"""Evaluates a split: each example exactly once, whatever the batch size and the devices."""

import collections
import contextlib
import dataclasses
import functools
import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from t2t_lite.batching import feed
from t2t_lite.batching.examples import ExampleParser, Examples
from t2t_lite.batching.plan import Batch, Rows, micro_batches, plan_steps
from t2t_lite.batching.shapes import BatchShapes, bucket_shapes
from t2t_lite.batching.stream import Source
from t2t_lite.evaluation.decoded import TextScorer
from t2t_lite.evaluation.metrics import (
    ID_METRICS,
    TEXT_METRICS,
    Result,
    Scored,
    Tally,
    check_metric_name,
)
from t2t_lite.models.network import Measurement
from t2t_lite.runs.history import Report, finite_or_none
from t2t_lite.training.devices import Devices
from t2t_lite.training.progress import Criterion
from t2t_lite.training.settings import Settings
from t2t_lite.training.update import loss_columns
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import atomic_write
from t2t_lite.utils.tf_import import tf

logger = logging.getLogger(__name__)

_WINDOW_RECORDS = 2048
_SECONDS_BETWEEN_NOTES = 30
_KEY_FEATURES = ("key", "example_id", "id")


class Evaluator:
    """Runs on the local devices only, so in a cluster the chief evaluates alone."""

    def __init__(
        self,
        model: Any,
        problem: Any,
        data_dir: str,
        encoders: Mapping[str, Any],
        devices: Devices,
        settings: Settings,
    ) -> None:
        hparams = model.hparams
        if hparams.eval_run_autoregressive:
            raise UserError(
                "eval_run_autoregressive is not supported. To evaluate the model on its own "
                "output, use --eval_text_metrics=bleu (or chrf, rouge_l)."
            )
        self._model, self._problem, self._data_dir = model, problem, data_dir
        self._hparams, self._encoders = hparams, encoders
        self._devices, self._settings = devices, settings
        self._assess: Callable[..., list[Any]] | None = None
        self._files: dict[str, list[str]] = {}
        listed = [str(name) for name in problem.eval_metrics()]
        if lacking := [name for name in listed if name not in (*ID_METRICS, *TEXT_METRICS)]:
            logger.info(f"These metrics of the problem are not computed: {', '.join(lacking)}.")
        watched = [Criterion.for_best(settings).metric, Criterion.for_stopping(settings).metric]
        self._watched = watched
        for name in watched:
            check_metric_name(name)
        self._id_metrics = [name for name in ID_METRICS if name in listed + watched]
        self._text = TextScorer(model, encoders, settings, listed, watched)

    def has(self, split: str) -> bool:
        return bool(self._files_of(split))

    def __call__(
        self, split: str, step: int, *, last: bool, check: Callable[[], None] = lambda: None
    ) -> Report:
        """One row of results. `check` is called between batches, and may raise to give up."""
        tally = Tally(self._id_metrics, self._encoders.get("targets"))
        losses: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))
        decoding = self._text.start(last) if split != "train_sample" else None
        row: Report = {"step": step, "split": split}
        count = dropped = first_index = 0
        noted = time.monotonic()
        with self._per_example_writer(split, step) as write:
            for examples, chosen, left_out in self._windows(split):
                own = {}
                for index, scored in self._score(examples, chosen, losses, check):
                    values = tally.add(scored)
                    if write:
                        own[index] = values | self._texts(examples, index, scored)
                outputs = decoding.add(examples, chosen, check) if decoding else {}
                for index in sorted(own):
                    decoded = {"output": outputs[index]} if index in outputs else {}
                    write({"key": _key(examples, index, first_index), **own[index], **decoded})
                count, dropped = count + len(chosen), dropped + left_out
                first_index += examples.size
                if time.monotonic() - noted > _SECONDS_BETWEEN_NOTES:
                    logger.info(f"Evaluating {split}: {count:,} examples. --eval_steps limits it.")
                    noted = time.monotonic()
        if not count:
            raise UserError(
                f"The {split} split of {self._problem.name} has no example to evaluate."
            )
        row |= loss_columns({name: pair.tolist() for name, pair in losses.items()})
        row |= tally.results() | (decoding.results() if decoding else {}) | {"examples": count}
        for name in self._watched:
            if name not in row and split != "train_sample":
                raise UserError(
                    f"The watched metric {name!r} has no value for this model and problem. "
                    f"These have: {', '.join(list(row)[2:-1])}."
                )
        return finite_or_none(row | ({"dropped_examples": dropped} if dropped else {}))

    def _files_of(self, split: str) -> list[str]:
        if split not in self._files:
            stored = "train" if split == "train_sample" else split
            self._files[split] = self._problem.split_files(self._data_dir, stored)
        return self._files[split]

    @functools.cached_property
    def _parser(self) -> ExampleParser:
        return feed.make_parser(self._problem, "eval", self._hparams)

    def _windows(self, split: str) -> Iterator[tuple[Examples, np.ndarray, int]]:
        """Each window's examples, those of them to evaluate, and how many are too long."""
        source = Source(self._files_of(split), self._parser, feed.vocab_sizes(self._model.spec))
        is_sample = split == "train_sample"
        drops = is_sample or self._hparams.eval_drop_long_sequences
        if drops and feed.has_lengths(self._problem, self._parser):
            source = dataclasses.replace(source, max_length=self._problem.max_length(self._hparams))
        budget, window = np.inf, _WINDOW_RECORDS
        if is_sample:
            budget = window = self._settings.eval_train_examples
        elif (self._settings.eval_steps or 0) > 0:
            budget = self._hparams.batch_size * (self._settings.eval_steps or 0)
        for examples, _ in source.windows(min(window, _WINDOW_RECORDS)):
            kept = source.kept(examples)
            by_tokens = self._counts_tokens and not is_sample
            costs = examples.longest()[kept] if by_tokens else np.ones(len(kept))
            chosen = kept[np.cumsum(costs) - costs < budget]
            budget -= costs.sum()
            if examples.size:
                yield examples, chosen, 0 if is_sample else examples.size - len(kept)
            if budget <= 0:
                return

    @property
    def _counts_tokens(self) -> bool:
        return feed.counts_tokens(self._problem, self._parser, self._hparams)

    def _score(
        self,
        examples: Examples,
        chosen: np.ndarray,
        losses: dict[str, np.ndarray],
        check: Callable[[], None],
    ) -> Iterator[tuple[int, Result]]:
        if not len(chosen):
            return
        longest = examples.longest()[chosen]
        size, replicas = self._hparams.batch_size, self._devices.replicas
        batches = (longest.sum() if self._counts_tokens else len(chosen)) // (size * replicas)
        shapes = bucket_shapes(examples.lengths()[chosen], longest.max(), min(8, batches // 2 + 1))
        layout = BatchShapes(shapes, size, self._counts_tokens, replicas, most_rows=len(chosen))
        if self._assess is None:
            signature = [self._parser.batch_signature(examples, packed=False)]
            # Not compiled: a split is evaluated in less time than XLA takes over its shapes.
            traced = tf.function(self._assess_batch, signature, autograph=False)
            self._assess = self._devices.replicated(traced, signature)
        # Rows of like length in all, for the models that cut a batch to its longest.
        by_length = chosen[np.argsort(examples.lengths()[chosen].sum(axis=1), kind="stable")]
        for step in plan_steps(examples, by_length, layout, None):
            for each in micro_batches(examples, step, layout):
                check()
                for rows, (pairs, arrays) in zip(each.rows, self._run(each.batches), strict=True):
                    for name, pair in pairs.items():
                        losses[name] += pair.numpy()
                    yield from _by_example(rows, tf.nest.map_structure(np.asarray, arrays))

    def _run(self, batches: list[Batch]) -> list[Any]:
        assert self._assess is not None
        try:
            return self._assess([(batch,) for batch in batches])
        except tf.errors.ResourceExhaustedError as error:
            shape = " x ".join(map(str, batches[0]["targets"].shape))
            raise UserError(
                f"Out of memory evaluating a batch of {shape}. Lower batch_size, or leave long "
                "examples out with --hparams=eval_drop_long_sequences=true."
            ) from error

    def _assess_batch(self, batch: Batch) -> Any:
        result = self._model.assess(dict(batch))
        pairs = {name: tf.stack(pair) for name, pair in result.losses.items()}
        if isinstance(result, Measurement):
            return pairs, result.values
        _, logits, targets, counts = result
        own = tf.gather(logits, targets, batch_dims=1)
        predictions = tf.argmax(logits, -1, tf.int32)
        # Among equals the lower id comes first, as in argmax.
        is_lower = tf.range(tf.shape(logits)[-1]) < targets[:, None]
        ahead = (logits > own[:, None]) | ((logits == own[:, None]) & is_lower)
        ranks = tf.math.count_nonzero(ahead, -1, dtype=tf.int32)
        log_probabilities = -tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        return pairs, [counts, targets, predictions, ranks, log_probabilities]

    def _texts(self, examples: Examples, index: int, scored: Result) -> dict[str, Any]:
        if not isinstance(scored, Scored):
            return {}
        ids = {"targets": scored.targets, "predictions": scored.predictions}
        if "inputs" in examples.sequences:
            ids = {"inputs": examples.feature("inputs", index), **ids}
        return {
            name: self._text.readable(values, "inputs" if name == "inputs" else "targets")
            for name, values in ids.items()
        }

    @contextlib.contextmanager
    def _per_example_writer(self, split: str, step: int) -> Iterator[Any]:
        if not self._settings.eval_per_example_dir:
            yield None
            return
        with atomic_write(Path(self._settings.eval_per_example_dir) / f"{split}-{step}.jsonl") as f:
            yield lambda values: f.write(json.dumps(finite_or_none(values)) + "\n")


def _by_example(rows: Rows, arrays: Any) -> Iterator[tuple[int, Result]]:
    if isinstance(arrays, dict):
        for row, (index,) in enumerate(rows):
            yield index, {name: float(values[row]) for name, values in arrays.items()}
        return
    counts, *columns = arrays
    for (index,), end, count in zip(rows, np.cumsum(counts), counts, strict=False):
        yield index, Scored(*(column[end - count : end] for column in columns))


def _key(examples: Examples, index: int, first_index: int) -> Any:
    """The example's own key, or else its number in the split."""
    for name in filter(examples.has, _KEY_FEATURES):
        values = np.ravel(np.array(examples.feature(name, index), object)).tolist()
        values = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
        return values[0] if len(values) == 1 else values
    return first_index + index
