"""The gradient of one step's loss, summed over its batches.

Every named loss is a (sum, weight) pair. Each batch's sums are divided by the weights of the
whole step, over all batches, replicas and workers, so that the batches' gradients simply add up
to the gradient of one large batch.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from t2t_lite.batching.source import Batch, MicroBatch
from t2t_lite.training.devices import Devices
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf

# The losses' names are known only after tracing, so they travel in vectors of a fixed size.
MOST_LOSSES = 32


@dataclasses.dataclass
class StepGradients:
    """For each local replica: its gradients, then its losses' sums and weights as [2, losses]."""

    replicas: list[Any] = dataclasses.field(default_factory=list)
    split_batches: int = 0
    skipped_rows: int = 0


class GradientComputer:
    def __init__(
        self,
        model: Any,
        variables: Sequence[tf.Variable],
        signature: Mapping[str, tf.TensorSpec],
        devices: Devices,
        xla: bool,
    ) -> None:
        self.loss_names: list[str] = []
        self._model = model
        self._variables = list(variables)
        self._signature = dict(signature)
        self._devices = devices
        self.result_signature = (
            [tf.TensorSpec(variable.shape, variable.dtype) for variable in self._variables],
            tf.TensorSpec([2, MOST_LOSSES], tf.float32),
        )
        self._plain = self._replicated(xla=False)
        self._compiled = self._replicated(xla=True) if xla else self._plain
        pair = [self.result_signature] * 2
        self._add = devices.replicated(tf.function(_add, pair, autograph=False), pair)

    def __call__(
        self, micro_batches: Sequence[MicroBatch], seed: Sequence[int], scale: float
    ) -> StepGradients:
        """`scale` multiplies the loss, to keep float16 gradients from vanishing."""
        result = StepGradients()
        totals = np.zeros(MOST_LOSSES, np.float32)  # Zeros stand for the batch's own weights.
        if len(micro_batches) * self._devices.replicas > 1 or self._devices.workers > 1:
            mine = self._weights_of([batch for each in micro_batches for batch in each.batches])
            totals = self._devices.sum_over_workers(mine).astype(np.float32)
        for number, each in enumerate(micro_batches):
            self._accumulate(
                result, each.batches, each.common_shape, [*seed, number], totals, scale
            )
        if not result.replicas:
            zeros = tf.nest.map_structure(
                lambda s: tf.zeros(s.shape, s.dtype), self.result_signature
            )
            result.replicas = [zeros] * self._devices.replicas
        return result

    def try_out(self, trial: MicroBatch) -> None:
        """Runs one round and discards it, letting an out-of-memory error through."""
        self._run(trial.batches, trial.common_shape, [0], np.zeros(MOST_LOSSES, np.float32), 1.0)

    def _accumulate(
        self,
        result: StepGradients,
        batches: list[Batch],
        common_shape: bool,
        seed: list[int],
        totals: np.ndarray,
        scale: float,
    ) -> None:
        try:
            new = self._run(batches, common_shape, seed, totals, scale)
        except tf.errors.ResourceExhaustedError:
            height = len(batches[0]["example_weight"])
            if height == 1:
                result.skipped_rows += sum(int(batch["example_weight"][0]) for batch in batches)
                return
            result.split_batches += 1
            totals = totals if totals.any() else self._weights_of(batches)
            for half, rows in enumerate([slice(height // 2), slice(height // 2, height)]):
                halves = [{name: array[rows] for name, array in each.items()} for each in batches]
                self._accumulate(result, halves, False, [*seed, half + 1], totals, scale)
            return
        so_far = result.replicas
        result.replicas = self._add(list(zip(so_far, new, strict=True))) if so_far else new

    def _run(
        self,
        batches: list[Batch],
        common_shape: bool,
        seed: list[int],
        totals: np.ndarray,
        scale: float,
    ) -> list[Any]:
        function = self._compiled if common_shape else self._plain
        return function(
            [
                (batch, stateless_seed(*seed, self._devices.worker, i), totals, np.float32(scale))
                for i, batch in enumerate(batches)
            ]
        )

    def _replicated(self, xla: bool) -> Callable[..., list[Any]]:
        signature = [
            self._signature,
            tf.TensorSpec([2], tf.int32),
            tf.TensorSpec([MOST_LOSSES], tf.float32),
            tf.TensorSpec([], tf.float32),
        ]
        # With unknown lengths the model is traced once, and XLA compiles it for each shape met.
        function = tf.function(self._gradients, signature, autograph=False, jit_compile=xla or None)
        return self._devices.replicated(function, signature)

    def _gradients(self, batch: Batch, seed: tf.Tensor, totals: tf.Tensor, scale: tf.Tensor) -> Any:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._variables)
            sums, weights = self._losses(batch, seed)
            divisors = tf.stop_gradient(tf.where(totals > 0, totals, weights))
            loss = scale * tf.reduce_sum(tf.math.divide_no_nan(sums, divisors))
        gradients = tape.gradient(loss, self._variables, unconnected_gradients="zero")
        return [tf.convert_to_tensor(each) for each in gradients], tf.stack([sums, weights])

    def _losses(self, batch: Batch, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        losses = self._model.compute_losses(dict(batch), training=True, seed=seed)
        self.loss_names = sorted(losses)
        if len(losses) > MOST_LOSSES:
            raise UserError(f"A model may have {MOST_LOSSES} named losses, not {len(losses)}.")
        padding = [[0, MOST_LOSSES - len(losses)]]
        sums, weights = (
            tf.pad([tf.cast(losses[name][i], tf.float32) for name in self.loss_names], padding)
            for i in (0, 1)
        )
        return sums, weights

    def _weights_of(self, batches: Sequence[Batch]) -> np.ndarray:
        total = np.zeros(MOST_LOSSES, np.float32)
        for batch in batches:
            total += self._weights(*(tf.constant(batch[name]) for name in self._signature)).numpy()
        return total

    @functools.cached_property
    def _weights(self) -> Callable[..., tf.Tensor]:
        """The model's graph cut down to the few operations that count tokens."""

        def weights(*arrays: tf.Tensor) -> tf.Tensor:
            batch = dict(zip(self._signature, arrays, strict=True))
            return self._losses(batch, tf.zeros([2], tf.int32))[1]

        whole = tf.compat.v1.wrap_function(weights, list(self._signature.values()))
        return whole.prune(whole.inputs[: len(self._signature)], whole.outputs[0])


def _add(first: Any, second: Any) -> Any:
    return tf.nest.map_structure(tf.add, first, second)


def stateless_seed(*numbers: int) -> np.ndarray:
    """A seed for TensorFlow's stateless random operations, from any whole numbers."""
    # The count goes in too, as NumPy takes trailing zeros for absent.
    return np.random.SeedSequence([len(numbers), *numbers]).generate_state(2).view(np.int32)
