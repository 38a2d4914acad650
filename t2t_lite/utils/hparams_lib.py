"""From a set's name and a user's overrides to the hparams of a run."""

from collections.abc import Mapping
from typing import Any

from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams


def create_hparams(
    hparams_set: str | HParams, overrides: str | Mapping[str, Any] | None = None
) -> HParams:
    """The named set, completed from `basic_1`, with `overrides` applied."""
    chosen = registry.hparams(hparams_set) if isinstance(hparams_set, str) else hparams_set
    hparams = with_defaults(chosen.values())
    if isinstance(overrides, str):
        return hparams.parse(overrides)
    return hparams.override_from_dict(overrides or {})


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
