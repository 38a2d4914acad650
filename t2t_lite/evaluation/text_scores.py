"""Scores of decoded text against references, from 0 to 100."""

import re
import statistics
import types
from collections.abc import Iterable, Sequence

from t2t_lite.utils.errors import UserError, did_you_mean
from t2t_lite.utils.metrics import Metrics

_ROUGE = {Metrics.ROUGE_1: "rouge1", Metrics.ROUGE_2: "rouge2", Metrics.ROUGE_L: "rougeL"}
TEXT_METRICS = (Metrics.BLEU, Metrics.CHRF, *_ROUGE)


def score_texts(
    hypotheses: Sequence[str], references: Sequence[str], names: Iterable[str]
) -> dict[str, float]:
    """BLEU and chrF are sacreBLEU's, over the corpus; ROUGE is the mean F-measure of the lines."""
    if len(hypotheses) != len(references) or not references:
        raise UserError(f"Cannot score {len(hypotheses)} lines against {len(references)}.")
    scores = {}
    for name in names:
        if name in _ROUGE:
            scores[name] = _rouge(hypotheses, references, _ROUGE[name])
        elif name in TEXT_METRICS:
            scores[name] = sacre_score(hypotheses, references, name)[0]
        else:
            raise UserError(f"There is no text metric {name!r}.{did_you_mean(name, TEXT_METRICS)}")
    return scores


def sacre_score(
    hypotheses: Sequence[str],
    references: Sequence[str],
    name: str = "bleu",
    lowercase: bool = False,
) -> tuple[float, str]:
    """sacreBLEU's "bleu" or "chrf", and the signature that says how it was computed."""
    from sacrebleu.metrics import BLEU, CHRF

    metric = BLEU(lowercase, force=True) if name == Metrics.BLEU else CHRF(lowercase=lowercase)
    return metric.corpus_score(hypotheses, [references]).score, str(metric.get_signature())


def _rouge(hypotheses: Sequence[str], references: Sequence[str], kind: str) -> float:
    from rouge_score.rouge_scorer import RougeScorer

    # The library's own splitter drops every letter outside ASCII.
    splitter = types.SimpleNamespace(tokenize=lambda text: re.findall(r"[^\W_]+", text.lower()))
    scorer = RougeScorer([kind], tokenizer=splitter)
    pairs = zip(references, hypotheses, strict=True)
    return 100 * statistics.fmean(scorer.score(*pair)[kind].fmeasure for pair in pairs)
