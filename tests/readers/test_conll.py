"""Tagged words in CoNLL's dialects."""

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
