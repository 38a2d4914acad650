"""What a plug-in gets for `import tensorflow`: TensorFlow 2, with TF1's names where it has none.

The real module is never altered, and it loads only when a name needs it. The names that Python
and NumPy have dropped since TF1 come back in the same way.
"""

import collections.abc
import contextlib
import importlib
import logging
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

from t2t_lite.compat import t2t_flags
from t2t_lite.compat.missing import Missing, is_special
from t2t_lite.utils.hparam import HParams

_logger = logging.getLogger("t2t_lite.plug_in")
_TF = ("tensorflow", "keras", "tensorboard")
_ABSENT = object()  # Not None, which is the value of tf.newaxis.


class _Names(ModuleType):
    """`own` names first, then those of each module in `sources`, then stand-ins."""

    def __init__(self, name: str, *sources: str, **own: Any) -> None:
        super().__init__(name)
        vars(self).update(own, _sources=sources, __path__=[])

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":  # For `import *`.
            names = set(vars(self))
            for module in map(_find, self._sources):
                with contextlib.suppress(ImportError):  # TF1's layers fail when they load.
                    names.update(getattr(module, "__all__", None) or dir(module))
            public = sorted(each for each in names if not each.startswith("_"))
            return public or Missing(self.__name__).__all__
        if is_special(name) and name != "__version__":
            raise AttributeError(name)
        paths = [f"{source}.{name}" for source in self._sources]
        value = next((found for found in map(_find, paths) if found is not _ABSENT), _ABSENT)
        # A star import brings other libraries' modules too. Lazy ones may refuse to say a name.
        if isinstance(value, ModuleType) and getattr(value, "__name__", "keras").startswith(_TF):
            value = _Names(f"{self.__name__}.{name}", *paths)
        setattr(self, name, Missing(f"{self.__name__}.{name}") if value is _ABSENT else value)
        return vars(self)[name]


def _find(path: str) -> Any:
    top, *parts = path.split(".")
    if top == "tensorflow":
        importlib.import_module("t2t_lite.utils.tf_import")
    found: Any = importlib.import_module(top)
    for end, part in enumerate(parts, 1):
        found = getattr(found, part, _ABSENT)
        if found is _ABSENT:
            with contextlib.suppress(ImportError):
                found = importlib.import_module(".".join([top, *parts[:end]]))
    return found


class _Restored(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules[self.__name__], name)


_RESTORED = {name: _Restored(name) for name in ("collections", "numpy")}
vars(_RESTORED["numpy"]).update(int=int, float=float, object=object, str=str, Inf=float("inf"))
vars(_RESTORED["collections"]).update(
    {name: getattr(collections.abc, name) for name in collections.abc.__all__}
)


def restored(module: Any) -> Any:
    """A view of the module that has its dropped names again, or the module itself."""
    return _RESTORED.get(getattr(module, "__name__", ""), module)


def _run(main: Callable[[list[str]], Any] | None = None, argv: list[str] | None = None) -> None:
    sys.argv = argv or sys.argv
    sys.exit((main or sys.modules["__main__"].main)(sys.argv[:1]))


def _our(module: str, name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(importlib.import_module(module), name)(*args, **kwargs)


_V1 = "tensorflow.compat.v1"
_MODES = SimpleNamespace(TRAIN="train", EVAL="eval", PREDICT="infer")
_FLAGS = _Names("tf.flags", "absl.flags", FLAGS=t2t_flags.FLAGS)
_PARSING = "t2t_lite.data_generators.example_parsing"
_TF1 = {
    "flags": _FLAGS,
    "app": _Names("tf.app", flags=_FLAGS, run=_run),
    "estimator": _Names("tf.estimator", ModeKeys=_MODES),
    "logging": _Names(
        "tf.logging",
        f"{_V1}.logging",
        **{name: getattr(_logger, name) for name in ("debug", "info", "warning", "error", "log")},
        **{name: getattr(logging, name) for name in ("DEBUG", "INFO", "WARN", "ERROR", "FATAL")},
        warn=_logger.warning,
        fatal=_logger.critical,
        set_verbosity=_logger.setLevel,
    ),
    "contrib": _Names(
        "tf.contrib",
        training=_Names("tf.contrib.training", HParams=HParams),
        learn=_Names("tf.contrib.learn", ModeKeys=_MODES),
        slim=_Names(
            "tf.contrib.slim",
            tfexample_decoder=_Names(
                "tf.contrib.slim.tfexample_decoder",
                Tensor=_our(_PARSING, "StoredTensor"),
                Image=_our(_PARSING, "StoredImage"),
            ),
        ),
    ),
    # Training needs eager execution and TF2's behaviour, so these must not reach TensorFlow.
    **dict.fromkeys(
        ["enable_eager_execution", "disable_eager_execution", "disable_v2_behavior"],
        lambda *args, **kwargs: None,
    ),
}

tensorflow: Any = _Names(
    "tf",
    "tensorflow",
    _V1,
    compat=_Names("tf.compat", "tensorflow.compat", v1=_Names("tf", _V1, **_TF1)),
    **_TF1,
)
