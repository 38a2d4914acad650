"""The public name of `t2t_lite.vocab.tokenizer`: the same module, so patches apply."""

import sys

from t2t_lite.vocab import tokenizer
from t2t_lite.vocab.tokenizer import *  # noqa: F403

sys.modules[__name__] = tokenizer
