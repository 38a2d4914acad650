import pytest
import sacrebleu

from t2t_lite.evaluation.text_scores import TEXT_METRICS, sacre_score, score_texts


def test_scores_equal_the_librarys_and_rouge_reads_any_script():
    outputs, references = ["кот сидит на окне ."], ["кот сидит на столе ."]
    assert score_texts(
        outputs, references, ["bleu", "chrf", "rouge_1", "rouge_2"]
    ) == pytest.approx(
        {
            "bleu": sacrebleu.corpus_bleu(outputs, [references]).score,
            "chrf": sacrebleu.corpus_chrf(outputs, [references]).score,
            "rouge_1": 100 * 3 / 4,
            "rouge_2": 100 * 2 / 3,
        }
    )


@pytest.mark.parametrize(
    ("reference", "output", "tokenizer"),
    [
        ("今天天气很好，我们去公园散步。", "今天天气不错，我们去公园散步。", "zh"),
        ("我用 Python 3 写了一个 HTTP 程序", "我用 Python 3 做了一个 HTTP 程序", "zh"),
        ("今日は公園でコーヒーを飲みました。", "今日は公園で紅茶を飲みました。", "char"),
        ("오늘은 공원에서 산책합니다.", "오늘도 공원에서 산책합니다.", "char"),
        ("วันนี้อากาศดีมากเราไปเดินเล่น", "วันนี้อากาศดีเราไปเดินเล่น", "char"),
        ("ខ្ញុំទៅសាលារៀនរាល់ថ្ងៃ", "ខ្ញុំទៅសាលារៀនថ្ងៃ", "char"),
        ("आज हम सब बाग़ में टहलने जाते हैं", "आज हम सब बाग़ में खेलने जाते हैं", "13a"),
        (
            "Die Stadt heißt 北京 und ist seit langem die Hauptstadt des Landes.",
            "Die Stadt heißt 北京 und ist seit jeher die Hauptstadt des Landes.",
            "13a",
        ),
    ],
)
def test_the_tokenizer_suits_the_script(reference, output, tokenizer):
    score, signature = sacre_score([output], [reference])
    assert score == sacrebleu.corpus_bleu([output], [[reference]], tokenize=tokenizer).score
    assert 40 < score < 100 and f"tok:{tokenizer}|" in signature
    assert score_texts([reference], [reference], TEXT_METRICS) == pytest.approx(
        dict.fromkeys(TEXT_METRICS, 100)
    )
    stated = score_texts([output], [reference], ["bleu"], tokenizer="intl")["bleu"]
    assert stated == sacrebleu.corpus_bleu([output], [[reference]], tokenize="intl").score


def test_references_too_short_for_four_tokens_can_score():
    score, signature = sacre_score(["你好", "谢谢你"], ["你好", "谢谢你"])
    assert score == pytest.approx(100) and "eff:yes" in signature


@pytest.mark.parametrize(
    ("output", "reference", "share"),
    [
        ("दिन काला", "दान कील", 0),
        ("दिन काला", "दिन कील", 1 / 2),
        ("我爱北京", "我爱南京", 3 / 4),
        ("GPU很快", "CPU很快", 2 / 3),
        ("ดีมา", "ดูมา", 2 / 3),
        ("cafe\u0301 noir", "Caf\u00e9 noir", 1),
    ],
)
def test_rouge_keeps_marks_and_needs_no_spaces(output, reference, share):
    assert score_texts([output], [reference], ["rouge_1"])["rouge_1"] == pytest.approx(100 * share)
