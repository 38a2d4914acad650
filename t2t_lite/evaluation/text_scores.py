"""Scores of decoded text against references, from 0 to 100."""

import statistics
import types
import unicodedata
from collections.abc import Iterable, Sequence

import regex

from t2t_lite.utils.errors import UserError, did_you_mean
from t2t_lite.utils.metrics import Metrics

_ROUGE = {Metrics.ROUGE_1: "rouge1", Metrics.ROUGE_2: "rouge2", Metrics.ROUGE_L: "rougeL"}
TEXT_METRICS = (Metrics.BLEU, Metrics.CHRF, *_ROUGE)

# The letters of scripts that put no spaces between words. Line_Break=SA is Thai and its kin.
_UNSPACED = (
    r"[\p{L}&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Yi}\p{Tibetan}\p{Line_Break=SA}]]"
)
_UNSPACED_RUN = regex.compile(rf"(?V1)(?:({_UNSPACED}|\p{{Hangul}})\p{{M}}*)+")
_WORD = regex.compile(
    rf"(?V1){_UNSPACED}\p{{M}}*"
    rf"|[\p{{L}}\p{{N}}][[\p{{L}}\p{{N}}\p{{M}}\p{{Join_Control}}]--{_UNSPACED}]*"
)


def tokenizer_for(references: Sequence[str]) -> str:
    """sacreBLEU's "13a", unless a fifth of the tokens are letters that spaces do not part.

    Korean counts as such, because its particles are joined to the words.
    """
    text = "\n".join(references)
    letters = "".join(_unspaced_runs(text))
    if 4 * len(letters) <= len(_UNSPACED_RUN.sub(" ", text).split()):
        return "13a"
    return "zh" if len(regex.findall(r"\p{Han}", letters)) > 0.9 * len(letters) else "char"


def lacks_spaces(references: Sequence[str]) -> bool:
    """Whether what lies between spaces is phrases: no script's words average five such letters."""
    lengths = [len(run) for run in _unspaced_runs("\n".join(references))]
    return bool(lengths) and statistics.fmean(lengths) >= 5


def _unspaced_runs(text: str) -> list[str]:
    """Each without its marks."""
    return ["".join(run.captures(1)) for run in _UNSPACED_RUN.finditer(text)]


def score_texts(
    hypotheses: Sequence[str],
    references: Sequence[str],
    names: Iterable[str],
    tokenizer: str | None = None,
) -> dict[str, float]:
    """BLEU and chrF are sacreBLEU's, over the corpus; ROUGE is the mean F-measure of the lines."""
    if len(hypotheses) != len(references) or not references:
        raise UserError(f"Cannot score {len(hypotheses)} lines against {len(references)}.")
    scores = {}
    for name in names:
        if name in _ROUGE:
            scores[name] = _rouge(hypotheses, references, _ROUGE[name])
        elif name in TEXT_METRICS:
            scores[name] = sacre_score(hypotheses, references, name, tokenizer=tokenizer)[0]
        else:
            raise UserError(f"There is no text metric {name!r}.{did_you_mean(name, TEXT_METRICS)}")
    return scores


def sacre_score(
    hypotheses: Sequence[str],
    references: Sequence[str],
    name: str = "bleu",
    lowercase: bool = False,
    tokenizer: str | None = None,
    more_references: Sequence[Sequence[str]] = (),
) -> tuple[float, str]:
    """sacreBLEU's "bleu" or "chrf", and the signature that says how it was computed."""
    from sacrebleu.metrics import BLEU, CHRF

    sets = [references, *more_references]
    metric: BLEU | CHRF = CHRF(lowercase=lowercase)
    if name == Metrics.BLEU:
        lines = [line for each in sets for line in each]
        metric = BLEU(lowercase, force=True, tokenize=tokenizer or tokenizer_for(lines))
        # Where no reference has four tokens, even a perfect translation would score 0.
        if not tokenizer and all(len(metric.tokenizer(line).split()) < 4 for line in lines):
            metric.effective_order = True
    score = metric.corpus_score(hypotheses, sets).score
    return score, str(metric.get_signature())


def _rouge(hypotheses: Sequence[str], references: Sequence[str], kind: str) -> float:
    from rouge_score.rouge_scorer import RougeScorer

    # The library's own splitter drops every letter outside ASCII.
    def words(text: str) -> list[str]:
        return _WORD.findall(unicodedata.normalize("NFC", text.lower()))

    scorer = RougeScorer([kind], tokenizer=types.SimpleNamespace(tokenize=words))
    pairs = zip(references, hypotheses, strict=True)
    return 100 * statistics.fmean(scorer.score(*pair)[kind].fmeasure for pair in pairs)
