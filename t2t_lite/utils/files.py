"""Files by path or URL, which are either whole or absent."""

import glob as local_glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from t2t_lite.utils.errors import UserError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike, mode: str = "w") -> Iterator[IO[Any]]:
    """Opens a scratch file that replaces `path` only if the block succeeds. Text is UTF-8, LF."""
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}
    if not is_remote(path) and os.path.exists(path) and not os.path.isfile(path):
        # /dev/stdout and pipes cannot be replaced; a folder fails here with the right error.
        with open(path, mode, **text) as stream:
            yield stream
        return
    target = os.fspath(path) if is_remote(path) else os.path.realpath(path)
    folder, name = os.path.split(target)
    make_folder(folder)
    scratch = f"{folder}/.{name[:100]}.{uuid.uuid4().hex[:8]}.incomplete"
    try:
        with (_file_system(path).open if is_remote(path) else open)(
            scratch, mode, **text
        ) as stream:
            yield stream
            if not is_remote(path):
                stream.flush()
                os.fsync(stream.fileno())
        move(scratch, target)
    except OSError as error:
        if error.errno and not error.filename:  # A full disk is reported without a file's name.
            error.filename = os.fspath(path)
        raise
    finally:
        remove(scratch)


def write_json(path: PathLike, value: Any) -> None:
    with atomic_write(path) as stream:
        json.dump(value, stream, indent=1)
        stream.write("\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except json.JSONDecodeError as error:
        cause = f"line {error.lineno}: not valid JSON ({error.msg})"
    except UnicodeDecodeError:
        cause = "not a JSON text file"
    raise UserError(f"{path}, {cause}. Mend it or restore it from a copy.")


def check_format_version(path: PathLike, found: object, newest: int) -> None:
    """Refuses a stored format that this release cannot know."""
    if not isinstance(found, int):
        raise UserError(f"{path} has no format_version, so it is damaged or not t2t_lite's.")
    if found > newest:
        raise UserError(
            f"{path} has format version {found}, and this t2t_lite reads up to {newest}. "
            "Upgrade t2t_lite."
        )


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def _file_system(path: PathLike) -> Any:
    import fsspec

    try:
        return fsspec.core.url_to_fs(os.fspath(path), use_listings_cache=False)[0]
    except (ImportError, ValueError) as error:
        raise UserError(
            f"Cannot open {path}: {error}. gs:// needs `pip install gcsfs`, s3:// `s3fs`."
        ) from error


def absolute(path: PathLike) -> str:
    return os.fspath(path) if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def open_binary(path: PathLike) -> IO[bytes]:
    return _file_system(path).open(os.fspath(path), "rb") if is_remote(path) else open(path, "rb")


def open_for_writing(path: PathLike) -> IO[bytes]:
    return _file_system(path).open(os.fspath(path), "wb") if is_remote(path) else open(path, "wb")


def read_bytes(path: PathLike) -> bytes:
    with open_binary(path) as stream:
        return stream.read()


def write_bytes(path: PathLike, content: bytes) -> None:
    with atomic_write(path, "wb") as stream:
        stream.write(content)


def exists(path: PathLike) -> bool:
    return _file_system(path).exists(os.fspath(path)) if is_remote(path) else os.path.exists(path)


def size(path: PathLike) -> int:
    return _file_system(path).size(os.fspath(path)) if is_remote(path) else os.path.getsize(path)


def sha256_file(path: PathLike) -> str:
    digest = hashlib.sha256()
    with open_binary(path) as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def names_in(folder: PathLike) -> list[str]:
    """The sorted names in a folder; none if it is missing."""
    try:
        if not is_remote(folder):
            return sorted(os.listdir(folder or "."))
        paths = _file_system(folder).ls(os.fspath(folder), detail=False)
    except FileNotFoundError:
        return []
    return sorted(os.path.basename(path.rstrip("/")) for path in paths)


def glob(pattern: PathLike) -> list[str]:
    """The sorted matches. A file that has this very name wins over its reading as a pattern."""
    pattern = os.fspath(pattern)
    if exists(pattern):
        return [pattern]
    if not is_remote(pattern):
        return sorted(local_glob.glob(pattern))
    system = _file_system(pattern)
    return sorted(system.unstrip_protocol(path) for path in system.glob(pattern))


def make_folder(folder: PathLike) -> None:
    if is_remote(folder):
        _file_system(folder).makedirs(os.fspath(folder), exist_ok=True)
    else:
        os.makedirs(folder or ".", exist_ok=True)


def move(source: PathLike, target: PathLike) -> None:
    if is_remote(source):
        _file_system(source).mv(os.fspath(source), os.fspath(target))
    else:
        os.replace(source, target)


def remove(path: PathLike) -> None:
    """Deletes a file, if it is there."""
    with suppress(FileNotFoundError):
        if is_remote(path):
            _file_system(path).rm_file(os.fspath(path))
        else:
            os.remove(path)


def remove_folder(folder: PathLike) -> None:
    with suppress(FileNotFoundError):
        if is_remote(folder):
            _file_system(folder).rm(os.fspath(folder), recursive=True)
        else:
            shutil.rmtree(folder)
