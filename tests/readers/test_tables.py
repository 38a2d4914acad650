"""TSV, CSV, JSON and Parquet tables: read where that is certain, and else refused with a flag."""

import csv
import gzip
import io
import json
import random
import re

import pyarrow
import pytest
from pyarrow import parquet

from t2t_lite.readers import file_rows, text_lines
from t2t_lite.readers.tables import WantedColumn
from t2t_lite.utils.errors import UserError

LABELLED = [["It works, mostly", "pos"], ['He said "no"', "neg"], ["Grüße", "pos"]]
OBJECTS = [{"text": text, "label": label} for text, label in LABELLED]
BY_NUMBER = {"input_column": 2, "target_column": 3}


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def as_parquet(rows):
    parquet.write_table(pyarrow.Table.from_pylist(rows), stream := io.BytesIO())
    return stream.getvalue()


@pytest.fixture
def classify(read):
    return lambda name, content, **flags: read(name, content, "classify_files", **flags)


def test_a_key_named_source_is_not_taken_for_the_text(classify, read):
    rows = [row | {"source": "forum"} for row in OBJECTS]
    assert classify("a.jsonl", lines(*rows)) == LABELLED
    rows = [{"post": f"Text {n}", "label": n, "target": "x", "source": "forum"} for n in range(3)]
    for reader in (classify, read):
        with pytest.raises(UserError, match="--input_column"):
            reader("a.jsonl", lines(*rows))
    assert classify("a.jsonl", lines(*rows), input_column="post")[2] == ["Text 2", "2"]


@pytest.mark.parametrize(
    ("header", "flag"),
    [
        ("question,body,label", "input_column"),
        ("text,text,label", "input_column"),
        ("text,category,sentiment", "target_column"),
        ("text,stars,price", "target_column"),
    ],
)
def test_columns_that_fit_equally_are_refused(classify, header, flag):
    with pytest.raises(UserError, match=f"line 1: the columns are .* --{flag}"):
        classify("a.csv", f"{header}\na,b,c\n")


def test_a_left_over_column_of_numbers_is_not_taken_for_the_text(classify):
    assert classify("a.csv", "id,post,label\n1,a,b\n") == [["a", "b"]]
    with pytest.raises(UserError, match="'score'.*--input_column"):
        classify("a.csv", "id,score,label\n1,0.5,b\n")


def test_one_column_is_not_read_as_both_sides(read):
    with pytest.raises(UserError, match="--input_column and --target_column"):
        read("a.tsv", "a b\tc d\n", input_column=1, target_column=1)


def test_a_list_of_labels_is_refused_by_line(classify):
    content = lines({"text": "a", "label": ["speed"]}, {"text": "b", "label": ["speed", "noise"]})
    with pytest.raises(UserError, match="line 2: 'label' holds a list"):
        classify("a.jsonl", content)
    assert classify("a.jsonl", content, target_column="label.1") == [["a", "speed"], ["b", "speed"]]


@pytest.mark.parametrize("gap", [float("nan"), float("inf"), None, " ", []])
@pytest.mark.parametrize("key", ["text", "label"])
def test_nan_is_a_gap_that_is_counted(classify, caplog, key, gap):
    assert classify("a.jsonl", lines(OBJECTS[0] | {key: gap}, *OBJECTS)) == LABELLED
    assert re.search(r"dropped 1 line with a blank cell .*\(line 1\)", caplog.text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "Topic Number,Heading,Summary\n1,Rain is due,It will rain.\n2,Sun,It shines.\n"),
        ("a.tsv", "Topic Number\tHeading\tSummary\n1\tRain is due\tIt will rain.\n2\ta\tb\n"),
        ("a.csv", ",0,1\n0,Rain is due,It will rain.\n1,Sun,1\n"),
        ("a.tsv", "\tEnglish\tDeutsch\nx\tRain is due\tIt will rain.\ny\tsun\tSonne\n"),
    ],
)
def test_a_header_is_no_example_when_columns_are_numbered(read, name, content):
    with pytest.raises(UserError, match="line 1: is .* a header.*--header.*--noheader"):
        read(name, content, **BY_NUMBER)
    assert read(name, content, header=True, **BY_NUMBER)[0] == ["Rain is due", "It will rain."]
    assert read(name, content, skip_rows=1, **BY_NUMBER)[0] == ["Rain is due", "It will rain."]
    for flags in ({"header": False}, {"skip_rows": 0}):
        assert len(read(name, content, **flags, **BY_NUMBER)) == 3


@pytest.mark.parametrize(
    ("header", "repeats"), [("what did you think?\tstars", 2), ("Satz\tArt", 1)]
)
def test_a_header_does_not_become_a_class(classify, header, repeats):
    content = f"{header}\n" + "ok\tfew\ngood\tmany\n" * repeats
    with pytest.raises(UserError, match="--header"):
        classify("a.tsv", content)


def test_a_label_that_is_a_usual_name_does_not_make_a_header(classify):
    rows = [["why", "question"], ["go", "order"], ["how", "question"]]
    assert classify("a.tsv", "".join(f"{a}\t{b}\n" for a, b in rows)) == rows


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("My export\t\nGo home.\tGeh heim.\nSit down.\tSetz dich.\n", {}),
        ("Go home.\tGeh heim.\tNote\nSit.\tSitz.\t1\nRun.\tLauf.\t2\n", {"target_column": 2}),
        ("Go home.\torder\n" + "Why?\task\nIt is.\ttell\n" * 2, {}),
        ("Who is it?\tperson\n" + "Why so?\tcause\nAt what time?\ttime\n" * 2, {}),
        ('Go home.\tGeh heim.\nSay ""\t"" ist leer\n', {}),
        ("Go home\tGeh heim\nsit down\tsetz dich\nrun\tlauf\n", {}),
        ("Go home.\ta|b\nSit down.\tc|d\n", {}),
    ],
    ids=["title", "note", "rare_label", "questions", "empty_quotes", "capitals", "bars"],
)
def test_a_tsv_of_examples_needs_no_header_flag(read, content, flags):
    rows = [line.split("\t")[:2] for line in content.splitlines()]
    assert read("a.tsv", content, input_column=1, **flags) == list(filter(all, rows))


def test_a_header_below_a_title_is_no_example(read):
    with pytest.raises(UserError, match="line 2: is .* a header"):
        read("a.tsv", "My export\t\nSatz\tFassung\nGo home.\tGeh heim.\nSit.\tSitz.\n")


def test_a_tsv_whose_quotes_stand_around_bars_needs_the_delimiter_flag(read):
    content = '"Go\thome."|"Geh heim."\n"Sit."|"Setz\tdich."\n'
    with pytest.raises(UserError, match="--delimiter=tab and with --delimiter=bar"):
        read("a.tsv", content)
    assert read("a.tsv", content, delimiter="bar")[1] == ["Sit.", "Setz\tdich."]


def test_quotes_that_may_be_text_need_the_quoting_flag(read):
    content = '"Stop.\tHalt.\nGo.\tLos.\nRest."\tRuhe.\n'
    rows = [['"Stop.', "Halt."], ["Go.", "Los."], ['Rest."', "Ruhe."]]
    with pytest.raises(UserError, match="--quoting=csv and with --quoting=none"):
        read("a.tsv", content)
    assert read("a.tsv", content, quoting="none") == rows
    assert read("a.tsv", content, quoting="csv") == [["Stop.\tHalt.\nGo.\tLos.\nRest.", "Ruhe."]]


def test_quoting_follows_from_the_whole_file(read):
    plain = "".join(f"Line {n}.\tZeile {n}.\n" for n in range(3000))
    assert read("a.tsv", plain + '"a ""b"""\tc\n')[-1] == ['a "b"', "c"]
    assert read("a.tsv", plain + '"a" b\tc\n')[-1] == ['"a" b', "c"]


def test_a_csv_that_may_be_split_at_tabs_needs_the_delimiter_flag(read):
    content = "Well, the kettle\tDer Kessel\nYes, the door\tDie Tür\n"
    with pytest.raises(UserError, match="--delimiter=comma and with --delimiter=tab"):
        read("a.csv", content, header=False)
    rows = [["Well, the kettle", "Der Kessel"], ["Yes, the door", "Die Tür"]]
    assert read("a.csv", content, header=False, delimiter="tab") == rows
    assert read("a.csv", content + "No\tNein\n", header=False) == [*rows, ["No", "Nein"]]
    assert read("a.tsv", content) == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", lines(*OBJECTS)),
        ("a.json", json.dumps(OBJECTS)),
        ("a.json", json.dumps(OBJECTS, indent=1).replace("\n", "\r\n").encode("utf-16")),
        ("a.jsonl", json.dumps(LABELLED)),
        ("a.json", lines(*LABELLED)),
        ("a.json.gz", gzip.compress(json.dumps(OBJECTS).encode(), mtime=0)),
        ("unnamed", json.dumps(OBJECTS)),
        ("a.parquet", as_parquet(OBJECTS)),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_json_arrays_and_parquet_give_the_records_of_json_lines(classify, name, content):
    assert classify(name, content) == LABELLED


def test_a_json_array_may_be_longer_than_a_line(classify, monkeypatch):
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 37)
    monkeypatch.setenv("T2T_MAX_LINE_LENGTH", "80")
    assert classify("a.json", json.dumps(OBJECTS * 50)) == LABELLED * 50


def test_nested_parquet_beside_times(read):
    times = pyarrow.array([1], pyarrow.timestamp("ns"))
    table = pyarrow.table({"at": times, "translation": [{"en": "cat", "de": "Katze"}]})
    parquet.write_table(table, stream := io.BytesIO())
    columns = {"input_column": "translation.en", "target_column": "translation.de"}
    assert read("a.parquet", stream.getvalue(), **columns) == [["cat", "Katze"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[{"text": "a", "label": 1},\n{"text": "b", ', "line 2: not valid JSON"),
        ("a.json", '[{"text": "a", "label": 1}\n{"text": "b"}]', "line 2: .*a comma"),
        ("a.json", '[{"text": "a", "label": 1}\n]\n[{"text": "b"}]', "more follows"),
        ("a.json", "[" * 100_000, "not valid JSON"),
        ("a.json", "[]", "no rows"),
        ("a.jsonl", lines(OBJECTS[0], {"text": "b"}), "line 2: there is no key 'label'"),
        ("a.parquet", as_parquet(OBJECTS)[:-9], "not a whole Parquet file"),
        ("a.tsv", as_parquet(OBJECTS), "is Parquet"),
        ("a.csv", 'text,label\na,b\n"c,d\n', "line 3: the quotes .*--quoting=none"),
        ("a.csv", "text,label,\na, b,c,\n", "line 2: found 4 column"),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_damaged_table_is_refused(classify, name, content, message):
    with pytest.raises(UserError, match=message):
        classify(name, content)


@pytest.mark.parametrize("split", ["train", "dev"])
def test_a_blank_column_is_named_as_the_cause_of_no_examples(datagen, write, split):
    files = dict.fromkeys(["train_file", "dev_file"], write("good.jsonl", lines(*OBJECTS)))
    files[f"{split}_file"] = write("blank.csv", "text,label\na,\nb,\n")
    with pytest.raises(
        UserError, match="0 usable.*blank.csv: dropped 2 lines.*blank cell.*'label'"
    ):
        datagen("classify_files", **files)


def test_half_of_a_surrogate_pair_is_refused_by_line(datagen, write):
    path = write("a.jsonl", lines(*OBJECTS, {"text": "a", "label": "pos\ud83d"}))
    with pytest.raises(UserError, match="a.jsonl, line 4: .*surrogate"):
        datagen("classify_files", train_file=path)
    path = write("a.jsonl", lines(*OBJECTS, {"text": "a\ud83d", "label": "pos"}))
    assert datagen("classify_files", train_file=path) == (3, 1)
    with pytest.raises(UserError, match="a.jsonl, line 4: .*surrogate"):
        datagen("classify_files", train_file=path, vocab_type="sentencepiece")


def test_labels_before_their_texts_are_refused(datagen, write):
    path = write("a.tsv", "".join(f"{n % 2}\tText number {n}.\n" for n in range(6)))
    with pytest.raises(UserError, match="--target_column"):
        datagen("classify_files", train_file=path)


def test_the_reading_is_printed_and_its_flags_are_remembered(run_command, write, tmp_path):
    path = write("a.csv", 'text:label\n"a:b\nc":d\n')
    command = "t2t-datagen", "--problem=classify_files", f"--data_dir={tmp_path}"
    flags = f"--train_file={path}", "--delimiter=:", "--quoting=none", "--noheader"
    for arguments in (flags, ["--overwrite"]):
        said = run_command(*command, *arguments).stderr
        assert "--delimiter=':' --quoting=none --noheader --input_column=1" in said
        assert "a.csv, line 1: ['text', 'label']" in said and "Wrote 2 train, 1 dev" in said
    assert "is already in" in run_command(*command, *flags).stderr
    assert "--overwrite" in run_command(*command, "--header").stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,text,label\n7,a,b\n"),
        ("a.jsonl", lines({"id": "7", "text": "a", "label": "b"})),
        ("a.parquet", as_parquet([{"id": "7", "text": "a", "label": "b"}])),
    ],
    ids=["csv", "jsonl", "parquet"],
)
def test_a_table_keeps_its_other_columns(write, name, content):
    file = text_lines.whole_file(write(name, content))
    table = file_rows.open_table(file, [WantedColumn("input_column", "text")], {})
    [(_, row)] = table.rows(file)
    assert table.names == ["id", "text", "label"] and row[table.keys[0]] == "a"
    assert list(row.values() if isinstance(row, dict) else row) == ["7", "a", "b"]


def test_a_large_cell_leaves_the_csv_modules_limit_alone(classify):
    limit = csv.field_size_limit()
    assert classify("a.csv", f'text,label\n"{"a" * 200_000}",b\n') == [["a" * 200_000, "b"]]
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "flags", "count"),
    [
        ("mrpc/dev.tsv", {"input_column": "#1 String", "target_column": "Quality"}, 408),
        ("goemotions/dev.tsv.gz", {"input_column": 1, "target_column": 2}, 5426),
    ],
)
def test_published_tables_have_their_counts(shared, classify, name, flags, count):
    rows = classify(name, (shared / "data" / name).read_bytes(), **flags)
    assert len(rows) == count and not any('""' in text for text, _ in rows[:1000])


WORDS = ["cat", "Dog", "grüß", "猫", "7", "it's", "the", "end."]
MARKS = [",", ";", "|", "\t", '"', '""', "\n", "#"]
NAMES = [["source", "target"], ["Heading", "Short summary"], ["col_a", "col_b"]]
DIALECTS = [
    {"dialect": dialect, "quoting": quoting, **delimiter}
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC)
    for dialect, delimiter in [
        ("excel", {}),
        ("unix", {}),
        ("excel-tab", {}),
        ("excel", {"delimiter": ";"}),
        ("excel", {"delimiter": "|"}),
    ]
]


def random_table(rng):
    """A file's name and content, its rows, and the flags that state how it was written."""
    tokens = WORDS * 3 + rng.sample(MARKS, rng.randrange(4))
    is_raw = rng.random() < 0.25  # Tabs between the cells, and quotes are text.
    tokens = [token for token in tokens if not (is_raw and token.isspace())]

    def cell():
        text = " ".join(rng.choices(tokens, k=rng.randint(5, 9))).strip()
        return f'"{text}"' if '"' in tokens and rng.random() < 0.1 else text

    rows = [[cell(), cell()] for _ in range(rng.choice([3, 8, 40]))]
    header = rng.choice([None, *NAMES])
    stream, dialect = io.StringIO(), rng.choice(DIALECTS)
    writer = csv.writer(stream, **dialect)
    if is_raw:
        stream.writelines("\t".join(row) + "\n" for row in [header, *rows] if row)
    else:
        writer.writerows(filter(None, [header, *rows]))
    flags = {
        "delimiter": "\t" if is_raw else writer.dialect.delimiter,
        "quoting": "none" if is_raw else "csv",
        "header": bool(header),
        "input_column": 1,
        "target_column": 2,
    }
    return rng.choice(["a.csv", "a.tsv"]), stream.getvalue(), rows, flags


@pytest.mark.parametrize("seed", range(8))
def test_random_tables_are_read_exactly_or_settled_by_the_named_flag(read, seed):
    rng, unaided = random.Random(seed), 0
    for _ in range(25):
        name, content, rows, truth = random_table(rng)
        given = {}
        while True:
            try:
                assert read(name, content, **given) == rows, (name, content, given)
                break
            except UserError as error:
                named = {f: truth[f] for f in truth.keys() - given if f"--{f}" in str(error)}
                assert named, (name, content, given, error)
                given |= named
        unaided += not given
    assert unaided  # Refusing everything would pass the rest.
