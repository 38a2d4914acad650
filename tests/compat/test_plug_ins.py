"""How plug-ins load: odd folders, entry points, Beam, and T2T used as a library."""

import os
import subprocess
import sys

import numpy as np
import pytest
import stored_data

from t2t_lite.compat.usr_dir import import_usr_dir
from t2t_lite.utils import registry

PROBLEM = """
import tensorflow as tf
from tensor2tensor.data_generators import text_problems
from tensor2tensor.utils import registry

@registry.register_problem
class Mine(text_problems.Text2TextProblem):
    '''Counts up.'''
    approx_vocab_size = 50
    dataset_splits = [{"split": "train", "shards": 1}, {"split": "eval", "shards": 1}]

    def generate_samples(self, data_dir, tmp_dir, dataset_split):
        return text_problems.samples_from_tasks(self.part, range(3))

    def part(self, number):
        assert tf.estimator.ModeKeys.PREDICT == "infer"
        return [{"inputs": str(n), "targets": str(n + 1)} for n in range(number, 30, 3)]
"""


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("code", {"__init__.py": "from code import mine", "mine.py": PROBLEM}),
        ("json", {"__init__.py": "from . import mine", "mine.py": PROBLEM}),
        ("my-dir.v2", {"__init__.py": PROBLEM}),
        ("empty_init", {"__init__.py": "", "mine.py": PROBLEM, "script.py": "raise SystemExit(9)"}),
        ("no_init", {"mine.py": PROBLEM.replace("tensor2tensor", "t2t_lite")}),
    ],
)
def test_an_odd_folder_loads(folder, files, run_process, tmp_path):
    write(tmp_path / folder, files)
    flags = f"--t2t_usr_dir={tmp_path / folder}", "--problem=mine", f"--data_dir={tmp_path}"
    outcome = run_process("t2t-datagen", *flags)
    assert "Wrote 15 train, 15 dev" in outcome.stderr


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("", "Nothing was registered"),
        ("x = 1\nprint 'old'\n", "__init__.py, line 2"),
        ("import no_such_package\n", "Install it"),
    ],
)
def test_a_folder_that_registers_nothing_says_why(source, expected, run_command, tmp_path):
    write(tmp_path / "plug", {"__init__.py": source})
    outcome = run_command("t2t-datagen", f"--t2t_usr_dir={tmp_path / 'plug'}", "--problem=mine")
    assert outcome.status == 1 and expected in outcome.stderr


def test_names_that_python_and_numpy_dropped_exist_for_plug_ins_alone(tmp_path):
    source = """
from collections import Iterable, OrderedDict
import numpy.random
import numpy as np
from tensor2tensor.models.transformer import *
ONES = np.ones(2, np.int)

@registry.register_model
class Same(Transformer):
    pass
"""
    write(tmp_path / "dated", {"__init__.py": source})
    import_usr_dir(tmp_path / "dated")
    assert isinstance(sys.modules["dated"].ONES, sys.modules["dated"].Iterable)
    assert registry.model("same") is registry.model("transformer") and "int" not in vars(np)


def test_a_plug_in_runs_on_beams_workers(run_process, tmp_path):
    write(tmp_path / "plug", {"__init__.py": PROBLEM})
    flags = f"--t2t_usr_dir={tmp_path / 'plug'}", "--problem=mine"
    beam = "--runner=DirectRunner --direct_running_mode=multi_processing --direct_num_workers=1"
    run_process("t2t-datagen", *flags, f"--data_dir={tmp_path / 'here'}")
    outcome = run_process(
        "t2t-datagen", *flags, f"--data_dir={tmp_path / 'beam'}", f"--beam_pipeline_options={beam}"
    )
    assert outcome.status == 0, outcome.stderr
    assert stored_data.file_bytes(tmp_path / "beam") == stored_data.file_bytes(tmp_path / "here")


def test_an_installed_package_registers_through_an_entry_point(run_process, tmp_path):
    points = "[t2t_lite.plugins]\ngood = counting\nbroken = not_there\n"
    metadata = "Metadata-Version: 2.1\nName: counting\nVersion: 1\n"
    info = {
        "counting-1.dist-info/entry_points.txt": points,
        "counting-1.dist-info/METADATA": metadata,
    }
    write(tmp_path, {"counting.py": PROBLEM, **info})
    outcome = run_process(
        "t2t-trainer", "--registry_help=mine", env=os.environ | {"PYTHONPATH": str(tmp_path)}
    )
    assert outcome.stdout.split() == ["Problems:", "mine", "[counting]", "Counts", "up."]
    assert "plug-in broken" in outcome.stderr


SCRIPT = """
import sys
import t2t_lite
t2t_lite.compat.install()

import tensorflow as tf
from tensor2tensor.bin import t2t_datagen, t2t_trainer
from tensor2tensor.utils import registry, trainer_lib, usr_dir

FLAGS = tf.flags.FLAGS

def main(argv):
    usr_dir.import_usr_dir("plug")
    sys.argv += ["--problem=mine", "--data_dir", "data", "--model=transformer"]
    t2t_datagen.main(None)
    trainer_lib.set_random_seed(1)
    hparams = trainer_lib.create_hparams("transformer_test", "num_heads=1", "data", "mine")
    print(hparams.problem_hparams.vocabulary["inputs"].vocab_size, hparams.num_heads)
    FLAGS.output_dir, FLAGS.hparams_set, FLAGS.train_steps = "run", "transformer_test", 1
    sys.argv += ["--schedule=train", "--noxla_compile"]
    t2t_trainer.main(None)

tf.logging.set_verbosity(tf.logging.INFO)
tf.app.run()
"""


def test_a_script_drives_t2t_as_a_library(tmp_path):
    write(tmp_path, {"plug/__init__.py": PROBLEM, "script.py": SCRIPT})
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    size = len((tmp_path / "data/vocab.mine.50.subwords").read_text().splitlines())
    assert printed.split() == [str(size), "1"]
    assert (tmp_path / "run/model.ckpt-1.index").exists()


def test_the_old_name_does_not_exist_until_asked_for():
    code = "import t2t_lite.bin.t2t_trainer, tensor2tensor"
    assert (
        b"ModuleNotFoundError"
        in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
    )
