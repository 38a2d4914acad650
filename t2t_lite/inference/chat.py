"""A Predictor for conversations."""

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from t2t_lite.inference.predictor import Hypothesis, Predictor
from t2t_lite.vocab.dialog_encoder import TURN_SEPARATOR, join_turns


class ChatPredictor(Predictor):
    """A history is a list of turns, or one text with tabs between them. The user's turn is last."""

    def hypotheses(self, texts: Iterable[Any], **options: Any) -> Iterator[list[Hypothesis]]:
        texts = [texts] if isinstance(texts, str) else texts
        histories = (join_turns(t) if isinstance(t, list | tuple) else t for t in texts)
        return super().hypotheses(histories, **options)

    def stream(
        self, turns: Sequence[str], rng: np.random.Generator | None = None, **options: Any
    ) -> Iterator[str]:
        """The reply, piece by piece. With a `beam_size` above 1 it comes whole, at the end."""
        settings = self.decode_options(**options)
        if self.model.hparams.sampling_method != "argmax":
            settings = self.decode_options(**{"beam_size": 1, **options})
        if options.get("beam_size", 1) > 1 or not hasattr(self.model, "decode_step"):
            yield self.predict([join_turns(turns)], **{"beam_size": 1, **options})[0]
            return
        [source] = self._sources([join_turns(turns)], settings)
        rng = rng or np.random.default_rng(settings.seed if settings.seed >= 0 else None)
        ids: list[int] = []
        text = shown = ""
        for id_ in self._streamer.ids(source, settings, rng) if source else ():
            ids.append(id_)
            before, text = text, self.text_of(ids)
            # The end may be half of a character or of an escape, which the next id completes.
            settled = os.path.commonprefix([before, text]).rstrip("\ufffd").partition("\\")[0]
            if len(settled) > len(shown):
                yield settled[len(shown) :]
                shown = settled
        yield text[len(shown) :]

    @functools.cached_property
    def _streamer(self) -> Any:
        from t2t_lite.inference.streaming import Streamer

        return Streamer(self.model)

    def _source_within(self, limit: int, text: str, number: int) -> tuple[list[int], bool]:
        """Whole turns go first, from the oldest. Only a cut in the user's last is reported."""
        turns = text.split(TURN_SEPARATOR)[-self.encoders["inputs"].max_turns :]
        while True:
            ids, is_cut = super()._source_within(limit, join_turns(turns), number)
            if not is_cut or len(turns) == 1:
                return ids, is_cut
            del turns[0]
