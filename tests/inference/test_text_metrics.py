import pytest
import sacrebleu

from t2t_lite.evaluation.text_scores import score_texts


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
