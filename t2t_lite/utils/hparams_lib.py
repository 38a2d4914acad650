"""From a set's name and a user's overrides to the hparams of a run."""

import fnmatch
import logging
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparam import HParams

logger = logging.getLogger(__name__)

LIMITS = {
    1_000: "num_*layers layer_sizes kernel_[hw]* *_kernel *_num_branches *_ratios video_num_*",
    32_768: "hidden_size num_*heads *_channels *_layer_size discriminator_size filter_sizes",
    65_536: "num_rec_steps act_max_steps *_accumulate_steps *_num_shards vocab_divisor patch_size",
    262_144: "filter_size max_relative_position",
    4_194_304: "max_positions max_position_offset loss_chunk_size split_to_length",
    33_554_432: "batch_size",  # T2T's speech sets count each bin of each frame.
}
"""The most that a size may be: far above real use, so that only a slip is refused."""
READ_LATER = (
    *("eval_drop_long_sequences", "eval_run_autoregressive"),
    *("sampling_method", "sampling_temp", "sampling_keep_top_k"),
)
"""Hparams of evaluation and decoding, which a run keeps although training may not read them."""
OWN_ENDS = ("bottom", "top", "loss", "weights_fn", "name")
"""Hparams that hold, by feature, TF1 functions which take the place of a modality's."""
_NOT_NEGATIVE = (
    *("min_length", "max_length", "clip_grad_norm", "weight_decay", "weight_noise"),
    *("grad_noise_scale", "optimizer_multistep_accumulate_steps", "loss_chunk_size"),
    *("curriculum_start_length", "curriculum_steps", "optimizer_adam_epsilon", "bias_noise"),
)


def create_hparams(
    hparams_set: str | HParams, overrides: str | Mapping[str, Any] | None = None
) -> HParams:
    """The named set, completed from `basic_1`, with `overrides` applied."""
    chosen = registry.hparams(hparams_set) if isinstance(hparams_set, str) else hparams_set
    hparams = with_defaults(chosen.values())
    if isinstance(overrides, str):
        hparams.parse(overrides)
    else:
        hparams.override_from_dict(overrides or {})
    _check_values(hparams.values())
    return hparams


def _check_values(values: Mapping[str, Any]) -> None:
    limits = dict.fromkeys(values, 2**63 - 1)  # TensorFlow's whole numbers end there.
    for limit, patterns in LIMITS.items():
        limits |= {name: limit for p in patterns.split() for name in fnmatch.filter(values, p)}
    if values.get("pos") == "emb" and not values["max_positions"]:
        limits["max_length"] = limits["max_positions"]
    for name, value in values.items():
        if name.endswith("_broadcast_dims") and not re.fullmatch(
            r"(-?\d\b|[, ])*", str(value or "")
        ):
            raise UserError(f"The hparam {name} takes axes with commas, as 0,1, not {value!r}.")
        sizes = value if isinstance(value, list | tuple) else [value]
        if any(isinstance(size, int) and size > limits[name] for size in sizes):
            raise UserError(
                f"The hparam {name} is {value}, and its limit is {limits[name]:,}. Lower it."
            )


def check_for_training(hparams: HParams) -> None:
    """Refuses values that the trainer cannot honour."""
    values = hparams.values()
    if not isinstance(values["batch_size"], int) or values["batch_size"] < 1:
        raise UserError(f"The hparam batch_size is {values['batch_size']}. It must be 1 or more.")
    for name in _NOT_NEGATIVE:
        if not 0 <= (values[name] or 0) < math.inf:
            raise UserError(f"The hparam {name} is {values[name]}. It must be 0 or more.")
    for name, value in values.items():
        is_decay = name.startswith("optimizer_") and name.endswith(("beta1", "beta2", "momentum"))
        if is_decay and not 0 <= value < 1:
            raise UserError(f"The hparam {name} is {value}. It must be at least 0 and under 1.")
    if values["gpu_automatic_mixed_precision"]:
        raise UserError(
            "gpu_automatic_mixed_precision is not supported. Use activation_dtype=float16."
        )


def warn_of_unread(hparams: HParams, hparams_set: str | None, overrides: Iterable[str]) -> None:
    """Of the values that a user chose, by overrides or in a set of their own, and nothing read."""
    chosen = {name: f"The override of {name}" for name in overrides if name in hparams}
    if hparams_set in registry.hparams_sets:
        chosen = {n: f"{hparams_set}'s {n}" for n in _own_choices(str(hparams_set))} | chosen
    read = [name for name in hparams.values() if not hparams.unread([name])]
    for name in hparams.unread(chosen):
        if name in READ_LATER:
            continue
        why = "this model, problem and optimizer do not use it" if hparams_set else "it is not read"
        family = re.search("^learning_rate|dropout$", name)
        if family and (used := [other for other in read if family[0] in other]):
            why = f"this run reads {', '.join(sorted(used))}"
        elif name == "pack_dataset":
            why = "examples are packed whenever the model allows; see --pack_examples"
        logger.warning(f"{chosen[name]} has no effect: {why}.")


def _own_choices(hparams_set: str) -> list[str]:
    """What a plug-in's set changes in the built-in set that it is most like."""
    entries = registry.hparams_sets.entries
    built_in = [name for name in registry.hparams_sets if entries[name].origin == registry.BUILT_IN]
    if hparams_set in built_in:
        return []
    own = registry.hparams(hparams_set)
    found = (differences(registry.hparams(name), own) for name in built_in)
    return min(([name for name in each if name in own] for each in found), key=len)


def warn_of_unread_problem_hparams(problem: str, hparams: HParams) -> None:
    own = hparams.values().keys() - {"vocabulary", "was_reversed", "was_copy"}
    if unread := hparams.unread(sorted(own)):
        logger.warning(f"{problem} sets {', '.join(unread)} in `hparams`, which has no effect.")


def spelled(overrides: Mapping[str, Any]) -> str:
    """The overrides as --hparams takes them."""
    return ",".join(
        f"{name}=[{','.join(map(str, v))}]" if isinstance(v, list | tuple) else f"{name}={v}"
        for name, v in overrides.items()
    )


def with_defaults(values: Mapping[str, Any]) -> HParams:
    """`values`, and the default of each shared key, or plug-in optimizer's, that they lack."""
    defaults = registry.hparams("basic_1").values()
    for entry in registry.optimizers.entries.values():
        defaults |= getattr(entry.load(), "own_hparams", {})
    return HParams(**{**defaults, **values})


def differences(old: HParams, new: HParams) -> dict[str, tuple[Any, Any]]:
    """Each hparam that differs, with its old and its new value."""
    before, after = old.values(), new.values()
    return {
        name: (before.get(name), after.get(name))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    }
