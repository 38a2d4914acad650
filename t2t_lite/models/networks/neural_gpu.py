"""The Neural GPU: convolutional GRUs applied once for each symbol of the input."""

from t2t_lite.layers import randomness
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.conv_gru import ConvGRU, DiagonalConvGRU
from t2t_lite.models import checks
from t2t_lite.models.base import Losses, Model, Tensors
from t2t_lite.utils.features import TaskSpec
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.tf_import import tf


def in_two_rows(embedded: tf.Tensor, ids: tf.Tensor, separator: int) -> tf.Tensor:
    """Half the channels hold the input up to its first separator, and half hold the rest.

    Both rows start at position 0, so the digits of two operands lie one under the other.
    """
    on_top = tf.equal(tf.cumsum(tf.cast(tf.equal(ids, separator), tf.int32), 1, exclusive=True), 0)
    top_length = tf.reduce_sum(tf.cast(on_top, tf.int32), 1, keepdims=True)
    length, half = tf.shape(ids)[1], embedded.shape[-1] // 2
    rest = tf.pad(embedded[..., half:], [[0, 0], [0, 1], [0, 0]])
    bottom = tf.gather(rest, tf.minimum(tf.range(length) + top_length, length), batch_dims=1)
    return tf.concat(
        [embedded[..., :half] * tf.cast(on_top, embedded.dtype)[..., None], bottom], -1
    )


class NeuralGPU(Model):
    """It answers at the input's positions, so an answer is at most as long as its input."""

    reads_targets = False
    jit_compile = True
    max_input_length = 8192

    def __init__(self, hparams: HParams, spec: TaskSpec) -> None:
        super().__init__(hparams, spec)
        checks.choice(hparams, "kernel_width", 1)
        self.cells = [self.make_cell() for _ in range(hparams.num_hidden_layers)]

    def make_cell(self) -> BaseLayer:
        hparams = self.hparams
        return ConvGRU(hparams.kernel_height, hparams.hidden_size, hparams.gate_cutoff)

    def state_dropout(self) -> float:
        return self.hparams.dropout

    def body(self, features: Tensors) -> tuple[tf.Tensor, Losses]:
        inputs, mask = features["inputs"], features["inputs_mask"]
        if separator := self.hparams.second_row_after_id:
            inputs = in_two_rows(inputs, features["inputs_raw"], separator)
        present = tf.cast(mask, inputs.dtype)[..., None]
        lengths = tf.reduce_sum(tf.cast(mask, tf.int32), 1)
        cost_weight = self.hparams.saturation_cost_weight
        key = randomness.fork()

        def advance(step: tf.Tensor, state: tf.Tensor, cost: tf.Tensor) -> tuple[tf.Tensor, ...]:
            # An example takes as many steps as it has symbols, whatever shares its batch.
            active = (step < lengths)[:, None, None]
            with randomness.replaying(key, step):
                x = randomness.dropout(state, self.state_dropout())
                for cell in self.cells:
                    x, raw_values = cell(x)
                    x *= present  # The next convolution must see zeros past the end.
                    if cost_weight:
                        cost += self._saturation(raw_values, active & mask[..., None])
            return step + 1, tf.ensure_shape(tf.where(active, x, state), state.shape), cost

        longest = tf.reduce_max(lengths)
        _, state, cost = tf.while_loop(
            lambda step, *_: step < longest,
            advance,
            (0, inputs, 0.0),
            maximum_iterations=tf.shape(inputs)[1],
        )
        if not cost_weight:
            return state, {}
        return state, {"saturation": (cost_weight * cost, tf.reduce_sum(tf.square(lengths)))}

    def _saturation(self, raw_values: list[tf.Tensor], counted: tf.Tensor) -> tf.Tensor:
        excess = tf.nn.relu(tf.abs(tf.concat(raw_values, -1)) - self.hparams.saturation_limit)
        means = tf.reduce_mean(tf.cast(excess, tf.float32), -1, keepdims=True)
        return tf.reduce_sum(tf.where(counted, means, 0.0)) / len(self.cells)


class DiagonalNeuralGPU(NeuralGPU):
    """With diagonal gates. Dropout acts on the candidates, never on the kept state."""

    def make_cell(self) -> BaseLayer:
        hparams = self.hparams
        return DiagonalConvGRU(hparams.kernel_height, hparams.hidden_size, hparams.dropout)

    def state_dropout(self) -> float:
        return 0.0
