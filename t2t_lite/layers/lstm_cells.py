"""Stacked LSTM cells, and the attention that an LSTM decoder uses."""

from t2t_lite.layers import initializers, randomness
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import Dense, linear
from t2t_lite.utils.tf_import import tf

CellStates = tuple[tuple[tf.Tensor, tf.Tensor], ...]
"""For each layer its memory and its output, both [batch, size]."""


class StackedLSTM(BaseLayer):
    """One time step of several layers, with dropout on each layer's input."""

    def __init__(self, input_size: int, size: int, depth: int, dropout: float) -> None:
        super().__init__()
        self.size, self.dropout = size, dropout
        self.cells = [Dense((size if i else input_size) + size, 4 * size) for i in range(depth)]

    def zero_states(self, rows: tf.Tensor, dtype: tf.DType) -> CellStates:
        zeros = tf.zeros([rows, self.size], dtype)
        return ((zeros, zeros),) * len(self.cells)

    def call(self, x: tf.Tensor, states: CellStates) -> CellStates:
        updated = []
        for cell, (memory, output) in zip(self.cells, states, strict=True):
            gates = cell(randomness.dropout(x, self.dropout), output)
            write, forget, candidate, read = tf.split(gates, 4, -1)
            memory = memory * tf.sigmoid(forget + 1) + tf.sigmoid(write) * tf.tanh(candidate)
            x = tf.sigmoid(read) * tf.tanh(memory)
            updated.append((memory, x))
        return tuple(updated)


class RecurrentAttention(BaseLayer):
    """Additive (Bahdanau) or multiplicative (Luong) attention with one head."""

    def __init__(self, size: int, additive: bool) -> None:
        super().__init__()
        self.key = Dense(size, size, bias=None)
        self.query = Dense(size, size, bias=None) if additive else None
        if additive:
            self.score = self.new_weight("score", initializers.kernel(size, 1))

    def call(
        self, output: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The summary of `values` and its weights. As in `Attention`, beams may share the keys."""
        size = output.shape[-1]
        queries = tf.reshape(output, [tf.shape(keys)[0], -1, size])  # [batch, beams, size]
        if self.query:
            pairs = tf.tanh(self.query(queries)[:, :, None] + keys[:, None])
            scores = linear(pairs, self.score)[..., 0]  # [batch, beams, length]
        else:
            scores = tf.matmul(queries, keys, transpose_b=True)
        weights = tf.cast(tf.nn.softmax(tf.cast(scores, tf.float32) + bias), output.dtype)
        summary = tf.reshape(tf.matmul(weights, values), tf.shape(output))
        rows = tf.shape(output)[0]
        return summary, tf.reshape(weights, [rows, tf.shape(keys)[1]])
