"""English to French."""

from collections.abc import Sequence
from typing import Any

from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.translate import TranslateProblem
from t2t_lite.utils import registry


def _corpus(url: str, stem: str, suffix: str = "") -> list[Any]:
    return [url, (f"{stem}.en{suffix}", f"{stem}.fr{suffix}")]


_STATMT = "https://www.statmt.org/"
_TRAIN = [
    _corpus(_STATMT + "wmt13/training-parallel-commoncrawl.tgz", "commoncrawl.fr-en"),
    _corpus(_STATMT + "wmt13/training-parallel-europarl-v7.tgz", "training/europarl-v7.fr-en"),
    _corpus(_STATMT + "wmt14/training-parallel-nc-v9.tgz", "training/news-commentary-v9.fr-en"),
    _corpus(_STATMT + "wmt10/training-giga-fren.tar", "giga-fren.release2.fixed", ".gz"),
    _corpus(_STATMT + "wmt13/training-parallel-un.tgz", "un/undoc.2000.fr-en"),
]
_DEV = [_corpus("https://data.statmt.org/wmt17/translation-task/dev.tgz", "dev/newstest2013")]


@registry.register_problem
class TranslateEnfrWmt32k(TranslateProblem):
    """English to French: WMT, 32k subwords."""

    def source_data_files(self, dataset_split: Any) -> Sequence[Any]:
        return _TRAIN if dataset_split == DatasetSplit.TRAIN else _DEV
