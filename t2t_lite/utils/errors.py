"""Errors that a user can fix: their wording, and the line of the user's code behind them."""

import difflib
import importlib
import linecache
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class UserError(ValueError):
    """Bad input. The message names the cause and the fix; commands print it with no traceback."""


def did_you_mean(name: str, names: Iterable[str], prefix: str = "") -> str:
    """A sentence to append to an error, or "" when nothing is close."""
    matches = difflib.get_close_matches(name, list(names))
    return f" Did you mean {' or '.join(prefix + m for m in matches)}?" if matches else ""


def require_extra(module: str, extra: str) -> ModuleType:
    """Imports an optional dependency, or says in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"This needs {module} ({error}). "
            f'Install it from the t2t_lite folder: pip install ".[{extra}]"'
        ) from error


PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))

plug_in_packages: set[str] = set()
"""Top-level names of usr_dirs and of installed plug-ins, which may lie among the libraries."""


def users_line(error: BaseException) -> str:
    """The innermost line of a traceback that is the user's own, or an installed plug-in's."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return describe_line(error.filename, error.lineno)
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if is_users_code(frame.f_code.co_filename, frame.f_globals.get("__name__", "")):
            place = describe_line(frame.f_code.co_filename, line)
    return place


def is_users_code(path: str, module: str) -> bool:
    if module.partition(".")[0] in plug_in_packages:
        return True
    return not path.startswith(("<frozen", PACKAGE_FOLDER, *LIBRARY_FOLDERS))


def describe_line(path: str, number: int) -> str:
    return f"{path}, line {number}: {linecache.getline(path, number).strip()}".rstrip(": ")


class ExampleError(UserError):
    """A bad example. Each layer that it passes through fills in what it knows."""

    def __init__(self, cause: str, number: int | None = None, place: str = "") -> None:
        super().__init__(cause)
        self.cause, self.number, self.place = cause, number, place
        self.problem = self.split = ""

    def __str__(self) -> str:
        where = [
            self.problem,
            self.split and f"{self.split} split",
            f"example {self.number}" if self.number else "",
        ]
        heading = ", ".join(filter(None, where))
        message = f"{heading}: {self.cause}" if heading else self.cause
        return message.rstrip(".") + "." + (f"\n  at {self.place}" if self.place else "")


def guarded(examples: Iterable[Any], convert: Callable[[Any], Any]) -> Iterator[Any]:
    """Yields `convert(example)` while the generator still stands at the line that made it."""
    done = 0
    try:
        iterator = iter(examples)
    except TypeError:
        cause = f"expected a generator of examples, got {type(examples).__name__}; use `yield`"
        raise ExampleError(cause) from None
    try:
        for example in iterator:
            if example is not None:
                yield convert(example)
                done += 1
    except ExampleError as error:
        error.number = error.number or done + 1
        error.place = error.place or _standing_line(iterator)
        raise
    except (UserError, MemoryError):
        raise
    except Exception as error:
        place = users_line(error) or _standing_line(iterator)
        raise ExampleError(f"{type(error).__name__}: {error}", done + 1, place) from error


@contextmanager
def blaming(problem: str = "", split: str = "") -> Iterator[None]:
    """Names the problem or the split in faults, and makes one of what a user's code raises."""
    try:
        try:
            yield
        except (UserError, MemoryError):
            raise
        except Exception as error:
            if not (place := users_line(error)):
                raise
            raise ExampleError(f"{type(error).__name__}: {error}", place=place) from error
    except ExampleError as fault:
        fault.problem, fault.split = fault.problem or problem, fault.split or split
        raise


def _standing_line(generator: Any) -> str:
    place = ""
    while frame := getattr(generator, "gi_frame", None):
        if not frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
            place = describe_line(frame.f_code.co_filename, frame.f_lineno)
        # Our wrappers hold the generator that they read in a local of this name.
        generator = generator.gi_yieldfrom or frame.f_locals.get("iterator")
    return place
