"""Text samples on their way to ids.

Anyone may iterate over `EncodedSamples` one example at a time. A writer that gets it untouched
takes the texts instead, and encodes them in batches on every core.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from t2t_lite.records import example, writing
from t2t_lite.records.example import shown
from t2t_lite.utils import errors, streams
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import EOS_ID
from t2t_lite.vocab import text_encoder
from t2t_lite.vocab.subword_encoder import checked_text

# Exact types: a subclass may have changed `encode`, or may keep state between calls.
_BATCHED = (text_encoder.SubwordTextEncoder, text_encoder.ByteTextEncoder)
_STATELESS = {*_BATCHED, text_encoder.TokenTextEncoder, text_encoder.SentencePieceEncoder}


@dataclasses.dataclass(frozen=True)
class TextField:
    """Encodes one feature's texts, each after `prefix` and before EOS."""

    encoder: Any
    prefix: str = ""

    def encode(self, text: str) -> list[int]:
        return [*self.encoder.encode(self.prefix + text), EOS_ID]

    def __call__(self, texts: Sequence[str], first: int) -> example.FeatureBatch:
        if type(self.encoder) in _BATCHED:
            prefixed = [self.prefix + text for text in texts] if self.prefix else texts
            return example.FeatureBatch(example.INT, *self.encoder.encode_batch(prefixed))
        encoded: list[list[int]] = []
        try:
            for text in texts:
                encoded.append(self.encode(text))
        except UserError as error:
            raise errors.ExampleError(str(error), first + len(encoded) + 1) from None
        ids = np.fromiter(itertools.chain.from_iterable(encoded), np.int64)
        unknown = int(np.sum(ids == getattr(self.encoder, "unknown_id", None)))
        return example.FeatureBatch(example.INT, ids, np.array(list(map(len, encoded))), unknown)


class EncodedSamples(streams.LazyStream):
    """Samples whose `fields` are encoded. Their other features pass through."""

    def __init__(self, samples: Iterable[Any], fields: Mapping[str, TextField]) -> None:
        self.samples, self.fields = samples, fields

    @property
    def can_be_batched(self) -> bool:
        kinds = {type(field.encoder) for field in self.fields.values()}
        return self.is_untouched and kinds <= _STATELESS

    def _start(self) -> Iterator[dict[str, Any]]:
        return errors.guarded(self.samples, self._encode)

    def _encode(self, sample: Any) -> dict[str, Any]:
        texts = texts_of(list(self.fields), sample)
        return {**sample, **{name: self.fields[name].encode(texts[name]) for name in texts}}


def write(examples: Iterable[Any], paths: Sequence[str], **how: Any) -> None:
    """`writing.write_examples`, for encoded samples of any kind."""
    encoders: Mapping[str, TextField] = {}
    convert: Any = example.checked_example
    if isinstance(examples, EncodedSamples) and examples.can_be_batched:
        encoders, examples = examples.fields, examples.samples
        convert = functools.partial(_row_of, tuple(encoders))
    writing.write_examples(streams.converted(examples, convert), encoders, paths, **how)


def field_of(sample: Any, name: str) -> Any:
    if not isinstance(sample, Mapping):
        raise errors.ExampleError(f"a sample must be a dict with {name!r}, not {shown(sample)}")
    if name not in sample:
        raise errors.ExampleError(f"the sample has no {name!r}; its keys are {list(sample)}")
    return sample[name]


def texts_of(names: Sequence[str], sample: Any) -> dict[str, Any]:
    """The sample's named texts. This runs for every sample, so the usual case comes first."""
    texts = {}
    for name in names:
        if type(sample) is not dict or type(text := sample.get(name)) is not str:
            text = checked_text(field_of(sample, name), f"the sample's {name!r}")
        texts[name] = text
    return texts


def _row_of(text_names: Sequence[str], sample: Any) -> dict[str, Any]:
    row = texts_of(text_names, sample)
    if len(sample) > len(row):
        for name in sample.keys() - row.keys():
            row[name] = example.checked_value(name, sample[name], allow_text=True)
    return row
