"""The one reader of users' text files.

Only LF ends a line, and CRs before it go; a file with no LF at all is split at CR. Compression
and byte-order marks are recognised by their signatures, whatever the file's name.
"""

import bz2
import codecs
import dataclasses
import functools
import gzip
import io
import itertools
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from t2t_lite.readers import reading_log
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

MAX_LINE_LENGTH = 1_000_000
"""In characters. The environment variable T2T_MAX_LINE_LENGTH changes it."""

_BLOCK_BYTES = 1 << 20
_DECOMPRESSORS = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ\0": lzma.open}
# UTF-32's mark comes before UTF-16's, with which it starts.
_MARKED_ENCODINGS = ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_NOT_TEXT = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "a zip archive or an Office document",
    rb"%PDF-\d|\{\\rtf1": "a PDF or a rich text document",
    rb"PAR1\x15": "Parquet, and its name or --file_format must say so",
    rb"(?s).{257}ustar[\x00 ][ 0]": "a tar archive",
    rb"version https://git-lfs": "a Git LFS pointer in place of the real file",
}
_DOS_END_OF_FILE = "\x1a"


class LongLineError(UserError):
    pass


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


def line_limit() -> int:
    setting = os.environ.get("T2T_MAX_LINE_LENGTH", str(MAX_LINE_LENGTH))
    if not setting.isdecimal():
        raise UserError(f"T2T_MAX_LINE_LENGTH must be a number of characters, not {setting!r}.")
    return int(setting)


def split_file(whole: LineRange, lines_each: int) -> list[LineRange]:
    """Ranges that can be read apart. Compressed and UTF-16 files give a single one."""
    whole = dataclasses.replace(whole, path=files.absolute(whole.path))
    offsets, position, passed = [0], 0, 0
    with _byte_blocks(whole) as (blocks, encoding, is_compressed):
        if is_compressed or "\n".encode(encoding) != b"\n":
            return [whole]
        for block in blocks:
            skipped = (-passed - 1) % lines_each
            ends = itertools.islice(re.finditer(b"\n", block), skipped, None, lines_each)
            offsets += [position + end.end() for end in ends]
            position, passed = position + len(block), passed + block.count(b"\n")
    *inner, last = (
        LineRange(whole.path, encoding, offset, 1 + index * lines_each, lines_each)
        for index, offset in enumerate(offsets)
        if offset < position or not index
    )
    return [*inner, dataclasses.replace(last, count=None)]


@contextmanager
def _byte_blocks(file: LineRange) -> Iterator[tuple[Iterator[bytes], str, bool]]:
    """The file's bytes, unpacked; their encoding; and whether they were compressed."""
    try:
        stream: Any = files.open_binary(file.path)
    except FileNotFoundError:
        raise UserError(f"There is no file {file.path}. Check the path.") from None
    except IsADirectoryError:
        raise UserError(f"{file.path} is a folder. Name a text file.") from None
    reading_log.note_read(file.path)
    with io.BufferedReader(stream) as stream:  # It can peek, since a pipe cannot seek.
        signatures = (sign for sign in _DECOMPRESSORS if re.match(sign, stream.peek()))
        unpack: Any = _DECOMPRESSORS.get(next(signatures, b""))
        if file.offset:
            stream.seek(file.offset)
        read = functools.partial((unpack(stream) if unpack else stream).read, _BLOCK_BYTES)
        try:
            head = read()
            encoding = _encoding(file, b"" if file.offset else head[:4096])
            yield itertools.chain([head], iter(read, b"")), encoding, bool(unpack)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise UserError(
                f"{file.path} is damaged or incomplete ({error}). Fetch it again."
            ) from error


def _encoding(file: LineRange, head: bytes) -> str:
    """That of the byte-order mark, or else the stated one."""
    try:
        stated = codecs.lookup(file.encoding or "utf-8").name.removesuffix("-sig")
        "".encode(stated)  # Refuses codecs that are not for text, such as "zip".
    except LookupError:
        raise UserError(
            f"There is no encoding {file.encoding!r}. Usual ones: utf-8, utf-16, latin-1, cp1252."
        ) from None
    for signature, what in _NOT_TEXT.items():
        if re.match(signature, head):
            raise UserError(f"{file.path} is {what}. Unpack it or save it as plain text.")
    for encoding in _MARKED_ENCODINGS:
        if head.startswith("\ufeff".encode(encoding)):
            return encoding
    order = "le" if head[1::2].count(0) >= head[::2].count(0) else "be"
    if stated.startswith(("utf-16", "utf-32")):
        return stated if stated.endswith("e") else f"{stated}-{order}"
    wide_line_ends = head.count("\n".encode(f"utf-16-{order}"))
    if head.count(0) > 0.4 * len(head) or 1 < wide_line_ends == head.count(b"\n"):
        raise UserError(
            f"{file.path}, line 1: it is full of NUL bytes, so it is not {stated} text. "
            f"If it is UTF-16, state that with --encoding=utf-16-{order}."
        )
    return stated


def text_blocks(file: LineRange) -> Iterator[str]:
    """The text from the range's start to the file's end, about a megabyte at a time."""
    number = file.first_line
    with _byte_blocks(file) as (blocks, encoding, _):
        try:
            texts = codecs.iterdecode(blocks, encoding)
            for text in texts if file.offset else _with_usual_start(file.path, texts):
                yield text
                number += text.count("\n")
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(encoding, "replace")
            raise UserError(
                f"{file.path}, line {number + (before.count(chr(10)) or before.count(chr(13)))}: "
                f"the byte 0x{error.object[error.start]:02X} is not valid {encoding.upper()}. "
                "Save the file as UTF-8, or state its encoding, such as --encoding=cp1252 "
                "(`encoding=` in Python)."
            ) from None


def _with_usual_start(path: str, texts: Iterator[str]) -> Iterator[str]:
    """Drops the byte-order mark, and turns CRs into LFs if the first block has no LF."""
    head = next(texts, "").lstrip("\ufeff")
    if "\r" in head and "\n" not in head:
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        return (newlines.decode(t, final=not t) for t in itertools.chain([head], texts, [""]))
    if "\n" not in (body := head.rstrip("\r\n")) and body.count("\r") > 1:
        raise UserError(
            f"{path}, line 1: the only LF is at the end of the file, and CRs seem to end its "
            "lines. Save it with one kind of line end."
        )
    return itertools.chain([head], texts)


def _line_blocks(file: LineRange) -> Iterator[list[str]]:
    limit, number, rest = line_limit(), file.first_line, ""
    for block in text_blocks(file):
        text = rest + block
        *lines, rest = text.split("\n")
        if "\r" in text:
            lines = [line.rstrip("\r") for line in lines]
        if len(text) > limit and max(map(len, [*lines, rest.removesuffix("\r")])) > limit:
            long = next(i for i, line in enumerate([*lines, rest]) if len(line) > limit)
            raise LongLineError(
                f"{file.path}, line {number + long}: longer than the limit of {limit:,} "
                "characters. Put one example on each line, or set T2T_MAX_LINE_LENGTH. "
                "For languagemodel_files, --packed_length chops such text."
            )
        yield lines
        number += len(lines)
    if last := rest.removesuffix(_DOS_END_OF_FILE):
        yield [last.rstrip("\r")]


def pieces(file: LineRange, length: int) -> Iterator[str]:
    """Lines of any length, cut after `length` characters or at the last space before."""
    piece, rest = re.compile(rf".{{0,{length}}}(?:\s|\Z)|.{{{length}}}"), ""
    for block in text_blocks(file):
        *whole, rest = [*filter(None, piece.findall(rest + block))] or [""]
        yield from whole
    yield rest
