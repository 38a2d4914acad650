"""A problem's files in a folder that other problems share: finding, checking and replacing them.

Our data has a manifest. T2T's has none, and counts as whole when all N shards exist.
"""

import fnmatch
import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from t2t_lite.data_generators import generator_utils
from t2t_lite.records import shards, tfrecord
from t2t_lite.records.manifest import MANIFEST_SUFFIX, Manifest, manifest_path
from t2t_lite.records.tfrecord import DamagedDataError
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike
from t2t_lite.utils.registry import snake_case

logger = logging.getLogger(__name__)

SPLITS = {"train": "train", "dev": "eval", "test": "test"}
"""Each split's word in file names, and its DatasetSplit."""
JOURNAL_SUFFIX = ".generating"

_IDENTITY_BYTES = 1 << 16
_JOURNAL_VERSION = 1


class _NameOfClass:
    """The name of a problem that was never registered."""

    def __get__(self, instance: Any, owner: type) -> str:
        return snake_case(owner.__name__)


class StoredProblem:
    """The part of `Problem` that names and finds its files."""

    name: Any = _NameOfClass()

    def dataset_filename(self) -> str:
        """What the names of the data's files start with."""
        return self.name

    def training_filepaths(self, data_dir: Any, num_shards: int, shuffled: bool) -> list[str]:
        return generator_utils.train_data_filenames(self._stem(shuffled), data_dir, num_shards)

    def dev_filepaths(self, data_dir: Any, num_shards: int, shuffled: bool) -> list[str]:
        return generator_utils.dev_data_filenames(self._stem(shuffled), data_dir, num_shards)

    def test_filepaths(self, data_dir: Any, num_shards: int, shuffled: bool) -> list[str]:
        return generator_utils.test_data_filenames(self._stem(shuffled), data_dir, num_shards)

    def data_filepaths(
        self, split: str, output_dir: Any, num_shards: int, shuffled: bool
    ) -> list[str]:
        lister = {
            "train": self.training_filepaths,
            "dev": self.dev_filepaths,
            "test": self.test_filepaths,
        }[split_label(split)]
        return lister(output_dir, num_shards, shuffled)

    def filepattern(self, data_dir: Any, mode: str, shard: int | None = None) -> str:
        number = "" if shard is None else f"-{shard:05d}"
        name = f"{self.dataset_filename()}-{split_label(mode)}{number}*"
        return os.path.join(data_dir, name)

    def _stem(self, shuffled: bool) -> str:
        return self.dataset_filename() + ("" if shuffled else generator_utils.UNSHUFFLED_SUFFIX)

    def split_files(self, data_dir: PathLike, split: str) -> list[str]:
        """The split's shards, checked to be whole; none if the problem has no such split."""
        label = split_label(split)
        manifest = read_manifest(self, data_dir)
        if manifest and label in manifest.splits:
            manifest.check_vocabularies(data_dir)
            return manifest.checked_shards(data_dir, label, checksums=False)
        paths = whole_shards(self, data_dir, label)
        if not paths and not any(find_shards(self, data_dir, other) for other in SPLITS):
            raise DamagedDataError(
                f"There is no data for {self.name} in {data_dir}. Check --data_dir, and run "
                "t2t-datagen or add --generate_data."
            )
        return paths

    def data_identity(self, data_dir: PathLike) -> dict[str, Any]:
        """A few JSON values that change when the data does."""
        manifest = read_manifest(self, data_dir)
        identity = {}
        for label in SPLITS:
            if manifest and label in manifest.splits:
                marks = [(s["bytes"], s["sha256"]) for s in manifest.splits[label]["shards"]]
            else:
                marks = [_sample_mark(path) for path in find_shards(self, data_dir, label)]
            if marks:
                identity[label] = {
                    "shards": len(marks),
                    "bytes": sum(size for size, _ in marks),
                    "digest": hashlib.sha256(repr(marks).encode()).hexdigest()[:16],
                }
        return identity


def split_label(split: str) -> str:
    """The split's word in file names."""
    label = {"eval": "dev", "infer": "dev"}.get(split, split)
    if label not in SPLITS:
        raise UserError(f"There is no split {split!r}. Use train, eval or test.")
    return label


def find_shards(problem: StoredProblem, data_dir: PathLike, label: str) -> list[str]:
    """The files that the problem's pattern matches, whole or not."""
    patterns = problem.filepattern(os.fspath(data_dir), SPLITS[label])
    paths = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        folder, wanted = os.path.split(pattern)
        names = fnmatch.filter(files.names_in(folder), wanted)
        paths += [os.path.join(folder, name) for name in names if not name.endswith(".incomplete")]
    return paths


def all_present(paths: list[str]) -> list[str]:
    """The paths, once each `-of-N` among them has all N of its shards."""
    present, matches = set(paths), filter(None, map(shards.SHARD_NAME.fullmatch, paths))
    series = {(m["stem"], int(m["total"]), m["suffix"] or "") for m in matches}
    for stem, total, suffix in sorted(series):
        for index in range(total):
            if (path := shards.sharded_name(stem, index, total) + suffix) not in present:
                raise DamagedDataError(f"The shard {path} is missing. Run t2t-datagen to mend it.")
    return paths


def whole_shards(problem: StoredProblem, data_dir: PathLike, label: str) -> list[str]:
    """Of data that has no manifest."""
    paths = all_present(find_shards(problem, data_dir, label))
    for path in paths:
        tfrecord.check_ending(path)
    return paths


def read_manifest(problem: StoredProblem, data_dir: PathLike) -> Manifest | None:
    """None for T2T's data, or when there is none; an error while it is unfinished."""
    name = problem.dataset_filename()
    manifest = Manifest.read(data_dir, name)
    if manifest is None and files.exists(os.path.join(data_dir, name + JOURNAL_SUFFIX)):
        raise DamagedDataError(
            f"The data of {name} in {data_dir} is unfinished: t2t-datagen is still running, or was "
            "stopped. Wait for it, or run it again."
        )
    return manifest


@contextmanager
def reading(problem: StoredProblem, data_dir: PathLike) -> Iterator[None]:
    """Keeps t2t-datagen from replacing the data while the block reads it."""
    busy = f"t2t-datagen is replacing the data of {problem.name} in {data_dir}. Wait for it."
    with _locking(problem, os.fspath(data_dir), busy, shared=True):
        read_manifest(problem, data_dir)  # Unfinished data may have no file to lock.
        yield


def without_readers(problem: StoredProblem, data_dir: str) -> AbstractContextManager[None]:
    busy = (
        f"A trainer, evaluator or decoder is reading the data of {problem.name} in {data_dir}, "
        "so it is not made again. Stop that first, or use another --data_dir."
    )
    return _locking(problem, data_dir, busy, shared=False)


@contextmanager
def _locking(problem: StoredProblem, data_dir: str, busy: str, shared: bool) -> Iterator[None]:
    """Locks the data's own files, which writes nothing: the folder may be read-only, or T2T's."""
    with ExitStack() as stack:
        if os.name == "posix" and not files.is_remote(data_dir):
            import fcntl

            firsts = [p for label in SPLITS for p in find_shards(problem, data_dir, label)[:1]]
            # Over NFS, only a file that is open for writing takes an exclusive lock.
            mode, kind = ("rb", fcntl.LOCK_SH) if shared else ("r+b", fcntl.LOCK_EX)
            for path in [manifest_path(data_dir, problem.dataset_filename()), *firsts]:
                with suppress(OSError):  # There is no such file, or its file system has no locks.
                    own_mode = mode if os.access(path, os.W_OK) else "rb"
                    try:
                        fcntl.flock(stack.enter_context(open(path, own_mode)), kind | fcntl.LOCK_NB)
                    except BlockingIOError:
                        raise UserError(busy) from None
        yield


def _sample_mark(path: str) -> tuple[int, str]:
    """A shard's size, and a hash of its start and end: hashing it all would delay every run."""
    size = files.size(path)
    with files.open_binary(path) as stream:
        head = stream.read(_IDENTITY_BYTES)
        stream.seek(max(0, size - _IDENTITY_BYTES))
        return size, hashlib.sha256(head + stream.read()).hexdigest()


def one_writer(data_dir: str, name: str) -> AbstractContextManager[Any]:
    """Waits until no other process is making this data. Object stores have no such lock."""
    if files.is_remote(data_dir):
        return nullcontext()
    import filelock

    lock = filelock.FileLock(os.path.join(data_dir, f".{name}.lock"))
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        logger.info(f"Another process is generating {name} in {data_dir}; waiting for it.")
        return lock.acquire()


class Journal:
    """Replaces a problem's data all at once or not at all.

    While `<name>.generating` exists and the manifest does not, readers refuse the data. Old files
    wait in `.<name>.previous/`; a failure puts them back, and after a kill the next run does.
    """

    def __init__(self, data_dir: str, name: str) -> None:
        self._data_dir, self._name = data_dir, name
        self._path = os.path.join(data_dir, name + JOURNAL_SUFFIX)
        self._previous = os.path.join(data_dir, f".{name}.previous")
        self._manifest_name = name + MANIFEST_SUFFIX
        self.scratch_folder = os.path.join(data_dir, f".{name}.scratch")
        self.new_vocabularies: list[str] = []

    @property
    def is_open(self) -> bool:
        return files.exists(self._path)

    @contextmanager
    def replacing(self, learned_vocabularies: list[str]) -> Iterator[None]:
        """The block writes the new shards, and the manifest last."""
        try:
            self._save(is_writing=False)
            old = [self._manifest_name, *self._shard_names(), *self._unshared(learned_vocabularies)]
            for name in filter(set(files.names_in(self._data_dir)).__contains__, old):
                files.make_folder(self._previous)
                files.move(self._in_folder(name), os.path.join(self._previous, name))
            self._save(is_writing=True)
            yield
        except BaseException:
            with suppress(OSError):  # The journal stays, and the next run tries again.
                self.settle()
            raise
        self.settle()

    def note_vocabulary(self, path: str) -> None:
        folder, name = os.path.split(path)
        if folder.rstrip("/") == files.absolute(self._data_dir).rstrip("/"):
            self.new_vocabularies.append(name)
            self._save(is_writing=True)

    def settle(self) -> None:
        """Finishes or undoes the change in progress, be it this process's or a dead one's."""
        if not self.is_open:
            return
        try:
            state = json.loads(files.read_bytes(self._path))
        except ValueError:
            raise UserError(f"{self._path} is damaged. Delete it, and add --overwrite.") from None
        files.check_format_version(self._path, state.get("format_version"), _JOURNAL_VERSION)
        self.new_vocabularies = state["vocabularies"]
        if state["is_writing"] and files.exists(self._in_folder(self._manifest_name)):
            self._keep_old_vocabularies()
        else:
            if state["is_writing"]:
                for name in [*self._shard_names(), *self._unshared(state["vocabularies"])]:
                    files.remove(self._in_folder(name))
                self._save(is_writing=False)
            for name in sorted(files.names_in(self._previous), key=self._manifest_name.__eq__):
                files.move(os.path.join(self._previous, name), self._in_folder(name))
        ours = "|".join(map(re.escape, [self._name, *state["vocabularies"]]))
        for name in files.names_in(self._data_dir):
            if re.fullmatch(rf"\.({ours})[-.].*\.incomplete", name):
                files.remove(self._in_folder(name))
        files.remove_folder(self._previous)
        files.remove_folder(self.scratch_folder)
        files.remove(self._path)
        self.new_vocabularies = []

    def _keep_old_vocabularies(self) -> None:
        for name in files.names_in(self._previous):
            old, path = os.path.join(self._previous, name), self._in_folder(name)
            if name == self._manifest_name or self._is_shard(name):
                continue
            if not files.exists(path):
                files.move(old, path)
            elif (digest := files.sha256_file(old)) != files.sha256_file(path):
                kept = f"{path}.replaced-{digest[:8]}"
                files.move(old, kept)
                logger.warning(
                    f"The vocabulary {path} was learned again and differs, so models trained on "
                    f"the old data do not fit the new. The old one is now {kept}."
                )

    def _unshared(self, vocabularies: list[str]) -> list[str]:
        """Those that no other problem's data was encoded with."""
        shared: set[str] = set()
        for name in files.names_in(self._data_dir) if vocabularies else []:
            if name.endswith(MANIFEST_SUFFIX) and name != self._manifest_name:
                with suppress(UserError):
                    other = Manifest.read(self._data_dir, name.removesuffix(MANIFEST_SUFFIX))
                    shared.update(other.vocabularies if other else ())
        return [os.path.basename(name) for name in vocabularies if name not in shared]

    def _is_shard(self, name: str) -> bool:
        splits = r"(-unshuffled)?-(train|dev|test)-\d{5,}-of-\d{5,}(\.\d+)?(\.incomplete)?"
        return bool(re.fullmatch(re.escape(self._name) + splits, name))

    def _shard_names(self) -> list[str]:
        return list(filter(self._is_shard, files.names_in(self._data_dir)))

    def _in_folder(self, name: str) -> str:
        return os.path.join(self._data_dir, name)

    def _save(self, is_writing: bool) -> None:
        state = {"is_writing": is_writing, "vocabularies": self.new_vocabularies}
        files.write_json(self._path, {"format_version": _JOURNAL_VERSION, **state})
