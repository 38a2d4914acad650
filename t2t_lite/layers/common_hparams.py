"""The hparams that every model shares, and ranges to search them over."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparam import HParams

EXTENSIONS: dict[str, Any] = {
    "loss_normalization": "tokens",  # or "sentences"
    "class_weights": "",  # In the training loss: "balanced", "[1,5]" or "ham:1,spam:5".
    "mixture_rates": "",  # Each task's share of the examples: "de:2,fr:1", or "2,1" in order.
    "mixture_temperature": 1.0,  # Else a share is the task's size to the power of 1 / this.
    "loss_chunk_size": 0,  # Positions whose logits exist at once in training; 0 for all.
    "recompute_activations": False,
    "curriculum_start_length": 0,  # 0 turns the length curriculum off.
    "curriculum_steps": 0,
    "all_lengths_in_each_step": False,  # Else a step's examples are all of one length bucket.
    "gate_cutoff": 1.2,  # The Neural GPU's gates are cutoff * sigmoid, centred and clipped.
    "saturation_cost_weight": 0.0,
    "saturation_limit": 0.9,
    "steps_per_symbol": 1.0,  # The Neural GPU's steps are its input's length times this.
    "bias_noise": 0.0,  # In training, the spread of what each example adds to its biases.
    "spare_steps": 0,  # In training, the Neural GPU takes up to so many more steps, at random.
    "second_row_after_id": 0,  # The Neural GPU lays what follows this id under the start.
    "truncate_backprop_steps": 0,  # Decoder steps that an LSTM's gradient flows through; 0 for all.
    "max_position_offset": 0,  # In training, a row's sinusoid positions start anywhere below it.
    "max_position_stride": 1.0,  # In training, they are also from 1 to this far apart.
    "start_id": 0,  # What a decoder reads before its first target; 0 is a zero vector.
    "decoder_prompt": "",  # Ids that the Transformer reads before that, with spaces between.
    "language": "en",  # What the word `language` stands for there.
    "language_ids": "",  # Each language, and then its id.
    "banned_ids": "",  # A search never writes these.
    "attention_bias": False,  # Whether the Transformer's attention projections have biases.
    "ffn_activation": "relu",  # or "gelu", "gelu_tanh", "silu"
    "ffn_gated": False,  # Whether the activation is a gate on a second projection.
    "ffn_bias": True,
    "num_key_heads": 0,  # Fewer than num_heads makes heads share keys and values; 0 for all.
    "scale_queries": True,  # Whether attention divides by the root of a head's depth.
    "scale_decoder_states": False,  # Whether they are divided by the root of hidden_size.
    "rotary_base": 10000.0,  # With pos=rotary, about the longest wave over 2 pi.
    "rotary_stretch": 1.0,  # Lengthens those waves, for longer texts than in pretraining.
    "rotary_stretch_from": 0.0,  # Shorter waves than this stay; with 0, none does.
    "rotary_stretch_to": 0.0,  # Longer waves than this are stretched in full.
    "distance_buckets": 32,  # With pos=buckets, how many distances are told apart.
    "distance_buckets_reach": 128,  # All further ones share a bucket.
    "embedding_norm": False,  # Whether the Transformer normalizes its embedded inputs.
    "segment_embedding": False,  # Whether a vector marks the ids after the first text of a pair.
    "pooling": "mean",  # What an encoder's one answer reads: its positions' "mean", or the "first".
    "upsampling": "subpixel",  # In pix2pix; or "transposed", "nearest".
    "label_threshold": 0.5,  # Of several labels, those at least this probable are predicted.
    "patch_size": 0,  # The side of a picture's patches for a sequence model; 0 for an eighth of it.
    "max_positions": 0,  # How many positions pos=emb learns, as a hard limit; 0 for max_length.
    "max_input_positions": 0,  # The same for the encoder alone; 0 for max_positions.
    "picture_size": 0,  # A classifier first brings pictures to this side; 0 leaves them.
    "pixel_means": [0.5],  # With pixel_scale=standardized: of each channel, from 0 to 1.
    "pixel_spreads": [0.5],
    "centred_pooling": False,  # Whether ResNet pads both sides alike before its pooling.
    "audio_bottom": "halving",  # or "whisper"
    "audio_subsampling": 4,  # How many frames of a sound make one position.
    "spec_augment_frequency_masks": 0,
    "spec_augment_frequency_share": 0.2,  # The most that one mask hides.
    "spec_augment_time_masks": 0,
    "spec_augment_time_share": 0.05,
    # From a recording to its frames. None leaves a setting to the problem and its modality.
    **dict.fromkeys(["audio_sample_rate", "audio_frame_length", "audio_frame_step"]),
    **dict.fromkeys(["audio_num_mel_bins", "audio_lower_edge_hertz", "audio_upper_edge_hertz"]),
    **dict.fromkeys(["audio_preemphasis", "audio_dither", "audio_add_delta_deltas"]),
    **dict.fromkeys(["audio_normalization", "num_zeropad_frames", "audio_length_unit"]),
    **dict.fromkeys(["audio_keep_example_waveforms", "audio_preproc_in_bottom"]),
    "audio_least_frames": None,
    # Where our networks differ from T2T's. Its checkpoints bring the other value with them.
    "pixel_scale": "signed",  # For a classifier, from -1 to 1; or "bytes", and others.
    "centred_strides": False,  # Whether ResNet pads both sides alike before a stride.
    "project_one_head": True,  # Whether a single head's output is brought to the LSTM's size.
    "reversed_states": False,  # Whether lstm_encoder's states stay in the order of reading.
}
"""Keys that T2T lacks. Each default but the last four gives T2T's result."""

UNSUPPORTED: dict[str, Any] = {
    "area_key_mode": "none",
    "area_value_mode": "none",
    "max_area_height": 1,
    "max_area_width": 1,
    "memory_height": 1,
    "num_area_layers": 0,
    "multiproblem_reweight_label_loss": False,
    "pretrained_model_dir": "",
    "scheduled_sampling_prob": 0.0,
    "split_targets_chunk_length": 0,
    "warm_start_from_second": "",
    "weight_dtype": "float32",
    "bottom": {},
    "top": {},
    "loss": {},
    "name": {},
    "weights_fn": {},
}
"""T2T's keys for features that we lack, with the value that leaves each off. Others are errors."""

LEFTOVERS: dict[str, Any] = {
    "compress_steps": 0,
    "daisy_chain_variables": True,
    "factored_logits": False,
    "force_full_predict": False,
    "mlperf_mode": False,
    "moe_hidden_sizes": "2048",
    "moe_k": 2,
    "moe_loss_coef": 0.01,
    "moe_num_experts": 64,
    "no_data_parallelism": False,
    "pad_batch": False,
    "scheduled_sampling_gold_mixin_prob": 0.5,
    "scheduled_sampling_method": "parallel",
    "scheduled_sampling_num_passes": 1,
    "scheduled_sampling_warmup_schedule": "exp",
    "scheduled_sampling_warmup_steps": 50000,
    "split_targets_max_chunks": 100,
    "split_targets_strided_training": False,
    "summarize_grads": False,
    "summarize_vars": False,
    "tpu_enable_host_call": False,
    "use_custom_ops": True,
}
"""T2T's keys that change no result here. They exist so that old sets can assign to them."""

_BATCHES = {
    "batch_size": 4096,  # Tokens for sequences, examples for features of a fixed size.
    "batch_shuffle_size": 512,
    "use_fixed_batch_size": False,
    "min_length": 0,
    "max_length": 0,
    "min_length_bucket": 8,
    "length_bucket_step": 1.1,
    "max_input_seq_length": 0,
    "max_target_seq_length": 0,
    "split_to_length": 0,
    "pack_dataset": False,
    "prepend_mode": "none",
    "eval_drop_long_sequences": False,
    "eval_run_autoregressive": False,
    "video_num_input_frames": 1,
    "video_num_target_frames": 1,
}

_MULTIPROBLEM = {
    "multiproblem_fixed_train_length": -1,
    "multiproblem_label_weight": 0.5,
    "multiproblem_max_input_length": -1,
    "multiproblem_max_target_length": -1,
    "multiproblem_mixing_schedule": "constant",
    "multiproblem_per_task_threshold": "",
    "multiproblem_schedule_max_examples": 1e7,
    "multiproblem_schedule_threshold": 0.5,
    "multiproblem_target_eval_only": False,
    "multiproblem_vocab_size": -1,
}

_NETWORK = {
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "kernel_height": 3,
    "kernel_width": 1,
    "initializer": "orthogonal",
    "initializer_gain": 1.5,
    "norm_type": "layer",
    "norm_epsilon": 1e-6,
    "layer_preprocess_sequence": "none",  # Letters: a(dd), n(ormalize), d(ropout).
    "layer_postprocess_sequence": "dan",
    "max_relative_position": 0,
    "add_relative_to_values": False,
    "heads_share_relative_embedding": False,
    "multiply_embedding_mode": "sqrt_depth",
    "shared_embedding": False,
    "shared_embedding_and_softmax_weights": False,
    "vocab_divisor": 1,
    "sampling_method": "argmax",
    "sampling_temp": 1.0,
    "sampling_keep_top_k": -1,
}

_REGULARIZATION = {
    "dropout": 0.2,
    "symbol_dropout": 0.0,
    "layer_prepostprocess_dropout": 0.1,
    "layer_prepostprocess_dropout_broadcast_dims": "",
    "label_smoothing": 0.1,
    "weight_decay": 1e-6,
    "weight_noise": 0.0,
    "grad_noise_scale": 0.0,
    "clip_grad_norm": 2.0,
}

_OPTIMIZER = {
    "optimizer": "adam",
    "optimizer_adam_beta1": 0.85,
    "optimizer_adam_beta2": 0.997,
    "optimizer_adam_epsilon": 1e-6,
    "optimizer_adafactor_beta1": 0.0,
    "optimizer_adafactor_beta2": 0.999,
    "optimizer_adafactor_clipping_threshold": 1.0,
    "optimizer_adafactor_decay_type": "pow",
    "optimizer_adafactor_factored": True,
    "optimizer_adafactor_memory_exponent": 0.8,
    "optimizer_adafactor_multiply_by_parameter_scale": True,
    "symbol_modality_num_shards": 1,  # Adafactor scales each shard of an embedding by itself.
    "optimizer_momentum_momentum": 0.9,
    "optimizer_momentum_nesterov": False,
    "optimizer_multistep_accumulate_steps": 0,
    "optimizer_zero_grads": False,
    "activation_dtype": "float32",
    "gpu_automatic_mixed_precision": False,
    "mixed_precision_optimizer_init_loss_scale": 2**15,
    "mixed_precision_optimizer_loss_scaler": "exponential",
}

_LEARNING_RATE = {
    "learning_rate_schedule": "legacy",
    "learning_rate": 0.1,
    "learning_rate_constant": 1.0,
    "learning_rate_warmup_steps": 100,
    "learning_rate_decay_scheme": "none",
    "learning_rate_decay_rate": 1.0,
    "learning_rate_decay_steps": 5000,
    "learning_rate_decay_staircase": False,
    "learning_rate_cosine_cycle_steps": 250000,
    "learning_rate_minimum": None,
}


@registry.register_hparams("basic_1")
def basic_params1() -> HParams:
    """The defaults that every other set starts from."""
    groups = _BATCHES | _MULTIPROBLEM | _NETWORK | _REGULARIZATION | _OPTIMIZER | _LEARNING_RATE
    return HParams(**groups, **EXTENSIONS, **UNSUPPORTED, **LEFTOVERS).copy()


@dataclasses.dataclass(frozen=True)
class Range:
    """The values to try for one hparam: `choices`, or else `low` to `high` as `kind`."""

    choices: tuple[Any, ...] = ()
    kind: type = float
    low: float = 0.0
    high: float = 0.0
    scale: int | None = None


class RangedHParams:
    """A search space, filled in by a function under `@registry.register_ranged_hparams`."""

    LINEAR_SCALE = 1
    LOG_SCALE = 2
    REVERSE_LOG_SCALE = 3

    def __init__(self) -> None:
        self.ranges: dict[str, Range] = {}

    def set_categorical(self, name: str, categories: Sequence[Any], length: None = None) -> None:
        if not categories:
            raise UserError(f"The range of {name!r} has no values to try.")
        self._set(name, Range(choices=tuple(categories)), length)

    def set_discrete(
        self, name: str, feasible_points: Sequence[Any], scale: Any = None, length: None = None
    ) -> None:
        self.set_categorical(name, feasible_points, length)

    def set_float(
        self, name: str, min_val: float, max_val: float, scale: Any = None, length: None = None
    ) -> None:
        self._set(name, Range(kind=float, low=min_val, high=max_val, scale=scale), length)

    def set_int(
        self, name: str, min_val: int, max_val: int, scale: Any = None, length: None = None
    ) -> None:
        self._set(name, Range(kind=int, low=min_val, high=max_val, scale=scale), length)

    def fix_select_params(self, hparams: HParams) -> None:
        """Takes out of the search every name that `hparams` sets."""
        self.ranges = {name: r for name, r in self.ranges.items() if name not in hparams}

    def _set(self, name: str, values: Range, length: int | None) -> None:
        if length is not None:
            raise UserError(f"The range of {name!r} has a length, but lists cannot be searched.")
        if values.low > values.high:
            raise UserError(f"The range of {name!r} starts above its end. Swap the two.")
        self.ranges[name] = values
