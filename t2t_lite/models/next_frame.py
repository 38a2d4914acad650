"""A deterministic world model (after Kaiser et al., 2019): its name and hparams set."""

from t2t_lite.layers.common_hparams import basic_params1
from t2t_lite.models.catalog import changed, lazy_networks
from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams

__getattr__ = lazy_networks(
    "t2t_lite.models.networks.next_frame",
    NextFrameBasicDeterministic="The next frame and reward, from past frames and actions.",
)


@registry.register_hparams
def next_frame_basic_deterministic() -> HParams:
    """Four frames in, one out; small enough to learn Pong on a CPU."""
    return changed(
        basic_params1(),
        video_num_input_frames=4,
        hidden_size=24,
        num_hidden_layers=2,
        dropout=0.0,
        initializer="uniform_unit_scaling",
        initializer_gain=1.5,
        weight_decay=0.0,
        clip_grad_norm=100.0,
        batch_size=8,
        learning_rate_schedule="constant*linear_warmup*linear_to_end",
        learning_rate_constant=0.004,
    )
