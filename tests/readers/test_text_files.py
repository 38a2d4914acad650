"""Text files as people save them, through the problems that need no code."""

import bz2
import gzip
import json
import subprocess
import sys

import pytest
import stored_data

from t2t_lite.data_generators import file_problems
from t2t_lite.readers import paths, reading_log, text_lines
from t2t_lite.utils import files, registry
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


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lines_do_not_depend_on_where_blocks_end(write, monkeypatch, encoding, end):
    lines = ["é", "", "猫 a", "", "", "b" * 30, ""]
    path = write("text", "".join(line + end for line in lines).encode(encoding))
    for size in range(16, 40):
        monkeypatch.setattr(text_lines, "_BLOCK_BYTES", size)
        assert list(text_lines.read_lines(path)) == lines
        parts = text_lines.split_file(text_lines.whole_file(path), 2)
        assert [line for part in parts for line in part] == lines


def test_a_cut_off_compressed_file_is_refused(write):
    with pytest.raises(UserError, match="a.gz is damaged or incomplete"):
        list(text_lines.read_lines(write("a.gz", gzip.compress(CLEAN.encode())[:-9])))


@pytest.mark.parametrize(
    ("text", "length"),
    [("a b ", 20_000), ("猫", 8000), pytest.param("one two ", 2_000_000, marks=pytest.mark.slow)],
)
def test_a_text_with_no_line_end_is_chopped(datagen, write, tmp_path, text, length):
    path = write("book", text * (length // len(text)))
    with pytest.raises(UserError, match="--packed_length"):
        datagen("languagemodel_files", train_file=path)
    train, dev = datagen("languagemodel_files", train_file=path, packed_length=256)
    assert train > 10 * dev > 0
    rows = [e["targets"] for e in stored_data.examples(tmp_path / "data", "*")]
    kept = sum(id_ > 1 and id_ != ord(" ") + 2 for row in rows for id_ in row)
    assert max(map(len, rows)) == 256 and kept == len(path.read_bytes().replace(b" ", b""))


def test_pieces_end_at_spaces_and_add_up_to_the_text(write, monkeypatch):
    text = "one two three " * 20 + "\n\n" + "x" * 45 + " end"
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 33)
    pieces = list(text_lines.pieces(text_lines.whole_file(write("a", text)), 20))
    assert "".join(pieces) == text and max(len(piece.strip()) for piece in pieces) == 20
    assert {word for piece in pieces for word in piece.split()} == {
        *("one", "two", "three", "x" * 20, "x" * 5, "end")
    }


@pytest.mark.slow
@pytest.mark.parametrize(("name", "columns"), [("a.gz", 0), ("a.tsv.gz", 1)])
def test_ten_million_blank_lines_take_little_memory(write, tmp_path, name, columns):
    blanks = b"\n" * (10**6 if columns else 10**7)
    path = write(name, gzip.compress(b"text\n" * columns + b"a\n" + blanks + b"b\n", 1))
    script = (
        "import sys, psutil\n"
        "from t2t_lite.utils import registry\n"
        "problem = registry.problem('languagemodel_files')\n"
        "problem.configure({'train_file': sys.argv[1]}, {})\n"
        "before = psutil.Process().memory_info().rss\n"
        "for row in problem._readers('train')[0]():\n"
        "    print(row[2][0], psutil.Process().memory_info().rss - before < 50e6)"
    )
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert done.stdout == "a True\nb True\n"
    assert columns or "dropped 10,000,000 lines with no text (lines 2, 3, 4" in done.stderr


def test_lines_that_are_dropped_twice_count_once():
    numbers = {*range(4000, 9000), 3, 10**9}
    with reading_log.recording() as log:
        with reading_log.skipping("a", "for a test") as lines:
            lines.add(4000, 5000)
        reading_log.note_skipped("a", "for a test", [3, 4095, 10**9])
        reading_log.replay(json.loads(json.dumps(log.to_json())))
    [found] = log.skipped.values()
    assert list(found) == sorted(numbers) and len(found) == len(numbers)


@pytest.mark.parametrize("folder", ["[corpora]", "a,b", "what? *"])
@pytest.mark.parametrize("typed", ["part*.tsv", "part1.tsv,part2.tsv", "part[1].tsv, part2.*"])
def test_only_what_was_typed_is_a_pattern(datagen, write, monkeypatch, folder, typed):
    parts = [write(f"{folder}/part{n}.tsv", f"Line {n}.\tZeile {n}.\n") for n in (1, 2)]
    write("c/part1.tsv", "A decoy.\tEin Köder.\n")
    monkeypatch.chdir(parts[0].parent)
    assert datagen("translate_files", train_file=typed) == (1, 1)
    monkeypatch.chdir("..")
    assert datagen("translate_files") == (1, 1)
    assert datagen("translate_files", train_file=",".join(map(str, parts))) == (1, 1)
    assert datagen("translate_files", train_file=f"{folder}/part*.tsv") == (1, 1)


@pytest.mark.parametrize("folder", ["[x]", "a,b"])
def test_a_folder_is_found_and_listed_whatever_its_name(write, monkeypatch, tmp_path, folder):
    for name in (f"{folder}/1.WAV", f"{folder}/._1.wav", f"{folder}/notes.md", "a/2.wav", "x"):
        write(name, "")
    monkeypatch.chdir(tmp_path)
    assert paths.typed_files(f"{folder},a,{folder}/*.WAV") == [folder, "a", f"{folder}/1.WAV"]
    assert paths.list_folder(folder, [".wav"]) == ([f"{folder}/1.WAV"], [f"{folder}/notes.md"])
    with pytest.raises(UserError, match="no file lost"):
        paths.typed_files(f"{folder},lost")


def test_files_may_be_urls(datagen, tmp_path):
    for number in (1, 2):
        files.write_bytes(f"memory://{tmp_path}/{number}.tsv", b"Go.\tLos.\n")
    assert datagen("translate_files", train_file=f"memory://{tmp_path}/*.tsv") == (1, 1)


@pytest.mark.parametrize("flag", file_problems.LIMITS)
def test_an_absurd_size_is_refused_with_its_limit(run_command, tmp_path, flag):
    flags = "--problem=translate_files", f"--data_dir={tmp_path}", f"--{flag}={10**20}"
    outcome = run_command("t2t-datagen", *flags, "--task_id_start=0", "--task_id=0")
    assert outcome.status == 1 and f"limit of {file_problems.LIMITS[flag]:,}" in outcome.stderr
