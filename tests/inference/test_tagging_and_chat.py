"""Tagging and dialogue from scratch: from a user's file to a model that answers."""

import json
import random
import sys

import pexpect
import pytest
import stored_data
from seqeval.metrics import f1_score

import t2t_lite
from t2t_lite.data_generators.generation import generate
from t2t_lite.utils import registry
from t2t_lite.vocab import text_encoder, word_tags

SMALL = (
    "hidden_size=32,filter_size=32,num_hidden_layers=1,batch_size=512,label_smoothing=0,"
    "attention_dropout=0,relu_dropout=0,layer_prepostprocess_dropout=0,"
    "learning_rate_schedule=constant*linear_to_end,learning_rate_constant=0.01"
)
TAGS = {"Ann": "B-who", "Lee": "I-who", "Rome": "B-where", "saw": "O", "#in": "O"}


def train(folder, problem, model, steps, **settings):
    names = {
        "problem": problem,
        "model": model,
        "hparams_set": "transformer_tiny",
        "hparams": SMALL,
    }
    return t2t_lite.train(
        folder / "run", **names, data_dir=folder, train_steps=steps, xla_compile=False, **settings
    )


def sentences(count):
    rng = random.Random(count)
    return [
        " ".join(rng.choices(["Ann Lee", "Rome", "saw", "#in"], k=4)).split() for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_windows_tag_each_word_once_at_its_first_subword(seed):
    rng, encoder = random.Random(seed), text_encoder.ByteTextEncoder()
    words = [
        chr(65 + rng.randrange(26)) + "x" * rng.choice([0, 3, 60])
        for _ in range(rng.choice([3, 200]))
    ]
    found = list(word_tags.windows(words, encoder, lambda index: index % 3 == 0))
    firsts = [
        (word, window.ids[place]) for window in found for word, place in window.places.items()
    ]
    assert firsts == [(index, ord(word[0]) + 2) for index, word in enumerate(words)]
    assert max(len(window.ids) for window in found) <= word_tags.WINDOW + 1


@pytest.mark.slow
def test_a_tagger_learns_and_its_f1_is_seqevals(tmp_path, run_command):
    for name, count in (("train", 200), ("dev", 30)):
        lines = ("".join(f"{word}\t{TAGS[word]}\n" for word in words) for words in sentences(count))
        (tmp_path / name).write_text("\n".join(lines))
    generate(
        "tagging_files",
        tmp_path,
        options={"train_file": tmp_path / "train", "dev_file": tmp_path / "dev"},
    )
    right = [[TAGS[word] for word in words] for words in sentences(30)]
    early = train(tmp_path, "tagging_files", "transformer_encoder", 1).metrics["eval"]
    expected = f1_score(right, t2t_lite.load(tmp_path / "run").predict(sentences(30)))
    assert 0 < early["entity_f1"] == pytest.approx(expected) and expected < 1

    assert (
        train(tmp_path, "tagging_files", "transformer_encoder", 80).metrics["eval"]["entity_f1"]
        == 1
    )
    t2t_lite.evaluate(tmp_path / "run", eval_per_example_dir=tmp_path)
    assert "B-where" in (tmp_path / "eval-80.jsonl").read_text()
    tagger = t2t_lite.load(tmp_path / "run")
    assert tagger.predict([["Ann", "Lee"], []]) == [["B-who", "I-who"], []]
    assert len(tagger.predict([["Rome", "", "saw"] * 200])[0]) == 600
    (tmp_path / "in").write_text("Rome saw\n\n")
    run_command(
        "t2t-decoder",
        f"--output_dir={tmp_path / 'run'}",
        f"--decode_from_file={tmp_path / 'in'}",
        f"--decode_to_file={tmp_path / 'out'}",
    )
    assert (tmp_path / "out").read_text() == "Rome/B-where saw/O\n\n"


def test_the_oldest_turns_are_dropped_and_text_cannot_spell_a_marker(tmp_path):
    (tmp_path / "file").write_text(json.dumps(["a", "b", "<bot>", "d"]))
    files = dict.fromkeys(["train_file", "dev_file"], tmp_path / "file")
    generate("dialog_files", tmp_path, options={**files, "max_turns": 2, "vocab_type": "character"})
    encoder = registry.problem("dialog_files").get_feature_encoders(tmp_path)["inputs"]
    inputs = sorted((e["inputs"][:-1] for e in stored_data.examples(tmp_path, "*-dev")), key=len)
    assert list(map(encoder.decode, inputs)) == [
        "<history><user>a",
        "<history><bot>a<user>b",
        "<history><bot>b<user><bot>",
    ]
    assert sum(id_ >= 258 for id_ in inputs[2]) == 3


@pytest.mark.slow
def test_a_chat_at_a_terminal_remembers_earlier_turns(tmp_path):
    talks = [[name, "ok", "and", "go on", "who", name] for name in ("ann", "bob")] + [
        ["who", "nobody"]
    ]
    (tmp_path / "file").write_text("\n".join(map(json.dumps, talks * 20)))
    generate("dialog_files", tmp_path, options={"train_file": tmp_path / "file"})
    train(tmp_path, "dialog_files", "transformer", 250, schedule="train")
    arguments = ["-c", "from t2t_lite.bin.t2t_decoder import main; main()", "--decode_interactive"]
    chat = pexpect.spawn(
        sys.executable,
        [*arguments, f"--output_dir={tmp_path / 'run'}"],
        encoding="utf-8",
        timeout=120,
    )

    def say(line):
        chat.sendline(line)
        chat.expect_exact("> ")
        return chat.before.splitlines()[-1].strip()

    chat.expect_exact("> ")
    assert [say(line) for line in ("ann", "and", "who")] == ["ok", "go on", "ann"]
    say(":reset")
    say(":set top_p=0.5")
    assert [say(line) for line in ("bob", "and", "who")] == ["ok", "go on", "bob"]
    say(":reset")
    assert say("who") == "nobody"
    chat.sendintr()
    chat.expect(pexpect.EOF)
    assert chat.wait() == 0 and "Traceback" not in chat.before
