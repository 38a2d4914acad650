"""The sublayer after attention: two dense layers, or two separable convolutions."""

from typing import Any

import numpy as np

from t2t_lite.layers import initializers
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import Dense, Dropout, linear
from t2t_lite.layers.sequences import Segments
from t2t_lite.utils.tf_import import tf

Cache = dict[str, Any]
"""What one use of a layer remembers of earlier positions. The layer updates it in place."""

ACTIVATIONS = {
    "relu": tf.nn.relu,
    "gelu": tf.nn.gelu,
    "gelu_tanh": lambda x: x * tf.sigmoid(x * (1.5957691216 + 0.0713548163 * tf.square(x))),
}


class FeedForward(BaseLayer):
    def __init__(
        self, size: int, filter_size: int, dropout: Dropout, activation: str = "relu"
    ) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        self.expand = Dense(size, filter_size)
        self.reduce = Dense(filter_size, size)
        self.dropout = dropout

    def empty_cache(self, rows: tf.Tensor, dtype: tf.DType) -> Cache:
        return {}

    def call(self, x: tf.Tensor, layout: Segments, cache: Cache | None) -> tf.Tensor:
        return self.reduce(self.dropout(self.activation(self.expand(x))))


class SeparableConvolution(BaseLayer):
    """A filter along the sequence for each channel, then a dense layer."""

    def __init__(self, input_size: int, size: int, width: int, causal: bool) -> None:
        super().__init__()
        self.width = width
        self.first_offset = 1 - width if causal else -(width // 2)
        self.depthwise = self.new_weight("depthwise", initializers.kernel(width, 1, input_size, 1))
        self.pointwise = self.new_weight("pointwise", initializers.kernel(1, 1, input_size, size))
        self.bias = self.new_weight("bias", np.zeros(size))

    def empty_history(self, rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.zeros([rows, self.width - 1, self.depthwise.shape[2]], dtype)

    def call(
        self, x: tf.Tensor, layout: Segments, history: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """When decoding, `history` holds the inputs before `x`; the new one is returned too."""
        if history is None:
            taps = [layout.shifted(x, self.first_offset + tap) for tap in range(self.width)]
        else:
            known = tf.concat([history, x], 1)
            taps = [known[:, tap : tap + tf.shape(x)[1]] for tap in range(self.width)]
            history = tf.ensure_shape(known[:, 1 - self.width :], history.shape)
        filters = tf.unstack(tf.cast(self.depthwise, x.dtype)[:, 0, :, 0])
        filtered = tf.add_n([tap * weights for tap, weights in zip(taps, filters, strict=True)])
        return linear(filtered, self.pointwise.value[0, 0], self.bias), history


class ConvolutionalFeedForward(BaseLayer):
    def __init__(self, size: int, filter_size: int, dropout: Dropout, causal: bool) -> None:
        super().__init__()
        self.expand = SeparableConvolution(size, filter_size, 3, causal)
        self.reduce = SeparableConvolution(filter_size, size, 5, causal)
        self.dropout = dropout

    def empty_cache(self, rows: tf.Tensor, dtype: tf.DType) -> Cache:
        return {
            "expand": self.expand.empty_history(rows, dtype),
            "reduce": self.reduce.empty_history(rows, dtype),
        }

    def call(self, x: tf.Tensor, layout: Segments, cache: Cache | None) -> tf.Tensor:
        cache = {} if cache is None else cache
        x, cache["expand"] = self.expand(x, layout, cache.get("expand"))
        x, cache["reduce"] = self.reduce(self.dropout(tf.nn.relu(x)), layout, cache.get("reduce"))
        return x
