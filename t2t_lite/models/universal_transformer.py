"""The Universal Transformer (Dehghani et al., 2018): its names and hparams sets."""

from t2t_lite.models import transformer
from t2t_lite.models.catalog import Sets, changed, lazy_networks
from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams

__getattr__ = lazy_networks(
    "t2t_lite.models.networks.universal_transformer",
    UniversalTransformer="A Transformer that repeats one layer, for a fixed or a learned depth.",
    UniversalTransformerEncoder="The Universal Transformer's encoder alone, for classification.",
)
_sets = Sets(globals())

UNSUPPORTED = {"add_sru": False, "ffn_layer": "dense_relu_dense", "gate_ffn_layer": "dense"}
"""As `common_hparams.UNSUPPORTED`, for this family."""


def update_hparams_for_universal_transformer(hparams: HParams) -> HParams:
    """Turns a Transformer set into a Universal Transformer set, in place."""
    return changed(
        hparams,
        recurrence_type="basic",  # or act, highway, skip, dwa, gru, lstm
        num_rec_steps=hparams.num_hidden_layers,
        num_inrecurrence_layers=1,
        transformer_ffn_type="fc",  # or sepconv
        mix_with_transformer=None,  # before_ut, after_ut or both, with a comma
        num_mixedin_layers=2,
        # Positions are added at every step instead of once.
        pos=None,
        add_position_timing_signal=True,
        position_start_index=None,  # or random, step
        add_step_timing_signal=True,
        step_timing_signal_type="learned",  # or sinusoid
        add_or_concat_timing_signal="add",
        act_type="basic",  # or global
        act_max_steps=2 * hparams.num_hidden_layers,
        act_epsilon=0.01,
        act_halting_bias_init=1.0,
        act_loss_weight=0.01,
        transform_bias_init=-1.0,
        couple_carry_transform_gates=True,
        depth_embedding=True,
        dwa_elements=True,
        lstm_forget_bias=1.0,
        use_memory_as_final_state=False,
        add_ffn_unit_to_the_transition_function=False,
        daisy_chain_variables=False,
        **UNSUPPORTED,
    )


@registry.register_hparams
def universal_transformer_small() -> HParams:
    """One layer of width 512, repeated 6 times."""
    return update_hparams_for_universal_transformer(transformer.transformer_base())


@registry.register_hparams
def universal_transformer_tiny() -> HParams:
    """One layer of width 128, repeated 8 times."""
    hparams = update_hparams_for_universal_transformer(transformer.transformer_tiny())
    return changed(hparams, num_rec_steps=8)


@registry.register_hparams
def universal_transformer_base() -> HParams:
    """One layer of width 1024, repeated 6 times: as many weights as transformer_base."""
    hparams = update_hparams_for_universal_transformer(transformer.transformer_big())
    return changed(hparams, batch_size=4096)


_SEPCONV = {"transformer_ffn_type": "sepconv"}
_GRU = {"recurrence_type": "gru", "add_step_timing_signal": False}
_LSTM = {"recurrence_type": "lstm", "add_step_timing_signal": False}

_sets.vary(
    "universal_transformer_tiny",
    universal_transformer_sepconv_tiny=_SEPCONV,
    universal_transformer_position_random_timing_tiny={"position_start_index": "random"},
    universal_transformer_position_step_timing_tiny={"position_start_index": "step"},
    universal_transformer_step_sinusoid_timing_tiny={"step_timing_signal_type": "sinusoid"},
)
_sets.vary(
    "universal_transformer_small",
    universal_transformer_tall={"num_rec_steps": 16},
    universal_transformer_teeny={
        "hidden_size": 128,
        "filter_size": 128,
        "num_heads": 2,
        "num_rec_steps": 10,
    },
)
_sets.vary(
    "universal_transformer_base",
    universal_transformer_big={"hidden_size": 2048, "filter_size": 8192},
    universal_transformer_highway_base={"recurrence_type": "highway"},
    universal_transformer_skip_base={"recurrence_type": "skip"},
    universal_transformer_dwa_base={"recurrence_type": "dwa"},
    universal_transformer_gru_base=_GRU,
    universal_transformer_lstm_base=_LSTM,
    universal_transformer_sepconv_base=_SEPCONV,
    universal_transformer_mix_before_ut_base={"mix_with_transformer": "before_ut"},
    universal_transformer_mix_after_ut_base={"mix_with_transformer": "after_ut"},
)
_sets.vary("universal_transformer_tall", universal_transformer_lstm_tall=_LSTM)
_sets.vary("universal_transformer_big", universal_transformer_sepconv_big=_SEPCONV)

# Adaptive computation time.
for _name in (
    "universal_transformer_tiny",
    "universal_transformer_small",
    "universal_transformer_base",
    "universal_transformer_sepconv_tiny",
    "universal_transformer_mix_before_ut_base",
    "universal_transformer_mix_after_ut_base",
    "universal_transformer_position_random_timing_tiny",
):
    _sets.vary(_name, **{f"adaptive_{_name}": {"recurrence_type": "act"}})
_sets.vary(
    "adaptive_universal_transformer_tiny",
    adaptive_universal_transformer_concat_tiny={"add_or_concat_timing_signal": "concat"},
)
_sets.vary(
    "adaptive_universal_transformer_base",
    adaptive_universal_transformer_global_base={"act_type": "global"},
    adaptive_universal_transformer_base_dropout03={"attention_dropout": 0.3, "relu_dropout": 0.3},
    adaptive_universal_transformer_base_dropout05={
        "attention_dropout": 0.5,
        "relu_dropout": 0.5,
        "layer_prepostprocess_dropout": 0.5,
    },
)
_sets.vary(
    "adaptive_universal_transformer_small",
    adaptive_universal_transformer_tall={
        "batch_size": 1024,
        "num_hidden_layers": 16,
        "act_max_steps": 24,
    },
)
_sets.vary(
    "adaptive_universal_transformer_tall",
    adaptive_universal_transformer_tall_actlossw0={"act_loss_weight": 0.0},
    adaptive_universal_transformer_tall_actlossw001={"act_loss_weight": 0.001},
)


# Small enough to learn in minutes on a CPU.
@registry.register_hparams
def universal_transformer_copy() -> HParams:
    """transformer_copy in depth. Random offsets let it read longer inputs than it trained on."""
    hparams = update_hparams_for_universal_transformer(transformer.transformer_copy())
    return changed(hparams, max_position_offset=500)


@registry.register_hparams
def universal_transformer_by_content() -> HParams:
    """No positions: it finds its place in a long input by the symbols that it last wrote."""
    return changed(
        universal_transformer_copy(),
        add_position_timing_signal=False,
        max_position_offset=0,
        transformer_ffn_type="sepconv",
        num_rec_steps=3,
        hidden_size=128,
        num_heads=1,  # A narrow head cannot tell hundreds of windows of symbols apart.
        layer_prepostprocess_dropout=0.25,  # So that it leans on more of the last symbols.
    )


@registry.register_hparams
def universal_transformer_by_position() -> HParams:
    """Random strides too, so that short inputs show it positions that lie far apart."""
    return changed(
        universal_transformer_copy(), max_position_stride=16.0, num_rec_steps=2, num_heads=1
    )


@registry.register_hparams
def universal_transformer_addition() -> HParams:
    """Strides, convolutions and short examples first, for decimal addition."""
    return changed(
        universal_transformer_copy(),
        max_position_offset=0,
        max_position_stride=12.0,
        transformer_ffn_type="sepconv",
        num_rec_steps=3,
        hidden_size=128,
        filter_size=192,
        num_heads=4,
        curriculum_start_length=8,
        curriculum_steps=6000,
        learning_rate_constant=0.002,
    )


@registry.register_hparams
def adaptive_universal_transformer_babi() -> HParams:
    """For universal_transformer_encoder on short stories: convolutions, and up to 4 steps."""
    return changed(
        universal_transformer_copy(),
        max_position_offset=0,
        curriculum_start_length=32,
        curriculum_steps=2000,
        recurrence_type="act",
        act_max_steps=4,
        act_halting_bias_init=-1.0,
        transformer_ffn_type="sepconv",
    )


@registry.register_hparams
def adaptive_universal_transformer_stories() -> HParams:
    """transformer_stories with one layer, repeated up to 5 times."""
    hparams = update_hparams_for_universal_transformer(transformer.transformer_stories())
    return changed(
        hparams,
        filter_size=384,
        pos="timing",  # Once, as in the Transformer, and not again at each step.
        add_position_timing_signal=False,
        add_step_timing_signal=False,
        recurrence_type="act",
        act_max_steps=5,
        act_halting_bias_init=-1.5,
        act_loss_weight=0.0005,  # At 0.01, it soon halts after one step everywhere.
    )
