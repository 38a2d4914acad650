"""Text files as people save them, through the problems that need no code."""

import bz2
import gzip
import json

import pytest
import stored_data

from t2t_lite.readers import text_lines
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError

SOURCES, TARGETS = ["one, two", 'say "hi"', "grüß"], ["x", "y; z", "w"]
PAIRS = sorted(zip(SOURCES, TARGETS, strict=True))
CLEAN = "".join(f"{line}\n" for line in SOURCES)


@pytest.fixture
def make(run_command, tmp_path):
    """Writes each keyword's content to a file for that flag; the dev split is the same files."""

    def make(*flags, problem="translate_files", suffix="", **contents):
        for flag, content in contents.items():
            path = tmp_path / f"{flag}{suffix}"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            flags += (f"--train_{flag}={path}", f"--dev_{flag}={path}")
        data = tmp_path / "data"
        outcome = run_command("t2t-datagen", f"--problem={problem}", f"--data_dir={data}", *flags)
        if outcome.status:
            assert not list(data.glob("*-of-*")) and "Traceback" not in outcome.stderr
            return outcome.stderr, None
        encoders = registry.problem(problem).get_feature_encoders(data)
        return outcome.stderr, sorted(
            tuple(encoders[n].decode(e[n], strip_extraneous=True) for n in sorted(e))
            for e in stored_data.examples(data, f"{problem}-train")
        )

    return make


@pytest.mark.parametrize(
    "content",
    [
        CLEAN + "\n\n",
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
    ],
    ids=["blank_end", "no_end", "crlf", "cr", "bom", "utf16", "gzip", "bzip2"],
)
def test_a_saved_file_gives_the_clean_files_examples(make, content):
    assert make(inputs=content, targets="\n".join(TARGETS))[1] == PAIRS


def test_files_of_different_lengths_are_refused_with_both_counts(make):
    message, found = make(inputs="a\nb\nc\n", targets="x\ny\n")
    assert found is None and all(part in message for part in ("inputs", "targets", "3", "2"))


def test_a_half_blank_pair_is_dropped_and_counted(make, tmp_path):
    message, found = make(inputs="a\n\nc\n", targets="x\ny\nz\n")
    assert found == [("a", "x"), ("c", "z")] and "line 2" in message
    manifest = json.loads((tmp_path / "data/translate_files.manifest.json").read_text())
    assert [entry["count"] for entry in manifest["dropped"]] == [1]


def test_only_lf_ends_a_line(make):
    found = make(inputs="one\rtwo\r\na\u2028b\x85c\x0cd\r\n", targets="x\ny\n")[1]
    assert found == [("a\u2028b\x85c\x0cd", "y"), ("one\rtwo", "x")]


def test_other_encodings_are_refused_by_line_until_stated(make):
    files = {"inputs": CLEAN.encode("cp1252"), "targets": "\n".join(TARGETS)}
    message, found = make(**files)
    assert found is None and "inputs, line 3" in message and "--encoding" in message
    assert make("--encoding=cp1252", **files)[1] == PAIRS


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".tsv", 'one, two\tx\nsay "hi"\ty; z\ngrüß\tw\n'),
        (".csv", 'source,target\n"one, two",x\n"say ""hi""",y; z\ngrüß,w\n'),
        (".csv", 'Target;SOURCE\r\nx;one, two\r\n"y; z";"say ""hi"""\r\nw;grüß\r\n'),
        (".csv", 'My export\n\nsource,target\n"one, two",x\n"say ""hi""",y; z\ngrüß,w\n'),
        (".jsonl", "".join(json.dumps({"src": a, "tgt": b}) + "\n" for a, b in PAIRS)),
    ],
)
def test_tables_give_the_same_examples(make, suffix, content):
    assert make(file=content, suffix=suffix)[1] == PAIRS


@pytest.mark.parametrize(
    ("suffix", "content"),
    [(".tsv", "a\tx\nb\ty\nc z\nd\tw\n"), (".jsonl", '{"src":"a","tgt":"x"}\n\n{"src":"b"\n')],
)
def test_a_broken_row_is_refused_by_line(make, suffix, content):
    message, found = make(file=content, suffix=suffix)
    assert found is None and "line 3" in message


def test_labelled_text_and_language_models(make, tmp_path):
    table = "text,label\ngood,pos\nbad,neg\nfine,Pos\nnice,pos\n"
    message, found = make(file=table, suffix=".csv", problem="classify_files")
    assert found == [("bad", "neg"), ("fine", "pos"), ("good", "pos"), ("nice", "pos")]
    assert "'Pos'" in message
    assert make(file=CLEAN, problem="languagemodel_files")[1] == [(s,) for s in sorted(SOURCES)]


def test_a_token_vocabulary_saved_on_windows_gives_the_same_ids(run_command, tmp_path):
    def ids(name, vocabulary):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "vocab.txt").write_bytes(vocabulary)
        for file in ("inputs.train", "targets.train", "inputs.eval", "targets.eval"):
            (folder / f"{file}.txt").write_text("a b c\n")
        flags = f"--data_dir={folder}", f"--tmp_dir={folder}"
        outcome = run_command("t2t-datagen", "--problem=text2text_tmpdir_tokens", *flags)
        return stored_data.examples(folder, "*-train")[0]["inputs"], "unknown" in outcome.stderr

    assert ids("clean", b"a\nb\nc\n") == ([3, 4, 5, 1], False)
    assert ids("windows", b"\xef\xbb\xbfa\r\nb\r\nc\r\n") == ([3, 4, 5, 1], False)
    assert ids("wrong", b"a\nq\n") == ([3, 2, 2, 1], True)


def test_a_line_past_the_limit_is_refused(tmp_path):
    (tmp_path / "long").write_text("a\n" + "b" * 1_000_001)
    with pytest.raises(UserError, match="line 2.*1,000,000"):
        list(text_lines.read_lines(tmp_path / "long"))


def test_ranges_of_a_file_add_up_to_it(tmp_path):
    lines = [f"{'é' * (n % 7)}{n}" for n in range(100)]
    (tmp_path / "text").write_text("\r\n".join(lines))
    for size in (1, 7, 100, 200):
        parts = text_lines.split_file(text_lines.whole_file(tmp_path / "text"), size)
        assert [line for part in parts for line in part] == lines
