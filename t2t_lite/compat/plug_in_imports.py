"""Changes what `import` gives inside plug-ins and scripts, and nowhere else."""

import builtins
import functools
import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from t2t_lite.compat import import_names, missing, removed_names, tf1_names
from t2t_lite.utils import errors

# T2T installed these. Only TF1 models need them, so their absence must not stop a plug-in.
_CAME_WITH_T2T = {
    *("mesh_tensorflow", "tensorflow_addons", "tensorflow_datasets", "tensorflow_estimator"),
    *("tensorflow_gan", "tensorflow_hub", "tensorflow_probability", "tf_slim"),
}
_WATCHED = {"tensorflow", "keras", *removed_names.REMOVED, *_CAME_WITH_T2T}

_plain_import = builtins.__import__
_folders: set[str] = set()
_scripts: set[str] = set()
_renamed: set[tuple[str, str]] = set()
"""The package and the folder's name of each usr_dir that could not have that name."""


@contextmanager
def loading(folder: Path | None, package: str) -> Iterator[None]:
    """Around the import of a usr_dir, or of an installed plug-in, which has no `folder`."""
    _install()
    if folder:
        _folders.add(os.path.join(folder.parent, ""))
        if folder.name != package:
            _renamed.add((package, folder.name))
    token = missing.is_loading_plug_in.set(True)
    try:
        yield
    finally:
        missing.is_loading_plug_in.reset(token)


def adopt_script(namespace: dict[str, Any]) -> None:
    """The script, and the modules in its folder, count as plug-ins. A notebook's is the current."""
    _install()
    _scripts.add(namespace.get("__name__", ""))
    _folders.add(os.path.join(os.path.dirname(os.path.abspath(namespace.get("__file__", "_"))), ""))


@functools.cache
def _install() -> None:
    global _plain_import
    import_names.install_finder()
    _plain_import, builtins.__import__ = builtins.__import__, _import


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    top, dot, rest = name.partition(".")
    if not level and globals and (top in _WATCHED or _renamed):
        package = str(globals.get("__name__")).partition(".")[0]
        if (package, top) in _renamed:
            name = package + dot + rest
        elif top in removed_names.REMOVED and _is_plug_in(globals):
            return removed_names.restored(_plain_import(name, globals, locals, fromlist, level))
        elif top == "keras" and _is_plug_in(globals):
            importlib.import_module("t2t_lite.utils.tf_import")  # Quietly, and on TensorFlow.
        elif (root := _replacement(top)) is not None and _is_plug_in(globals):
            parts = rest.split(".") if rest and fromlist else []
            return functools.reduce(getattr, parts, root)
    return _plain_import(name, globals, locals, fromlist, level)


@functools.cache
def _replacement(package: str) -> Any:
    if package == "tensorflow":
        return tf1_names.tensorflow
    if package in _CAME_WITH_T2T and not importlib.util.find_spec(package):
        return missing.Missing(package)
    return None


def _is_plug_in(namespace: dict[str, Any]) -> bool:
    module, path = str(namespace.get("__name__")), namespace.get("__file__")
    if module in _scripts or module.partition(".")[0] in errors.plug_in_packages:
        return True
    if not isinstance(path, str):
        return False
    return errors.is_users_code(path, module) and os.path.abspath(path).startswith(tuple(_folders))
