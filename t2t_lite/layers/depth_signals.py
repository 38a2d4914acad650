"""What the Universal Transformer adds to its state before each step: position and depth."""

import dataclasses

from t2t_lite.layers import initializers, randomness
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import Dense
from t2t_lite.layers.sequences import timing_signal
from t2t_lite.layers.transformer_block import View
from t2t_lite.utils.tf_import import tf


@dataclasses.dataclass(frozen=True)
class SignalConfig:
    positions: bool = True
    position_offset: str | None = None  # or "random", "step"
    steps: str | None = "learned"  # or "sinusoid"
    concatenate: bool = False


class DepthTable(BaseLayer):
    """A learned vector for each step, of unit variance at first."""

    def __init__(self, steps: int, size: int) -> None:
        super().__init__()
        self.table = self.new_weight("table", initializers.normal((steps, 1, 1, size), size**-0.5))

    def call(self, step: int, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(self.table.value[step] * self.table.shape[-1] ** 0.5, dtype)


class DepthSignals(BaseLayer):
    def __init__(self, config: SignalConfig, size: int, step_count: int) -> None:
        super().__init__()
        self.config = config
        self.step_count = step_count
        # A concatenated signal is as wide as what it joins.
        growth = 2 if config.concatenate else 1
        width = size * growth if config.positions else size
        self.learned = DepthTable(step_count, width) if config.steps == "learned" else None
        width = width * growth if config.steps else width
        self.narrow = Dense(width, size, bias=None) if width > size else None

    def call(self, x: tf.Tensor, step: int, view: View) -> tf.Tensor:
        if self.config.positions:
            x = self._joined(x, self._position_signal(x, step, view))
        if self.learned:
            x = self._joined(x, self.learned(step, x.dtype))
        elif self.config.steps:
            x = self._joined(x, timing_signal(tf.constant(step), x.shape[-1], x.dtype))
        return self.narrow(x) if self.narrow else x

    def _position_signal(self, x: tf.Tensor, step: int, view: View) -> tf.Tensor:
        layout = view.layout
        if self.config.position_offset == "step":
            offset = tf.cast(layout.example_lengths(), tf.int32) * step // self.step_count
        elif self.config.position_offset == "random" and randomness.is_training():
            share = randomness.uniform([tf.shape(x)[0], 1])
            offset = tf.cast(layout.example_lengths() * share, tf.int32)
        else:
            return view.timing_signal(x)
        return timing_signal(layout.positions + offset, x.shape[-1], x.dtype)

    def _joined(self, x: tf.Tensor, signal: tf.Tensor) -> tf.Tensor:
        if self.config.concatenate:
            return tf.concat([x, signal + tf.zeros_like(x)], -1)
        return x + signal
