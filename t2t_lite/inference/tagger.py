"""A Predictor that gives each word a tag."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from t2t_lite.inference.id_lists import batches_by_length, log_softmax
from t2t_lite.inference.predictor import Hypothesis, Predictor
from t2t_lite.utils.errors import UserError
from t2t_lite.vocab import word_tags

_SENTENCES_AT_ONCE = 1024
_TOKENS_PER_BATCH = 4096
_WORD = re.compile(r"[^ \t\r\n]+")


class Tagger(Predictor):
    """A sentence is a list of words, or a text with spaces between them. None is too long."""

    def predict(self, texts: Any, **options: Any) -> Any:
        """A list of tags for each sentence; for one text, one list."""
        self.decode_options(**options)
        if isinstance(texts, str):
            return self.predict([texts])[0]
        return [self.encoders["targets"].decode_list(ids) for _, ids, _ in self._tagged(texts)]

    def hypotheses(self, texts: Iterable[Any], **options: Any) -> Iterator[list[Hypothesis]]:
        """Each sentence as `word/TAG word/TAG ...`."""
        settings = self.decode_options(**options)
        if settings.samples or settings.n_best > 1:
            raise UserError("A tagger gives each word its likeliest tag: no sampling, no n_best.")
        for words, ids, score in self._tagged(texts):
            pairs = zip(words, self.encoders["targets"].decode_list(ids), strict=True)
            yield [Hypothesis(" ".join(map("/".join, pairs)), ids, score)]

    def score(self, inputs: Any, targets: Any) -> list[float]:
        raise UserError("A tagger does not score given tags. t2t-eval measures it on a split.")

    encode_pair = score  # type: ignore[assignment]

    def hypotheses_of_ids(self, sources: Any, **options: Any) -> Iterator[list[Hypothesis]]:
        raise UserError(
            "A tagger needs words: give --decode_from_file. For a split's tags, run "
            "t2t-eval --eval_per_example_dir=FOLDER."
        )

    def _tagged(self, sentences: Iterable[Any]) -> Iterator[tuple[list[str], list[int], float]]:
        numbered = itertools.starmap(_words, enumerate(sentences, 1))
        while part := list(itertools.islice(numbered, _SENTENCES_AT_ONCE)):
            owners = [
                (number, window)
                for number, words in enumerate(part)
                for window in word_tags.windows(words, self.encoders["inputs"])
            ]
            ids, scores = [[0] * len(words) for words in part], [0.0] * len(part)
            lengths = [len(window.ids) for _, window in owners]
            for batch in batches_by_length(lengths, len(owners), _TOKENS_PER_BATCH):
                rows = [owners[index][1].ids for index in batch]
                logits = self.logits({"inputs": rows, "targets": [[0] * len(row) for row in rows]})
                for index, row in zip(batch, log_softmax(logits), strict=True):
                    number, window = owners[index]
                    for word, place in window.places.items():
                        ids[number][word] = int(row[place].argmax())
                        scores[number] += float(row[place].max())
            yield from zip(part, ids, scores, strict=True)


def _words(number: int, sentence: str | Sequence[str]) -> list[str]:
    if isinstance(sentence, str):
        return _WORD.findall(sentence)
    if not isinstance(sentence, list | tuple) or not all(isinstance(w, str) for w in sentence):
        raise UserError(f"Item {number} is neither a text nor a list of words.")
    return list(sentence)
