"""Encoders between text and ids. Id 0 pads and id 1 ends a sequence."""

import io
import logging
import os
import random
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from t2t_lite.readers import pictures
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError, did_you_mean, guarded, require_extra
from t2t_lite.utils.features import EOS_ID, PAD_ID
from t2t_lite.utils.files import PathLike
from t2t_lite.utils.jobs import current_job
from t2t_lite.vocab import encoder_base
from t2t_lite.vocab.encoder_base import (
    EOS,
    NUM_RESERVED_TOKENS,
    PAD,
    RESERVED_TOKENS,
    StoredForm,
    TextEncoder,
    UnknownTokenError,
    native_to_unicode,
    strip_ids,
)
from t2t_lite.vocab.subword_encoder import SubwordTextEncoder, checked_text

logger = logging.getLogger(__name__)

__all__ = [
    "EOS",
    "EOS_ID",
    "NUM_RESERVED_TOKENS",
    "PAD",
    "PAD_ID",
    "RESERVED_TOKENS",
    "RESERVED_TOKENS_BYTES",
    "ByteTextEncoder",
    "ClassLabelEncoder",
    "ImageEncoder",
    "OneHotClassLabelEncoder",
    "RealEncoder",
    "SentencePieceEncoder",
    "SubwordTextEncoder",
    "SymbolEncoder",
    "TextEncoder",
    "TokenTextEncoder",
    "is_unicode",
    "native_to_unicode",
    "strip_ids",
    "to_unicode",
    "to_unicode_ignore_errors",
    "to_unicode_utf8",
    "unicode_to_native",
]

RESERVED_TOKENS_BYTES = [token.encode() for token in RESERVED_TOKENS]
MAX_TRAINING_TEXTS = 2_000_000
_MAX_TRAINING_CHARACTERS = 4096


def is_unicode(s: Any) -> bool:
    return isinstance(s, str)


def unicode_to_native(s: str) -> str:
    return s


def to_unicode(s: str | bytes, ignore_errors: bool = False) -> str:
    return s if isinstance(s, str) else s.decode("utf-8", "ignore" if ignore_errors else "strict")


to_unicode_utf8 = to_unicode
to_unicode_ignore_errors = native_to_unicode


class ByteTextEncoder(TextEncoder):
    """Each UTF-8 byte is an id, shifted past the reserved ones."""

    @property
    def vocab_size(self) -> int:
        return 256 + self._num_reserved_ids

    def encode(self, s: str) -> list[int]:
        return [byte + self._num_reserved_ids for byte in _utf8(s)]

    def encode_batch(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids of all texts, each followed by EOS, and how many belong to each."""
        parts = list(map(_utf8, texts))
        lengths = np.array([len(part) + 1 for part in parts], np.int64)
        ids = np.frombuffer(b" ".join([*parts, b""]), np.uint8) + np.int32(self._num_reserved_ids)
        ids[np.cumsum(lengths) - 1] = EOS_ID
        return ids, lengths

    def decode(self, ids: Any, strip_extraneous: bool = False) -> str:
        parts = self.decode_list(self._stripped(ids, strip_extraneous))
        return b"".join(parts).decode("utf-8", "replace")

    def decode_list(self, ids: Sequence[int]) -> list[bytes]:
        shift = self._num_reserved_ids
        return [self._reserved_name(i).encode() if i < shift else bytes([i - shift]) for i in ids]


def _utf8(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogatepass")


class TokenTextEncoder(TextEncoder):
    """Words between spaces, from a file with one on each line or from `vocab_list`.

    A file gives ids by line, so it should start with the reserved tokens; a list gets them added.
    `replace_oov` is the token that stands for unknown words; without it they are an error.
    """

    def __init__(
        self,
        vocab_filename: PathLike | None,
        reverse: bool = False,
        vocab_list: Iterable[str] | None = None,
        replace_oov: str | None = None,
        num_reserved_ids: int = NUM_RESERVED_TOKENS,
    ) -> None:
        super().__init__(num_reserved_ids)
        self._reverse, self._replace_oov = reverse, replace_oov
        if vocab_filename:
            self.filename = os.fspath(vocab_filename)
            self._init_vocab_from_file(vocab_filename)
        elif vocab_list is not None:
            self._init_vocab_from_list(vocab_list)
        else:
            raise UserError("TokenTextEncoder needs a vocab_filename or a vocab_list.")

    @property
    def vocab_size(self) -> int:
        return len(self._id_to_token)

    @property
    def unknown_id(self) -> int | None:
        return None if self._replace_oov is None else self._token_to_id.get(self._replace_oov)

    def encode(self, s: str) -> list[int]:
        words, known, unknown = native_to_unicode(s).split(), self._token_to_id, self.unknown_id
        try:
            ids = [known[w] if unknown is None else known.get(w, unknown) for w in words]
        except KeyError as error:
            fix = f"the oov_token {self._replace_oov!r}" if self._replace_oov else "an oov_token"
            raise UnknownTokenError(
                f"The word {error.args[0]!r} is not in the vocabulary "
                f"{self.filename or 'list'}. Add it, or add {fix} for unknown words."
            ) from None
        return ids[::-1] if self._reverse else ids

    def decode_list(self, ids: Sequence[int]) -> list[str]:
        ordered = list(ids)[::-1] if self._reverse else ids
        return [self._safe_id_to_token(id_) for id_ in ordered]

    def store_to_file(self, filename: PathLike) -> None:
        encoder_base.write_vocabulary(filename, self._file_content())

    def stored_form(self) -> StoredForm:
        settings = {"reverse": self._reverse, "replace_oov": self._replace_oov}
        return settings | super().stored_form()[0], self._file_content()

    def _file_content(self) -> bytes:
        return "".join(f"{self._id_to_token[i]}\n" for i in range(self.vocab_size)).encode()

    # Subclasses written for T2T call and override the methods below.

    def _safe_id_to_token(self, idx: int) -> str:
        return self._id_to_token.get(idx, f"ID_{idx}")

    def _init_vocab_from_file(self, filename: PathLike) -> None:
        tokens = [line.strip() for line in read_lines(encoder_base.existing(filename), "utf-8")]
        self._init_vocab(tokens, add_reserved_tokens=False)

    def _init_vocab_from_list(self, vocab_list: Iterable[str]) -> None:
        self._init_vocab(token for token in vocab_list if token not in RESERVED_TOKENS)

    def _init_vocab(self, token_generator: Iterable[str], add_reserved_tokens: bool = True) -> None:
        reserved = RESERVED_TOKENS if add_reserved_tokens else []
        self._id_to_token = dict(enumerate([*reserved, *token_generator]))
        self._token_to_id = {token: id_ for id_, token in self._id_to_token.items()}


class SymbolEncoder(TextEncoder):
    """The numbers below `num_symbols`, then `operators`, between spaces: "1 0 1 + 1 1"."""

    def __init__(self, num_symbols: int, operators: Sequence[str] = ()) -> None:
        super().__init__()
        self._num_symbols, self._operators = num_symbols, list(operators)
        self._symbols = [*RESERVED_TOKENS, *map(str, range(num_symbols)), *operators]
        self._ids = {text: id_ for id_, text in enumerate(self._symbols) if id_ > EOS_ID}

    @property
    def vocab_size(self) -> int:
        return len(self._symbols)

    def encode(self, s: str) -> list[int]:
        try:
            return [self._ids[word] for word in s.split()]
        except KeyError as error:
            allowed = " and ".join([f"0 to {self._num_symbols - 1}", *self._operators])
            raise UnknownTokenError(
                f"{error.args[0]!r} is not a symbol of this problem. Write {allowed}, "
                "with spaces between them."
            ) from None

    def decode_list(self, ids: Sequence[int]) -> list[str]:
        return [self._symbols[i] if 0 <= i < self.vocab_size else f"ID_{i}" for i in ids]

    def stored_form(self) -> StoredForm:
        return {"num_symbols": self._num_symbols, "operators": self._operators}, None


class ClassLabelEncoder(TextEncoder):
    """A label is its index, from a list or from a file with one on each line."""

    def __init__(
        self, class_labels: Sequence[str] | None = None, class_labels_fname: PathLike | None = None
    ) -> None:
        super().__init__(num_reserved_ids=0)
        if class_labels_fname:
            class_labels = [line.strip() for line in read_lines(class_labels_fname, "utf-8")]
        if class_labels is None or not len(class_labels):
            raise UserError("ClassLabelEncoder needs at least one label.")
        self._class_labels = list(class_labels)

    @property
    def vocab_size(self) -> int:
        return len(self._class_labels)

    def encode(self, s: str) -> Any:
        """The label's index: one int, not a list."""
        if s not in self._class_labels:
            hint = did_you_mean(str(s), map(str, self._class_labels))
            raise UnknownTokenError(f"There is no class {s!r}.{hint}")
        return self._class_labels.index(s)

    def decode(self, ids: Any, strip_extraneous: bool = False) -> str:
        return self._class_labels[np.asarray(ids).item()]

    def decode_list(self, ids: Sequence[int]) -> list[str]:
        return [self._class_labels[id_] for id_ in ids]

    def stored_form(self) -> StoredForm:
        return {"class_labels": [str(label) for label in self._class_labels]}, None


class OneHotClassLabelEncoder(ClassLabelEncoder):
    """A label is a vector with a 1 at its index."""

    def encode(self, s: str, on_value: int = 1, off_value: int = 0) -> list[int]:
        index = super().encode(s)
        return [on_value if i == index else off_value for i in range(self.vocab_size)]

    def decode(self, ids: Any, strip_extraneous: bool = False) -> str:
        return self._class_labels[np.ravel(ids).tolist().index(1)]


class RealEncoder(TextEncoder):
    """Floats between spaces."""

    def __init__(self) -> None:
        super().__init__(num_reserved_ids=0)

    def encode(self, s: str) -> list[float]:
        return [float(word) for word in s.split()]

    def decode(self, ids: Any, strip_extraneous: bool = False) -> str:
        return " ".join(self.decode_list(ids))

    def decode_list(self, ids: Sequence[Any]) -> list[str]:
        return [str(value) for value in ids]

    def stored_form(self) -> StoredForm:
        return {}, None


class ImageEncoder(TextEncoder):
    """A picture file's pixels."""

    def __init__(
        self,
        num_reserved_ids: int = 0,
        height: int | None = None,
        width: int | None = None,
        channels: int = 3,
    ) -> None:
        super().__init__(num_reserved_ids=0)
        self._size, self._channels = (height, width), channels

    @property
    def vocab_size(self) -> int:
        return 256

    def encode(self, s: str) -> np.ndarray:
        pixels, (height, width) = pictures.read(s, self._channels), self._size
        return pictures.fitted(pixels, height, width) if height and width else pixels

    def stored_form(self) -> StoredForm:
        return {"height": self._size[0], "width": self._size[1], "channels": self._channels}, None


class SentencePieceEncoder(encoder_base.TextEncoder):
    """Needs the `sentencepiece` extra. A model that we learn keeps spaces and rare characters."""

    def __init__(self, filename: PathLike | None = None, model: bytes | None = None) -> None:
        super().__init__()
        if filename is not None:
            self.filename = encoder_base.existing(filename)
            model = files.read_bytes(filename)
        if not model:
            raise UserError(f"The SentencePiece model {filename or ''} is empty.")
        self._model, library = model, require_extra("sentencepiece", "sentencepiece")
        try:
            self._processor = library.SentencePieceProcessor(model_proto=model)
        except RuntimeError:
            raise UserError(f"{filename} is not a SentencePiece model.") from None
        if (self._processor.pad_id(), self._processor.eos_id()) != (PAD_ID, EOS_ID):
            raise UserError(
                f"The SentencePiece model {filename} must be trained with pad_id=0, eos_id=1."
            )

    @classmethod
    def build_from_generator(
        cls, generator: Iterable[str], target_size: int, reserved_tokens: Sequence[str] = ()
    ) -> Self:
        """Learns BPE pieces from up to MAX_TRAINING_TEXTS texts, drawn with the job's seed."""
        library, model = require_extra("sentencepiece", "sentencepiece"), io.BytesIO()
        texts = _sample(guarded(generator, checked_text), random.Random(current_job().seed))
        if not texts:
            raise UserError("There is no text to learn a vocabulary from. Check the input files.")
        try:
            library.SentencePieceTrainer.train(
                sentence_iterator=iter(texts),
                model_writer=model,
                model_type="bpe",
                vocab_size=target_size,
                hard_vocab_limit=False,
                byte_fallback=True,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                max_sentence_length=4 * _MAX_TRAINING_CHARACTERS,
                pad_id=PAD_ID,
                eos_id=EOS_ID,
                unk_id=2,
                bos_id=-1,
                eos_piece=encoder_base.EOS,
                user_defined_symbols=list(reserved_tokens),
                num_threads=1,  # The count is stored in the model, whose bytes must not vary.
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            raise UserError(
                f"SentencePiece cannot learn {target_size} pieces; it needs 259 and one for each "
                f"common character. Ask for more. It said: {str(error).rpartition(']')[2].strip()}"
            ) from error
        encoder = cls(model=model.getvalue())
        if encoder.vocab_size < target_size:
            logger.warning(
                f"The vocabulary has {encoder.vocab_size} pieces, not {target_size}: "
                "the text is too small to give more."
            )
        return encoder

    @property
    def vocab_size(self) -> int:
        return self._processor.get_piece_size()

    def encode(self, s: str) -> list[int]:
        return self._processor.encode(encoder_base.native_to_unicode(s))

    def decode(self, ids: Any, strip_extraneous: bool = False) -> str:
        return self._processor.decode(self._stripped(ids, strip_extraneous))

    def decode_list(self, ids: Sequence[int]) -> list[str]:
        return [self._processor.id_to_piece(int(id_)) for id_ in ids]

    def store_to_file(self, filename: PathLike) -> None:
        encoder_base.write_vocabulary(filename, self._model)

    def stored_form(self) -> encoder_base.StoredForm:
        return {}, self._model


def _sample(texts: Iterable[str], rng: random.Random) -> list[str]:
    """A reservoir sample. Long texts come in parts, since the library would skip them."""
    step = _MAX_TRAINING_CHARACTERS
    parts = (text[i : i + step] for text in texts for i in range(0, len(text), step))
    kept: list[str] = []
    for seen, part in enumerate(parts):
        if seen < MAX_TRAINING_TEXTS:
            kept.append(part)
        elif (place := rng.randrange(seen + 1)) < MAX_TRAINING_TEXTS:
            kept[place] = part
    return kept
