"""Downloads that are retried and checked, and archives that cannot write outside their folder."""

import errno
import functools
import gzip
import logging
import lzma
import os
import shutil
import stat
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

logger = logging.getLogger(__name__)

RETRY_DELAYS = (1.0, 4.0)
"""Seconds before each further attempt."""
_PAGE_STARTS = (b"<!doctype html", b"<html", b"<head>")
_MAY_PASS = (408, 425, 429, 500, 502, 503, 504)


class _DownloadError(Exception):
    """Its arguments are the cause, and whether trying again can help."""


@functools.cache
def published_checksums() -> dict[str, str]:
    """By URL: a SHA-256, or `md5:...` where only that is published."""
    lines = Path(__file__).with_name("checksums.txt").read_text("ascii").splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))


def maybe_download(directory: PathLike, filename: str, uri: str, sha256: str | None = None) -> str:
    """The path of `filename` in `directory`, fetched from `uri` unless it is there already."""
    path, checksum = os.path.join(directory, filename), sha256 or published_checksums().get(uri)
    if files.exists(path):
        if _differs(path, checksum):
            logger.warning(f"{path} differs from the published file (checksum); using it as it is.")
        return path
    if not uri:
        raise UserError(f"There is no file {path}, and no URL to fetch it from. Put it there.")
    logger.info(f"Downloading {uri} to {path}.")
    for delay in (*RETRY_DELAYS, None):
        try:
            with files.replacing(path) as scratch:
                with files.open_binary(scratch, "wb") as target:
                    _fetch(uri, target)
                _check(scratch, checksum, filename.lower().endswith((".html", ".htm", ".xhtml")))
            return path
        except _DownloadError as error:
            cause, may_pass = error.args
        if delay is None or not may_pass:
            break
        logger.warning(f"Downloading {uri} failed ({cause}); trying again.")
        time.sleep(delay)
    raise UserError(f"Cannot download {uri}: {cause}. Fetch the file by hand and put it at {path}.")


def _fetch(uri: str, target: IO[bytes]) -> None:
    import ftplib

    import pooch
    import requests

    settings: dict[str, Any] = {"progressbar": sys.stderr.isatty(), "timeout": 60}
    try:
        if uri.startswith(("http://", "https://")):
            headers = {"User-Agent": "t2t_lite", "Accept-Encoding": "identity"}
            pooch.HTTPDownloader(chunk_size=1 << 18, headers=headers, **settings)(uri, target, None)
        elif uri.startswith("ftp://"):
            pooch.FTPDownloader(**settings)(uri, target, None)
        else:
            with files.open_binary(uri) as source:
                shutil.copyfileobj(source, target)
    except requests.HTTPError as error:
        status = getattr(error.response, "status_code", 0)
        raise _DownloadError(f"HTTP status {status}", status in _MAY_PASS) from None
    except requests.exceptions.ChunkedEncodingError:
        raise _DownloadError("it was cut off", True) from None
    except (FileNotFoundError, IsADirectoryError, ftplib.error_perm):
        raise _DownloadError("there is no such file", False) from None
    except ftplib.all_errors as error:  # They include OSError, and so requests' errors.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise _DownloadError(str(error), True) from None


def _check(path: str, checksum: str | None, may_be_a_page: bool) -> None:
    with files.open_binary(path) as stream:
        head = stream.read(512)
    if not head:
        raise _DownloadError("the server sent nothing", True)
    if head.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith(_PAGE_STARTS) and not may_be_a_page:
        raise _DownloadError("the server sent a web page (HTML), not the file", False)
    if _differs(path, checksum):
        raise _DownloadError(f"its checksum is not {checksum}", True)


def _differs(path: str, checksum: str | None) -> bool:
    algorithm, _, digest = (checksum or "").lower().rpartition(":")
    return bool(digest) and files.checksum(path, algorithm or "sha256") != digest


def fetch_members(
    directory: PathLike, uri: str, patterns: Sequence[str], filename: str = ""
) -> list[str]:
    """The files that the patterns match. If one has none, `uri` is fetched and unpacked."""

    def unmatched() -> list[str]:
        return [name for name in patterns if not files.glob(name, directory)]

    if missing := unmatched():
        if not (filename := filename or os.path.basename(uri)):
            raise UserError(f"There is no file {missing[0]} in {directory}. Put it there.")
        archive = maybe_download(directory, filename, uri)
        if unmatched():
            extract(archive, directory)
        if missing := unmatched():
            raise UserError(f"{archive} holds no {missing[0]}. Put that file in {directory}.")
    return [path for name in patterns for path in files.glob(name, directory)]


def gunzip_file(gz_path: PathLike, new_path: PathLike) -> None:
    """Unpacks a .gz file, unless `new_path` exists."""
    if not files.exists(new_path):
        with _unpacking(gz_path) as packed, files.atomic_write(new_path, "wb") as target:
            shutil.copyfileobj(gzip.GzipFile(fileobj=packed), target)


def extract(
    archive: PathLike, directory: PathLike, wanted: Callable[[str], bool] | None = None
) -> None:
    """Unpacks a tar or zip file's members, or those that `wanted` accepts by name.

    Files that exist are kept. An archive with a member or a link that leaves `directory` is
    refused, and none of its files appear. Links are unpacked as copies.
    """
    logger.info(f"Unpacking {archive}.")
    staging = os.path.join(directory, f".{os.path.basename(archive)}.{os.getpid()}.unpacking")
    staged = set()
    try:
        with _unpacking(archive) as stream:
            for name, source in _members(archive, stream):
                if (not wanted or wanted(name)) and not files.exists(os.path.join(directory, name)):
                    files.make_folder(os.path.dirname(path := os.path.join(staging, name)))
                    with files.open_binary(path, "wb") as target:
                        shutil.copyfileobj(source, target)
                    staged |= {name, *map(str, PurePath(name).parents[:-1])}
        # Folders sort first, and a new one moves whole, so that no interruption leaves a part.
        for name in sorted(staged):
            if not files.exists(os.path.join(directory, name)):
                files.move(os.path.join(staging, name), os.path.join(directory, name))
    finally:
        files.remove_folder(staging)


@contextmanager
def _unpacking(archive: PathLike) -> Iterator[IO[bytes]]:
    import tarfile
    import zipfile

    damage = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
    try:
        with files.open_binary(archive) as stream:
            yield stream
    except (*damage, EOFError, KeyError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise UserError(
            f"Cannot unpack {archive} ({cause}). Delete it, so that it is fetched again."
        ) from error


def _members(archive: PathLike, stream: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file's name and content. The libraries' own unpacking mends bad names silently."""
    import tarfile
    import zipfile

    def inside(path: str, member: str) -> str:
        inner = os.path.normpath(path.replace("\\", "/"))
        if os.path.isabs(inner) or inner.split(os.sep)[0] == ".." or inner[1:2] == ":":
            raise UserError(
                f"Refusing to unpack {archive}: its member {member!r} leads outside the folder. "
                "Fetch it from a source that you trust."
            )
        return inner

    is_zip = stream.read(2) == b"PK"
    stream.seek(0)
    if is_zip:
        with zipfile.ZipFile(stream) as zipped:
            for entry in zipped.infolist():
                name = inside(entry.filename, entry.filename)
                if stat.S_ISLNK(entry.external_attr >> 16):
                    linked = os.path.join(os.path.dirname(name), zipped.read(entry).decode())
                    entry = zipped.getinfo(inside(linked, name))
                if not entry.is_dir():
                    yield name, zipped.open(entry)
        return
    with tarfile.open(fileobj=stream) as tar:
        for member in tar:
            name, is_link = inside(member.name, member.name), member.issym() or member.islnk()
            if is_link:
                start = os.path.dirname(name) if member.issym() else ""
                inside(os.path.join(start, member.linkname), name)
            if (is_link or member.isfile()) and (source := tar.extractfile(member)):
                yield name, source
