"""What the trainer asks of any model: its weights, its losses, and an evaluation pass."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from t2t_lite.layers import common_hparams, randomness
from t2t_lite.layers.base import named_weights
from t2t_lite.models import checks
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType, TaskSpec
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.tf_import import keras, tf

Tensors = Mapping[str, tf.Tensor]
Losses = dict[str, tuple[tf.Tensor, tf.Tensor]]
"""Each loss as (sum, weight), to be divided once over all micro-batches and replicas."""

_MODELS_FOR = {
    (ModalityType.IMAGE, ModalityType.CLASS_LABEL): "basic_fc_relu, resnet or shake_shake",
    (ModalityType.IMAGE, ModalityType.IMAGE): "pix2pix",
    (ModalityType.REAL, ModalityType.CLASS_LABEL): "basic_fc_relu",
    (ModalityType.SYMBOL, ModalityType.CLASS_LABEL): "transformer_encoder",
    (ModalityType.SYMBOL, ModalityType.SYMBOL): "transformer",
    (ModalityType.SYMBOL, ModalityType.TAG): "transformer_encoder",
    (ModalityType.VIDEO, ModalityType.VIDEO): "next_frame_basic_deterministic",
}


class Assessment(NamedTuple):
    """An evaluation of ids. It holds the scored positions alone, row after row."""

    losses: Losses
    logits: tf.Tensor  # [positions, vocabulary]
    targets: tf.Tensor  # [positions]
    counts: tf.Tensor  # [batch]: how many of the positions each row has


class Measurement(NamedTuple):
    """An evaluation of anything else. A split's result is the mean over its examples."""

    losses: Losses
    values: dict[str, tf.Tensor]  # Each metric's, [batch]


class Network(keras.layers.Layer):
    """A Keras layer. It holds no optimizer, device or search logic."""

    modalities: Mapping[str, tuple[ModalityType, ...]] = {}
    """The kinds of inputs and of targets that it takes."""
    supports_packing = False
    """Whether it keeps apart the examples that share a row."""
    jit_compile = False
    """Whether XLA makes its training step faster."""
    classifies = False
    autoregressive = False

    def __init__(self, hparams: HParams, spec: TaskSpec) -> None:
        super().__init__()
        checks.refuse_unsupported(hparams, common_hparams.UNSUPPORTED)
        checks.check_ranges(hparams)
        self._check_modalities(spec)
        self.hparams, self.spec = hparams, spec
        self.built = True

    def finish_building(self) -> None:
        """Makes any weights that appear only on the first call."""

    def named_weights(self) -> dict[str, keras.Variable]:
        return named_weights(self)

    def vocabulary_layers(self) -> list[tuple[str, keras.layers.Layer]]:
        """The layers whose weights mean nothing under another vocabulary, with their features."""
        return []

    def compute_losses(
        self, batch: Tensors, training: bool, seed: tf.Tensor | None = None
    ) -> Losses:
        """`seed`, two integers, fixes the dropout of a training pass."""
        if training and seed is None:
            seed = tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32)
        with randomness.seeded(seed if training else None):
            return self.losses_of(batch)

    def losses_of(self, batch: Tensors) -> Losses:
        raise NotImplementedError

    def assess(self, batch: Tensors) -> Assessment | Measurement:
        """One evaluation pass."""
        raise NotImplementedError

    def _check_modalities(self, spec: TaskSpec) -> None:
        if "targets" not in spec.features:
            raise UserError(
                "The problem has no feature named 'targets', so there is nothing to learn."
            )
        kinds: Any = tuple(
            getattr(spec.features.get(name), "modality", None) for name in ("inputs", "targets")
        )
        for name, allowed in self.modalities.items():
            if name in spec.features and spec.features[name].modality not in allowed:
                fitting = _MODELS_FOR.get(kinds)
                raise UserError(
                    f"The problem's {name} have the modality {spec.features[name].modality}, and "
                    f"the model {type(self).__name__} takes {' or '.join(allowed)}. "
                    + (f"Use --model={fitting}." if fitting else "No built-in model takes these.")
                )
        if not spec.has_inputs and kinds[1] != ModalityType.SYMBOL:
            raise UserError(f"The problem has targets of the modality {kinds[1]}, but no inputs.")


def example_weights(batch: Tensors) -> tf.Tensor:
    """[batch]: 0 for the rows that only fill a shape."""
    return batch.get("example_weight", tf.ones(tf.shape(batch["targets"])[:1]))


def mean_loss(values: tf.Tensor, batch: Tensors) -> tuple[tf.Tensor, tf.Tensor]:
    """A loss from one value for each example."""
    weights = example_weights(batch)
    return tf.reduce_sum(tf.cast(values, tf.float32) * weights), tf.reduce_sum(weights)
