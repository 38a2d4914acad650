"""sacreBLEU, chrF and ROUGE of what the model really decodes."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from t2t_lite.batching.examples import Examples
from t2t_lite.evaluation.text_scores import TEXT_METRICS, sacre_score, score_texts
from t2t_lite.inference.options import parse_decode_hparams
from t2t_lite.inference.predictor import Predictor
from t2t_lite.training.settings import Settings
from t2t_lite.utils.errors import UserError, did_you_mean
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.metrics import Metrics

_DECODED_AT_ONCE = 1024


class TextScorer:
    """Decides which scores an evaluation gets. Decoding is slow, so by default only the last."""

    def __init__(
        self,
        model: Any,
        encoders: Mapping[str, Any],
        settings: Settings,
        listed: Sequence[str],
        watched: Sequence[str],
    ) -> None:
        self._model, self._encoders = model, encoders
        self.limit = settings.eval_text_examples
        self.options = parse_decode_hparams(settings.decode_hparams)[0]
        if "beam_size" not in settings.decode_hparams:
            self.options["beam_size"] = 1
        self.options.setdefault("seed", 0)
        choice = settings.eval_text_metrics
        asked = [name.strip() for name in choice.split(",") if name.strip()]
        asked = [] if choice in ("auto", "none") else asked
        for name in asked:
            if name not in TEXT_METRICS:
                hint = did_you_mean(name, TEXT_METRICS) or f" Use {', '.join(TEXT_METRICS)}."
                raise UserError(f"--eval_text_metrics: there is no {name!r}.{hint}")
        self._always = [name for name in TEXT_METRICS if name in (*asked, *watched)]
        self._at_the_end = []
        writes_text = model.spec.features["targets"].modality == ModalityType.SYMBOL
        possible = model.spec.has_inputs and writes_text and "targets" in encoders
        if self._always and not possible:
            raise UserError(f"{self._always[0]} needs a problem that turns inputs into text.")
        if choice == "auto" and possible:
            implied = [Metrics.BLEU, Metrics.CHRF] if Metrics.APPROX_BLEU in listed else []
            self._at_the_end = [name for name in TEXT_METRICS if name in (*listed, *implied)]

    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor(self._model, self._encoders)

    def start(self, last: bool) -> "Decoding | None":
        names = list(dict.fromkeys(self._always + self._at_the_end * last))
        return Decoding(self, names) if names else None

    def readable(self, ids: np.ndarray, feature: str) -> Any:
        """Text where the feature has an encoder, and the ids otherwise."""
        if self._encoders.get(feature) is None:
            return ids.tolist()
        if self._model.spec.features[feature].modality != ModalityType.SYMBOL:
            return self._encoders[feature].decode(ids.tolist())
        return self.predictor.text_of(ids.tolist(), feature)


class Decoding:
    """The outputs and references of one evaluation."""

    def __init__(self, scorer: TextScorer, names: list[str]) -> None:
        self._scorer, self._names = scorer, names
        self._outputs: list[str] = []
        self._references: list[str] = []

    def add(
        self, examples: Examples, chosen: np.ndarray, check: Callable[[], None]
    ) -> dict[int, str]:
        """Decodes the chosen examples, up to the limit, and returns each one's output."""
        scorer, predictor = self._scorer, self._scorer.predictor
        most_ids = predictor.input_limit(predictor.decode_options(**scorer.options))
        waiting = iter(chosen[: scorer.limit - len(self._outputs)].tolist())
        outputs = {}
        while indices := list(itertools.islice(waiting, _DECODED_AT_ONCE)):
            check()
            sources = [examples.feature("inputs", i).tolist() for i in indices]
            sources = [ids[: most_ids - 1] + ids[-1:] if ids[most_ids:] else ids for ids in sources]
            found = predictor.predict_ids(sources, **scorer.options)
            for index, ids in zip(indices, found, strict=True):
                outputs[index] = predictor.text_of(ids)
                self._references.append(
                    scorer.readable(examples.feature("targets", index), "targets")
                )
        self._outputs += outputs.values()
        return outputs

    def results(self) -> dict[str, Any]:
        texts = (self._outputs, self._references)
        results: dict[str, Any] = {}
        if Metrics.BLEU in self._names:
            results[Metrics.BLEU], results["bleu_signature"] = sacre_score(*texts)
        results |= score_texts(*texts, [name for name in self._names if name != Metrics.BLEU])
        return results | {"decoded_examples": len(self._outputs)}
