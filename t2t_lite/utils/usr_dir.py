"""The public name of `t2t_lite.compat.usr_dir`: the same module, so patches apply."""

import sys

from t2t_lite.compat import usr_dir
from t2t_lite.compat.usr_dir import *  # noqa: F403

sys.modules[__name__] = usr_dir
