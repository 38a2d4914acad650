"""Tagged words in CoNLL's dialects."""

import random

import pytest

from t2t_lite.data_generators.generation import generate
from t2t_lite.readers import conll, text_lines
from t2t_lite.utils.errors import UserError


@pytest.mark.parametrize(
    "content",
    [
        "#\tO\nAnn\tB-who\n\t\nRome\tB-where",
        "-DOCSTART- -X- O\r\n\r\nx SYM O\r\nAnn NNP B-who\r\n\r\n\r\nRome NNP B-where\r\n",
        "word\ttag\n# id = 1\n#\tO\nAnn\tB-who\n\n# a comment here\nRome\tB-where\n",
        "# text = #Ann\n1-2\t#Ann"
        + "\t_" * 8
        + "".join(
            f"\n{i}\t{w}\t_\t{t}" + "\t_" * 6 for i, w, t in [(1, "#", "O"), (2, "Ann", "B-who")]
        )
        + "\n\n1\tRome\t_\tB-where"
        + "\t_" * 6,
    ],
    ids=["tab_break", "conll2003", "header_and_comments", "conllu"],
)
def test_conll_dialects_give_the_same_sentences(content, tmp_path):
    (tmp_path / "file").write_text(content)
    found = [row[2] for row in conll.read(text_lines.whole_file(tmp_path / "file"))]
    assert [(s.words[-1], s.tags) for s in found] == [
        ("Ann", ["O", "B-who"]),
        ("Rome", ["B-where"]),
    ]


@pytest.mark.parametrize(
    ("dev", "message"),
    [
        ("a\tO\n\nb\tB-y\n", "dev, line 3: no training.*'B-y'"),
        ("a\tO\nb\n", "dev, line 2: 1 column"),
    ],
)
def test_a_new_or_missing_tag_is_reported_with_its_line(dev, message, tmp_path):
    (tmp_path / "train").write_text("a\tO\nb\tB-x\n")
    (tmp_path / "dev").write_text(dev)
    with pytest.raises(UserError, match=message):
        generate(
            "tagging_files",
            tmp_path,
            options={"train_file": tmp_path / "train", "dev_file": tmp_path / "dev"},
        )


@pytest.mark.parametrize(
    ("file", "sentences", "words"),
    [
        ("wnut17/wnut17train.conll", 3394, 62_730),
        ("wnut17/emerging.dev.conll", 1009, 15_733),
        ("wnut17/emerging.test.annotated", 1287, 23_394),
        ("ud_english_ewt/en_ewt-ud-dev.conllu", 2001, 25_147),
        ("ud_english_ewt/en_ewt-ud-test.conllu", 2077, 25_094),
    ],
)
def test_conll_files_have_their_published_counts(shared, file, sentences, words):
    found = [row[2] for row in conll.read(text_lines.whole_file(shared / "data" / file))]
    assert (len(found), sum(len(sentence.words) for sentence in found)) == (sentences, words)


@pytest.fixture
def tagged(read):
    def tagged(content, **flags):
        found = read("a.conll", content, "tagging_files", **flags)
        return [list(zip(s.words, s.tags, strict=True)) for s in found]

    return tagged


MIRA = [[("Mira", "B-PER"), ("cooks", "O")]]


@pytest.mark.parametrize("starts", [("1", "2"), ("0", "1"), ("s1", "s1")])
def test_numbers_are_not_taken_for_words(tagged, starts):
    content = "{}\tMira\tB-PER\t-\t-\n{}\tcooks\tO\t-\t-\n\n".format(*starts) * 2
    with pytest.raises(UserError, match="line 1: .*--input_column"):
        tagged(content, target_column=3)
    with pytest.raises(UserError, match="--target_column"):
        tagged(content, input_column=2)
    assert tagged(content, input_column=2, target_column=3) == MIRA * 2


@pytest.mark.parametrize("comment", ["#\tkitchen notes\t[2020-01-02]", "#\ta\tb\tc\td", "# x"])
def test_a_comment_may_hold_tabs(tagged, comment):
    assert tagged(f"{comment}\nMira\tNNP\tB-NP\tB-PER\ncooks\tVBZ\tB-VP\tO\n") == MIRA
    numbered = f"{comment}\n1\tMira\tB-PER\n2\tcooks\tO\n"
    assert tagged(numbered, input_column=2) == MIRA


def test_a_comment_that_may_be_a_word_needs_the_comments_flag(tagged):
    content = "# kitchen\nMira B-PER\ncooks O\n"
    with pytest.raises(UserError, match="line 1: .*--comments.*--nocomments"):
        tagged(content)
    assert tagged(content, comments=True) == MIRA
    assert tagged(content, comments=False) == [[("#", "kitchen"), *MIRA[0]]]


def test_a_header_names_the_columns_or_needs_the_header_flag(tagged):
    assert tagged("id\tword\tner\tpos\n1\tMira\tB-PER\tNNP\n2\tcooks\tO\tVBZ\n") == MIRA
    content = "Wort\tArt\nMira\tB-PER\ncooks\tO\n"
    with pytest.raises(UserError, match="--header or --noheader"):
        tagged(content)
    assert tagged(content, header=True) == MIRA
    assert tagged(content, input_column="Wort", target_column="Art") == MIRA
    assert tagged("Mira,B-PER\ncooks,O\n", delimiter="comma") == MIRA


def random_file(rng):
    """The content, its sentences, and the flags that state how it was written."""
    words = ["Mira", "7", "#", "#tag", '"', "猫", "1-2", "word", "-", "a,b"]
    tags = rng.choice([["O", "B-PER", "I-PER"], ["NOUN", "VERB", "X"]])
    comments = rng.sample(["# id = 4", "# notes", "#\tnotes\t[2020]", "# a b c"], rng.randrange(3))
    gap, layout = rng.choice("\t "), rng.choice(["wt", "w_t", "w__t", "nwt", "nwt__", "nw_t______"])
    header = rng.choice([None, None, ("word", "tag"), ("Wort", "Art")])
    lines, sentences = [], []

    def line(number, word, tag):
        return gap.join({"n": str(number), "w": word, "t": tag, "_": "_"}[c] for c in layout)

    for _ in range(rng.randint(8, 12)):
        # With comments about, no flag can tell one from a first word that starts with #.
        first = rng.choice([word for word in words if not (comments and word[0] == "#")])
        own = [first, *rng.choices(words, k=rng.randint(2, 5))]
        sentences.append([(word, rng.choice(tags)) for word in own])
        lines += rng.sample(comments, rng.randint(0, len(comments)))
        lines += [line(number, *pair) for number, pair in enumerate(sentences[-1], 1)]
        lines += rng.choice([[""], ["", ""], ["\t"]])
    flags = {"input_column": layout.index("w") + 1, "target_column": layout.index("t") + 1}
    flags |= {"header": bool(header), "comments": bool(comments)}
    lines[:0] = [line("id", *header)] if header else []
    return rng.choice(["\n", "\r\n"]).join(lines), sentences, flags


@pytest.mark.parametrize("seed", range(8))
def test_random_files_are_read_exactly_or_settled_by_the_named_flag(tagged, seed):
    rng, unaided = random.Random(seed), 0
    for _ in range(25):
        content, sentences, truth = random_file(rng)
        given = {}
        while True:
            try:
                assert tagged(content, **given) == sentences, (content, given)
                break
            except UserError as error:
                named = {f: truth[f] for f in truth.keys() - given if f"--{f}" in str(error)}
                assert named, (content, given, error)
                given |= named
        unaided += not given
    assert unaided  # Refusing everything would pass the rest.
