"""A modality's two ends: the embedding that goes into a body, and the head after it."""

from t2t_lite.layers import cross_entropy, initializers, randomness
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import Dense
from t2t_lite.utils.tf_import import tf


class Symbols(BaseLayer):
    """A vector for each id. It embeds ids, and as a head it scores them."""

    def __init__(self, vocab_size: int, size: int, scale: float = 1.0, dropout: float = 0) -> None:
        super().__init__()
        self.scale, self.dropout = scale, dropout
        self.table = self.new_weight("table", initializers.normal((vocab_size, size), size**-0.5))

    def call(self, ids: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        """[batch, length] to [batch, length, size]. Padding, and a dropped id, become zeros."""
        present = tf.not_equal(ids, 0)
        if self.dropout and randomness.is_training():
            present &= randomness.uniform(tf.unstack(tf.shape(ids))) >= self.dropout
        vectors = tf.gather(tf.convert_to_tensor(self.table), ids)
        return tf.cast(vectors * tf.where(present, self.scale, 0.0)[..., None], dtype)

    def logits(self, states: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(states, [-1, self.table.shape[1]])
        logits = tf.matmul(flat, tf.cast(self.table, states.dtype), transpose_b=True)
        shape = [*tf.unstack(tf.shape(states)[:-1]), self.table.shape[0]]
        return tf.reshape(tf.cast(logits, tf.float32), shape)

    def loss(
        self,
        states: tf.Tensor,
        targets: tf.Tensor,
        weights: tf.Tensor,
        smoothing: float,
        chunk_size: int,
    ) -> tf.Tensor:
        table = tf.convert_to_tensor(self.table)
        return cross_entropy.from_states(states, table, targets, weights, smoothing, chunk_size)


class Labels(BaseLayer):
    """The head for class labels."""

    def __init__(self, classes: int, size: int) -> None:
        super().__init__()
        self.dense = Dense(size, classes)

    def logits(self, states: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.dense(states), tf.float32)

    def loss(
        self,
        states: tf.Tensor,
        targets: tf.Tensor,
        weights: tf.Tensor,
        smoothing: float,
        chunk_size: int,
    ) -> tf.Tensor:
        return cross_entropy.from_logits(self.logits(states), targets, weights, smoothing)


class Tags(Labels):
    """The head for a label at each position. Id 0 marks one that is not scored, and never wins."""

    def __init__(self, vocab_size: int, size: int) -> None:
        super().__init__(vocab_size - 1, size)

    def logits(self, states: tf.Tensor) -> tf.Tensor:
        scores = super().logits(states)
        return tf.concat([tf.zeros_like(scores[..., :1]) - 1e4, scores], -1)

    def loss(
        self,
        states: tf.Tensor,
        targets: tf.Tensor,
        weights: tf.Tensor,
        smoothing: float,
        chunk_size: int,
    ) -> tf.Tensor:
        classes = tf.maximum(targets - 1, 0)
        return cross_entropy.from_logits(super().logits(states), classes, weights, smoothing)


class LearnedPositions(BaseLayer):
    """A vector for each position up to a limit, and zeros past it."""

    def __init__(self, limit: int, size: int) -> None:
        super().__init__()
        self.table = self.new_weight("table", initializers.kernel(limit, size))

    def call(self, positions: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        padded = tf.pad(tf.cast(self.table, dtype), [[0, 1], [0, 0]])
        return tf.gather(padded, tf.minimum(positions, self.table.shape[0]))
