"""Shake-Shake (Gastaldi, 2017): its name and hparams sets."""

from t2t_lite.layers.common_hparams import basic_params1
from t2t_lite.models.catalog import Sets, changed, lazy_networks
from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams

__getattr__ = lazy_networks(
    "t2t_lite.models.networks.image_classifiers",
    ShakeShake="A residual network whose branches are mixed at random, for labelling pictures.",
)
_sets = Sets(globals())


@registry.register_hparams
def shakeshake_small() -> HParams:
    """26 layers from a width of 32, for a long run on CIFAR-10."""
    return changed(
        basic_params1(),
        hidden_size=32,
        num_hidden_layers=26,
        shake_shake_num_branches=2,
        shake_shake_concat=0,
        initializer="uniform_unit_scaling",
        initializer_gain=1.0,
        dropout=0,
        layer_prepostprocess_dropout=0.0,
        label_smoothing=0.0,
        weight_decay=1e-4,
        clip_grad_norm=0.0,
        batch_size=128,
        optimizer="Momentum",
        learning_rate=0.2,
        learning_rate_decay_scheme="cosine",
        learning_rate_cosine_cycle_steps=700_000,
    )


_sets.vary(
    "shakeshake_small",
    shakeshake_big={"hidden_size": 96},
    shake_shake_quick={
        "optimizer": "adam",
        "learning_rate": 0.5,
        "learning_rate_cosine_cycle_steps": 1000,
        "batch_size": 100,
    },
)
