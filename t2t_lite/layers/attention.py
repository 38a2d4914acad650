"""Multi-head attention, with optional relative positions (Shaw et al., 2018)."""

from typing import NamedTuple

from t2t_lite.layers import initializers, probes
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import Dense, Dropout
from t2t_lite.utils.tf_import import tf


class Memory(NamedTuple):
    """What queries attend to, each [batch, heads, length, depth per head]."""

    keys: tf.Tensor
    values: tf.Tensor


def bias_allowing(allowed: tf.Tensor) -> tf.Tensor:
    """[batch, queries, keys] booleans to [batch, 1, queries, keys] terms for the scores."""
    return tf.where(allowed, 0.0, -1e9)[:, None]


class Attention(BaseLayer):
    def __init__(
        self,
        size: int,
        heads: int,
        key_size: int,
        value_size: int,
        dropout: Dropout,
        max_relative_position: int = 0,
        bias: float | None = None,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.key_depth, self.value_depth = key_size // heads, value_size // heads
        self.dropout = dropout
        self.query = Dense(size, key_size, bias)
        self.key = Dense(size, key_size, bias)
        self.value = Dense(size, value_size, bias)
        self.merge = Dense(value_size, size, bias)
        self.reach = max_relative_position
        if self.reach:
            distances = 2 * self.reach + 1
            self.relative_keys = self.new_weight(
                "relative_keys", initializers.kernel(distances, self.key_depth)
            )
            self.relative_values = self.new_weight(
                "relative_values", initializers.kernel(distances, self.value_depth)
            )

    def memory(self, x: tf.Tensor) -> Memory:
        rows = None if x.shape[1] == 1 else tf.shape(x)[0]
        return Memory(self._split(self.key(x), rows), self._split(self.value(x), rows))

    def empty_memory(self, rows: tf.Tensor, dtype: tf.DType) -> Memory:
        depths = self.key_depth, self.value_depth
        return Memory(*(tf.zeros([rows, self.heads, 0, depth], dtype) for depth in depths))

    def call(
        self,
        x: tf.Tensor,
        memory: Memory,
        bias: tf.Tensor,
        distances: tf.Tensor | None = None,
        probe: str = "attention",
    ) -> tf.Tensor:
        """`distances` is [queries, keys]: the key's index less the query's.

        `x` may have k rows for each row of `memory`. That is how the beams of one sentence
        share its encoder's keys with no copy.
        """
        queries = self.query(x) * self.key_depth**-0.5
        # With one query to a row, a batch of tiny matrix products is slower than a plain sum.
        is_single = x.shape[1] == 1 and distances is not None
        queries = self._split(queries, None if is_single else tf.shape(memory.keys)[0])
        if is_single:
            scores = tf.reduce_sum(queries * memory.keys, -1)[:, :, None]
        else:
            scores = tf.matmul(queries, memory.keys, transpose_b=True)  # [b, heads, queries, keys]
        if self.reach:
            nearest = tf.clip_by_value(distances, -self.reach, self.reach) + self.reach
            key_terms = tf.gather(tf.cast(self.relative_keys, x.dtype), nearest)  # [q, k, depth]
            scores += tf.einsum("bhqd,qkd->bhqk", queries, key_terms)
        weights = tf.nn.softmax(tf.cast(scores, tf.float32) + bias)
        probes.record(probe, weights)
        weights = self.dropout(tf.cast(weights, x.dtype))
        if is_single:
            mixed = tf.reduce_sum(tf.linalg.matrix_transpose(weights) * memory.values, 2, True)
        else:
            mixed = tf.matmul(weights, memory.values)  # [b, heads, queries, depth]
        if self.reach:
            value_terms = tf.gather(tf.cast(self.relative_values, x.dtype), nearest)
            mixed += tf.einsum("bhqk,qkd->bhqd", weights, value_terms)
        joined_shape = [-1, x.shape[1] or tf.shape(x)[1], self.heads * self.value_depth]
        return self.merge(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), joined_shape))

    def _split(self, x: tf.Tensor, rows: tf.Tensor | None) -> tf.Tensor:
        """To [rows, heads, length, depth]. With no `rows`, each position gets its own."""
        depth = x.shape[-1] // self.heads
        if rows is None:
            return tf.reshape(x, [-1, self.heads, 1, depth])
        return tf.transpose(tf.reshape(x, [rows, -1, self.heads, depth]), [0, 2, 1, 3])
