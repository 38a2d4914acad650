"""The public name of `t2t_lite.readers.text_lines`: the same module, so patches apply."""

import sys

from t2t_lite.readers import text_lines
from t2t_lite.readers.text_lines import *  # noqa: F403

sys.modules[__name__] = text_lines
