"""What kind of answer a question asks for (Li and Roth, 2002)."""

import re
from collections.abc import Iterable
from typing import Any

from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.text_problems import Text2ClassProblem, txt_line_iterator
from t2t_lite.readers import downloads
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError

_URL = "https://cogcomp.seas.upenn.edu/Data/QA/QC/"
_FILES = {
    "train": (
        "train_5500.label",
        "9e4c8bdcaffb96ed61041bd64b564183d52793a8e91d84fc3a8646885f466ec3",
    ),
    "eval": ("TREC_10.label", "033f22c028c2bbba9ca682f68ffe204dc1aa6e1cf35dd6207f2d4ca67f0d0e8e"),
}
_LABELS = ["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"]
_LINE = re.compile(rf"({'|'.join(_LABELS)}):\S+\s+(.+)")


@registry.register_problem
class ClassifyTrec(Text2ClassProblem):
    """TREC questions in six classes, 4k subwords. The published test set is the dev split."""

    @property
    def is_generate_per_split(self) -> bool:
        return True

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        return [
            {"split": DatasetSplit.TRAIN, "shards": 1},
            {"split": DatasetSplit.EVAL, "shards": 1},
        ]

    @property
    def approx_vocab_size(self) -> int:
        return 2**12

    @property
    def num_classes(self) -> int:
        return len(_LABELS)

    def class_labels(self, data_dir: Any) -> list[str]:
        return list(_LABELS)

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        name, sha256 = _FILES[dataset_split]
        path = downloads.maybe_download(tmp_dir, name, _URL + name, sha256)
        # One byte of the published training file is not UTF-8.
        for number, line in enumerate(txt_line_iterator(path, "latin-1"), 1):
            if match := _LINE.fullmatch(line):
                yield {"inputs": match[2], "label": _LABELS.index(match[1])}
            elif line:
                raise UserError(f"{path}, line {number}: expected `CLASS:subclass question`.")
