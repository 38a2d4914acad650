"""Fine-tune a run, predict over a table, judge it and compare it: by commands, and in Python."""

import json
import random

import pytest
import sacrebleu
import small_runs
from sacrebleu.significance import PairedTest
from sklearn import metrics
from small_runs import read_csv, write_csv

import t2t_lite

pytestmark = pytest.mark.slow


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_pairs(name, count, seed, last_word):
    rng = random.Random(seed)
    inputs = [" ".join(rng.sample(["red", "big", "old", "wet"], 3)) for _ in range(count)]
    targets = [f"it is {text} {last_word(rng)}" for text in inputs]
    for ending, lines in ("en", inputs), ("de", targets):
        with open(f"{name}.{ending}", "w") as stream:
            stream.write("\n".join(lines) + "\n")
    return inputs, targets


def test_a_translator_through_the_commands(run_command, tmp_path, monkeypatch):
    def run(name, *flags):
        outcome = run_command(name, *flags)
        assert outcome.status == 0, outcome.output
        return outcome.stdout

    def train(name, data, *flags):
        files = f"--train_inputs={name}.en", f"--train_targets={name}.de", f"--data_dir={data}"
        quick = "--xla_compile=false", "--eval_text_metrics=none"
        run("t2t-trainer", "--generate_data", "--problem=translate_files", *files, *flags, *quick)

    monkeypatch.chdir(tmp_path)
    write_pairs("old", 300, 0, lambda rng: rng.choices(["here", "now"], [9, 1])[0])
    names = "--model=transformer", "--hparams_set=transformer_tiny", f"--hparams={small_runs.SMALL}"
    train("old", "data", *names, "--output_dir=run", "--train_steps=200")
    before = contents(tmp_path / "run")

    write_pairs("new", 200, 1, lambda _: "now")
    train("new", "new", "--warm_start_from=run", "--output_dir=tuned", "--train_steps=100")
    [old], [new] = (tmp_path.glob(f"{folder}/vocab*") for folder in ("run", "tuned"))
    assert old.read_bytes() == new.read_bytes()

    inputs, targets = write_pairs("test", 40, 2, lambda _: "now")
    write_csv("rows.csv", [["id", "english"], *enumerate(inputs)])
    made = {}
    for name in "run", "tuned":
        files = "--decode_from_file=rows.csv", "--decode_to_file=out.csv", "--input_column=english"
        run("t2t-decoder", f"--output_dir={name}", *files)
        header, *rows = read_csv("out.csv")
        assert header == ["id", "english", "prediction", "score"]
        assert [row[:2] for row in rows] == read_csv("rows.csv")[1:]
        made[name] = [row[2] for row in rows]
    assert all(text.endswith(" here") for text in made["run"])
    assert all(text.endswith(" now") for text in made["tuned"])

    test = "--test_inputs=test.en", "--test_targets=test.de"
    report = json.loads(run("t2t-eval", "--output_dir=tuned", *test))
    assert report["bleu"] == pytest.approx(sacrebleu.corpus_bleu(made["tuned"], [targets]).score)
    assert report["chrf"] == pytest.approx(sacrebleu.corpus_chrf(made["tuned"], [targets]).score)

    table = " ".join(run("t2t-compare", "run", "tuned", "--plot=curves.png", *test).split())
    paired = PairedTest(list(made.items()), {"bleu": sacrebleu.BLEU()}, [targets], "bs")
    first, second = paired()[1]["BLEU"]
    scores = f"{first.score:.4f} {second.score:.4f} p, against the first - {second.p_value:.4f}"
    assert f"test bleu {scores}" in table and "learning_rate_constant 0.01 0.005" in table
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert contents(tmp_path / "run") == before


def test_a_classifier_in_python(tmp_path):
    def with_new_classes(name, count, seed):
        header, *rows = small_runs.reviews(count, seed)
        rows = [[*row[:3], "first" if row[2].startswith("a") else "later"] for row in rows]
        return write_csv(tmp_path / name, [header, *rows])

    run, tuned = small_runs.train_classifier(tmp_path), tmp_path / "tuned"
    t2t_lite.train(
        tuned,
        generate_data=True,
        problem="classify_files",
        train_file=with_new_classes("new.csv", 200, 1),
        input_column="headline",
        target_column="verdict",
        header=True,
        warm_start_from=run,
        data_dir=tmp_path / "new",
        train_steps=60,
        xla_compile=False,
    )

    test = with_new_classes("test.csv", 40, 2)
    assert t2t_lite.predict_table(tuned, test, tmp_path / "out.csv") == 40
    header, *rows = read_csv(tmp_path / "out.csv")
    assert header[3:] == ["verdict", "prediction", "probability"]
    right, made = [row[3] for row in rows], [row[4] for row in rows]

    report = t2t_lite.evaluate(tuned, test_file=test)
    assert report["accuracy"] == metrics.accuracy_score(right, made) > 0.9
    assert report["macro_f1"] == pytest.approx(metrics.f1_score(right, made, average="macro"))

    result = t2t_lite.compare([run, tuned], test_file=test, plot=tmp_path / "curves.svg")
    [scores] = result["test"].values()
    assert [scores[str(each)]["score"] for each in (run, tuned)] == [0, report["accuracy"]]
    assert scores[str(tuned)]["p_value"] < 1e-6
    assert result["metrics"]["accuracy"][str(tuned)]["last_step"] == 60
    assert result["differences"]["learning_rate_constant"] == {str(run): 0.01, str(tuned): 0.005}
