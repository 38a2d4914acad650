"""The one reader of users' text files.

Only LF ends a line, and CRs before it go; a file with no LF at all is split at CR. Compression
(gzip, bzip2, xz) and byte-order marks are recognised by content, whatever the file's name.
"""

import bz2
import codecs
import dataclasses
import gzip
import io
import itertools
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from t2t_lite.readers import reading_log
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

MAX_LINE_LENGTH = 1_000_000
"""In characters. The environment variable T2T_MAX_LINE_LENGTH changes it."""

_BLOCK_BYTES = 1 << 20
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # Before UTF-16's, which it starts with.
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_DECOMPRESSORS: tuple[tuple[bytes, Any], ...] = (
    (rb"\x1f\x8b", gzip.open),
    (rb"BZh\d1AY&SY", bz2.open),
    (rb"\xfd7zXZ\x00", lzma.open),
)
_NOT_TEXT = (
    (rb"PK\x03\x04", "a zip archive or an Office document"),
    (rb"\xd0\xcf\x11\xe0", "an Office document"),
    (rb"%PDF-\d", "a PDF document"),
    (rb"\{\\rtf1", "a rich text document"),
    (rb"(?s).{257}ustar[\x00 ]{2}|.{257}ustar\x0000", "a tar archive"),
    (rb"version https://git-lfs", "a Git LFS pointer in place of the real file"),
)
_DOS_END_OF_FILE = "\x1a"


@dataclasses.dataclass(frozen=True)
class LineRange:
    """Lines of a file from a byte offset on: `count` of them, or all that are left."""

    path: str
    encoding: str | None = None
    offset: int = 0
    first_line: int = 1
    count: int | None = None

    def __iter__(self) -> Iterator[str]:
        lines = itertools.chain.from_iterable(_line_blocks(self))
        return lines if self.count is None else itertools.islice(lines, self.count)


def whole_file(path: PathLike, encoding: str | None = None) -> LineRange:
    return LineRange(os.fspath(path), encoding or reading_log.default_encoding())


def read_lines(path: PathLike, encoding: str | None = None) -> Iterator[str]:
    """Each line without its line end, unstripped, blank ones included. The default is UTF-8."""
    return iter(whole_file(path, encoding))


def split_file(whole: LineRange, lines_each: int) -> list[LineRange]:
    """Ranges that can be read apart. Compressed and UTF-16 files give a single one."""
    whole = dataclasses.replace(whole, path=files.absolute(whole.path))
    offsets = [0]
    with _opened(whole.path) as (stream, is_compressed):
        block = stream.read(_BLOCK_BYTES)
        if is_compressed or "\n".encode(_choose_encoding(whole, block)) != b"\n":
            return [whole]
        position, wanted = 0, lines_each
        while block:
            start, left = 0, block.count(b"\n")
            while left >= wanted:
                for _ in range(wanted):
                    start = block.index(b"\n", start) + 1
                offsets.append(position + start)
                left, wanted = left - wanted, lines_each
            position, wanted = position + len(block), wanted - left
            block = stream.read(_BLOCK_BYTES)
        encoding = _choose_encoding(whole, _head(stream))
    if len(offsets) > 1 and offsets[-1] == position:
        offsets.pop()
    return [
        LineRange(
            whole.path,
            encoding,
            offset,
            first_line=1 + index * lines_each,
            count=None if offset == offsets[-1] else lines_each,
        )
        for index, offset in enumerate(offsets)
    ]


def _head(stream: Any) -> bytes:
    stream.seek(0)
    return stream.read(4096)


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, bool]]:
    """The file's bytes, decompressed, and whether they were compressed."""
    with ExitStack() as stack:
        try:
            stream: Any = stack.enter_context(files.open_binary(path))
        except FileNotFoundError:
            raise UserError(f"There is no file {path}. Check the path.") from None
        except IsADirectoryError:
            raise UserError(f"{path} is a folder. Name a text file.") from None
        reading_log.note_read(path)
        if isinstance(stream, io.BufferedReader):
            magic = stream.peek(16)  # It may be a pipe, which cannot seek.
        else:
            magic = stream.read(16)
            stream.seek(0)
        opener = next((o for pattern, o in _DECOMPRESSORS if re.match(pattern, magic)), None)
        if opener is None:
            yield stream, False
            return
        try:
            yield stack.enter_context(opener(stream)), True
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise UserError(
                f"{path} is a damaged or incomplete compressed file ({error}). Fetch it again."
            ) from error


def _choose_encoding(lines: LineRange, head: bytes) -> str:
    try:
        stated = codecs.lookup(lines.encoding or "utf-8").name.removesuffix("-sig")
        "".encode(stated)  # Refuses codecs that are not for text, such as "zip".
    except LookupError:
        raise UserError(
            f"There is no encoding {lines.encoding!r}. Usual ones: utf-8, utf-16, latin-1, cp1252."
        ) from None
    if lines.offset:
        return stated
    head = head[:4096]
    for pattern, what in _NOT_TEXT:
        if re.match(pattern, head):
            raise UserError(f"{lines.path} is {what}. Unpack it or save it as plain text.")
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    order = "le" if head[1::2].count(0) >= head[::2].count(0) else "be"
    if stated in ("utf-16", "utf-32"):
        return f"{stated}-{order}"
    wide_line_ends = head.count(b"\n\0" if order == "le" else b"\0\n")
    looks_wide = head.count(0) > 0.4 * len(head) or 1 < wide_line_ends == head.count(b"\n")
    if looks_wide and not stated.startswith(("utf-16", "utf-32")):
        raise UserError(
            f"{lines.path}, line 1: it is full of NUL bytes, so it is not {stated} text. "
            f"If it is UTF-16, state that with --encoding=utf-16-{order}."
        )
    return stated


def _line_blocks(lines: LineRange) -> Iterator[list[str]]:
    limit = _line_limit()
    with _opened(lines.path) as (stream, _):
        if lines.offset:
            stream.seek(lines.offset)
        block = stream.read(_BLOCK_BYTES)
        encoding = _choose_encoding(lines, block)
        decoder = codecs.getincrementaldecoder(encoding)()
        number, rest = lines.first_line, ""
        at_start, ends_with_cr = not lines.offset, False
        while True:
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                raise _undecodable(lines.path, number, encoding, error) from None
            if at_start:
                text = text.lstrip("\ufeff")
                ends_with_cr, at_start = _ends_lines_with_cr(lines.path, text), False
            text = rest + text
            if ends_with_cr:
                # A CR at the block's edge waits, in case an LF follows it.
                held = "\r" if block and text.endswith("\r") else ""
                *found, rest = re.split("\r\n?|\n", text.removesuffix(held))
                rest += held
            else:
                *found, rest = text.split("\n")
            if not block and (last := rest.removesuffix(_DOS_END_OF_FILE)):
                found.append(last)
            if "\r" in text:
                found = [line.rstrip("\r") for line in found]
            if len(text) > limit and max(map(len, [*found, rest.rstrip("\r")])) > limit:
                long = next(i for i, line in enumerate([*found, rest]) if len(line) > limit)
                raise UserError(
                    f"{lines.path}, line {number + long}: longer than the limit of {limit:,} "
                    "characters. Put one example on each line, or set T2T_MAX_LINE_LENGTH."
                )
            yield found
            if not block:
                return
            number += len(found)
            block = stream.read(_BLOCK_BYTES)


def _line_limit() -> int:
    setting = os.environ.get("T2T_MAX_LINE_LENGTH", str(MAX_LINE_LENGTH))
    if not setting.isdecimal():
        raise UserError(f"T2T_MAX_LINE_LENGTH must be a number of characters, not {setting!r}.")
    return int(setting)


def _ends_lines_with_cr(path: str, head: str) -> bool:
    if "\n" not in head:
        return "\r" in head
    body = head.rstrip("\r\n")
    if "\n" not in body and body.count("\r") > 1:
        raise UserError(
            f"{path}, line 1: the only LF is at the end of the file, and CRs seem to end its "
            "lines. Save it with one kind of line end."
        )
    return False


def _undecodable(path: str, first: int, encoding: str, error: UnicodeDecodeError) -> UserError:
    before = error.object[: error.start].decode(encoding, "replace")
    line = first + (before.count("\n") or before.count("\r"))
    name = "UTF-8" if encoding == "utf-8" else encoding
    return UserError(
        f"{path}, line {line}: the byte 0x{error.object[error.start]:02X} is not valid {name}. "
        "Save the file as UTF-8, or state its encoding, such as --encoding=cp1252 "
        "(`encoding=` in Python)."
    )
