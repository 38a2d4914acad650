"""--warm_start_from in one command, --vocab_from, and train(generate_data=True)."""

import json
import re
import shutil

import made_up_models
import numpy as np
import pytest
from PIL import Image
from toy_runs import arrays, history, largest_difference, make_data, pairs, train

import t2t_lite
from t2t_lite.bin import t2t_datagen
from t2t_lite.data_generators import data_flags, inspection
from t2t_lite.data_generators.generation import generate
from t2t_lite.data_generators.text_problems import Text2TextProblem
from t2t_lite.runs.description import RunDescription
from t2t_lite.training import fine_tuning
from t2t_lite.training.schedules import Schedule
from t2t_lite.training.settings import Settings
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparams_lib import create_hparams

QUICK = {"schedule": "train", "xla_compile": False, "num_concurrent_processes": 1}
SMALL = "hidden_size=8,filter_size=8,num_heads=2,num_hidden_layers=1,batch_size=64"
ENCODER = {"model": "transformer_encoder", "hparams_set": "transformer_test", "hparams": SMALL}
OLD = "".join(f"the cat sat {n}\tdie Katze sass {n}\n" for n in range(30))
NEW = "a cat\teine Katze\nthe hat\tder Hut\nsat 3\tsass 3\n"


def written(path, text):
    path.write_text(text)
    return path


def make(folder, problem, text, name="rows.tsv", **options):
    options["train_file"] = written(folder.with_name(f"{folder.name}.{name}"), text)
    vocab_from = options.pop("vocab_from", None)
    generate(problem, folder, options=options, vocab_from=vocab_from, num_concurrent_processes=1)
    return registry.problem(problem).get_feature_encoders(folder)


def vocabularies(folder):
    return [path.read_bytes() for path in sorted(folder.glob("vocab*"))]


def start(folder, problem, **arguments):
    arguments = {"data_dir": folder / "data", "train_steps": 0, **QUICK, **arguments}
    t2t_lite.train(folder / "run", generate_data=True, problem=problem, **arguments)
    return folder / "run"


@pytest.mark.parametrize("kind", ["subwords", "character", "sentencepiece", "pretrained"])
def test_a_data_folder_lends_its_vocabulary_for_good(tmp_path, kind):
    old, new, options = tmp_path / "old", tmp_path / "new", {"vocab_type": kind}
    if kind == "pretrained":
        made_up_models.write(tmp_path / "model", "gpt2")
        options = {"pretrained": tmp_path / "model"}
    theirs = make(old, "translate_files", OLD, **options)["inputs"]
    make(new, "translate_files", NEW, vocab_from=old)
    content, problem = vocabularies(old), registry.problem("translate_files")
    shutil.rmtree(old)
    for _ in ("as made", "mended"):
        assert vocabularies(new) == content
        assert problem.get_feature_encoders(new)["targets"].encode("Hut") == theirs.encode("Hut")
        shards = problem.split_files(new, "train") + problem.split_files(new, "eval")
        stored = [example["inputs"] for example in inspection.stored_examples(problem, shards)]
        assert theirs.encode("the hat") + [1] in stored
        next(new.glob("*-train-*")).unlink()
        generate("translate_files", new, num_concurrent_processes=1)


@pytest.mark.parametrize(
    ("name", "text", "ids"),
    [
        ("words.txt", "<pad>\n<EOS>\n<unk>\ncat\n", [2, 3]),
        ("vocab.ende.4", "'<pad>_'\n'<EOS>_'\n'cat_'\n'a_'\n", [3, 2]),
        ("plain.subwords", "<pad>_\r\n<EOS>_\r\ncat_\r\na_\r\n", [3, 2]),
    ],
)
def test_a_file_is_copied_byte_for_byte(tmp_path, name, text, ids):
    file, rows = written(tmp_path / name, text), "a cat\tcat\ncat\ta\n"
    encoders = make(tmp_path / "new", "translate_files", rows, vocab_from=file)
    assert encoders["inputs"].encode("a cat") == ids
    assert vocabularies(tmp_path / "new") == [file.read_bytes()]


def test_dialogue_keeps_its_markers_and_its_number_of_turns(tmp_path):
    talks = '["hi", "hello", "how are you", "fine"]\n["a", "b"]\n["c", "d"]\n'
    old = make(tmp_path / "old", "dialog_files", talks, "jsonl", max_turns=2)
    new = make(tmp_path / "new", "dialog_files", talks[:-11], "jsonl", vocab_from=tmp_path / "old")
    assert new["inputs"].encode("x\thi\tfine") == old["inputs"].encode("x\thi\tfine")


def test_a_problem_in_code_borrows_unless_it_encodes_by_itself(tmp_path):
    @registry.register_problem
    class Plain(Text2TextProblem):
        _split_shards = {"train": 1, "eval": 1}

        def generate_samples(self, *_):
            return [{"inputs": "the cat", "targets": "Katze"}] * 9

    @registry.register_problem
    class OwnWay(Plain):
        def feature_encoders(self, data_dir):
            return {}

    old, new = tmp_path / "old", tmp_path / "new"
    theirs = make(old, "translate_files", OLD)["inputs"]
    generate("plain", new, vocab_from=old, num_concurrent_processes=1)
    assert vocabularies(new) == vocabularies(old)
    assert Plain().get_feature_encoders(new)["inputs"].encode("sat") == theirs.encode("sat")
    for name in ("own_way", "algorithmic_identity_binary40"):
        with pytest.raises(UserError, match=f"--vocab_from cannot apply to {name}"):
            generate(name, new, vocab_from=old)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing", {}, "There is no run, data folder or vocabulary file"),
        ("new.rows.tsv", {}, "is not a vocabulary"),
        (".", {}, "Cannot tell which vocabulary"),
        (".", {"vocab_size": 99}, "Drop --vocab_size"),
    ],
)
def test_a_source_with_nothing_to_lend_is_refused(tmp_path, source, options, message):
    with pytest.raises(UserError, match=message):
        make(tmp_path / "new", "translate_files", NEW, vocab_from=tmp_path / source, **options)
    assert not list(tmp_path.glob("new/[!.]*"))


@pytest.mark.slow
def test_one_command_tunes_a_run_and_resumes_without_it(tmp_path, run_command):
    names = {"model": "transformer", "hparams_set": "transformer_tiny", "hparams": SMALL}
    rows = written(tmp_path / "old.tsv", OLD)
    source = start(tmp_path / "old", "translate_files", train_file=rows, **names)
    content, weights, tuned = vocabularies(source), arrays(source, under="model"), tmp_path / "run"
    flags = ["--generate_data", "--problem=translate_files", f"--warm_start_from={source}"]
    flags += [f"--train_file={written(tmp_path / 'new.tsv', NEW)}", f"--output_dir={tuned}"]
    flags += [f"--data_dir={tmp_path / 'new'}", "--hparams=label_smoothing=0.2"]
    flags += [f"--{name}={value}" for name, value in QUICK.items()]

    first = run_command("t2t-trainer", *flags, "--train_steps=0")
    assert "with its model and hparams (transformer, transformer_tiny)" in first.stderr
    assert "learning_rate_constant=0.004," in (tuned / "train.log").read_text()
    assert largest_difference(arrays(tuned, under="model"), weights) == 0
    shutil.rmtree(tmp_path / "old")
    again = run_command("t2t-trainer", *flags, "--train_steps=20", "--log_step_count_steps=10")
    assert re.search(r"(?m)^step 10: loss .* tokens/s, .*, \d:\d\d:\d\d left$", again.stderr)
    assert history(tuned)[1]["loss"] < history(tuned)[0]["loss"]
    assert vocabularies(tuned) == vocabularies(tmp_path / "new") == content
    hparams = RunDescription.read(tuned).hparams
    assert (hparams.hidden_size, hparams.label_smoothing) == (8, 0.2)
    assert run_command("t2t-trainer", f"--flagfile={tuned / 'flags.txt'}").status == 0


@pytest.mark.slow
def test_a_pretrained_run_hands_on_its_architecture_and_tokenizer(tmp_path):
    made_up_models.write(tmp_path / "model", "gpt2")
    given = {"problem": "languagemodel_files", "train_file": written(tmp_path / "a", "ab\ncd\n")}
    source = start(tmp_path / "old", **given, pretrained=tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    tuned = start(tmp_path, **given, warm_start_from=source, warm_start_exact=True)
    assert vocabularies(tuned) == vocabularies(source)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["its data", "vocab_from"])
def test_t2ts_run_is_tuned_wherever_its_vocabulary_is(tmp_path, shared, place):
    recorded, source = shared / "reference/runs/transformer", tmp_path / "t2t"
    source.mkdir()
    for path in [*recorded.glob("model.*"), recorded / "hparams.json"]:
        (source / path.name).symlink_to(path)
    flags = "--problem=bench_ende8k\n--model=transformer\n"
    written(source / "flags.txt", flags + f"--data_dir={recorded}\n" * (place == "its data"))
    given = {"train_file": written(tmp_path / "new.tsv", NEW), "warm_start_from": source}
    if place == "vocab_from":
        with pytest.raises(UserError, match="Name its file with --vocab_from"):
            start(tmp_path, "translate_files", **given)
        given["vocab_from"] = next(recorded.glob("vocab*"))
    tuned = start(tmp_path, "translate_files", **given, warm_start_exact=True)
    assert vocabularies(tuned) == vocabularies(recorded)


def labelled_text(folder, classes):
    rows = "".join(f"word {i} {name}\t{name}\n" for i in range(3) for name in classes)
    return {"train_file": written(folder / "rows.tsv", "text\tlabel\n" + rows)}


def tagged_words(folder, classes):
    sentence = "".join(f"word\t{name}\n" for name in classes)
    return {"train_file": written(folder / "words.conll", f"{sentence}\n" * 3)}


def labelled_pictures(folder, classes):
    for name in classes:
        (folder / "pictures" / name).mkdir(parents=True)
        for shade in range(2):
            Image.new("RGB", (9, 9), shade).save(folder / "pictures" / name / f"{shade}.png")
    return {"train_folder": folder / "pictures"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "files", "sizes"),
    [
        ("classify_files", labelled_text, {}),
        ("tagging_files", tagged_words, {}),
        ("classify_images", labelled_pictures, {"image_size": 8, "image_channels": 1}),
    ],
)
def test_known_classes_keep_the_head_and_new_ones_get_another(tmp_path, problem, files, sizes):
    def run(*classes, **arguments):
        (folder := tmp_path / "_".join(classes)).mkdir()
        folder = start(folder, problem, **files(folder, classes), **arguments)
        head = arrays(folder, under="model/head")
        return folder, RunDescription.read(folder), head, arrays(folder, under="model/stacks")

    source, old, head, body = run("ant", "bee", "cow", **ENCODER, **sizes, random_seed=1)
    _, some, kept, _ = run("cow", "bee", warm_start_from=source)
    assert (some.encoders["targets"]["settings"], some.spec) == (
        old.encoders["targets"]["settings"],
        old.spec,
    )
    assert largest_difference(kept, head) == 0
    folder, other, new_head, same_body = run("ant", "bee", "dog", warm_start_from=source)
    assert "dog" in str(other.encoders["targets"]) and other.spec == old.spec
    assert largest_difference(new_head, head) > 0 == largest_difference(same_body, body)
    assert "A new head, as the classes differ" in (folder / "train.log").read_text()


def test_a_run_with_its_own_set_keeps_its_rate_and_the_data_that_worked(tmp_path, data):
    train(tmp_path / "old", data, train_steps=0)
    train(tmp_path / "new", data, train_steps=0, warm_start_from=tmp_path / "old")
    old, new = (RunDescription.read(tmp_path / name).hparams for name in ("old", "new"))
    assert old.values() == new.values()

    def source(problem, folder=tmp_path / "none", has_own_set=True, **given):
        settings = Settings.resolve({"warm_start_from": tmp_path / "old", **given})
        return fine_tuning.vocabulary_source(problem, folder, settings, has_own_set)

    assert source("translate_files") == str(tmp_path / "old")
    assert source("translate_files", warm_start_map="embeddings=") is None
    assert source("classify_images") is source("toy_text") is None
    assert source("toy_text", data, has_own_set=False) is None


@pytest.mark.parametrize(
    ("name", "peak"),
    [("transformer_base", 2 / (8000 * 512) ** 0.5), ("finetune_encoder", 8e-5), ("resnet_50", 0.4)],
)
def test_the_rate_reaches_half_of_the_sources_peak_early_and_is_halved_once(name, peak):
    settings = Settings(train_steps=200)
    hparams = fine_tuning.tuned(create_hparams(name), settings, was_tuned=False)
    rates = list(map(Schedule(hparams, 200), range(201)))
    assert np.argmax(rates) == 20 and rates[-1] == 0
    assert max(rates) == pytest.approx(0.9 * peak / 2, rel=0.03)
    assert fine_tuning.tuned(hparams, settings, was_tuned=True).values() == hparams.values()


def test_python_takes_every_data_flag_of_the_command(tmp_path):
    assert set(data_flags.NAMES) == {flag.name for flag in t2t_datagen.DATA_FLAGS}
    texts = make_data(tmp_path / "texts", train=pairs(9))
    made = tmp_path / "data"
    train(tmp_path / "run", made, generate_data=True, tmp_dir=texts, max_cases=5, train_steps=0)
    manifest = json.loads((made / "toy_text.manifest.json").read_text())
    assert manifest["splits"]["train"]["examples"] == 5
    for given, message in [
        ({"train_file": "a"}, "train_file has no effect without generate_data=True"),
        ({"generate_data": True, "train_fil": "a"}, "no setting 'train_fil'"),
        ({"generate_data": True, "max_cases": "9"}, "max_cases takes a whole number"),
        ({"generate_data": True, "problem": None}, "needs --problem"),
    ]:
        with pytest.raises(UserError, match=message):
            train(tmp_path / "other", tmp_path / "never", **given)
    assert not (tmp_path / "never").exists()
