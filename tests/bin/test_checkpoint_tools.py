"""t2t-bleu, t2t-avg-all and t2t-translate-all."""

import os
import shutil

import numpy as np
import pytest
import sacrebleu
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from untrained_runs import words, write_run

import t2t_lite
from t2t_lite.bin import t2t_decoder
from t2t_lite.runs import step_files, weights
from t2t_lite.runs.averaging import average_checkpoints


@pytest.fixture
def bleu(run_command, tmp_path):
    def score(translation, *references, flags=()):
        paths = [tmp_path / f"text{number}" for number in range(1 + len(references))]
        for path, text in zip(paths, [translation, *references], strict=True):
            path.write_text(text)
        given = [f"--reference={path}" for path in paths[1:]]
        return run_command("t2t-bleu", f"--translation={paths[0]}", *given, *flags)

    return score


def figures(outcome):
    return [line.split("=")[1].split()[0] for line in outcome.stdout.splitlines()[:3]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("tools") / "run", words())


def write_steps(folder, **values):
    for name, value in values.items():
        prefix = weights.checkpoint_prefix(folder, int(name[1:]))
        weights.write_arrays(prefix, {"weight": np.float32([value])})
    return folder


def test_bleu_is_t2ts(shared, run_command, tmp_path):
    run, reference = (
        shared / "reference/runs/transformer",
        shared / "data/multi30k/test_2016_flickr.de.gz",
    )
    outcome = run_command(
        "t2t-bleu", f"--translation={run / 'test.beam4.de'}", f"--reference={reference}"
    )
    assert figures(outcome) == ["35.74", "35.36", "35.30"]


def test_bleu_refuses_files_of_different_lengths(bleu):
    for outcome in bleu("a\nb\nc\n", "a\nb\n"), bleu("a\nb\nc\n", "a\nb\nc\n", "a\nb\n"):
        assert outcome.status == 1 and "3 lines" in outcome.stderr and "has 2" in outcome.stderr


def test_chinese_is_scored_by_characters_unless_a_flag_says_otherwise(bleu):
    right, near = "今天天气很好我们去公园散步", "今天天气很好我们去花园散步"
    same = bleu(right, right)
    assert figures(same) == ["100.00"] * 3 and "tok:zh" in same.stdout
    expected = f"{sacrebleu.corpus_bleu([near], [[right]], tokenize='zh').score:.2f}"
    assert figures(bleu(near, right)) == [expected] * 3 and "count characters" in same.stderr
    stated = bleu(near, right, flags=["--tokenizer=13a"])
    assert figures(stated)[2] == "0.00" and "tok:13a" in stated.stdout


def test_t2ts_figures_keep_the_words_of_segmented_chinese(bleu):
    right, near = "今天 天气 很 好 我们 去 公园 散步", "今天 天气 很 好 我们 去 花园 散步"
    by_words = f"{sacrebleu.corpus_bleu([near], [[right]], tokenize='none').score:.2f}"
    assert figures(bleu(near, right))[:2] == [by_words] * 2


def test_every_reference_counts(bleu):
    made = ["the cat sat on the mat", "a dog runs in the park today"]
    first = ["the cat sat on a mat all day long", "one dog is running"]
    second = ["a cat is on the mat", "a dog runs in the big green park"]
    outcome = bleu("\n".join(made), "\n".join(first) + "\n\n\n", "\n".join(second))
    assert figures(outcome) == [f"{sacrebleu.corpus_bleu(made, [first, second]).score:.2f}"] * 3
    assert "nrefs:2" in outcome.stdout


def test_a_folders_flags_are_noted_beside_one_file(bleu):
    assert (
        "no effect with --translation: --min_steps"
        in bleu("a", "a", flags=["--min_steps=1"]).stderr
    )


def test_a_file_that_vanishes_before_its_turn_is_skipped(tmp_path, caplog):
    for step in (1, 2, 3):
        (tmp_path / f"out-{step}").touch()
    files = step_files.watch(tmp_path)
    assert next(files).step == 1
    (tmp_path / "out-2").unlink()
    assert [file.step for file in files] == [3] and "out-2 was deleted" in caplog.text


@pytest.mark.parametrize("fate", ["deleted", "rewritten"])
def test_a_mean_stays_right_when_an_earlier_checkpoint_changes_or_holds_nan(fate, tmp_path):
    source = write_steps(tmp_path / "run", s1=1, s2=3, s3=np.nan, s4=7)
    means = average_checkpoints(source, tmp_path / "avg", 2)
    assert weights.read_arrays(next(means))["weight"] == 2
    (source / "model.ckpt-1.index").unlink()
    if fate == "rewritten":
        os.utime(write_steps(source, s1=100) / "model.ckpt-1.index", (1, 1))
    assert [weights.read_arrays(prefix)["weight"] for prefix in means] == [5]


def test_a_damaged_record_of_means_is_named(run_command, tmp_path):
    (tmp_path / "averaged.json").write_text("[]")
    source = write_steps(tmp_path / "run", s1=1)
    outcome = run_command("t2t-avg-all", f"--model_dir={source}", f"--output_dir={tmp_path}")
    assert outcome.status == 1 and "averaged.json" in outcome.stderr


def test_translating_passes_a_damaged_checkpoint_and_stops_at_a_changed_source(
    run_command, tmp_path, monkeypatch
):
    folder, source = write_steps(tmp_path / "run", s1=1, s2=2, s3=3), tmp_path / "in"
    (folder / "model.ckpt-1.index").write_bytes(b"cut")
    source.write_text("a\n")

    def decode(argv):
        flags = t2t_decoder.COMMAND.parse(argv[1:])
        if flags.checkpoint_path.endswith("-1"):
            raise SystemExit(1)
        shutil.copy(source, flags.decode_to_file)
        source.write_text("another text\n")

    monkeypatch.setattr(t2t_decoder, "main", decode)
    flags = f"--model_dir={folder}", f"--source={source}", f"--translations_dir={tmp_path / 'out'}"
    outcome = run_command("t2t-translate-all", *flags)
    assert outcome.status == 1 and os.listdir(tmp_path / "out") == ["translation-2"]
    assert "ckpt-1 is damaged" in outcome.stderr and "has changed" in outcome.stderr


@pytest.mark.slow
def test_an_average_is_the_mean_and_decodes(run, run_command, tmp_path):
    assert not run_command(
        "t2t-avg-all", f"--model_dir={run}", f"--output_dir={tmp_path / 'avg'}", "--n=2"
    ).status
    first, second = (weights.read_checkpoint(run, step).arrays for step in "12")
    mean = weights.read_checkpoint(tmp_path / "avg").arrays
    for name in first:
        np.testing.assert_allclose(mean[name], (first[name] + second[name]) / 2, atol=1e-6)
    assert t2t_lite.load(tmp_path / "avg").predict("a", extra_length=1)


@pytest.mark.slow
def test_every_checkpoint_is_translated_then_scored(run, run_command, tmp_path):
    source, folder = tmp_path / "in", tmp_path / "out"
    source.write_text("a b\n")
    flags = f"--model_dir={run}", f"--source={source}", f"--translations_dir={folder}"
    assert not run_command("t2t-translate-all", *flags, "--beam_size=1").status
    assert (folder / "words-1").read_text() == t2t_lite.load(run, "1").predict(
        "a b", beam_size=1
    ) + "\n"
    outcome = run_command(
        "t2t-bleu", f"--translations_dir={folder}", f"--reference={folder / 'words-2'}"
    )
    curve = EventAccumulator(str(folder)).Reload().Scalars("BLEU_cased")
    assert "100.00" in outcome.output and [point.step for point in curve] == [0, 1, 2]
    assert (curve[0].value, curve[2].value) == (0, 100)
