"""The base of models of sequences: embeddings, then your `body`, then the head and the loss.

@registry.register_model
class Reader(Model):
    def __init__(self, hparams, spec):
        super().__init__(hparams, spec)
        self.gru = keras.layers.GRU(hparams.hidden_size, return_sequences=True)

    def body(self, features):
        return self.gru(features["targets"])
"""

from typing import Any

from t2t_lite.layers import initializers, randomness, sequences
from t2t_lite.layers.embeddings import Labels, Symbols, Tags
from t2t_lite.layers.sequences import Segments
from t2t_lite.models import checks, prepending
from t2t_lite.models.network import Assessment, Losses, Network, Tensors
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType, TaskSpec
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.tf_import import keras, tf


def segments_of(features: Tensors, name: str) -> Segments:
    return Segments(features[f"{name}_segmentation"], features[f"{name}_position"])


class Model(Network):
    """A Keras layer with a `body`."""

    modalities = {
        "inputs": (ModalityType.SYMBOL,),
        "targets": (ModalityType.SYMBOL, ModalityType.CLASS_LABEL, ModalityType.TAG),
    }
    reads_targets = True
    """False for a model that answers at each input position, without seeing earlier targets."""
    max_input_length = 1024
    """Decoding cuts a longer input, unless the hparam `max_length` is larger."""
    max_positions: int | None = None
    """The longest sequence that it can read or write, if it has such a limit."""

    def __init__(self, hparams: HParams, spec: TaskSpec) -> None:
        super().__init__(hparams, spec)
        modality = spec.features["targets"].modality
        self.classifies, self.tags = (
            modality == ModalityType.CLASS_LABEL,
            modality == ModalityType.TAG,
        )
        if self.tags and self.reads_targets:
            raise UserError(
                f"The model {type(self).__name__} has a decoder, and tags need a model that "
                "answers at each input position. Use --model=transformer_encoder."
            )
        if not (spec.has_inputs or self.reads_targets):
            raise UserError(f"The model {type(self).__name__} needs a problem that has inputs.")
        self.autoregressive = self.reads_targets and not self.classifies
        self.prepend_mode = checks.choice(hparams, "prepend_mode", None, *prepending.MODES)
        self.reads_prefix = self.prepend_mode == "prefix"
        if self.prepend_mode and not (self.autoregressive and self._has_one_vocabulary()):
            raise UserError(
                "prepend_mode needs a model with a decoder, and inputs and targets that share "
                "a vocabulary. Set prepend_mode=none."
            )
        if self.prepend_mode or not self.autoregressive:
            self.supports_packing = False
        if self.reads_prefix:
            self.jit_compile = False  # Its shapes follow each batch's lengths.
        self.embeddings, self.head = self._make_ends()

    def finish_building(self) -> None:
        if not type(self).__module__.startswith("t2t_lite."):
            ids = tf.ones([1, 2], tf.int32)
            self.logits({"inputs": ids, "targets": ids[:, :1] if self.classifies else ids})

    def vocabulary_layers(self) -> list[Any]:
        return [*self.embeddings.items(), ("targets", self.head)]

    def body(self, features: Tensors) -> tf.Tensor | tuple[tf.Tensor, Losses]:
        """Returns [batch, length, hidden_size] states, alone or with further named losses.

        `features["inputs"]` and `["targets"]` are [batch, length, hidden_size]. Targets are
        shifted: position t holds target t - 1, and its state predicts target t. Each comes with
        `_mask` (false at padding), `_segmentation` and `_position`; `inputs_raw` holds the ids.
        """
        raise UserError(f"The model {type(self).__name__} needs a method body(self, features).")

    def call(self, features: Tensors, training: bool = False) -> Any:
        # Keras passes `training` on to its own layers inside the body.
        return self.body(features)

    def logits(self, batch: Tensors) -> tf.Tensor:
        """[batch, length of the targets, vocabulary]."""
        return self.head.logits(self._targets_part(batch, self._states(batch)[0]))

    def losses_of(self, batch: Tensors) -> Losses:
        states, losses = self._states(batch)
        if self.reads_prefix:
            weights = self._target_weights(batch, batch["targets"])
            scored = self._targets_part(batch, states), batch["targets"], weights
            states, targets, kept = (tf.boolean_mask(x, weights > 0)[None] for x in scored)
        else:
            targets = self._decoder_targets(batch)
            kept = weights = self._target_weights(batch, targets)
        smoothing = self.hparams.label_smoothing if randomness.is_training() else 0.0
        total = self.head.loss(states, targets, kept, smoothing, self.hparams.loss_chunk_size)
        return {"training": self._normalized(batch, total, weights), **losses}

    def assess(self, batch: Tensors) -> Assessment:
        states, losses = self._states(batch)
        weights = self._target_weights(batch, batch["targets"])
        scored = weights > 0
        logits = self.head.logits(tf.boolean_mask(self._targets_part(batch, states), scored))
        targets = tf.boolean_mask(tf.cast(batch["targets"], tf.int32), scored)
        total = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits))
        losses = {"training": self._normalized(batch, total, weights), **losses}
        return Assessment(losses, logits, targets, tf.math.count_nonzero(scored, 1, dtype=tf.int32))

    def start_decoding(self, inputs: tf.Tensor | None, rows: tf.Tensor) -> tuple[Any, Any]:
        """Returns the context and the cache: nests of tensors with `rows` rows, one per sentence.

        Search keeps one row of the context for each sentence, and one row of the cache for each
        beam. An axis of the cache that starts empty may grow.
        """
        if inputs is None or self.reads_prefix:
            return {}, {}
        if self.autoregressive:
            return {"inputs": inputs}, {}
        no_targets = tf.zeros_like(inputs[:, :1] if self.classifies else inputs)
        return {"logits": self.logits({"inputs": inputs, "targets": no_targets})}, {}

    def decode_step(
        self, ids: tf.Tensor, start: tf.Tensor, context: Any, cache: Any
    ) -> tuple[tf.Tensor, Any]:
        """The logits of what follows `ids`, [beams, vocabulary], and the new cache.

        The cache covers the positions before `start`. This version keeps none and runs the whole
        body again: slow, but right for any model, and the oracle for faster ones.
        """

        def for_each_beam(x: tf.Tensor) -> tf.Tensor:
            return tf.repeat(x, tf.shape(ids)[0] // tf.shape(x)[0], axis=0)

        if not self.autoregressive:
            return for_each_beam(context["logits"][:, tf.shape(ids)[1]]), cache
        batch = {name: for_each_beam(value) for name, value in context.items()}
        targets = tf.pad(ids, [[0, 0], [0, 1]])
        layout = Segments.of_mask(tf.ones_like(targets, tf.bool))
        features = self.embed_inputs(batch) | self._embed_targets(targets, layout)
        return self.head.logits(self._run_body(features)[0][:, -1]), cache

    def embed_inputs(self, batch: Tensors) -> dict[str, tf.Tensor]:
        if not self.spec.has_inputs or self.reads_prefix:
            return {}
        ids = tf.cast(batch["inputs"], tf.int32)
        layout = self._layout(batch, "inputs", tf.not_equal(ids, 0))
        embedded = self.embeddings["inputs"](ids, self.compute_dtype)
        return {"inputs_raw": ids, **_described("inputs", embedded, layout)}

    def embed_undecoded(self, ids: tf.Tensor, start: tf.Tensor) -> tf.Tensor:
        """The shifted targets from position `start` on, for a cached `decode_step`."""
        previous = tf.pad(ids, [[0, 0], [1, 0]], constant_values=self.hparams.start_id)[:, start:]
        if self.spec.has_inputs and not self.prepend_mode:  # No prompt, so one at a time.
            previous = tf.ensure_shape(previous, [None, 1])
        return self.embeddings["targets"](previous, self.compute_dtype)

    def _embed_targets(self, ids: tf.Tensor, layout: Segments) -> dict[str, tf.Tensor]:
        if self.classifies:
            nothing = tf.zeros([tf.shape(ids)[0], 1, self.hparams.hidden_size], self.compute_dtype)
            return _described("targets", nothing, layout)
        # Each example starts afresh, not from its neighbour's last token. Id 0 is a zero vector.
        previous = tf.where(layout.positions > 0, sequences.shifted(ids, -1), self.hparams.start_id)
        embedded = self.embeddings["targets"](previous, self.compute_dtype)
        return _described("targets", embedded, layout)

    def _states(self, batch: Tensors) -> tuple[tf.Tensor, Losses]:
        """A state for each of `_decoder_targets`, and the body's own losses."""
        features, targets = self.embed_inputs(batch), self._decoder_targets(batch)
        if self.reads_targets:
            mask = tf.sequence_mask(sequences.lengths(targets), tf.shape(targets)[1])
            layout = self._layout(batch, "targets", mask | self.classifies)
            features |= self._embed_targets(targets, layout)
        states, losses = self._run_body(features)
        if self.autoregressive:
            return states, losses
        mask = tf.cast(features["inputs_mask"][:, : tf.shape(states)[1], None], states.dtype)
        if self.classifies:
            count = tf.maximum(tf.reduce_sum(mask, 1, keepdims=True), 1)
            return tf.reduce_sum(states * (mask / count), 1, keepdims=True), losses
        return sequences.with_length(states * mask, tf.shape(targets)[1]), losses

    def _run_body(self, features: Tensors) -> tuple[tf.Tensor, Losses]:
        output = self(features, training=randomness.is_training())
        states, losses = output if isinstance(output, tuple | list) else (output, {})
        if self.classifies and states.shape.rank == 2:
            states = states[:, None]
        if states.shape.rank != 3 or states.shape[-1] != self.hparams.hidden_size:
            raise UserError(
                f"The body of {type(self).__name__} returned the shape {states.shape}. "
                f"It must be [batch, length, hidden_size={self.hparams.hidden_size}]."
            )
        for name, loss in losses.items():
            if not isinstance(loss, tuple | list) or name == "training":
                raise UserError(
                    f"The body of {type(self).__name__} returned the loss {name!r}. Each further "
                    "loss must be a pair (sum, weight), under a name other than 'training'."
                )
        return states, {name: (_real(s), _real(w)) for name, (s, w) in losses.items()}

    def _layout(self, batch: Tensors, name: str, mask: tf.Tensor) -> Segments:
        if f"{name}_segmentation" not in batch:
            layout = Segments.of_mask(mask)
        elif self.supports_packing:
            layout = Segments(*(tf.cast(x, tf.int32) for x in segments_of(batch, name)))
        else:
            raise UserError(
                f"The model {type(self).__name__} cannot keep packed examples apart with these "
                "hparams. Use a problem without packed_length."
            )
        if "example_weight" not in batch:
            return layout
        is_real = tf.cast(batch["example_weight"] > 0, tf.int32)[:, None]
        return layout._replace(segments=layout.segments * is_real)

    def _decoder_targets(self, batch: Tensors) -> tf.Tensor:
        targets = tf.cast(batch["targets"], tf.int32)
        if self.prepend_mode:
            return prepending.prepended(
                tf.cast(batch["inputs"], tf.int32), targets, self.prepend_mode
            )
        return targets

    def _targets_part(self, batch: Tensors, states: tf.Tensor) -> tf.Tensor:
        if self.prepend_mode:
            return prepending.targets_part(
                states, batch["inputs"], batch["targets"], self.prepend_mode
            )
        return states

    def _target_weights(self, batch: Tensors, targets: tf.Tensor) -> tf.Tensor:
        weights = _real(tf.not_equal(targets, 0) | self.classifies)
        return weights * batch["example_weight"][:, None] if "example_weight" in batch else weights

    def _normalized(
        self, batch: Tensors, total: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        if checks.choice(self.hparams, "loss_normalization", "tokens", "sentences") == "sentences":
            if "targets_position" in batch:
                weights *= _real(tf.equal(batch["targets_position"], 0))
            else:
                weights = tf.reduce_max(weights, 1)
        return total * self.spec.loss_multiplier, tf.reduce_sum(weights)

    def _has_one_vocabulary(self) -> bool:
        features = self.spec.features
        return self.spec.has_inputs and (
            features["inputs"].vocab_size == features["targets"].vocab_size
        )

    def _make_ends(self) -> tuple[dict[str, Symbols], Symbols | Labels]:
        hparams, size = self.hparams, self.hparams.hidden_size
        scale = size**0.5 if hparams.multiply_embedding_mode == "sqrt_depth" else 1.0
        ties_head = hparams.shared_embedding_and_softmax_weights
        shares = ties_head or hparams.shared_embedding
        shared: dict[int, Symbols] = {}

        def vocab_size(name: str) -> int:
            if not (exact := self.spec.features[name].vocab_size):
                raise UserError(f"The problem gives no vocabulary size for its {name}.")
            return exact + -exact % hparams.vocab_divisor

        def table(name: str, share: bool) -> Symbols:
            if share and vocab_size(name) in shared:
                return shared[vocab_size(name)]
            new = Symbols(vocab_size(name), size, scale, hparams.symbol_dropout)
            return shared.setdefault(vocab_size(name), new) if share else new

        embedded = ["inputs"] * (self.spec.has_inputs and not self.reads_prefix) + [
            "targets"
        ] * self.autoregressive
        embeddings = {name: table(name, shares) for name in embedded}
        if self.classifies or self.tags:
            return embeddings, (Tags if self.tags else Labels)(vocab_size("targets"), size)
        return embeddings, table("targets", ties_head)


def create_model(name: str, hparams: HParams, spec: TaskSpec, seed: int = 0) -> Any:
    """The registered model with all its weights, drawn from `seed`."""
    model_class = registry.model(name)
    if not (isinstance(model_class, type) and issubclass(model_class, Network)):
        raise UserError(f"The model {name!r} must be a subclass of t2t_lite.models.base.Model.")
    dtype = checks.choice(hparams, "activation_dtype", "float32", "bfloat16", "float16")
    outer_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(dtype if dtype == "float32" else f"mixed_{dtype}")
    try:
        with initializers.drawing_from(seed, hparams.initializer, hparams.initializer_gain):
            model = model_class(hparams, spec)
            model.finish_building()
    finally:
        keras.config.set_dtype_policy(outer_policy)
    return model


def _real(x: Any) -> tf.Tensor:
    return tf.cast(x, tf.float32)


def _described(name: str, embedded: tf.Tensor, layout: Segments) -> dict[str, tf.Tensor]:
    return {
        name: embedded,
        f"{name}_mask": layout.mask,
        f"{name}_segmentation": layout.segments,
        f"{name}_position": layout.positions,
    }
