"""Dense layers, normalization, and the steps around a sublayer."""

import dataclasses

import numpy as np

from t2t_lite.layers import initializers, randomness
from t2t_lite.layers.base import BaseLayer
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf


def linear(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor | None = None) -> tf.Tensor:
    """[..., in] times [in, out], as one matrix product."""
    y = tf.matmul(tf.reshape(x, [-1, kernel.shape[0]]), tf.cast(kernel, x.dtype))
    if bias is not None:
        y = tf.nn.bias_add(y, tf.cast(bias, x.dtype))
    if x.shape.rank == 2:
        return y
    leading = [size or tf.shape(x)[axis] for axis, size in enumerate(x.shape[:-1])]
    return tf.reshape(y, [*leading, kernel.shape[1]])


class Dense(BaseLayer):
    """`bias` is the bias's first value, or None for no bias."""

    def __init__(self, input_size: int, size: int, bias: float | None = 0.0) -> None:
        super().__init__()
        self.kernel = self.new_weight("kernel", initializers.kernel(input_size, size))
        self.bias = None if bias is None else self.new_weight("bias", np.full(size, bias))

    def call(self, *parts: tf.Tensor) -> tf.Tensor:
        """Several parts are joined along the last axis."""
        x = parts[0] if len(parts) == 1 else tf.concat(parts, -1)
        return linear(x, self.kernel, self.bias)


class LayerNorm(BaseLayer):
    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.epsilon = epsilon
        self.scale = self.new_weight("scale", np.ones(size))
        self.bias = self.new_weight("bias", np.zeros(size))

    def call(self, x: tf.Tensor) -> tf.Tensor:
        precise = tf.cast(x, tf.float32)
        centered = precise - tf.reduce_mean(precise, -1, keepdims=True)
        variance = tf.reduce_mean(tf.square(centered), -1, keepdims=True)
        normal = centered * tf.math.rsqrt(variance + self.epsilon)
        return tf.cast(normal * self.scale.value + self.bias.value, x.dtype)


@dataclasses.dataclass(frozen=True)
class Dropout:
    rate: float = 0.0
    shared_axes: tuple[int, ...] = ()

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return randomness.dropout(x, self.rate, self.shared_axes)


class Steps(BaseLayer):
    """What comes before or after a sublayer: n(ormalize), d(ropout), a(dd its input)."""

    def __init__(self, letters: str, size: int, dropout: Dropout, epsilon: float) -> None:
        super().__init__()
        if set(letters) - set("nda") or letters.count("n") > 1:
            raise UserError(
                f"The layer sequence {letters!r} is not supported. "
                "Use 'none', or the letters a, d and at most one n."
            )
        self.letters = letters
        self.dropout = dropout
        self.norm = LayerNorm(size, epsilon) if "n" in letters else None

    def call(self, x: tf.Tensor, sublayer_input: tf.Tensor | None = None) -> tf.Tensor:
        for letter in self.letters:
            if letter == "a":
                x += sublayer_input
            elif letter == "d":
                x = self.dropout(x)
            elif self.norm is not None:
                x = self.norm(x)
        return x
