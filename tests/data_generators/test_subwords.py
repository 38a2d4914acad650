import gzip
import json
import random
import subprocess
import sys

import pytest

from t2t_lite.compat.usr_dir import import_usr_dir
from t2t_lite.data_generators.generation import generate
from t2t_lite.utils.errors import UserError
from t2t_lite.vocab import subword_learning, tokenizer
from t2t_lite.vocab.text_encoder import ByteTextEncoder, SentencePieceEncoder, SubwordTextEncoder

AWKWARD = "ab_\\;9 \t\n\r'\"é漢字😀\u2028\x85\x00-."


def rows(path):
    return [json.loads(line) for line in path.read_text().split("\n") if line]


def random_texts(count, seed):
    rng = random.Random(seed)
    return ["".join(rng.choices(AWKWARD, k=rng.randrange(12))) for _ in range(count)]


def test_words_and_ids_are_t2ts(shared):
    encoder = SubwordTextEncoder(str(shared / "reference/vocab.bench_ende8k.8192.subwords"))
    for case in rows(shared / "reference/subword_ids.jsonl"):
        assert tokenizer.encode(case["text"]) == case["tokens"]
        assert encoder.encode(case["text"]) == case["ids"]
        assert ByteTextEncoder().encode(case["text"]) == case["bytes"]
        assert encoder.decode(case["ids"]) == case["text"]


def test_vocabularies_are_t2ts_under_each_option(shared):
    corpus = gzip.decompress((shared / "data/multi30k/val.de.gz").read_bytes()).decode()
    texts = corpus.split("\n")[:300]
    texts += [case["text"] for case in rows(shared / "reference/subword_ids.jsonl")]
    for case in rows(shared / "reference/subword_vocabs.jsonl"):
        options = case["target_size"], case["max_subtoken_length"], case["reserved_tokens"]
        encoder = SubwordTextEncoder.build_from_generator(iter(texts), *options)
        assert list(encoder.all_subtoken_strings) == case["subtokens"]


@pytest.mark.slow
def test_the_benchmark_vocabularies_have_t2ts_bytes(shared, tmp_path):
    subprocess.run([sys.executable, shared / "workloads/make_corpus.py", tmp_path], check=True)
    import_usr_dir(shared / "workloads/usr_dir")
    for problem, size in (("bench_ende1k", 1024), ("bench_ende8k", 8192)):
        generate(problem, tmp_path / "data", tmp_path)
        name = f"vocab.{problem}.{size}.subwords"
        assert (tmp_path / "data" / name).read_bytes() == (shared / "reference" / name).read_bytes()


def test_words_split_on_unicode_11(shared):
    ranges = json.loads((shared / "reference/alphanumeric_ranges.json").read_text())
    expected = {point for low, high in ranges for point in range(low, high + 1)}
    assert {point for point, flag in enumerate(tokenizer.alphanumeric_table()) if flag} == expected


@pytest.mark.parametrize("seed", range(3))
def test_any_text_round_trips_alone_in_a_batch_and_after_saving(seed, tmp_path):
    encoder = SubwordTextEncoder.build_from_generator(random_texts(40, seed), 60)
    encoder.store_to_file(tmp_path / "vocab")
    loaded, texts = SubwordTextEncoder(str(tmp_path / "vocab")), random_texts(300, seed + 9)
    alone = [loaded.encode(text) for text in texts]
    assert [loaded.decode(ids) for ids in alone] == texts
    assert [encoder.encode(text) for text in texts] == alone
    ids, lengths = loaded.encode_batch(texts)
    assert ids.tolist() == [id_ for row in alone for id_ in [*row, 1]]
    assert lengths.tolist() == [len(row) + 1 for row in alone]


def test_a_chinese_vocabulary_spells_what_it_never_saw():
    encoder = SubwordTextEncoder.build_from_generator(["今天天气很好", "我们去公园"] * 5, 50)
    assert encoder.decode(encoder.encode("Qx_\\9; 😀")) == "Qx_\\9; 😀"


@pytest.mark.parametrize(
    ("texts", "target", "reason"),
    [
        ([chr(0x4E00 + i) for i in range(500)], 100, "characters"),
        (["a b", "c", "d e"], 8000, "text"),
    ],
)
def test_a_size_that_cannot_be_met_is_explained(texts, target, reason, caplog):
    size = SubwordTextEncoder.build_from_generator(texts, target).vocab_size
    assert f"{size} subwords" in caplog.text.replace(",", "") and reason in caplog.text


def test_an_endless_word_is_refused_with_the_limit():
    with pytest.raises(UserError, match="20,000"):
        SubwordTextEncoder.build_from_generator(["a" * 30_000], 100)


def test_too_many_candidates_are_refused_with_the_limit_and_the_setting(monkeypatch):
    monkeypatch.setattr(subword_learning, "MAX_NODES", 1000)
    word = "".join(random.Random(0).choices("abcdefgh", k=500))
    with pytest.raises(UserError, match="more than 1,000 candidate.*max_subtoken_length"):
        SubwordTextEncoder.build_from_generator([word] * 2000, 100)


def test_sentencepiece_round_trips_and_reserves_our_ids():
    texts = [f"the {n} dogs  run über" for n in range(200)]
    encoder = SentencePieceEncoder.build_from_generator(texts, 300)
    for text in ("the dogs  run", "漢 😀 x"):
        assert encoder.decode(encoder.encode(text)) == text and min(encoder.encode(text)) > 1
