"""Loads plug-ins: a user's folder, and installed packages that declare an entry point."""

import functools
import importlib
import importlib.machinery
import importlib.util
import logging
import re
import sys
from pathlib import Path

from t2t_lite.compat import plug_in_imports
from t2t_lite.utils import errors, registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

logger = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "t2t_lite.plugins"


def import_usr_dir(usr_dir: PathLike | None) -> None:
    """Imports the folder as a top-level package, which registers what it defines."""
    if not usr_dir:
        return
    folder = Path(usr_dir).expanduser().resolve()
    if str(folder) in registry.loaded_usr_dirs:
        return
    if not folder.is_dir():
        fix = f"Give its folder, {folder.parent}." if folder.is_file() else "Check the path."
        raise UserError(f"The usr_dir {usr_dir} is not a folder. {fix}")
    name = _package_name(folder)
    plug_in_imports.adopt_package(name, folder)
    _extend_path(folder)
    try:
        _import_package(folder, name)
    except Exception as error:
        for module in [m for m in sys.modules if m.partition(".")[0] == name]:
            del sys.modules[module]
        raise UserError(f"Cannot load the usr_dir {usr_dir}: {_fault(error)}") from error
    registry.loaded_usr_dirs.append(str(folder))


@functools.cache
def import_installed_plug_ins() -> None:
    """A broken plug-in gets a warning, so that it affects only what needs it."""
    from importlib.metadata import entry_points

    for point in entry_points(group=ENTRY_POINT_GROUP):
        plug_in_imports.adopt_package(point.module.partition(".")[0])
        try:
            point.load()
        except Exception as error:
            logger.warning(f"Cannot load the installed plug-in {point.name}: {_fault(error)}")


def _package_name(folder: Path) -> str:
    """The folder's name, unless that belongs to another module."""
    known = sys.modules.get(folder.name)
    is_same = str(folder) in (str(Path(p).resolve()) for p in getattr(known, "__path__", ()))
    reserved = (*sys.stdlib_module_names, "t2t_lite", "tensor2tensor", "tensorflow", "keras")
    if is_same or not (known or folder.name in reserved or "." in folder.name):
        return folder.name
    name = "usr_dir_" + re.sub(r"\W", "_", folder.name)
    while name in sys.modules:
        name += "_"
    return name


def _extend_path(folder: Path) -> None:
    """Its neighbours come before installed packages, as in T2T, but never hide Python's own."""
    installed = (i for i, path in enumerate(sys.path) if path.endswith("-packages"))
    if str(folder.parent) not in sys.path:
        sys.path.insert(next(installed, len(sys.path)), str(folder.parent))
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()


def _import_package(folder: Path, name: str) -> None:
    if name in sys.modules:
        return
    before = registry.registrations
    start = folder / "__init__.py"
    loader = importlib.machinery.SourceFileLoader(name, str(start)) if start.is_file() else None
    spec = importlib.machinery.ModuleSpec(name, loader, origin=str(start), is_package=True)
    spec.submodule_search_locations = [str(folder)]
    spec.has_location = loader is not None
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    if loader:
        plug_in_imports.run_adopted(loader, package)
    if registry.registrations > before:
        return
    # Only files that register something are run: the others may be scripts.
    found = [
        path.stem
        for path in sorted(folder.glob("[!.]*.py"))
        if path != start and re.search(rb"@[\w.]*register_", path.read_bytes())
    ]
    for stem in found:
        importlib.import_module(f"{name}.{stem}")
    why = "registers nothing" if loader else "is missing"
    if found:
        logger.info(f"{start} {why}, so these were imported: {', '.join(found)}.")
    else:
        logger.warning(
            f"Nothing was registered by the usr_dir: {start} {why}, and no file beside it uses "
            "@registry.register_problem, _model or _hparams."
        )


def _fault(error: Exception) -> str:
    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    if isinstance(error, ModuleNotFoundError):
        cause += ". Install it, or remove the import"
    place = errors.users_line(error)
    return cause.rstrip(".") + "." + (f"\n  at {place}" if place else "")
