"""pix2pix (Isola et al., 2017): its name and hparams sets."""

from t2t_lite.layers.common_hparams import basic_params1
from t2t_lite.models.catalog import Sets, changed, lazy_networks
from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams

__getattr__ = lazy_networks(
    "t2t_lite.models.networks.pix2pix",
    Pix2pix="A U-Net and a discriminator of patches, from one picture to another.",
)
_sets = Sets(globals())


@registry.register_hparams
def pix2pix_base() -> HParams:
    """The paper's widths and losses."""
    return changed(
        basic_params1(),
        hidden_size=64,
        num_hidden_layers=8,  # Each halves the picture; a small picture gets fewer.
        discriminator_size=64,
        l1_weight=100.0,
        adversarial_weight=1.0,
        dropout=0.5,
        initializer="xavier",
        weight_decay=0.0,
        clip_grad_norm=0.0,
        batch_size=2,
        optimizer_adam_beta1=0.5,
        optimizer_adam_beta2=0.999,
        learning_rate_schedule="constant*linear_to_end",
        learning_rate_constant=2e-4,
    )


_NARROW = {"hidden_size": 16, "num_hidden_layers": 6, "discriminator_size": 8}
_sets.vary("pix2pix_base", pix2pix_small=_NARROW | {"learning_rate_constant": 5e-4})
