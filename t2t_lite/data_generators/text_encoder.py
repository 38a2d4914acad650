"""The public name of `t2t_lite.vocab.text_encoder`: the same module, so patches apply."""

import sys

from t2t_lite.vocab import text_encoder
from t2t_lite.vocab.text_encoder import *  # noqa: F403

sys.modules[__name__] = text_encoder
