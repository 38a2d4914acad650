"""T2T's model classes as base classes. A subclass that only renames one works; TF1 code cannot."""

import functools
from typing import Any

from t2t_lite.compat.missing import Unported, is_special
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.registry import BUILT_IN, snake_case


@functools.cache
def stand_in(module: str, name: str) -> type | None:
    """A class to derive from, if `name` is one of our models. It does not load TensorFlow."""
    entry = registry.models.entries.get(snake_case(name))
    if not (".models." in module and name[0].isupper() and entry and entry.origin == BUILT_IN):
        return None
    return type(name, (Unported,), {"missing_base": f"{module}.{name}", "_network": entry.load})


def register_model(name_or_class: Any = None) -> Any:
    """`registry.register_model`, for models that may be written for TF1."""
    if isinstance(name_or_class, type):
        return _register(None, name_or_class)
    return functools.partial(_register, name_or_class)


def _register(name: str | None, model: type) -> type:
    if not (isinstance(model, type) and issubclass(model, Unported)):
        return registry.register_model(name)(model)
    name = name or snake_case(model.__name__)
    summary = (model.__doc__ or "").strip().partition("\n")[0]
    registry.models.add_lazy(name, functools.partial(_load, name, model), summary, model.__module__)
    return model


def _load(name: str, model: Any) -> Any:
    own_classes = [c for c in model.__mro__[:-1] if "missing_base" not in vars(c)]
    members = [n for c in own_classes for n in vars(c) if n == "__init__" or not is_special(n)]
    if hasattr(model, "_network") and not members:
        return model._network()
    raise UserError(
        f"The model {name} is written for TensorFlow 1, on {model.missing_base}, and cannot run "
        "here. Derive it from t2t_lite.models.base.Model and make its layers in __init__, as "
        "docs/moving_from_t2t.md shows. The usr_dir's problems and hparams sets work as they are."
    )
