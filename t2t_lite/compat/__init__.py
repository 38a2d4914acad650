"""The `tensor2tensor.*` import names, and the TF1 spellings and flags that old projects use."""

import os
import sys

__all__ = ["install"]


def install() -> None:
    """Makes `import tensor2tensor` work, and gives TF1's names to the calling script or notebook.

    Call it before the script's own `import tensorflow`.
    """
    from t2t_lite.compat import plug_in_imports

    script = sys._getframe(1).f_globals  # A notebook has no file; its folder is the current one.
    path = os.path.abspath(script.get("__file__", "notebook"))
    plug_in_imports.adopt_script(script.get("__name__", ""), path)
