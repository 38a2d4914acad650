"""One Transformer layer, and a stack of them. Training and cached decoding share this code."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from t2t_lite.layers import randomness
from t2t_lite.layers.attention import Attention, Memory
from t2t_lite.layers.base import BaseLayer
from t2t_lite.layers.basics import Dropout, Steps
from t2t_lite.layers.feed_forward import Cache, ConvolutionalFeedForward, FeedForward
from t2t_lite.layers.sequences import Segments, timing_signal_by_table
from t2t_lite.utils.tf_import import tf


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

    def steps(self, letters: str) -> Steps:
        return Steps(letters, self.size, self.layer_dropout, self.norm_epsilon)

    def attention(self, max_relative_position: int = 0) -> Attention:
        sizes = self.size, self.heads, self.key_size, self.value_size
        bias = 0.0 if self.attention_bias else None
        return Attention(*sizes, self.attention_dropout, max_relative_position, bias)


@dataclasses.dataclass(frozen=True)
class View:
    """What the layers of a stack may see during one pass."""

    name: str  # "encoder" or "decoder"
    layout: Segments
    bias: tf.Tensor  # [batch or 1, 1, queries, keys]
    distances: tf.Tensor  # [queries, keys]
    inputs: Sequence[Memory] = ()  # The encoder's output, as each of the stack's blocks sees it.
    inputs_bias: tf.Tensor | None = None
    caches: Iterator[Cache] | None = None  # When decoding: one for each use of a block, in order.
    position_offsets: tf.Tensor | None = None  # [batch, 1]

    def timing_signal(self, like: tf.Tensor) -> tf.Tensor:
        depth = like.shape[-1]
        return timing_signal_by_table(self.layout, depth, like.dtype, self.position_offsets)


class Sublayer(BaseLayer):
    def __init__(self, layer: BaseLayer, config: BlockConfig) -> None:
        super().__init__()
        self.before = config.steps(config.before)
        self.layer = layer
        self.after = config.steps(config.after)


class TransformerBlock(BaseLayer):
    """Self-attention, attention to the inputs, then a feed-forward network.

    `index` is its place among its stack's blocks, and so in `View.inputs`.
    """

    def __init__(self, config: BlockConfig, index: int) -> None:
        super().__init__()
        self.index = index
        self.recompute = config.recompute
        self.self_attention = Sublayer(config.attention(config.max_relative_position), config)
        self.cross_attention = None
        if config.attends_to_inputs:
            self.cross_attention = Sublayer(config.attention(), config)
        self.ffn = None
        shape = config.size, config.filter_size, config.relu_dropout
        if config.feed_forward == "fc":
            self.ffn = Sublayer(FeedForward(*shape, config.activation), config)
        elif config.feed_forward == "sepconv":
            self.ffn = Sublayer(ConvolutionalFeedForward(*shape, config.causal), config)

    def empty_cache(self, rows: tf.Tensor, dtype: tf.DType) -> Cache:
        cache = self.ffn.layer.empty_cache(rows, dtype) if self.ffn else {}
        return {**cache, "past": self.self_attention.layer.empty_memory(rows, dtype)}

    def call(self, x: tf.Tensor, view: View) -> tf.Tensor:
        inputs = view.inputs[self.index] if self.cross_attention else ()
        if not (self.recompute and randomness.is_training()):
            return self._transform(x, view, inputs)
        transform = randomness.repeatable(lambda x, *inputs: self._transform(x, view, inputs))
        return tf.recompute_grad(transform)(x, *inputs)

    def _transform(self, x: tf.Tensor, view: View, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        cache = next(view.caches) if view.caches else None
        part = self.self_attention
        y = part.before(x)
        memory = part.layer.memory(y)
        if cache is not None:
            both = zip(cache["past"], memory, strict=True)
            memory = cache["past"] = Memory(*(tf.concat(pair, 2) for pair in both))
        x = part.after(part.layer(y, memory, view.bias, view.distances, f"{view.name}_self"), x)
        if self.cross_attention:
            part = self.cross_attention
            y = part.layer(part.before(x), Memory(*inputs), view.inputs_bias, probe="cross")
            x = part.after(y, x)
        if self.ffn:
            x = self.ffn.after(self.ffn.layer(self.ffn.before(x), view.layout, cache), x)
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
        self.finish = config.steps(config.before)

    def uses(self) -> list[TransformerBlock]:
        """The blocks in the order in which one pass uses them."""
        return list(self.blocks)

    def project_inputs(self, encoded: tf.Tensor) -> list[Memory]:
        distinct = {block.index: block.cross_attention for block in self.uses()}
        return [part.layer.memory(encoded) for _, part in sorted(distinct.items()) if part]

    def call(self, x: tf.Tensor, view: View) -> StackOutput:
        for block in self.blocks:
            x = block(x, view)
        return StackOutput(self.finish(x))
