"""TFRecord files: each record is its length, a checksum of that, its bytes, and their checksum."""

import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np

from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

HEADER_BYTES, FOOTER_BYTES = 12, 4
_TAIL_BYTES = 1 << 16
_TRUSTED_LENGTH = 1 << 22


class DamagedDataError(UserError):
    """Data that is missing, unfinished, cut short or changed. Generating it again mends it."""


def _masked(crc: Any) -> Any:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _header(length: int) -> bytes:
    packed = struct.pack("<Q", length)
    return packed + struct.pack("<I", _masked(google_crc32c.value(packed)))


def frame(records: Sequence[bytes]) -> list[bytes]:
    """The records as they stand in a file."""
    crcs = np.fromiter(map(google_crc32c.value, records), np.uint64, len(records))
    footers = _masked(crcs).astype("<u4").view("V4").tolist()
    headers = map(functools.cache(_header), map(len, records))
    return list(map(b"".join, zip(headers, records, footers, strict=True)))


def unframe(framed: bytes) -> bytes:
    return framed[HEADER_BYTES:-FOOTER_BYTES]


def read_records(path: PathLike, offset: int = 0, number: int = 1) -> Iterator[bytes]:
    """Each record from a byte offset on, checksums verified. `number` is the first one's."""
    headers = functools.cache(_header)
    with files.open_binary(path) as stream:
        stream.seek(offset)
        while header := stream.read(HEADER_BYTES):
            if len(header) < HEADER_BYTES:
                raise _damaged(path, number, "is cut short")
            length = int.from_bytes(header[:8], "little")
            if header != headers(length):
                raise _damaged(path, number, "has a wrong length checksum")
            if length > _TRUSTED_LENGTH and stream.tell() + length > files.size(path):
                raise _damaged(path, number, "is cut short")  # Reading would allocate it all.
            record, footer = stream.read(length), stream.read(FOOTER_BYTES)
            if len(footer) < FOOTER_BYTES:
                raise _damaged(path, number, "is cut short")
            if int.from_bytes(footer, "little") != _masked(google_crc32c.value(record)):
                raise _damaged(path, number, "has a wrong checksum")
            yield record
            number += 1


def check_ending(path: PathLike) -> None:
    """Raises unless the file ends with a whole record. Usually reads only its tail."""
    with files.open_binary(path) as stream:
        stream.seek(max(0, files.size(path) - _TAIL_BYTES))
        tail = stream.read()
    starts = len(tail) - HEADER_BYTES - FOOTER_BYTES + 1
    if starts > 0:
        lengths = np.ndarray(starts, "<u8", tail, strides=(1,))
        for start in np.flatnonzero(lengths == np.arange(starts, dtype=np.uint64)[::-1]):
            if frame([unframe(tail[start:])]) == [tail[start:]]:
                return
    for _ in read_records(path):
        pass


def _damaged(path: PathLike, number: int, cause: str) -> DamagedDataError:
    return DamagedDataError(f"{path}: record {number} {cause}. Run t2t-datagen to mend it.")
