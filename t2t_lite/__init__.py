"""The working successor of Tensor2Tensor. `docs/api.md` lists the public names."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Bound on first use, so that importing the package does not load TensorFlow.
_PUBLIC = {
    "load": "t2t_lite.api",
    "predict_table": "t2t_lite.api",
    "train": "t2t_lite.api",
    "evaluate": "t2t_lite.api",
    "compare": "t2t_lite.api",
    "Callback": "t2t_lite.api",
    "tune_process": "t2t_lite.utils.process",
    "UserError": "t2t_lite.utils.errors",
}
__all__ = list(_PUBLIC)


def __getattr__(name: str) -> Any:
    if name in _PUBLIC:
        return getattr(importlib.import_module(_PUBLIC[name]), name)
    if name == "compat":
        return importlib.import_module("t2t_lite.compat")
    raise AttributeError(f"module 't2t_lite' has no attribute {name!r}")
