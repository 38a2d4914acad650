"""Replaces a problem's data all at once or not at all, in a folder that other problems share.

While `<name>.generating` exists and the manifest does not, readers refuse the data. The old files
wait in `.<name>.previous/`; a failure puts them back, and after a kill the next run does.
"""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from t2t_lite.data_generators.data_folder import JOURNAL_SUFFIX
from t2t_lite.records import manifest
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@contextmanager
def locked(data_dir: str, name: str) -> Iterator[None]:
    """Waits until no other process is making this data. Object stores have no such lock."""
    if files.is_remote(data_dir):
        yield
        return
    import filelock

    lock = filelock.FileLock(os.path.join(data_dir, f".{name}.lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        logger.info(f"Another process is generating {name} in {data_dir}; waiting for it.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class Journal:
    def __init__(self, data_dir: str, name: str) -> None:
        self._data_dir, self._name = data_dir, name
        self._path = os.path.join(data_dir, name + JOURNAL_SUFFIX)
        self._previous = os.path.join(data_dir, f".{name}.previous")
        self._manifest_name = name + manifest.SUFFIX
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
        files.check_format_version(self._path, state.get("format_version"), FORMAT_VERSION)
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
            if name.endswith(manifest.SUFFIX) and name != self._manifest_name:
                with suppress(UserError):
                    other = manifest.Manifest.read(
                        self._data_dir, name.removesuffix(manifest.SUFFIX)
                    )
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
        files.write_json(self._path, {"format_version": FORMAT_VERSION, **state})
