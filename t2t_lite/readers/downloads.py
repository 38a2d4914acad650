"""Downloads that are retried and checked, and archives that cannot write outside their folder."""

import gzip
import hashlib
import logging
import os
import shutil
import stat
import time
import zlib
from collections.abc import Callable, Sequence
from typing import IO, Any

from t2t_lite.utils import console, files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

logger = logging.getLogger(__name__)

RETRY_DELAYS = (1.0, 4.0)
"""Seconds before each further attempt."""
_TIMEOUT_SECONDS = 60
_BLOCK_BYTES = 1 << 18
_PAGE_STARTS = (b"<!doctype html", b"<html", b"<head>")
_MAY_PASS = (408, 425, 429, 500, 502, 503, 504)


class _DownloadFault(Exception):
    def __init__(self, cause: str, may_pass: bool) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


def maybe_download(directory: PathLike, filename: str, uri: str, sha256: str | None = None) -> str:
    """The path of `filename` in `directory`, fetched from `uri` unless it is there already."""
    path = os.path.join(directory, filename)
    if files.exists(path):
        if sha256 and files.sha256_file(path) != sha256:
            logger.warning(f"{path} differs from the published file (checksum); using it as it is.")
        return path
    if not uri:
        raise UserError(f"There is no file {path}, and no URL to fetch it from. Put it there.")
    logger.info(f"Downloading {uri} to {path}.")
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            with files.atomic_write(path, "wb") as target:
                _fetch(uri, target, filename, sha256)
            return path
        except _DownloadFault as fault:
            delay = next(delays, None) if fault.may_pass else None
            if delay is None:
                raise UserError(
                    f"Cannot download {uri}: {fault}. Fetch the file by hand and put it at {path}."
                ) from None
            logger.warning(f"Downloading {uri} failed ({fault}); trying again.")
            time.sleep(delay)


def _fetch(uri: str, target: IO[bytes], filename: str, sha256: str | None) -> None:
    source, size = _guarded(lambda: _open_source(uri))
    digest, done = hashlib.sha256(), 0
    with source, console.progress(f"Bytes of {filename}", size) as update:
        while block := _guarded(lambda: source.read(_BLOCK_BYTES)):
            is_page = block[:512].lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith(_PAGE_STARTS)
            if not done and is_page and not filename.lower().endswith((".html", ".htm", ".xhtml")):
                raise _DownloadFault("the server sent a web page (HTML), not the file", False)
            target.write(block)
            digest.update(block)
            done += len(block)
            update(done)
    if not done or done < (size or 0):
        raise _DownloadFault(f"it was cut off after {done:,} bytes", True)
    if sha256 and digest.hexdigest() != sha256:
        raise _DownloadFault(f"its checksum is {digest.hexdigest()}, not {sha256}", True)


def _open_source(uri: str) -> tuple[Any, int | None]:
    if not uri.startswith(("http://", "https://", "ftp://")):
        return files.open_binary(uri), files.size(uri)
    import urllib.request

    request = urllib.request.Request(uri, headers={"User-Agent": "t2t_lite"})
    response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    size = response.headers.get("Content-Length", "")
    return response, int(size) if size.isdecimal() else None


def _guarded(action: Callable[[], Any]) -> Any:
    """Sorts the source's failures by whether trying again can help."""
    import http.client
    import urllib.error

    try:
        return action()
    except urllib.error.HTTPError as error:
        error.close()
        raise _DownloadFault(f"HTTP {error.code} {error.reason}", error.code in _MAY_PASS) from None
    except http.client.IncompleteRead:
        raise _DownloadFault("it was cut off", True) from None
    except (FileNotFoundError, IsADirectoryError):
        raise _DownloadFault("there is no such file", False) from None
    except (OSError, http.client.HTTPException) as error:
        raise _DownloadFault(str(getattr(error, "reason", error)), True) from None


def fetch_members(
    directory: PathLike, uri: str, patterns: Sequence[str], sha256: str | None = None
) -> list[str]:
    """The files that the patterns match. If one has none, `uri` is fetched and unpacked."""

    def unmatched() -> list[str]:
        return [name for name in patterns if not files.glob(os.path.join(directory, name))]

    if missing := unmatched():
        if not os.path.basename(uri):
            raise UserError(
                f"There is no file {os.path.join(directory, missing[0])}. Put it there."
            )
        archive = maybe_download(directory, os.path.basename(uri), uri, sha256)
        if unmatched():
            extract(archive, directory)
        if missing := unmatched():
            raise UserError(f"{archive} holds no {missing[0]}. Put that file in {directory}.")
    return [path for name in patterns for path in files.glob(os.path.join(directory, name))]


def gunzip_file(gz_path: PathLike, new_path: PathLike) -> None:
    """Unpacks a .gz file, unless `new_path` exists."""
    if files.exists(new_path):
        return
    try:
        with files.open_binary(gz_path) as packed, files.atomic_write(new_path, "wb") as target:
            shutil.copyfileobj(gzip.GzipFile(fileobj=packed), target)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise _unreadable(gz_path, error) from error


def extract(
    archive: PathLike, directory: PathLike, wanted: Callable[[str], bool] | None = None
) -> None:
    """Unpacks a tar or zip file's members, or those that `wanted` accepts by name.

    Files that exist are kept. An archive with a member or a link that leaves `directory` is
    refused, and none of its files appear. Links are unpacked as copies.
    """
    import lzma
    import tarfile
    import zipfile

    logger.info(f"Unpacking {archive}.")
    staging = os.path.join(directory, f".{os.path.basename(archive)}.{os.getpid()}.unpacking")
    names: list[str] = []

    def stage(name: str, source: IO[bytes]) -> None:
        names.append(name)
        files.make_folder(os.path.dirname(os.path.join(staging, name)))
        with source, files.open_for_writing(os.path.join(staging, name)) as target:
            shutil.copyfileobj(source, target)

    def is_wanted(name: str) -> bool:
        return (not wanted or wanted(name)) and not files.exists(os.path.join(directory, name))

    try:
        with files.open_binary(archive) as stream:
            is_zip = stream.read(2) == b"PK"
            stream.seek(0)
            (_stage_zip if is_zip else _stage_tar)(os.fspath(archive), stream, is_wanted, stage)
        for name in dict.fromkeys(names):
            files.make_folder(os.path.dirname(os.path.join(directory, name)))
            files.move(os.path.join(staging, name), os.path.join(directory, name))
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError) as error:
        raise _unreadable(archive, error) from error
    except (EOFError, zlib.error, KeyError) as error:
        raise _unreadable(archive, error) from error
    finally:
        files.remove_folder(staging)


def _stage_tar(archive: str, stream: Any, is_wanted: Callable[[str], bool], stage: Any) -> None:
    import tarfile

    with tarfile.open(fileobj=stream) as tar:
        for member in tar:
            name = _inner_path(archive, member.name)
            if member.issym() or member.islnk():
                start = os.path.dirname(name) if member.issym() else ""
                _inner_path(archive, os.path.join(start, member.linkname), link=member.name)
            elif not member.isfile():
                continue
            if is_wanted(name) and (source := tar.extractfile(member)):
                stage(name, source)


def _stage_zip(archive: str, stream: Any, is_wanted: Callable[[str], bool], stage: Any) -> None:
    import zipfile

    with zipfile.ZipFile(stream) as zipped:
        for member in zipped.infolist():
            name = _inner_path(archive, member.filename)
            if stat.S_ISLNK(member.external_attr >> 16):
                target = os.path.join(os.path.dirname(name), zipped.read(member).decode())
                member = zipped.getinfo(_inner_path(archive, target, link=member.filename))
            if not member.is_dir() and is_wanted(name):
                stage(name, zipped.open(member))


def _inner_path(archive: str, path: str, link: str = "") -> str:
    inner = os.path.normpath(path.replace("\\", "/"))
    if os.path.isabs(inner) or inner.split(os.sep)[0] == ".." or inner[1:2] == ":":
        what = f"link {link!r}" if link else f"member {path!r}"
        raise UserError(
            f"Refusing to unpack {archive}: its {what} leads outside the folder. "
            "Fetch it from a source that you trust."
        )
    return inner


def _unreadable(archive: PathLike, error: Exception) -> UserError:
    cause = str(error).partition("\n")[0].rstrip(":")
    return UserError(f"Cannot unpack {archive} ({cause}). Delete it, so that it is fetched again.")
