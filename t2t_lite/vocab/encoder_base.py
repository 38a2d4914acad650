"""What all encoders share. Import these names from `text_encoder`."""

import os
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Self

from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import EOS_ID, PAD_ID
from t2t_lite.utils.files import PathLike
from t2t_lite.utils.jobs import current_job

PAD, EOS = "<pad>", "<EOS>"
RESERVED_TOKENS = [PAD, EOS]
NUM_RESERVED_TOKENS = len(RESERVED_TOKENS)

StoredForm = tuple[dict[str, Any], bytes | None]
"""An encoder's settings as JSON, and the content of its vocabulary file if it has one."""


class UnknownTokenError(UserError, KeyError):
    """Text that an encoder has no id for."""

    __str__ = UserError.__str__  # KeyError's would add quotes.


def native_to_unicode(s: str | bytes) -> str:
    """Text as it is; bytes as UTF-8, less any that are invalid, as in T2T."""
    return s if isinstance(s, str) else s.decode("utf-8", "ignore")


def strip_ids(ids: Iterable[int], ids_to_strip: Container[int]) -> list[int]:
    """`ids` without any of `ids_to_strip` at its end."""
    kept = list(ids)
    while kept and kept[-1] in ids_to_strip:
        kept.pop()
    return kept


def write_vocabulary(path: PathLike, content: bytes) -> None:
    """Writes atomically, and tells a data generation in progress that the file is its own."""
    if (notify := current_job().on_new_vocabulary) and not files.exists(path):
        notify(files.absolute(path))
    files.write_bytes(path, content)


def existing(path: PathLike) -> str:
    """The path of a vocabulary file, once it is known to be there."""
    if not files.exists(path):
        raise UserError(
            f"There is no vocabulary file {path}. Check --data_dir, and run t2t-datagen first. "
            "A token vocabulary is a file that you supply, with one token on each line."
        )
    return os.fspath(path)


class TextEncoder:
    """The base class. By itself it reads whole numbers: "3 0" is [5, 2]."""

    _num_reserved_ids = NUM_RESERVED_TOKENS
    filename: str | None = None
    """The file that the vocabulary was loaded from."""

    def __init__(self, num_reserved_ids: int = NUM_RESERVED_TOKENS) -> None:
        self._num_reserved_ids = num_reserved_ids

    @property
    def num_reserved_ids(self) -> int:
        return self._num_reserved_ids

    @property
    def vocab_size(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no vocab_size.")

    def encode(self, s: str) -> Any:
        """The ids of a text, with no EOS."""
        try:
            return [int(word) + self._num_reserved_ids for word in s.split()]
        except ValueError:
            raise UserError(f"Expected whole numbers and spaces, not {s!r:.60}.") from None

    def decode(self, ids: Any, strip_extraneous: bool = False) -> str:
        """The text of ids; `strip_extraneous` first drops padding and EOS from their end."""
        return " ".join(self.decode_list(self._stripped(ids, strip_extraneous)))

    def decode_list(self, ids: Sequence[int]) -> list[Any]:
        """Each id's own text."""
        reserved = self._num_reserved_ids
        return [self._reserved_name(i) if 0 <= i < reserved else str(i - reserved) for i in ids]

    def stored_form(self) -> StoredForm:
        return {"num_reserved_ids": self._num_reserved_ids}, None

    @classmethod
    def from_stored(cls, settings: Mapping[str, Any], path: str | None) -> Self:
        """From `stored_form`'s settings, and the path of a file with its content."""
        arguments: list[Any] = [path] if path else []
        return cls(*arguments, **settings)

    def _stripped(self, ids: Iterable[int], strip: bool) -> list[int]:
        plain = [int(id_) for id_ in ids]
        return strip_ids(plain, range(self._num_reserved_ids or 0)) if strip else plain

    @staticmethod
    def _reserved_name(id_: int) -> str:
        return {PAD_ID: PAD, EOS_ID: EOS}.get(int(id_), f"<reserved {id_}>")
