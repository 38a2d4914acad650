"""Imports TensorFlow with its start-up noise kept off the console.

Set TF_CPP_MIN_LOG_LEVEL=0 to see all of it.
"""

import gc
import logging
import os
import platform
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from t2t_lite.utils import allocator

# isort: split
import keras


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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The import makes many objects and no garbage; scanning them is time lost."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()


@contextmanager
def _keras_extras_hidden() -> Iterator[None]:
    """Keras loads these for its audio, plotting and scikit-learn helpers, if they are installed.

    That takes a quarter of the import's time. A program that only uses t2t_lite as a library may
    want those helpers, so the commands alone ask for this.
    """
    asked = os.environ.get("T2T_KERAS_EXTRAS") == "0"
    hidden = {"scipy", "matplotlib", "sklearn"} - set(sys.modules) if asked else set()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]


allocator.reuse_freed_memory()
_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
# TensorFlow leaves oneDNN off on CPUs without AVX-512, where its convolutions are faster too.
if platform.machine() in ("x86_64", "AMD64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Keras may be configured for another engine in ~/.keras; our layers call TensorFlow directly.
os.environ["KERAS_BACKEND"] = "tensorflow"

# The import draws random numbers, and may come in the middle of a seeded generator.
_random_state = random.getstate()
with _collector_paused(), _keras_extras_hidden(), _stderr_held_back() if _quiet else nullcontext():
    import tensorflow as tf

    # isort: split
    import keras
random.setstate(_random_state)

if _quiet:
    tf.get_logger().setLevel(logging.ERROR)


__all__ = ["keras", "tf"]
