"""Short ways to declare a family's networks and its hparams sets without loading TensorFlow."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from t2t_lite.utils import registry
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.registry import snake_case


def changed(hparams: HParams, **values: Any) -> HParams:
    """`hparams`, with `values` set or added in place."""
    for name, value in values.items():
        setattr(hparams, name, value)
    return hparams


def variant(name: str, base: Callable[[], HParams], **values: Any) -> Callable[[], HParams]:
    """Registers and returns the set that is `base` with `values`."""

    def hparams_set() -> HParams:
        return changed(base(), **values)

    listed = ", ".join(f"{key}={value}" for key, value in values.items())
    hparams_set.__name__ = hparams_set.__qualname__ = name
    hparams_set.__doc__ = f"{base.__name__} with {listed}." if values else f"As {base.__name__}."
    return registry.hparams_sets.add(name, hparams_set)


def lazy_networks(module: str, **summaries: str) -> Callable[[str], Any]:
    """Registers the named classes of `module`; returns a module `__getattr__` that loads them."""

    def load(class_name: str) -> Any:
        if class_name not in summaries:
            raise AttributeError(f"There is no {class_name!r} beside {', '.join(summaries)}.")
        return getattr(importlib.import_module(module), class_name)

    for class_name, summary in summaries.items():
        registry.models.add_lazy(
            snake_case(class_name), functools.partial(load, class_name), summary
        )
    vars(load)["class_names"] = list(summaries)
    return load
