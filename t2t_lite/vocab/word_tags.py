"""From words to the ids that a tagger reads, and between tags and ids."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from t2t_lite.readers.text_lines import read_lines
from t2t_lite.utils.errors import did_you_mean
from t2t_lite.utils.features import EOS_ID
from t2t_lite.utils.files import PathLike
from t2t_lite.vocab import encoder_base

WINDOW = 126
"""The most subwords that are read at once. Changing it changes the stored data."""
_MOST_PIECES_OF_A_WORD = WINDOW // 4


class TagEncoder(encoder_base.TextEncoder):
    """Tags have the ids from 1 on. Id 0 marks a position that is not scored."""

    def __init__(self, tags: Sequence[str] = (), filename: PathLike | None = None) -> None:
        super().__init__(num_reserved_ids=1)
        if filename:
            self.filename = encoder_base.existing(filename)
            tags = list(read_lines(filename, "utf-8"))
        self.tags = list(tags)
        self._ids = {tag: id_ for id_, tag in enumerate(self.tags, 1)}

    @property
    def vocab_size(self) -> int:
        return len(self.tags) + 1

    @property
    def marks_entities(self) -> bool:
        return all(tag == "O" or (tag[0] in "BIES" and tag[1:2] in ("", "-")) for tag in self.tags)

    def id_of(self, tag: str) -> int:
        if tag not in self._ids:
            raise encoder_base.UnknownTokenError(
                f"no training example has the tag {tag!r}.{did_you_mean(tag, self.tags)} "
                "Correct it, or add training examples for it."
            )
        return self._ids[tag]

    def encode(self, s: str) -> list[int]:
        return list(map(self.id_of, s.split()))

    def decode_list(self, ids: Sequence[int]) -> list[str]:
        return [self.tags[id_ - 1] for id_ in ids if id_]

    def entities(self, ids: Sequence[int]) -> set[tuple[str, int, int]]:
        """Each one's type, first word and last word."""
        from seqeval.metrics.sequence_labeling import get_entities

        return set(get_entities(self.decode_list(ids), suffix=False))

    def stored_form(self) -> encoder_base.StoredForm:
        return {"tags": self.tags}, None


@dataclasses.dataclass(frozen=True)
class Window:
    """Ids for a model, and for each word that is tagged here, the place of its first subword."""

    ids: list[int]
    places: dict[int, int]


def windows(
    words: Sequence[str], encoder: Any, may_start: Callable[[int], bool] = lambda index: True
) -> Iterator[Window]:
    """Each word is tagged in exactly one. A long sentence's windows overlap, for context.

    Where it can, a window's tagged part begins at a word that `may_start` accepts.
    """
    pieces = [_pieces(word, encoder) for word in words]
    room = WINDOW if sum(map(len, pieces)) <= WINDOW else WINDOW // 2
    start = 0
    while start < len(words):
        end = _reach(pieces, start, 1, room)
        if end < len(words):
            end = next((index for index in range(end, start, -1) if may_start(index)), end)
        first = _reach(pieces, start - 1, -1, WINDOW // 4) + 1
        ids, places = list(getattr(encoder, "start_ids", ())), {}
        for index in range(first, _reach(pieces, end, 1, WINDOW // 4)):
            if start <= index < end:
                places[index] = len(ids)
            ids += pieces[index]
        yield Window([*ids, EOS_ID], places)
        start = end


def _pieces(word: str, encoder: Any) -> list[int]:
    """At least one, though a tokenizer may drop all of a word's characters."""
    encode = getattr(encoder, "encode_word", encoder.encode)
    return list(encode(word[: 64 * _MOST_PIECES_OF_A_WORD]) or encode("_"))[:_MOST_PIECES_OF_A_WORD]


def _reach(pieces: list[list[int]], index: int, step: int, room: int) -> int:
    """The first index, going from `index` by `step`, whose word no longer fits in `room`."""
    while 0 <= index < len(pieces) and (room := room - len(pieces[index])) >= 0:
        index += step
    return index
