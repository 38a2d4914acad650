"""Data, commands and readers that the trainer's tests share."""

import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

import t2t_lite
from t2t_lite.bin import t2t_trainer
from t2t_lite.compat.usr_dir import import_usr_dir
from t2t_lite.data_generators.generation import generate
from t2t_lite.runs import weights
from t2t_lite.training import reports
from t2t_lite.utils.tf_import import tf

FIXTURES = Path(__file__).parents[1] / "fixtures" / "training"
TOYS = FIXTURES / "toys"
BIGRAM = {"model": "bigram", "hparams_set": "toy_bigram"}
TRANSFORMER = {"model": "transformer", "hparams_set": "toy_transformer", "xla_compile": False}
NO_DROPOUT = "layer_prepostprocess_dropout=0,attention_dropout=0,relu_dropout=0"
EVALUATED = {
    "schedule": "train_and_evaluate",
    "local_eval_frequency": 10,
    "log_step_count_steps": 4,
    "eval_train_examples": 0,
    "train_steps": 30,
}
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["t2t_lite.utils.tf_import", "t2t_lite.api"])


def pairs(count, seed=0, longest=6):
    """Words of one letter, and the same words reversed and with some left out."""
    rng = random.Random(seed)
    lines = [rng.choices("abcdef", k=rng.randint(1, longest)) for _ in range(count)]
    return [
        (" ".join(words), " ".join(words[rng.randrange(len(words)) :][::-1])) for words in lines
    ]


def make_data(folder, problem="toy_text", words=None, **splits):
    import_usr_dir(TOYS)
    folder.mkdir(exist_ok=True)
    splits = {"train": pairs(200), "eval": pairs(23, 1), "test": pairs(7, 2), **splits}
    for split, examples in splits.items():
        (folder / f"{split}.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in examples))
    if words:
        (folder / "vocab.toy_words").write_text("\n".join(["<pad>", "<EOS>", *words]) + "\n")
    generate(problem, str(folder), str(folder), num_concurrent_processes=1)
    return folder


def arguments(data, **changes):
    quick = {"train_steps": 4, "schedule": "train", "eval_text_metrics": "none"}
    if changes.get("schedule", "train") == "train" and "best_metric" not in changes:
        del quick["eval_text_metrics"]
    return {"problem": "toy_text", **BIGRAM, "data_dir": data, **quick, **changes}


def train(folder, data, **changes):
    return t2t_lite.train(folder, usr_dir=TOYS, **arguments(data, **changes))


def flags(folder, data, **changes):
    values = {"output_dir": folder, "t2t_usr_dir": TOYS, **arguments(data, **changes)}
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def start_trainer(flags, **options):
    """t2t-trainer in a new interpreter."""
    command = [sys.executable, "-m", "t2t_lite.bin.t2t_trainer", *flags]
    return subprocess.Popen(command, **{"stderr": subprocess.PIPE, "text": True, **options})


class ForkedTrainer:
    """t2t-trainer in a process that finds TensorFlow imported, and so starts at once."""

    def __init__(self, flags, env=None):
        ours, theirs = FORKS.Pipe(duplex=False)
        self.process = FORKS.Process(target=_trainer, args=(flags, env or dict(os.environ), theirs))
        with ours, theirs:
            self.process.start()
            self.stderr = open(os.dup(ours.fileno()))  # noqa: SIM115
        self.kill = self.process.kill

    def finish(self):
        """Its exit status and its remaining messages."""
        with self.stderr:
            messages = self.stderr.read()
        self.process.join()
        return self.process.exitcode, messages


def _trainer(flags, env, stderr):
    os.environ.clear()
    os.environ.update(env)
    os.dup2(stderr.fileno(), 2)
    signal.alarm(300)  # So that a hang fails the test.
    skip_slow_parts()
    t2t_trainer.main(["t2t-trainer", *flags])


def skip_slow_parts():
    """In a forked process, what conftest.py does for each test."""
    use_graph_optimizer(False)
    reports.draw_curves = lambda *arguments: None


def use_graph_optimizer(on):
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not on})


def history(folder, split=None):
    rows = map(json.loads, (folder / "history.jsonl").read_text().splitlines())
    return [row for row in rows if split in (None, row["split"])]


def untimed(rows):
    return [{name: value for name, value in row.items() if "second" not in name} for row in rows]


def numbers(row):
    return {name: value for name, value in row.items() if type(value) in (int, float)}


def saved_steps(folder):
    return [weights.step_of(prefix) for prefix in weights.list_checkpoints(folder)]


def arrays(folder, step=None, under=("model", "optimizer")):
    return weights.read_checkpoint(folder, step, lambda name: name.startswith(under)).arrays


def largest_difference(first, second):
    assert first and first.keys() == second.keys()
    return max(np.abs(first[name] - second[name].astype(float)).max() for name in first)
