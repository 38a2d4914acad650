"""A Transformer layer's parts, the layer, and a stack. Training and cached decoding share them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from t2t_lite.layers import initializers, probes, randomness, sequences
from t2t_lite.layers.base import NORMS, BaseLayer, Dense, Dropout, linear
from t2t_lite.layers.positions import DistanceWaves, Rotary
from t2t_lite.layers.sequences import Segments
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf

Cache = dict[str, Any]
"""What one use of a layer remembers of earlier positions. The layer updates it in place."""

ACTIVATIONS = {
    "relu": tf.nn.relu,
    "gelu": tf.nn.gelu,
    "gelu_tanh": lambda x: x * tf.sigmoid(x * (1.5957691216 + 0.0713548163 * tf.square(x))),
    "silu": lambda x: x * tf.sigmoid(x),
}


@dataclasses.dataclass(frozen=True)
class BlockConfig:
    size: int
    filter_size: int
    heads: int
    key_size: int
    value_size: int
    causal: bool = False
    attends_to_inputs: bool = False
    feed_forward: str | None = "fc"  # or "sepconv"
    first_kernel: int = 1  # How many positions the first layer of "fc" reads.
    max_relative_position: int = 0
    before: str = "n"
    after: str = "da"
    norm_epsilon: float = 1e-6
    layer_dropout: Dropout = Dropout()
    attention_dropout: Dropout = Dropout()
    relu_dropout: Dropout = Dropout()
    recompute: bool = False
    attention_bias: bool = False
    activation: str = "relu"
    norm: str = "layer"
    ffn_bias: bool = True
    ffn_gated: bool = False
    queries_per_key: int = 1  # So many heads share their keys and values.
    scales_queries: bool = True
    rotary: Rotary | None = None
    distance_waves: bool = False


class Memory(NamedTuple):
    """What queries attend to, each [batch, key heads, length, depth per head]."""

    keys: tf.Tensor
    values: tf.Tensor


class Placement(NamedTuple):
    """Where each row's sinusoids start, and how far apart its positions are. Both [batch, 1]."""

    offsets: tf.Tensor
    strides: tf.Tensor


@dataclasses.dataclass
class PassContext:
    """What the layers of a stack may see during one pass."""

    name: str  # "encoder", "decoder", or "both" where one stack does all
    segments: Segments
    bias: tf.Tensor  # [batch or 1, heads or 1, queries, keys]
    distances: tf.Tensor  # [queries, keys]
    inputs: Sequence[Memory] = ()  # The encoder's output, as each of the stack's blocks sees it.
    inputs_bias: tf.Tensor | None = None
    caches: Iterator[Cache] | None = None  # When decoding: one for each use of a block, in order.
    placement: Placement | None = None
    earlier: Callable[[tf.Tensor], "PassContext"] | None = None  # Decoding: that many steps ago.

    def of_rows(self, rows: tf.Tensor) -> "PassContext":
        """For a pass over some of the batch's rows."""

        def chosen(x: tf.Tensor | None) -> tf.Tensor | None:
            return x if x is None or x.shape[0] == 1 else tf.gather(x, rows)

        names = "segments", "bias", "inputs", "inputs_bias", "placement"
        return dataclasses.replace(
            self, **{name: tf.nest.map_structure(chosen, getattr(self, name)) for name in names}
        )

    def timing_signal(self, like: tf.Tensor) -> tf.Tensor:
        """The sinusoids of each position. Unless moved, each distinct one is computed once."""
        positions, depth = self.segments.positions, like.shape[-1]
        if self.placement is not None:
            moved = self.placement.offsets + self.placement.strides * tf.cast(positions, tf.float32)
            return sequences.timing_signal(moved, depth, like.dtype)
        if positions.shape[0] == 1:
            return sequences.timing_signal(positions, depth, like.dtype)
        table = sequences.timing_signal(tf.range(tf.shape(positions)[1]), depth, like.dtype)
        return tf.gather(table, positions)


class Attention(BaseLayer):
    """Multi-head attention, with relative positions up to `reach` apart (Shaw et al., 2018)."""

    def __init__(self, config: BlockConfig, reach: int = 0, has_waves: bool = False) -> None:
        super().__init__()
        self.heads, self.dropout, self.reach = config.heads, config.attention_dropout, reach
        self.key_depth = config.key_size // config.heads
        self.value_depth = config.value_size // config.heads
        self.key_heads, self.rotary = config.heads // config.queries_per_key, config.rotary
        self.query_scale = self.key_depth**-0.5 if config.scales_queries else 1.0
        bias = 0.0 if config.attention_bias else None
        self.query = Dense(config.size, config.key_size, bias)
        self.key = Dense(config.size, self.key_heads * self.key_depth, bias)
        self.value = Dense(config.size, self.key_heads * self.value_depth, bias)
        self.merge = Dense(config.value_size, config.size, bias)
        self.waves = DistanceWaves(config.size, self.heads, self.key_depth) if has_waves else None
        if reach:
            keys = initializers.kernel(2 * reach + 1, self.key_depth)
            values = initializers.kernel(2 * reach + 1, self.value_depth)
            self.relative_keys = self.new_weight("relative_keys", keys)
            self.relative_values = self.new_weight("relative_values", values)

    def memory(self, x: tf.Tensor, positions: tf.Tensor | None = None) -> Memory:
        rows = None if x.shape[1] == 1 else tf.shape(x)[0]
        keys = self._placed(_split(self.key(x), rows, self.key_heads), positions)
        return Memory(keys, _split(self.value(x), rows, self.key_heads))

    def empty_memory(self, rows: tf.Tensor, dtype: tf.DType) -> Memory:
        depths = self.key_depth, self.value_depth
        return Memory(*(tf.zeros([rows, self.key_heads, 0, depth], dtype) for depth in depths))

    def call(
        self,
        x: tf.Tensor,
        memory: Memory,
        bias: tf.Tensor,
        distances: tf.Tensor | None = None,
        probe: str = "attention",
        positions: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Self-attention has `positions`, and `distances`: [queries, keys], key less query.

        `x` may have k rows for each row of `memory`. That is how the beams of one sentence
        share its encoder's keys with no copy.
        """
        queries = self.query(x) * self.query_scale
        # With one query to a row, a batch of tiny matrix products is slower than a plain sum.
        is_single = x.shape[1] == 1 and distances is not None and self.key_heads == self.heads
        rows = None if is_single else tf.shape(memory.keys)[0]
        queries = self._placed(_split(queries, rows, self.heads), positions)
        if self.waves:
            queries, by_distance = self.waves(queries, distances, self.query_scale)
            bias += tf.cast(by_distance, tf.float32)
        if is_single:
            scores = tf.reduce_sum(queries * memory.keys, -1)[:, :, None]
        else:
            scores = self._times(queries, memory.keys, True)  # [b, heads, queries, keys]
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
            mixed = self._times(weights, memory.values, False)  # [b, heads, queries, depth]
        if self.reach:
            value_terms = tf.gather(tf.cast(self.relative_values, x.dtype), nearest)
            mixed += tf.einsum("bhqk,qkd->bhqd", weights, value_terms)
        joined_shape = [-1, x.shape[1] or tf.shape(x)[1], self.heads * self.value_depth]
        return self.merge(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), joined_shape))

    def _placed(self, x: tf.Tensor, positions: tf.Tensor | None) -> tf.Tensor:
        return self.rotary(x, positions) if self.rotary and positions is not None else x

    def _times(self, x: tf.Tensor, remembered: tf.Tensor, transposed: bool) -> tf.Tensor:
        """Heads that share a memory pass as more queries of one head, so it is never copied."""
        if self.key_heads == self.heads:
            return tf.matmul(x, remembered, transpose_b=transposed)
        rows, _, length, depth = tf.unstack(tf.shape(x))
        grouped = tf.reshape(x, [rows, self.key_heads, -1, depth])
        result = tf.matmul(grouped, remembered, transpose_b=transposed)
        return tf.reshape(result, [rows, self.heads, length, result.shape[-1] or -1])


def bias_allowing(allowed: tf.Tensor) -> tf.Tensor:
    """[batch, queries, keys] booleans to [batch, 1, queries, keys] terms for the scores."""
    return tf.where(allowed, 0.0, -1e9)[:, None]


def _split(x: tf.Tensor, rows: tf.Tensor | None, heads: int) -> tf.Tensor:
    """To [rows, heads, length, depth]. With no `rows`, each position gets its own."""
    depth = x.shape[-1] // heads
    if rows is None:
        return tf.reshape(x, [-1, heads, 1, depth])
    return tf.transpose(tf.reshape(x, [rows, -1, heads, depth]), [0, 2, 1, 3])


class FeedForward(BaseLayer):
    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation]
        bias = 0.0 if config.ffn_bias else None
        self.expand = Dense(config.size, config.filter_size, bias)
        self.reduce = Dense(config.filter_size, config.size, bias)
        self.gate = Dense(config.size, config.filter_size, bias) if config.ffn_gated else None
        self.dropout = config.relu_dropout

    def empty_cache(self, rows: tf.Tensor, dtype: tf.DType) -> Cache:
        return {}

    def call(self, x: tf.Tensor, segments: Segments, cache: Cache | None) -> tf.Tensor:
        return self.reduce(self.dropout(self._activated(self.expand(x), x)))

    def _activated(self, expanded: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        if self.gate is None:
            return self.activation(expanded)
        return self.activation(self.gate(x)) * expanded  # Shazeer (2020).


class WideFeedForward(FeedForward):
    """T2T's conv_relu_conv: the first layer also reads a position's neighbours."""

    def __init__(self, config: BlockConfig) -> None:
        super().__init__(config)
        self.config = config
        others = range(config.first_kernel - 1)
        self.neighbours = [Dense(config.size, config.filter_size, None) for _ in others]

    def empty_cache(self, rows: tf.Tensor, dtype: tf.DType) -> Cache:
        return {"expand": tf.zeros([rows, self.config.first_kernel - 1, self.config.size], dtype)}

    def call(self, x: tf.Tensor, segments: Segments, cache: Cache | None) -> tf.Tensor:
        cache, width = {} if cache is None else cache, self.config.first_kernel
        taps, cache["expand"] = _taps(x, segments, cache.get("expand"), width, self.config.causal)
        # As in T2T, the position itself takes the place of the earliest tap.
        others = (dense(tap) for dense, tap in zip(self.neighbours, taps[1:], strict=True))
        expanded = tf.add_n([self.expand(x), *others]) * width**-0.5
        return self.reduce(self.dropout(self._activated(expanded, x)))


def _taps(
    x: tf.Tensor, segments: Segments, history: tf.Tensor | None, width: int, causal: bool
) -> tuple[list[tf.Tensor], tf.Tensor | None]:
    """`x` at each place of a filter. When decoding, `history` holds the inputs before `x`."""
    if history is None:
        first = 1 - width if causal else -((width - 1) // 2)
        return [segments.shifted(x, first + tap) for tap in range(width)], None
    known = tf.concat([history, x], 1)
    taps = [known[:, tap : tap + tf.shape(x)[1]] for tap in range(width)]
    return taps, tf.ensure_shape(known[:, 1 - width :], history.shape)


class SeparableConvolution(BaseLayer):
    """A filter along the sequence for each channel, then a dense layer."""

    def __init__(self, input_size: int, size: int, width: int, causal: bool) -> None:
        super().__init__()
        self.width, self.causal = width, causal
        self.depthwise = self.new_weight("depthwise", initializers.kernel(width, 1, input_size, 1))
        self.pointwise = self.new_weight("pointwise", initializers.kernel(1, 1, input_size, size))
        self.bias = self.new_weight("bias", np.zeros(size))

    def empty_history(self, rows: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.zeros([rows, self.width - 1, self.depthwise.shape[2]], dtype)

    def call(
        self, x: tf.Tensor, segments: Segments, history: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        taps, history = _taps(x, segments, history, self.width, self.causal)
        filters = tf.unstack(tf.cast(self.depthwise, x.dtype)[:, 0, :, 0])
        filtered = tf.add_n([tap * weights for tap, weights in zip(taps, filters, strict=True)])
        return linear(filtered, self.pointwise.value[0, 0], self.bias), history


class ConvolutionalFeedForward(BaseLayer):
    def __init__(self, config: BlockConfig) -> None:
        super().__init__()
        self.expand = SeparableConvolution(config.size, config.filter_size, 3, config.causal)
        self.reduce = SeparableConvolution(config.filter_size, config.size, 5, config.causal)
        self.dropout = config.relu_dropout

    def empty_cache(self, rows: tf.Tensor, dtype: tf.DType) -> Cache:
        return {
            "expand": self.expand.empty_history(rows, dtype),
            "reduce": self.reduce.empty_history(rows, dtype),
        }

    def call(self, x: tf.Tensor, segments: Segments, cache: Cache | None) -> tf.Tensor:
        cache = {} if cache is None else cache
        x, cache["expand"] = self.expand(x, segments, cache.get("expand"))
        x, cache["reduce"] = self.reduce(self.dropout(tf.nn.relu(x)), segments, cache.get("reduce"))
        return x


class Processing(BaseLayer):
    """What comes before or after a sublayer: n(ormalize), d(ropout), a(dd its input)."""

    def __init__(self, config: BlockConfig, letters: str) -> None:
        super().__init__()
        if set(letters) - set("nda") or letters.count("n") > 1:
            raise UserError(
                f"The layer sequence {letters!r} is not supported. "
                "Use 'none', or the letters a, d and at most one n."
            )
        self.letters = letters
        self.dropout = config.layer_dropout
        self.norm = NORMS[config.norm](config.size, config.norm_epsilon) if "n" in letters else None

    def call(self, x: tf.Tensor, sublayer_input: tf.Tensor | None = None) -> tf.Tensor:
        for letter in self.letters:
            if letter == "a":
                x += sublayer_input
            elif letter == "d":
                x = self.dropout(x)
            elif self.norm is not None:
                x = self.norm(x)
        return x


class Sublayer(BaseLayer):
    def __init__(self, layer: BaseLayer, config: BlockConfig) -> None:
        super().__init__()
        self.before = Processing(config, config.before)
        self.layer = layer
        self.after = Processing(config, config.after)


class TransformerBlock(BaseLayer):
    """Self-attention, attention to the inputs, then a feed-forward network.

    `index` is its place among its stack's blocks, and so in `PassContext.inputs`.
    """

    def __init__(self, config: BlockConfig, index: int) -> None:
        super().__init__()
        self.index = index
        self.recompute = config.recompute
        attention = Attention(config, config.max_relative_position, config.distance_waves)
        self.self_attention = Sublayer(attention, config)
        self.cross_attention = self.ffn = None
        if config.attends_to_inputs:
            self.cross_attention = Sublayer(Attention(config), config)
        if config.feed_forward:
            dense = FeedForward if config.first_kernel == 1 else WideFeedForward
            kind = dense if config.feed_forward == "fc" else ConvolutionalFeedForward
            self.ffn = Sublayer(kind(config), config)

    def empty_cache(self, rows: tf.Tensor, dtype: tf.DType) -> Cache:
        cache = self.ffn.layer.empty_cache(rows, dtype) if self.ffn else {}
        return {**cache, "past": self.self_attention.layer.empty_memory(rows, dtype)}

    def call(self, x: tf.Tensor, context: PassContext) -> tf.Tensor:
        inputs = context.inputs[self.index] if self.cross_attention else ()
        if not (self.recompute and randomness.is_training()):
            return self._transform(x, context, inputs)
        transform = randomness.repeatable(lambda x, *inputs: self._transform(x, context, inputs))
        return tf.recompute_grad(transform)(x, *inputs)

    def _transform(
        self, x: tf.Tensor, context: PassContext, inputs: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        cache = next(context.caches) if context.caches else None
        part = self.self_attention
        y = part.before(x)
        positions, probe = context.segments.positions, f"{context.name}_self"
        memory = part.layer.memory(y, positions)
        if cache is not None:
            both = zip(cache["past"], memory, strict=True)
            memory = cache["past"] = Memory(*(tf.concat(pair, 2) for pair in both))
        y = part.layer(y, memory, context.bias, context.distances, probe, positions)
        x = part.after(y, x)
        if self.cross_attention:
            part = self.cross_attention
            y = part.layer(part.before(x), Memory(*inputs), context.inputs_bias, probe="cross")
            x = part.after(y, x)
        if self.ffn:
            x = self.ffn.after(self.ffn.layer(self.ffn.before(x), context.segments, cache), x)
        return x


class StackOutput(NamedTuple):
    states: tf.Tensor  # [batch, length, size]
    ponder_cost: tuple[tf.Tensor, tf.Tensor] | None = None  # (sum, weight)


class Stack(BaseLayer):
    """Blocks applied in turn. A subclass may use one block many times."""

    looks_ahead = False
    """Whether a position's state depends on later positions, which rules out a cache."""

    def __init__(self, config: BlockConfig, depth: int) -> None:
        super().__init__()
        self.blocks = [TransformerBlock(config, index) for index in range(depth)]
        self.finish = Processing(config, config.before)

    def uses(self) -> list[TransformerBlock]:
        """The blocks in the order in which one pass uses them."""
        return list(self.blocks)

    def empty_caches(self, rows: tf.Tensor, dtype: tf.DType) -> list[Cache]:
        return [block.empty_cache(rows, dtype) for block in self.uses()]

    def project_inputs(self, encoded: tf.Tensor) -> list[Memory]:
        distinct = {block.index: block.cross_attention for block in self.uses()}
        return [part.layer.memory(encoded) for _, part in sorted(distinct.items()) if part]

    def call(self, x: tf.Tensor, context: PassContext) -> StackOutput:
        return StackOutput(self.finish(through(self.blocks, x, context)))


def through(blocks: Sequence[TransformerBlock], x: tf.Tensor, context: PassContext) -> tf.Tensor:
    for block in blocks:
        x = block(x, context)
    return x
