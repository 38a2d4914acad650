"""The Neural GPU (Kaiser and Sutskever, 2015): its names and hparams sets."""

from t2t_lite.layers.common_hparams import basic_params1
from t2t_lite.models.catalog import changed, lazy_networks
from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams

__getattr__ = lazy_networks(
    "t2t_lite.models.networks.neural_gpu",
    NeuralGPU="Convolutional GRUs that learn algorithms and apply them to longer inputs.",
    DiagonalNeuralGPU="The Neural GPU with diagonal gates (Freivalds and Liepins, 2017).",
)


@registry.register_hparams
def neural_gpu() -> HParams:
    """One convolutional GRU of width 256."""
    return changed(
        basic_params1(),
        hidden_size=256,
        num_hidden_layers=1,
        initializer_gain=1.0,
        dropout=0.1,
        label_smoothing=0.0,
        weight_decay=0.0,
        clip_grad_norm=10.0,
        batch_size=1024,
        learning_rate=0.02,
        learning_rate_decay_scheme="exp",
        learning_rate_warmup_steps=3000,
        daisy_chain_variables=False,
    )


@registry.register_hparams
def neural_gpu_arithmetic() -> HParams:
    """For diagonal_neural_gpu: adds aligned binary numbers, far longer ones than in training."""
    return changed(
        neural_gpu(),
        hidden_size=24,
        second_row_after_id=4,  # The operator of the binary problems.
        batch_size=768,
        initializer="uniform_unit_scaling",
        dropout=0.1,
        saturation_cost_weight=0.02,
        clip_grad_norm=1.0,
        optimizer_adam_beta1=0.9,
        optimizer_adam_beta2=0.99,
        optimizer_adam_epsilon=1e-8,
        learning_rate_schedule="constant*linear_warmup*linear_to_end",
        learning_rate_constant=0.008,
        learning_rate_warmup_steps=50,
        curriculum_start_length=10,
        curriculum_steps=1000,
    )


@registry.register_hparams
def neural_gpu_multiplication() -> HParams:
    """For diagonal_neural_gpu: Freivalds and Liepins's training, for binary multiplication."""
    return changed(
        neural_gpu_arithmetic(),
        second_row_after_id=0,
        hidden_size=96,
        batch_size=2048,
        multiply_embedding_mode="none",
        saturation_cost_weight=0.07,  # At 0.001, it does not find the algorithm.
        spare_steps=3,
        all_lengths_in_each_step=True,
        curriculum_start_length=0,
        curriculum_steps=0,
        optimizer="clipped_adamax",
        optimizer_adam_beta2=0.997,
        clip_grad_norm=0.0,
        grad_noise_scale=1e-6,
        learning_rate_constant=0.006,
    )


@registry.register_hparams
def neural_gpu_side_by_side() -> HParams:
    """The same for addition as it is written, with noise and time enough to move bit by bit."""
    return changed(
        neural_gpu_multiplication(),
        bias_noise=0.3,
        steps_per_symbol=1.75,
        spare_steps=4,
        saturation_cost_weight=0.05,
        learning_rate_schedule="constant*linear_warmup",  # It learns suddenly, at no set step.
        learning_rate_constant=0.005,
    )
