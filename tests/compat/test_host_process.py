"""A library call leaves its host's process alone; `tune_process` changes it on request."""

import json
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from t2t_lite.utils import tf_import
from t2t_lite.utils.errors import UserError

TUNING = ("TF_CPP_MIN_LOG_LEVEL", "TF_ENABLE_ONEDNN_OPTS", "T2T_", "MALLOC_")
FIXTURES = Path(__file__).parents[1] / "fixtures" / "training"


def printed_by(code, *arguments, **environment):
    plain = {name: value for name, value in os.environ.items() if not name.startswith(TUNING)}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, env=plain | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


HOST = """
import builtins, gc, json, logging, os, random, signal, sys
import numpy as np

mallopts, set_by_libraries = [], set()

def audit(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] == "mallopt":
        mallopts.append(1)
    if event == "os.putenv":  # TensorFlow's import sets a few variables for itself.
        frame = sys._getframe(1)
        while frame.f_globals["__name__"] in ("os", "collections.abc", "contextlib"):
            frame = frame.f_back
        if not frame.f_globals["__name__"].startswith("t2t_lite"):
            set_by_libraries.add(arguments[0].decode())

def state():
    context = sys.modules.get("tensorflow.python.eager.context")
    return {
        "import": builtins.__import__,
        "mallopt": len(mallopts),
        "collector": (gc.get_freeze_count(), gc.isenabled()),
        "environment": dict(os.environ),
        "random": random.getstate(),
        "numpy": (np.random.get_state()[1].tolist(), np.random.get_state()[2]),
        "tensorflow's seed": context and context.global_seed(),
        "logger": logging.getLogger("tensorflow").level,
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    }

def changes():
    now = state()
    for each in (now, before):
        for name in set_by_libraries:
            each["environment"].pop(name, None)
    return [name for name in now if now[name] != before[name]]

sys.addaudithook(audit)
before, found = state(), {}
toys, data, trained, run = sys.argv[1:]
import t2t_lite
from t2t_lite.utils.usr_dir import import_usr_dir
import_usr_dir(toys)
found["import_usr_dir"] = changes()
t2t_lite.load(trained).predict("a b", beam_size=1, extra_length=1)
found["load"] = changes()
names = {"problem": "toy_words", "model": "bigram", "hparams_set": "toy_bigram"}
quick = {"xla_compile": False, "eval_text_metrics": "none"}
t2t_lite.train(run, data_dir=data, train_steps=1, schedule="train", **names, **quick)
found["train"] = changes()
t2t_lite.evaluate(run, **quick)
found["evaluate"] = changes()
t2t_lite.tune_process()
found["tune_process"] = changes()
print(json.dumps(found))
"""


@pytest.mark.slow
def test_only_tune_process_changes_the_process(tmp_path):
    folders = *(FIXTURES / n for n in ("toys", "version_1/data", "version_1/run")), tmp_path / "run"
    found = printed_by(HOST, *folders, KERAS_BACKEND="jax")
    glibc = ["mallopt"] * (platform.libc_ver()[0] == "glibc")
    tuned = found.pop("tune_process")
    assert found == {"import_usr_dir": [], "load": [], "train": [], "evaluate": []}
    assert tuned == [*glibc, "collector", "environment", "logger"]


def test_keras_on_another_backend_is_refused(monkeypatch):
    monkeypatch.setattr(tf_import.keras.backend, "backend", lambda: "jax")
    with pytest.raises(UserError, match="already loaded on jax.*KERAS_BACKEND=tensorflow"):
        runpy.run_path(tf_import.__file__)


TUNES_TWICE = """
import json, os, subprocess, sys, t2t_lite
t2t_lite.tune_process()
t2t_lite.tune_process(varying_shapes=True)
child = "from t2t_lite.utils import process; raise SystemExit(process.is_quiet())"
is_quiet = subprocess.call([sys.executable, "-c", child])
print(json.dumps([os.environ["TF_ENABLE_ONEDNN_OPTS"], is_quiet]))
"""


def test_a_second_tuning_replaces_the_first_but_not_the_users_choice():
    assert printed_by(TUNES_TWICE) == ["0", 1]
    assert printed_by(TUNES_TWICE, TF_ENABLE_ONEDNN_OPTS="1", TF_CPP_MIN_LOG_LEVEL="0") == ["1", 0]
