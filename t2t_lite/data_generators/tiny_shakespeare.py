"""A megabyte of Shakespeare's plays (Karpathy, 2015)."""

from collections.abc import Iterable
from typing import Any

from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.text_problems import Text2SelfProblem, VocabType
from t2t_lite.readers import downloads
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.utils import registry

_URL = "https://raw.githubusercontent.com/karpathy/char-rnn/master/data/tinyshakespeare/input.txt"
_CHARACTERS = 255  # With EOS, the usual max_length.


@registry.register_problem
class LanguagemodelTinyShakespeare(Text2SelfProblem):
    """Tiny Shakespeare, byte by byte, in runs of 255 characters; the last tenth is for dev."""

    is_generate_per_split = True
    _split_shards = {"train": 4, "eval": 1}
    vocab_type = VocabType.CHARACTER

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        path = downloads.maybe_download(tmp_dir, "input.txt", _URL)
        text = "".join(line + "\n" for line in read_lines(path))
        cut = len(text) * 9 // 10
        part = text[:cut] if dataset_split == DatasetSplit.TRAIN else text[cut:]
        for start in range(0, len(part), _CHARACTERS):
            yield {"targets": part[start : start + _CHARACTERS]}
