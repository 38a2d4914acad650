"""The Transformer: hparams in, stacks out."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from t2t_lite.layers import initializers, randomness
from t2t_lite.layers.base import NORMS, Dropout, LayerNorm
from t2t_lite.layers.positions import DistanceBuckets, Rotary
from t2t_lite.layers.sequences import LearnedPositions, Segments
from t2t_lite.layers.transformer_block import (
    ACTIVATIONS,
    BlockConfig,
    PassContext,
    Placement,
    Stack,
    StackOutput,
    bias_allowing,
)
from t2t_lite.models import checks, guidance, prepending, transformer
from t2t_lite.models.base import Losses, Model, Tensors, segments_of
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import TaskSpec
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.tf_import import keras, tf

logger = logging.getLogger(__name__)

_ATTENTIONS = ("dot_product", "dot_product_relative", "transformer_xl")
_TARGET_SPACES = 32
_WIDEST_STRIDE = 10_000  # Past it, even the longest sinusoid jumps from one position to the next.
_WIDEST_COMPILED = 512  # Past it, XLA gains less than compiling several shapes costs.


class Transformer(Model):
    """An encoder and a decoder, or the decoder alone when the problem has no inputs."""

    supports_packing = True
    jit_compile: bool = True

    def __init__(self, hparams: HParams, spec: TaskSpec) -> None:
        self.check_hparams(hparams)
        super().__init__(hparams, spec)
        size = hparams.hidden_size
        self.position_kind = self.choose_positions()
        if not 1 <= hparams.max_position_stride <= _WIDEST_STRIDE:
            raise UserError(f"max_position_stride must be from 1 to {_WIDEST_STRIDE:,}.")
        self.moves_positions = bool(hparams.max_position_offset or hparams.max_position_stride > 1)
        if self.moves_positions and not self.takes_position_offsets():
            raise UserError(
                "max_position_offset and max_position_stride move sinusoid positions: they need "
                "pos=timing, or a Universal Transformer's own with no position_start_index."
            )
        self.dropout = Dropout(hparams.layer_prepostprocess_dropout)
        self.positions: dict[str, LearnedPositions] = {}
        self.distances: dict[str, DistanceBuckets] = {}
        self.stacks: dict[str, Stack] = {}
        if size > _WIDEST_COMPILED and not self.supports_packing:
            self.jit_compile = False
        self.has_encoder = spec.has_inputs and not self.reads_prefix
        self.embedding_norms: dict[str, LayerNorm] = {}
        self.prompt = tuple(guidance.prompt(hparams, spec))
        if self.prompt and not (self.has_encoder and self.autoregressive and not self.prepend_mode):
            raise UserError("decoder_prompt needs inputs, a decoder, and no prepend_mode.")
        self.supports_packing &= not self.prompt
        self.max_positions = max(hparams.max_positions - len(self.prompt), 0) or None
        for name in ["encoder"] * self.has_encoder + ["decoder"] * self.reads_targets:
            self.stacks[name] = self.make_stack(name, block_config(hparams, name, self.has_encoder))
            if hparams.embedding_norm:
                self.embedding_norms[name] = LayerNorm(size, hparams.norm_epsilon)
            if self.position_kind == "emb":
                own = hparams.max_input_positions if name == "encoder" else 0
                if (count := own or hparams.max_positions or hparams.max_length) < 1:
                    raise UserError("pos=emb learns max_length positions, so set max_length.")
                self.positions[name] = LearnedPositions(count, size)
            if self.position_kind == "buckets":
                self.distances[name] = _distance_buckets(hparams, name)
        self.target_spaces = None
        if self.has_encoder and hparams.use_target_space_embedding:
            if not 0 <= spec.target_space_id < _TARGET_SPACES:
                raise UserError(f"target_space_id must be under {_TARGET_SPACES}.")
            table = initializers.kernel(_TARGET_SPACES, size).astype("float32")
            self.target_spaces = keras.Variable(table, name="target_spaces", autocast=False)

    def check_hparams(self, hparams: HParams) -> None:
        checks.require(hparams, ["filter_size", "pos"], "transformer", "transformer_base")
        checks.refuse_unsupported(hparams, transformer.UNSUPPORTED)

    def choose_positions(self) -> str | None:
        if "recurrence_type" in self.hparams:
            logger.warning(
                "The hparams set is a Universal Transformer's but the model is a plain "
                "Transformer, so its recurrence has no effect and pos=None leaves the model blind "
                "to word order. Use --model=universal_transformer, or a transformer_* set."
            )
        return checks.choice(self.hparams, "pos", "timing", "emb", "rotary", "buckets", None)

    def takes_position_offsets(self) -> bool:
        return self.position_kind == "timing"

    def make_stack(self, name: str, config: BlockConfig) -> Stack:
        depth = self.hparams.get(f"num_{name}_layers") or self.hparams.num_hidden_layers
        return Stack(config, depth)

    def body(self, features: Tensors) -> tuple[tf.Tensor, Losses]:
        outputs, placement = {}, None
        if self.moves_positions and randomness.is_training():
            rows = tf.shape(features["inputs" if self.has_encoder else "targets"])[0]
            placement = self._random_placement(rows)
        if self.has_encoder:
            output = outputs["inputs"] = self._encode(features, placement)
        if self.reads_targets:
            encoded = outputs["inputs"].states if outputs else None
            output = outputs["targets"] = self._decode(features, encoded, placement)
        losses = {
            f"act_loss/{name}": (self.hparams.act_loss_weight * cost[0], cost[1])
            for name, (_, cost) in outputs.items()
            if cost is not None
        }
        return output.states, losses

    def _random_placement(self, rows: tf.Tensor) -> Placement:
        offsets = tf.floor(randomness.uniform([rows, 1]) * self.hparams.max_position_offset)
        if (widest := self.hparams.max_position_stride) == 1:
            return Placement(offsets, tf.ones_like(offsets))
        return Placement(offsets, widest ** randomness.uniform([rows, 1]))

    @property
    def has_cache(self) -> bool:
        return (
            self.autoregressive
            and not self.stacks["decoder"].looks_ahead
            and self.prepend_mode != "prepend_inputs_full_attention"
            # A subclass's own body would be skipped by the cached path.
            and type(self).body is Transformer.body
        )

    def start_decoding(self, inputs: tf.Tensor | None, rows: tf.Tensor) -> tuple[Any, Any]:
        if not self.has_cache:
            return super().start_decoding(inputs, rows)
        decoder, context = self.stacks["decoder"], {}
        if self.has_encoder:
            features = self.embed_inputs({"inputs": inputs})
            context = {
                "inputs": decoder.project_inputs(self._encode(features).states),
                "inputs_bias": bias_allowing(features["inputs_mask"][:, None]),
            }
        return context, decoder.empty_caches(rows, self.compute_dtype)

    def decode_step(
        self, ids: tf.Tensor, start: tf.Tensor, context: Any, cache: Any
    ) -> tuple[tf.Tensor, Any]:
        if not self.has_cache:
            return super().decode_step(ids, start, context, cache)
        return self._cached_step(self.head.logits, ids, start, context, cache)

    def step_of_search(self) -> Callable[..., tuple[tf.Tensor, Any]]:
        if not self.has_cache or type(self).decode_step is not Transformer.decode_step:
            return self.decode_step
        return functools.partial(self._cached_step, self.head.logits_in_a_loop())

    def _cached_step(
        self, logits: Callable, ids: tf.Tensor, start: tf.Tensor, context: Any, cache: Any
    ) -> tuple[tf.Tensor, Any]:
        x = self.embed_undecoded(ids, start)
        if self.prompt:  # The first step reads it.
            known = len(self.prompt) * tf.minimum(start, 1)
            x, start = self._after_prompt(x)[:, known:], start + known

        def context_at(first: tf.Tensor) -> PassContext:
            positions = first + tf.range(x.shape[1] or tf.shape(x)[1])
            distances = tf.range(positions[-1] + 1) - positions[:, None]
            segments = Segments(tf.ones(tf.shape(x)[:2], tf.int32), positions[None])
            bias = self._bias("decoder", distances[None] <= 0, distances)
            return PassContext("decoder", segments, bias, distances, **context)

        step, cache = context_at(start), [dict(entry) for entry in cache]
        step.caches, step.earlier = iter(cache), lambda count: context_at(start - count)
        return logits(self._run_stack(x, step).states[:, -1]), cache

    def _encode(self, features: Tensors, placement: Placement | None = None) -> StackOutput:
        x, segments = features["inputs"], segments_of(features, "inputs")
        if self.target_spaces is not None:
            x += tf.cast(self.target_spaces, x.dtype)[self.spec.target_space_id]
        distances, allowed = _distances(x), _same_example(segments, segments)
        if self.hparams.get("unidirectional_encoder"):
            allowed &= distances <= 0
        bias = self._bias("encoder", allowed, distances)
        context = PassContext("encoder", segments, bias, distances, placement=placement)
        return self._run_stack(x, context)

    def _decode(
        self, features: Tensors, encoded: tf.Tensor | None, placement: Placement | None
    ) -> StackOutput:
        x, segments = features["targets"], segments_of(features, "targets")
        if self.prompt:
            mask = tf.concat([segments.mask[:, :1]] * len(self.prompt) + [segments.mask], 1)
            x, segments = self._after_prompt(x), Segments.of_mask(mask)
        distances = _distances(x)
        visible = distances <= 0
        if self.prepend_mode == "prepend_inputs_full_attention":
            prompt_lengths = prepending.prompt_lengths(features["inputs_raw"], self.prepend_mode)
            visible |= tf.sequence_mask(prompt_lengths, tf.shape(x)[1])[:, None]
        bias = self._bias("decoder", visible & _same_example(segments, segments), distances)
        context = PassContext("decoder", segments, bias, distances, placement=placement)
        if encoded is not None:
            context.inputs = self.stacks["decoder"].project_inputs(encoded)
            allowed = _same_example(segments, segments_of(features, "inputs"))
            context.inputs_bias = bias_allowing(allowed)
        output = self._run_stack(x, context)
        if self.prompt:
            return output._replace(states=output.states[:, len(self.prompt) :])
        return output

    def _after_prompt(self, x: tf.Tensor) -> tf.Tensor:
        ids = tf.tile([self.prompt], [tf.shape(x)[0], 1])
        return tf.concat([self.embeddings["targets"](ids, None)[0], x], 1)

    def _run_stack(self, x: tf.Tensor, context: PassContext) -> StackOutput:
        if self.position_kind == "timing":
            x += context.timing_signal(x)
        elif self.position_kind == "emb":
            x += self.positions[context.name](context.segments.positions, x.dtype)
        if self.embedding_norms:
            x = self.embedding_norms[context.name](x)
        output = self.stacks[context.name](self.dropout(x), context)
        if context.name == "decoder" and self.hparams.scale_decoder_states:
            return output._replace(states=output.states * self.hparams.hidden_size**-0.5)
        return output

    def _bias(self, name: str, allowed: tf.Tensor, distances: tf.Tensor) -> tf.Tensor:
        bias = bias_allowing(allowed)
        if self.hparams.proximity_bias:
            bias -= tf.math.log1p(tf.abs(tf.cast(distances, tf.float32)))
        return bias + self.distances[name](distances) if self.distances else bias


class TransformerEncoder(Transformer):
    """The encoder alone."""

    reads_targets = False


def block_config(hparams: HParams, stack_name: str, has_encoder: bool) -> BlockConfig:
    def dropout(name: str) -> Dropout:
        axes = str(hparams.get(f"{name}_broadcast_dims") or "").replace(",", " ").split()
        return Dropout(hparams.get(name), tuple(map(int, axes)))

    def letters(name: str) -> str:
        sequence = "" if hparams.get(name) in (None, "none") else hparams.get(name)
        return sequence if norm else sequence.replace("n", "")

    norm = checks.choice(hparams, "norm_type", *NORMS, None)
    key_size = hparams.attention_key_channels or hparams.hidden_size
    value_size = hparams.attention_value_channels or hparams.hidden_size
    if key_size % hparams.num_heads or value_size % hparams.num_heads:
        raise UserError(
            f"num_heads={hparams.num_heads} must divide the attention's width, which is {key_size} "
            f"for keys and {value_size} for values. Change num_heads or hidden_size."
        )
    key_heads = hparams.num_key_heads or hparams.num_heads
    if key_heads < 0 or hparams.num_heads % key_heads:
        raise UserError(f"num_key_heads={key_heads} must divide num_heads={hparams.num_heads}.")
    kind = checks.choice(hparams, "self_attention_type", *_ATTENTIONS)
    if (is_relative := kind == "dot_product_relative") and hparams.max_relative_position < 1:
        raise UserError("Relative attention needs a max_relative_position of 1 or more.")
    if "a" in letters("layer_preprocess_sequence"):
        raise UserError("layer_preprocess_sequence cannot hold 'a': there is nothing to add yet.")
    ffn = checks.choice(hparams, "ffn_layer", "dense_relu_dense", "conv_relu_conv")
    return BlockConfig(
        size=hparams.hidden_size,
        filter_size=hparams.filter_size,
        heads=hparams.num_heads,
        key_size=key_size,
        value_size=value_size,
        causal=stack_name == "decoder",
        attends_to_inputs=stack_name == "decoder" and has_encoder,
        first_kernel=hparams.conv_first_kernel if ffn == "conv_relu_conv" else 1,
        max_relative_position=hparams.max_relative_position if is_relative else 0,
        distance_waves=kind == "transformer_xl",
        before=letters("layer_preprocess_sequence"),
        after=letters("layer_postprocess_sequence"),
        norm_epsilon=hparams.norm_epsilon,
        layer_dropout=dropout("layer_prepostprocess_dropout"),
        attention_dropout=dropout("attention_dropout"),
        relu_dropout=dropout("relu_dropout"),
        recompute=hparams.recompute_activations,
        attention_bias=hparams.attention_bias,
        activation=checks.choice(hparams, "ffn_activation", *ACTIVATIONS),
        norm=norm,
        ffn_bias=hparams.ffn_bias,
        ffn_gated=hparams.ffn_gated,
        queries_per_key=hparams.num_heads // key_heads,
        scales_queries=hparams.scale_queries,
        rotary=_rotary(hparams, key_size // hparams.num_heads) if hparams.pos == "rotary" else None,
    )


def _rotary(hparams: HParams, depth: int) -> Rotary:
    if depth % 2:
        raise UserError(f"pos=rotary turns pairs of channels, and a head has {depth}.")
    base, stretch = hparams.rotary_base, hparams.rotary_stretch
    waves = hparams.rotary_stretch_from, hparams.rotary_stretch_to
    if min(base, stretch) <= 0 or not (0 < waves[0] < waves[1] or waves == (0, 0)):
        raise UserError(
            "rotary_base and rotary_stretch must be above 0, and rotary_stretch_from between 0 "
            "and rotary_stretch_to."
        )
    return Rotary(base, stretch, waves)


def _distance_buckets(hparams: HParams, stack_name: str) -> DistanceBuckets:
    count, reach = hparams.distance_buckets, hparams.distance_buckets_reach
    if not 4 <= count < 2 * reach <= 2**20:
        raise UserError(
            "distance_buckets must be 4 or more, and distance_buckets_reach over half of that "
            "and at most 524,288."
        )
    return DistanceBuckets(count, hparams.num_heads, reach, stack_name == "decoder")


def _distances(x: tf.Tensor) -> tf.Tensor:
    index = tf.range(tf.shape(x)[1])
    return index - index[:, None]


def _same_example(queries: Segments, keys: Segments) -> tf.Tensor:
    return tf.equal(queries.segments[:, :, None], keys.segments[:, None])
