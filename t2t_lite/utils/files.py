"""Files by path or by any URL that fsspec knows, which are either whole or absent."""

import glob as local_glob
import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from t2t_lite.utils.errors import UserError

PathLike = str | os.PathLike[str]

_BUCKET_STORES = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://")


@contextmanager
def replacing(path: PathLike) -> Iterator[str]:
    """Yields a scratch path, whose file replaces `path` only if the block succeeds."""
    target = os.fspath(path) if is_remote(path) else os.path.realpath(path)
    folder, name = os.path.split(target)
    make_folder(folder)
    scratch = f"{folder}/.{name[:100]}.{uuid.uuid4().hex[:8]}.incomplete"
    try:
        yield scratch
        move(scratch, target)
    except OSError as error:
        if error.errno and error.filename in (None, scratch):  # A full disk names no file.
            error.filename = os.fspath(path)
        raise
    finally:
        if exists(scratch):
            remove(scratch)


@contextmanager
def atomic_write(path: PathLike, mode: str = "w") -> Iterator[IO[Any]]:
    """Opens a scratch file that replaces `path` only if the block succeeds. Text is UTF-8, LF."""
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}
    if os.path.exists(path) and not os.path.isfile(path):
        # /dev/stdout and pipes cannot be replaced; a folder fails here with the right error.
        with open(path, mode, **text) as stream:
            yield stream
        return
    with replacing(path) as scratch, open_binary(scratch, mode, **text) as stream:
        yield stream
        if not is_remote(path):
            stream.flush()
            os.fsync(stream.fileno())


def write_json(path: PathLike, value: Any) -> None:
    with atomic_write(path) as stream:
        json.dump(value, stream, indent=1)
        stream.write("\n")


def read_json(path: PathLike) -> Any:
    try:
        return json.loads(read_bytes(path))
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


def _system(path: PathLike) -> tuple[Any, str]:
    """The path's file system, and the path as that takes it."""
    import fsspec

    if not is_remote(path):  # After "./", neither "~" nor "file:" has a meaning.
        return fsspec.filesystem("file"), os.path.join(".", path)
    try:
        return fsspec.core.url_to_fs(os.fspath(path), use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise UserError(
            f"Cannot open {path}: {error}. gs:// needs `pip install gcsfs`, s3:// `s3fs`."
        ) from error


def absolute(path: PathLike) -> str:
    return os.fspath(path) if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def open_binary(path: PathLike, mode: str = "rb", **text: Any) -> IO[bytes]:
    if not is_remote(path):
        return open(path, mode, **text)  # fsspec's local files seek, which a pipe cannot.
    system, inner = _system(path)
    return system.open(inner, mode, **text)


def read_bytes(path: PathLike) -> bytes:
    with open_binary(path) as stream:
        return stream.read()


def write_bytes(path: PathLike, content: bytes) -> None:
    with atomic_write(path, "wb") as stream:
        stream.write(content)


def _kind(path: PathLike) -> str | None:
    """fsspec's own `exists` and `isfile` answer False to Ctrl-C."""
    system, inner = _system(path)
    with suppress(OSError, ValueError):
        return system.info(inner)["type"] if os.fspath(path) else None
    return None


def exists(path: PathLike) -> bool:
    return _kind(path) is not None


def is_file(path: PathLike) -> bool:
    """Neither a folder nor a pipe."""
    return _kind(path) == "file"


def size(path: PathLike) -> int:
    system, inner = _system(path)
    return system.size(inner)


def sha256_file(path: PathLike) -> str:
    return checksum(path, "sha256")


def checksum(path: PathLike, algorithm: str) -> str:
    with open_binary(path) as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()  # type: ignore[call-overload]


def names_in(folder: PathLike) -> list[str]:
    """The sorted names in a folder; none if it is missing."""
    system, inner = _system(folder)
    with suppress(FileNotFoundError):
        return sorted(os.path.basename(p.rstrip("/")) for p in system.ls(inner, detail=False))
    return []


def glob(pattern: PathLike, folder: PathLike = "") -> list[str]:
    """The sorted matches in `folder`, whose name is no pattern. A file of this very name wins."""
    if exists(path := os.path.join(folder, pattern)):
        return [path]
    escaped = os.path.join(local_glob.escape(os.fspath(folder)), pattern)
    if not is_remote(path):
        return sorted(local_glob.glob(escaped))  # As in a shell, hidden files are no matches.
    system, inner = _system(escaped)
    return sorted(map(system.unstrip_protocol, system.glob(inner)))


def make_folder(folder: PathLike) -> None:
    # Buckets have no folders, and asking for one would create a misspelt bucket.
    if not os.fspath(folder).startswith(_BUCKET_STORES):
        system, inner = _system(folder)
        system.makedirs(inner, exist_ok=True)


def move(source: PathLike, target: PathLike) -> None:
    """Moves a file or a folder; in one step, unless it is remote."""
    if is_remote(source):
        system, inner = _system(source)
        system.mv(inner, os.fspath(target), recursive=not is_file(source))
    else:
        os.replace(source, target)


def remove(path: PathLike) -> None:
    """Deletes a file, if it is there."""
    system, inner = _system(path)
    with suppress(FileNotFoundError):
        system.rm_file(inner)


def remove_folder(folder: PathLike) -> None:
    system, inner = _system(folder)
    with suppress(FileNotFoundError):
        system.rm(inner, recursive=True)
