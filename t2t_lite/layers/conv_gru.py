"""The Neural GPU's cells: GRUs whose gates are convolutions along the sequence."""

import numpy as np

from t2t_lite.layers import initializers, randomness
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import linear
from t2t_lite.layers.sequences import shifted
from t2t_lite.utils.tf_import import tf


class Convolution(BaseLayer):
    def __init__(self, width: int, size: int, bias: float) -> None:
        super().__init__()
        self.kernel = self.new_weight("kernel", initializers.kernel(width, 1, size, size))
        self.bias = self.new_weight("bias", np.full(size, bias))


def convolve(x: tf.Tensor, *convolutions: Convolution) -> list[tf.Tensor]:
    """Several convolutions of one input as one matrix product, which is fast inside a loop."""
    width, _, size, _ = convolutions[0].kernel.shape
    windows = tf.concat([shifted(x, tap - (width - 1) // 2) for tap in range(width)], -1)
    kernel = tf.concat([tf.reshape(c.kernel, [width * size, size]) for c in convolutions], 1)
    bias = tf.concat([tf.convert_to_tensor(c.bias) for c in convolutions], 0)
    return tf.split(linear(windows, kernel, bias), len(convolutions), -1)


class ConvGRU(BaseLayer):
    """Kaiser and Sutskever's cell. `cutoff` above 1 lets a gate reach exactly 0 and 1."""

    def __init__(self, width: int, size: int, cutoff: float) -> None:
        super().__init__()
        self.cutoff = cutoff
        self.reset = Convolution(width, size, bias=1.0)
        self.gate = Convolution(width, size, bias=1.0)
        self.candidate = Convolution(width, size, bias=0.0)

    def call(self, x: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        """The next state, and the values that went into its squashing functions."""
        reset, gate = convolve(x, self.reset, self.gate)
        [candidate] = convolve(self._squashed(reset) * x, self.candidate)
        proposal = tf.tanh(candidate)
        return proposal + self._squashed(gate) * (x - proposal), [reset, gate, candidate]

    def _squashed(self, x: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self.cutoff * tf.sigmoid(x) - (self.cutoff - 1) / 2, 0.0, 1.0)


class DiagonalConvGRU(BaseLayer):
    """Freivalds and Liepins's cell: hard nonlinearities, and a state that moves as it is kept.

    A third of the channels is carried from the left neighbour and a third from the right.
    """

    def __init__(self, width: int, size: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.reset = Convolution(width, size, bias=0.5)
        self.gate = Convolution(width, size, bias=0.7)
        self.candidate = Convolution(width, size, bias=0.0)

    def call(self, x: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
        reset, gate = convolve(x, self.reset, self.gate)
        [candidate] = convolve(_hard_sigmoid(reset) * x, self.candidate)
        proposal = randomness.dropout(tf.clip_by_value(candidate, -1.0, 1.0), self.dropout)
        third = x.shape[-1] // 3
        stay, rightward, leftward = tf.split(x, [x.shape[-1] - 2 * third, third, third], -1)
        carried = tf.concat([stay, shifted(rightward, -1), shifted(leftward, 1)], -1)
        return proposal + _hard_sigmoid(gate) * (carried - proposal), [reset, gate, candidate]


def _hard_sigmoid(x: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value((x + 1) / 2, 0.0, 1.0)
