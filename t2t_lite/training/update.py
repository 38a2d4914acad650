"""One update: gradients, summed over replicas, then decay, noise, clipping and the optimizer.

Every named loss is a (sum, weight) pair. Each batch's sums are divided by the weights of the
whole step, over all batches, replicas and workers, so that the batches' gradients simply add up
to the gradient of one large batch. Only the gradients are compiled with XLA. It cannot hold the
sum over replicas, and the optimizer's fused kernels gain nothing from it.
"""

import dataclasses
import fnmatch
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from t2t_lite.batching.source import Batch, MicroBatch
from t2t_lite.evaluation.metrics import total_loss
from t2t_lite.models.base import Model
from t2t_lite.training.devices import Devices
from t2t_lite.training.optimizers import create_optimizer
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.tf_import import tf

_GOOD_UPDATES_TO_DOUBLE_SCALE = 2000
# The losses' names are known only after tracing, so they travel in vectors of a fixed size.
MOST_LOSSES = 32
_OWN_WEIGHTS = np.zeros(MOST_LOSSES, np.float32)  # As totals: divide by the batch's own.


@dataclasses.dataclass
class UpdateState:
    """The part of the optimizer's state that lives on the host."""

    applied: int = 0
    loss_scale: float | None = None
    applied_at_this_scale: int = 0


@dataclasses.dataclass(frozen=True)
class Update:
    """What happened in one update. `losses` holds each name's (sum, weight) over all replicas."""

    losses: dict[str, tuple[float, float]]
    gradient_norm: float
    applied: bool
    scale_was_too_high: bool
    split_batches: int
    skipped_rows: int

    @property
    def loss(self) -> float:
        return total_loss(self.losses)


def trainable_weights(model: Model, freeze: str = "") -> dict[str, tf.Variable]:
    """The weights to train: all but those that match one of the `freeze` patterns."""
    weights = {name: w.value for name, w in model.named_weights().items() if w.trainable}
    frozen: set[str] = set()
    for pattern in filter(None, map(str.strip, freeze.split(","))):
        matches = fnmatch.filter(weights, pattern) + fnmatch.filter(weights, pattern + "/*")
        if not matches:
            groups = sorted({"/".join(name.split("/")[:2]) for name in weights})
            raise UserError(
                f"--freeze: {pattern!r} matches no weight. Names start with: {', '.join(groups)}."
            )
        frozen.update(matches)
    if frozen == set(weights):
        raise UserError("No weight is left to train. Narrow --freeze.")
    return {name: weight for name, weight in weights.items() if name not in frozen}


class Updater:
    """Owns the optimizer's state, and changes the model's weights."""

    def __init__(
        self,
        model: Model,
        hparams: HParams,
        signature: Mapping[str, tf.TensorSpec],
        devices: Devices,
        *,
        seed: int,
        xla: bool,
        freeze: str = "",
    ) -> None:
        self.weights = trainable_weights(model, freeze)
        self.state = UpdateState(loss_scale=_initial_loss_scale(hparams))
        self._hparams = hparams
        self._devices = devices
        self._seed = seed
        self._optimizer = create_optimizer(hparams)
        with devices.scope():
            self.slots = {
                name: {
                    slot: tf.Variable(value, trainable=False)
                    for slot, value in self._optimizer.initial_slots(name, tuple(w.shape)).items()
                }
                for name, w in self.weights.items()
            }
        # Moving averages and the like change in the forward pass, which a skipped step must undo.
        self._forward_state = [v.value for v in model.variables if not v.trainable]
        self.gradients = GradientComputer(
            model, list(self.weights.values()), signature, devices, xla
        )
        numbers, seed_spec = tf.TensorSpec([3], tf.float32), tf.TensorSpec([2], tf.int32)
        arguments = [self.gradients.signature, numbers, seed_spec]
        apply = tf.function(self._apply, arguments, autograph=False)
        self._sum_and_apply = devices.replicated(
            lambda local, *rest: apply(devices.all_sum(local), *rest), arguments
        )

    def __call__(self, micro_batches: Sequence[MicroBatch], step: int, rate: float) -> Update:
        state = self.state
        scale = state.loss_scale or 1.0
        before = [tf.identity(variable) for variable in self._forward_state]
        local = self.gradients(micro_batches, [self._seed, step], scale)
        with np.errstate(over="ignore"):
            numbers = np.array([rate, state.applied + 1, 1 / scale], np.float32)
        seed = stateless_seed(self._seed, step)
        results = self._sum_and_apply([(each, numbers, seed) for each in local.replicas])
        applied, norm, losses = (value.numpy() for value in results[0])
        if applied:
            state.applied += 1
        else:
            self._restore_forward_state(before)
        self._adjust_loss_scale(bool(applied))
        names = self.gradients.loss_names
        return Update(
            {name: (float(losses[0, i]), float(losses[1, i])) for i, name in enumerate(names)},
            float(norm),
            bool(applied),
            scale_was_too_high=not applied and scale > 1,
            split_batches=local.split_batches,
            skipped_rows=local.skipped_rows,
        )

    def try_out(self, trial: MicroBatch) -> None:
        """Computes one micro-batch's gradients and leaves no trace, to learn whether it fits."""
        before = [tf.identity(variable) for variable in self._forward_state]
        try:
            self.gradients.of_one(trial, [0], _OWN_WEIGHTS, 1.0)
        except tf.errors.ResourceExhaustedError as error:
            shapes = {batch.shape[:2] for batch in trial.batches[0].values()}
            shape = " x ".join(map(str, max(shapes)))
            culprit = "batch_size" if trial.common_shape and max(shapes)[0] > 1 else "max_length"
            raise UserError(
                f"Out of memory on the largest batch that training can meet ({shape}). Lower the "
                f"hparam {culprit}. To keep the size of an update, raise "
                "optimizer_multistep_accumulate_steps as you lower batch_size. "
                "recompute_activations=true and loss_chunk_size=512 save memory too."
            ) from error
        self._restore_forward_state(before)

    def _restore_forward_state(self, values: Sequence[tf.Tensor]) -> None:
        for variable, value in zip(self._forward_state, values, strict=True):
            variable.assign(value)

    def _adjust_loss_scale(self, applied: bool) -> None:
        state = self.state
        if state.loss_scale is None:
            return
        state.applied_at_this_scale += 1
        if not applied:
            state.loss_scale, state.applied_at_this_scale = max(1.0, state.loss_scale / 2), 0
        elif state.applied_at_this_scale >= _GOOD_UPDATES_TO_DOUBLE_SCALE:
            state.loss_scale, state.applied_at_this_scale = state.loss_scale * 2, 0

    def _apply(self, summed: Any, numbers: tf.Tensor, seed: tf.Tensor) -> Any:
        """Every replica gets the same sums and seed, so all update alike or skip together."""
        gradients, losses = summed
        rate, count, unscale = tf.unstack(numbers)
        if self.state.loss_scale is not None:
            gradients = [gradient * unscale for gradient in gradients]
        gradients = [
            self._regularized(name, weight, gradients[i], seed, 2 * i)
            for i, (name, weight) in enumerate(self.weights.items())
        ]
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients]))
        usable = tf.math.is_finite(norm + tf.reduce_sum(losses) + rate)
        usable &= tf.reduce_sum(losses[1]) > 0

        def change_weights() -> bool:
            limit, noise = self._hparams.clip_grad_norm, self._hparams.weight_noise
            shrink = limit / tf.maximum(norm, limit)
            for i, (name, weight) in enumerate(self.weights.items()):
                gradient = gradients[i] * shrink if limit else gradients[i]
                result = self._optimizer.update(weight, gradient, self.slots[name], rate, count)
                if isinstance(result, tf.Tensor):
                    raise UserError(
                        "An optimizer's `update` must assign the weight, not return it."
                    )
                if noise and not name.startswith(("embeddings/", "head/")):
                    weight.assign_add(0.001 * noise * rate * _noise(weight, seed, 2 * i + 1))
            return True

        return tf.cond(usable, change_weights, lambda: False), norm, losses

    def _regularized(
        self, name: str, weight: tf.Tensor, gradient: tf.Tensor, seed: tf.Tensor, salt: int
    ) -> tf.Tensor:
        is_bias = weight.shape.rank == 1 and name.endswith("bias")
        if self._hparams.weight_decay and not is_bias:
            gradient += self._hparams.weight_decay * weight
        if self._hparams.grad_noise_scale:
            gradient += self._hparams.grad_noise_scale * _noise(gradient, seed, salt)
        return gradient


@dataclasses.dataclass
class StepGradients:
    """For each local replica: its gradients, then its losses' sums and weights as [2, losses]."""

    replicas: list[Any] = dataclasses.field(default_factory=list)
    split_batches: int = 0
    skipped_rows: int = 0


class GradientComputer:
    def __init__(
        self,
        model: Model,
        variables: Sequence[tf.Variable],
        signature: Mapping[str, tf.TensorSpec],
        devices: Devices,
        xla: bool,
    ) -> None:
        self.loss_names: list[str] = []
        self._model = model
        self._variables = list(variables)
        self._inputs = dict(signature)
        self._devices = devices
        self.signature = (
            [tf.TensorSpec(variable.shape, variable.dtype) for variable in self._variables],
            tf.TensorSpec([2, MOST_LOSSES], tf.float32),
        )
        self._plain = self._replicated(xla=False)
        self._compiled = self._replicated(xla=True) if xla else self._plain
        pair = [self.signature] * 2
        add = tf.function(lambda a, b: tf.nest.map_structure(tf.add, a, b), pair, autograph=False)
        self._add = devices.replicated(add, pair)

    def __call__(
        self, micro_batches: Sequence[MicroBatch], seed: Sequence[int], scale: float
    ) -> StepGradients:
        """`scale` multiplies the loss, to keep float16 gradients from vanishing."""
        result, totals = StepGradients(), _OWN_WEIGHTS
        if len(micro_batches) * self._devices.replicas > 1 or self._devices.workers > 1:
            mine = self._weights_of([batch for each in micro_batches for batch in each.batches])
            totals = self._devices.sum_over_workers(mine).astype(np.float32)
        for number, each in enumerate(micro_batches):
            self._accumulate(result, each, [*seed, number], totals, scale)
        if not result.replicas:
            zeros = tf.nest.map_structure(lambda s: tf.zeros(s.shape, s.dtype), self.signature)
            result.replicas = [zeros] * self._devices.replicas
        return result

    def _accumulate(
        self, result: StepGradients, part: MicroBatch, seed: list[int], totals: Any, scale: float
    ) -> None:
        try:
            new = self.of_one(part, seed, totals, scale)
        except tf.errors.ResourceExhaustedError:
            batches, height = part.batches, len(part.batches[0]["example_weight"])
            if height == 1:
                result.skipped_rows += sum(int(batch["example_weight"][0]) for batch in batches)
                return
            result.split_batches += 1
            totals = totals if totals.any() else self._weights_of(batches)
            for i, rows in enumerate([slice(height // 2), slice(height // 2, height)], 1):
                half = [{name: array[rows] for name, array in each.items()} for each in batches]
                self._accumulate(result, MicroBatch(half, [], False), [*seed, i], totals, scale)
            return
        so_far = result.replicas
        result.replicas = self._add(list(zip(so_far, new, strict=True))) if so_far else new

    def of_one(self, part: MicroBatch, seed: list[int], totals: np.ndarray, scale: float) -> Any:
        function = self._compiled if part.common_shape else self._plain
        seeds = (stateless_seed(*seed, self._devices.worker, i) for i in itertools.count())
        return function([(batch, next(seeds), totals, np.float32(scale)) for batch in part.batches])

    def _replicated(self, xla: bool) -> Callable[..., list[Any]]:
        totals, scale = tf.TensorSpec([MOST_LOSSES], tf.float32), tf.TensorSpec([], tf.float32)
        signature = [self._inputs, tf.TensorSpec([2], tf.int32), totals, scale]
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
            total += self._weights(*(tf.constant(batch[name]) for name in self._inputs)).numpy()
        return total

    @functools.cached_property
    def _weights(self) -> Callable[..., tf.Tensor]:
        """The model's graph cut down to the few operations that count tokens."""

        def weights(*arrays: tf.Tensor) -> tf.Tensor:
            batch = dict(zip(self._inputs, arrays, strict=True))
            return self._losses(batch, tf.zeros([2], tf.int32))[1]

        whole = tf.compat.v1.wrap_function(weights, list(self._inputs.values()))
        return whole.prune(whole.inputs[: len(self._inputs)], whole.outputs[0])


def stateless_seed(*numbers: int) -> np.ndarray:
    """A seed for TensorFlow's stateless random operations, from any whole numbers."""
    # The count goes in too, as NumPy takes trailing zeros for absent.
    return np.random.SeedSequence([len(numbers), *numbers]).generate_state(2).view(np.int32)


def _noise(like: tf.Tensor, seed: tf.Tensor, salt: int) -> tf.Tensor:
    return tf.random.stateless_truncated_normal(like.shape, seed + [0, salt])


def _initial_loss_scale(hparams: HParams) -> float | None:
    if hparams.activation_dtype != "float16":
        return None
    scaler = hparams.mixed_precision_optimizer_loss_scaler
    if not scaler:
        return None
    scale = float(hparams.mixed_precision_optimizer_init_loss_scale)
    if scaler != "exponential" or not 1 <= scale < math.inf:
        raise UserError(
            "mixed_precision_optimizer_loss_scaler must be exponential (or empty), and "
            "mixed_precision_optimizer_init_loss_scale 1 or more."
        )
    return scale
