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
_LABELS = ["ABBR", "DESC", "ENTY", "HUM", "LOC", "NUM"]
_LINE = re.compile(rf"({'|'.join(_LABELS)}):\S+\s+(.+)")


@registry.register_problem
class ClassifyTrec(Text2ClassProblem):
    """TREC questions in six classes, 4k subwords. The published test set is the dev split."""

    is_generate_per_split = True
    _split_shards = {"train": 1, "eval": 1}
    approx_vocab_size = 2**12
    num_classes = len(_LABELS)

    def class_labels(self, data_dir: Any) -> list[str]:
        return list(_LABELS)

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        name = "train_5500.label" if dataset_split == DatasetSplit.TRAIN else "TREC_10.label"
        path = downloads.maybe_download(tmp_dir, name, _URL + name)
        # One byte of the published training file is not UTF-8.
        for number, line in enumerate(txt_line_iterator(path, "latin-1"), 1):
            if match := _LINE.fullmatch(line):
                yield {"inputs": match[2], "label": _LABELS.index(match[1])}
            elif line:
                raise UserError(f"{path}, line {number}: expected `CLASS:subclass question`.")
