"""The Neural GPU: convolutional GRUs applied once for each symbol of the input."""

import numpy as np

from t2t_lite.layers import initializers, randomness
from t2t_lite.layers.base import BaseLayer, linear
from t2t_lite.layers.sequences import shifted, with_length
from t2t_lite.models import checks
from t2t_lite.models.base import Losses, Model, Tensors
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import TaskSpec
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.tf_import import tf

_NARROWEST_IN_PAIRS = 96  # Below it, the products that are saved cost less than the added sums.
_MOST_STEPS_PER_SYMBOL = 100
Kernels = list[tf.Tensor]
"""Some convolutions of one input, as `joined` lays them out: their matrices, then their bias.

The bias is one vector, or with noise [rows, 1, outputs]."""
Stepped = tuple[tf.Tensor, list[tf.Tensor]]
"""The next state, and the values that went into its squashing functions."""


class Convolution(BaseLayer):
    def __init__(self, hparams: HParams, bias: float) -> None:
        super().__init__()
        width, size = hparams.kernel_height, hparams.hidden_size
        self.kernel = self.new_weight("kernel", initializers.kernel(width, 1, size, size))
        self.bias = self.new_weight("bias", np.full(size, bias))


def joined(dtype: tf.DType, *parts: Convolution) -> Kernels:
    """For matrix products, which are fast inside a loop. This is done once, not at each step."""
    kernel = tf.concat([tf.convert_to_tensor(part.kernel)[:, 0] for part in parts], -1)
    bias = tf.concat([tf.convert_to_tensor(part.bias) for part in parts], 0)
    width, size, outputs = kernel.shape
    if width != 3 or size < _NARROWEST_IN_PAIRS:
        matrices = [tf.reshape(kernel, [width * size, outputs])]
    else:
        left, middle, right = tf.unstack(kernel)
        matrices = [left, (left + middle + right) / 2, (left - middle + right) / 2, right]
    return [tf.cast(each, dtype) for each in (*matrices, bias)]


def with_bias_noise(kernels: Kernels, rows: tf.Tensor, spread: float) -> Kernels:
    """Each example gets a bias of its own, the same at all its positions and steps.

    Such noise does not average out, so a cell cannot measure a length by a slowly rising value.
    """
    *matrices, bias = kernels
    noise = (2 * randomness.uniform([rows, 1, bias.shape[0]]) - 1) * (spread * 3**0.5)
    return [*matrices, bias + tf.cast(tf.reshape(noise, [rows, 1, bias.shape[0]]), bias.dtype)]


def _affine(x: tf.Tensor, matrix: tf.Tensor, bias: tf.Tensor | None) -> tf.Tensor:
    if bias is None or bias.shape.rank == 1:
        return linear(x, matrix, bias)
    return linear(x, matrix, None) + bias


def convolved(x: tf.Tensor, kernels: Kernels) -> list[tf.Tensor]:
    """Each convolution's result. The length of `x` must be even."""
    *matrices, bias = kernels
    rows, size = tf.shape(x)[0], x.shape[-1]
    count, width = bias.shape[-1] // size, matrices[0].shape[0] // size
    if len(matrices) == 1:
        windows = tf.concat([shifted(x, tap - (width - 1) // 2) for tap in range(width)], -1)
        return tf.split(_affine(windows, matrices[0], bias), count, -1)
    # Winograd's F(2, 3): four products for two positions, in place of six.
    even, odd = tf.split(tf.reshape(x, [rows, -1, 2 * size]), 2, -1)
    terms = shifted(odd, -1) - odd, even + odd, odd - even, even - shifted(even, 1)
    a, b, c, d = map(_affine, terms, matrices, [None, bias, None, None])
    halves = (tf.split(half, count, -1) for half in (a + b + c, b - c - d))
    return [tf.reshape(tf.concat(pair, -1), [rows, -1, size]) for pair in zip(*halves, strict=True)]


class ConvGRU(BaseLayer):
    """Kaiser and Sutskever's cell. `gate_cutoff` above 1 lets a gate reach exactly 0 and 1."""

    def __init__(self, hparams: HParams) -> None:
        super().__init__()
        self.cutoff = hparams.gate_cutoff
        self.reset = Convolution(hparams, bias=1.0)
        self.gate = Convolution(hparams, bias=1.0)
        self.candidate = Convolution(hparams, bias=0.0)

    def step(self, x: tf.Tensor, gates: Kernels, candidates: Kernels) -> Stepped:
        reset, gate = convolved(x, gates)
        [candidate] = convolved(self._squashed(reset) * x, candidates)
        proposal = tf.tanh(candidate)
        return proposal + self._squashed(gate) * (x - proposal), [reset, gate, candidate]

    def _squashed(self, x: tf.Tensor) -> tf.Tensor:
        if self.cutoff == 1:
            return tf.sigmoid(x)
        return tf.clip_by_value(self.cutoff * tf.sigmoid(x) - (self.cutoff - 1) / 2, 0.0, 1.0)


class DiagonalConvGRU(BaseLayer):
    """Freivalds and Liepins's cell: hard nonlinearities, and a state that moves as it is kept.

    A third of the channels is carried from the left neighbour and a third from the right.
    """

    def __init__(self, hparams: HParams) -> None:
        super().__init__()
        self.dropout = hparams.dropout
        self.reset = Convolution(hparams, bias=0.5)
        self.gate = Convolution(hparams, bias=0.7)
        self.candidate = Convolution(hparams, bias=0.0)

    def step(self, x: tf.Tensor, gates: Kernels, candidates: Kernels) -> Stepped:
        reset, gate = convolved(x, gates)
        [candidate] = convolved(_hard_sigmoid(reset) * x, candidates)
        proposal = randomness.dropout(tf.clip_by_value(candidate, -1.0, 1.0), self.dropout)
        third = x.shape[-1] // 3
        stay, rightward, leftward = tf.split(x, [x.shape[-1] - 2 * third, third, third], -1)
        carried = tf.concat([stay, shifted(rightward, -1), shifted(leftward, 1)], -1)
        return proposal + _hard_sigmoid(gate) * (carried - proposal), [reset, gate, candidate]


def _hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value((x + 1) / 2, 0.0, 1.0)


def in_two_rows(embedded: tf.Tensor, ids: tf.Tensor, separator: int) -> tf.Tensor:
    """Half the channels hold the input up to its first separator, and half hold the rest.

    Both rows start at position 0, so the digits of two operands lie one under the other.
    """
    on_top = tf.equal(tf.cumsum(tf.cast(tf.equal(ids, separator), tf.int32), 1, exclusive=True), 0)
    top_length = tf.reduce_sum(tf.cast(on_top, tf.int32), 1, keepdims=True)
    length, half = tf.shape(ids)[1], embedded.shape[-1] // 2
    rest = tf.pad(embedded[..., half:], [[0, 0], [0, 1], [0, 0]])
    bottom = tf.gather(rest, tf.minimum(tf.range(length) + top_length, length), batch_dims=1)
    top = embedded[..., :half] * tf.cast(on_top, embedded.dtype)[..., None]
    return tf.concat([top, bottom], -1)


class NeuralGPU(Model):
    """It answers at the input's positions, so an answer is at most as long as its input."""

    reads_targets = False
    jit_compile = True
    max_input_length = 8192
    cell_class: type[ConvGRU | DiagonalConvGRU] = ConvGRU
    drops_state = True

    def __init__(self, hparams: HParams, spec: TaskSpec) -> None:
        super().__init__(hparams, spec)
        checks.choice(hparams, "kernel_width", 1)
        if not 0 < hparams.steps_per_symbol <= _MOST_STEPS_PER_SYMBOL:
            raise UserError(
                f"steps_per_symbol must be above 0, and at most {_MOST_STEPS_PER_SYMBOL}."
            )
        self.cells = [self.cell_class(hparams) for _ in range(hparams.num_hidden_layers)]

    def body(self, features: Tensors) -> tuple[tf.Tensor, Losses]:
        inputs, mask = features["inputs"], features["inputs_mask"]
        if separator := self.hparams.second_row_after_id:
            inputs = in_two_rows(inputs, features["inputs_raw"], separator)
        length = tf.shape(inputs)[1]
        inputs, mask = (with_length(x, length + length % 2) for x in (inputs, mask))
        kernels: list[tuple[Kernels, ...]] = [
            (joined(inputs.dtype, cell.reset, cell.gate), joined(inputs.dtype, cell.candidate))
            for cell in self.cells
        ]
        if (noise := self.hparams.bias_noise) and randomness.is_training():
            rows = tf.shape(mask)[0]
            kernels = [tuple(with_bias_noise(each, rows, noise) for each in own) for own in kernels]
        present = tf.cast(mask, inputs.dtype)[..., None]
        lengths = tf.reduce_sum(tf.cast(mask, tf.int32), 1)
        cost_weight = self.hparams.saturation_cost_weight
        spare, steps = self.hparams.spare_steps, self._steps_for(lengths)
        if spare:  # An answer that must last cannot be timed by the last step.
            draws = randomness.uniform([tf.shape(mask)[0], 1])[:, 0]
            steps += tf.cast(draws * (spare + 1), tf.int32)
        key = randomness.fork()

        def advance(step: tf.Tensor, state: tf.Tensor, cost: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # An example's own length sets its steps, whatever shares its batch.
            active = (step < steps)[:, None, None]

            def work(state: tf.Tensor, *flat: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                added, given = tf.constant(0.0), tf.nest.pack_sequence_as(kernels, flat)
                with randomness.replaying(key, step):
                    x = randomness.dropout(state, self.hparams.dropout * self.drops_state)
                    for cell, own in zip(self.cells, given, strict=True):
                        x, raw_values = cell.step(x, *own)
                        x *= present  # The next convolution must see zeros past the end.
                        if cost_weight:
                            added += self._saturation(raw_values, active & mask[..., None])
                return tf.where(active, x, state), added

            # Keeping all that each step computes takes twenty times the memory of its state.
            chosen = tf.recompute_grad(work) if key is not None else work
            x, added = chosen(state, *tf.nest.flatten(kernels))
            return step + 1, tf.ensure_shape(x, state.shape), cost + added

        longest = tf.reduce_max(steps)
        _, state, cost = tf.while_loop(
            lambda step, *_: step < longest,
            advance,
            (0, inputs, 0.0),
            maximum_iterations=self._steps_for(length) + spare,
        )
        state = state[:, :length]
        if not cost_weight:
            return state, {}
        return state, {"saturation": (cost_weight * cost, tf.reduce_sum(tf.square(lengths)))}

    def _steps_for(self, lengths: tf.Tensor) -> tf.Tensor:
        steps = tf.cast(lengths, tf.float32) * self.hparams.steps_per_symbol
        return tf.cast(tf.math.ceil(steps), tf.int32)

    def _saturation(self, raw_values: list[tf.Tensor], counted: tf.Tensor) -> tf.Tensor:
        excess = tf.nn.relu(tf.abs(tf.concat(raw_values, -1)) - self.hparams.saturation_limit)
        means = tf.reduce_mean(tf.cast(excess, tf.float32), -1, keepdims=True)
        return tf.reduce_sum(tf.where(counted, means, 0.0)) / len(self.cells)


class DiagonalNeuralGPU(NeuralGPU):
    """With diagonal gates. Dropout acts on the candidates, never on the kept state."""

    cell_class = DiagonalConvGRU
    drops_state = False
