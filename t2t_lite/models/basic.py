"""A few dense layers: the simplest classifier of pictures or of vectors."""

from t2t_lite.layers.common_hparams import basic_params1
from t2t_lite.models.catalog import changed, lazy_networks
from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams

__getattr__ = lazy_networks(
    "t2t_lite.models.networks.image_classifiers",
    BasicFcRelu="Dense layers over all of an input's numbers, for labels.",
)


@registry.register_hparams
def basic_fc_small() -> HParams:
    """Two layers of width 256."""
    return changed(
        basic_params1(),
        hidden_size=256,
        num_hidden_layers=2,
        batch_size=128,
        dropout=0.0,
        weight_decay=0.0,
        initializer="uniform_unit_scaling",
        initializer_gain=1.0,
    )
