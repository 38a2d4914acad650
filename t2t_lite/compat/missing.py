"""Stand-ins for names that t2t_lite lacks. They can be imported, but not used."""

import logging
import sys
import traceback
from typing import Any, NoReturn

from t2t_lite.utils.errors import UserError, plug_in_packages

logger = logging.getLogger(__name__)

PORTING = "docs/moving_from_t2t.md says what exists and how to port the rest."


def is_special(name: str) -> bool:
    """Python and its tools probe objects for these, and must hear that they are absent."""
    return name.startswith("__") and name.endswith("__")


class Unported:
    """The base of a class that was derived from a missing one."""

    missing_base = ""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        raise UserError(
            f"{cls.__name__} derives from {cls.missing_base}, which t2t_lite lacks. {PORTING}"
        )


class Missing:
    """Its attributes are missing too. It may be a base class or, in a plug-in, a decorator."""

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute == "__all__":
            logger.warning(f"t2t_lite lacks {self.__name}, so `import *` brought no names from it.")
            return []
        if is_special(attribute):
            raise AttributeError(attribute)
        return Missing(f"{self.__name}.{attribute}")

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (type("Unported", (Unported,), {"missing_base": self.__name}),)

    def __call__(self, *args: Any, **kwargs: Any) -> "Missing":
        caller = sys._getframe(1)
        frames = (frame for frame, _ in traceback.walk_stack(caller))
        loading = (f.f_globals.get("__name__") for f in frames if f.f_code.co_name == "<module>")
        if plug_in_packages.isdisjoint(str(name).partition(".")[0] for name in loading):
            self._refuse()
        # While a plug-in loads, only what depends on the result fails, and not all of it.
        if not self.__name.endswith(")"):
            place = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
            logger.warning(f"{place}: t2t_lite lacks {self.__name}, so that call did nothing.")
        return Missing(f"{self.__name}()")

    def __repr__(self) -> str:
        return f"<{self.__name}, which t2t_lite lacks>"

    def _refuse(self, *args: Any) -> NoReturn:
        raise UserError(f"t2t_lite lacks {self.__name}. {PORTING}")

    __bool__ = __iter__ = __len__ = __getitem__ = __contains__ = __fspath__ = _refuse
    __int__ = __index__ = __float__ = __str__ = __enter__ = __exit__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __lt__ = __gt__ = _refuse
