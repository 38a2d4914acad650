"""Small runs on made-up tables and pictures, trained in a few seconds."""

import csv
import random

import t2t_lite
from t2t_lite.data_generators.generation import generate

SMALL = (
    "hidden_size=16,filter_size=16,num_hidden_layers=1,batch_size=256,label_smoothing=0,"
    "attention_dropout=0,relu_dropout=0,layer_prepostprocess_dropout=0,patch_size=4,"
    "learning_rate_schedule=constant,learning_rate_constant=0.01"
)
LABELS = {"a": "=SUM(A1)", "b": "-1", "c": "$x^$"}


def train(folder, problem, options=None, steps=1, model="transformer_encoder", **settings):
    generate(problem, folder / "data", options=options)
    t2t_lite.train(
        folder / "run",
        problem=problem,
        model=model,
        hparams_set="transformer_tiny",
        hparams=SMALL,
        data_dir=folder / "data",
        train_steps=steps,
        xla_compile=False,
        **settings,
    )
    return folder / "run"


def write_csv(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return path


def read_csv(path, **dialect):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.reader(stream, **dialect))


def reviews(count, seed=0):
    """The first letter of `headline` decides `verdict`. The column `text` misleads."""
    rng, rows = random.Random(seed), [["id", "text", "headline", "verdict"]]
    for number in range(count):
        letter, other = rng.choices(list(LABELS), k=2)
        rows.append([f"{number:03d}", other * 9, letter * rng.randint(1, 4), LABELS[letter]])
    return rows


def train_classifier(folder):
    table = write_csv(folder / "train.csv", reviews(200))
    options = {"input_column": "3", "target_column": "verdict", "header": True}
    options |= {"train_file": table, "vocab_type": "character"}
    return train(folder, "classify_files", options, 60, best_metric="macro_f1")
