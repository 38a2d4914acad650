"""Turns a fault in a user's generator into an error that says where it happened."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from t2t_lite.utils.errors import PACKAGE_FOLDER, UserError, describe_line, users_line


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
