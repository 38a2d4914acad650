"""Fingerprints of the files that data was made from, to notice when they change."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from t2t_lite.utils import files


def locate(path: str, folders: Mapping[str, str]) -> dict[str, Any]:
    """A path relative to the first of the named folders that holds it, so that those can move."""
    for name, folder in folders.items():
        prefix = os.path.join(files.absolute(folder), "")
        if path.startswith(prefix):
            return {"folder": name, "path": path.removeprefix(prefix)}
    return {"folder": None, "path": path}


def resolve(source: Mapping[str, Any], folders: Mapping[str, str]) -> str:
    return os.path.join(folders.get(source["folder"], ""), source["path"])


def fingerprints(paths: Iterable[str], folders: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {**locate(path, folders), "bytes": files.size(path), "sha256": files.sha256_file(path)}
        for path in sorted(filter(_is_file, paths))
    ]


def changed(sources: Iterable[Mapping[str, Any]], folders: Mapping[str, str]) -> list[str]:
    """The files that differ from their fingerprints. A deleted one has not changed."""
    found = ((resolve(source, folders), source) for source in sources)
    return [
        path
        for path, source in found
        if _is_file(path)
        and (files.size(path) != source["bytes"] or files.sha256_file(path) != source["sha256"])
    ]


def _is_file(path: str) -> bool:
    """Not a pipe, which cannot be read twice."""
    return files.exists(path) if files.is_remote(path) else os.path.isfile(path)
