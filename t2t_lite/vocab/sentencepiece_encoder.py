"""A SentencePiece vocabulary with T2T's reserved ids. Import it from `text_encoder`."""

import io
import logging
import os
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from t2t_lite.records.job import current_job
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError, require_extra
from t2t_lite.utils.features import EOS_ID, PAD_ID
from t2t_lite.utils.files import PathLike
from t2t_lite.vocab import encoder_base
from t2t_lite.vocab.subword_encoder import checked_texts

logger = logging.getLogger(__name__)

MAX_TRAINING_TEXTS = 2_000_000
_MAX_TRAINING_CHARACTERS = 4096


class SentencePieceEncoder(encoder_base.TextEncoder):
    """Needs the `sentencepiece` extra. A model that we learn keeps spaces and rare characters."""

    def __init__(self, filename: PathLike | None = None, model: bytes | None = None) -> None:
        super().__init__()
        if filename is not None:
            encoder_base.check_vocabulary_exists(filename)
            self.filename, model = os.fspath(filename), files.read_bytes(filename)
        if not model:
            raise UserError(f"The SentencePiece model {filename or ''} is empty.")
        self._model = model
        try:
            self._processor = _library().SentencePieceProcessor(model_proto=model)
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
        library, job, model = _library(), current_job(), io.BytesIO()
        texts = _sample(checked_texts(generator), random.Random(job.seed))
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

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], path: str | None) -> Self:
        return cls(path)


def _library() -> Any:
    return require_extra("sentencepiece", "sentencepiece")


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
