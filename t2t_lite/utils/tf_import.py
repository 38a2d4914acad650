"""The one place that imports TensorFlow and Keras. It leaves the process as it found it."""

import gc
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from t2t_lite.utils import process
from t2t_lite.utils.errors import UserError

__all__ = ["keras", "tf"]


@contextmanager
def _stderr_held_back() -> Iterator[None]:
    """Native code writes to descriptor 2 before any log level applies. Shown only on failure."""
    if sys.stderr:
        sys.stderr.flush()
    with tempfile.TemporaryFile() as held:
        console = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(console, held.read())
            raise
        finally:
            os.dup2(console, 2)
            os.close(console)


with ExitStack() as _undo:
    # The import draws random numbers, and may come in the middle of a seeded generator.
    _undo.callback(random.setstate, random.getstate())
    if gc.isenabled():
        _undo.callback(gc.enable)
        gc.disable()
    # Keras may be configured for another engine; our layers call TensorFlow directly.
    if "KERAS_BACKEND" in os.environ:
        _undo.callback(os.environ.update, KERAS_BACKEND=os.environ["KERAS_BACKEND"])
    else:
        _undo.callback(os.environ.pop, "KERAS_BACKEND")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if os.environ.get("T2T_KERAS_EXTRAS") == "0":
        # Keras loads these for helpers that we never call, in a quarter of the import's time.
        for _name in {"scipy", "matplotlib", "sklearn"} - set(sys.modules):
            sys.modules[_name] = None  # type: ignore[assignment]
            _undo.callback(sys.modules.pop, _name)
    if process.is_quiet():
        _undo.enter_context(_stderr_held_back())
    process.reuse_freed_memory()

    import tensorflow as tf

    # isort: split
    import keras

    if process.is_tuned():
        process.tune_for_tensorflow()

if keras.backend.backend() != "tensorflow":
    raise UserError(
        f"Keras is already loaded on {keras.backend.backend()}, and t2t_lite needs it on "
        "TensorFlow. Set KERAS_BACKEND=tensorflow before Python starts."
    )
