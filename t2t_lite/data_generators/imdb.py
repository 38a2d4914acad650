"""Film reviews from IMDB, positive or negative (Maas et al., 2011)."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from t2t_lite.data_generators.problem import DatasetSplit, TaskID
from t2t_lite.data_generators.text_problems import Text2ClassProblem, VocabType
from t2t_lite.readers import downloads, reading_log
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.utils import files, registry


@registry.register_problem
class SentimentIMDB(Text2ClassProblem):
    """The sentiment of IMDB reviews, 8k subwords. The published test set is the dev split."""

    URL = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"
    is_generate_per_split = True
    _split_shards = {"train": 10, "eval": 1}
    approx_vocab_size = 2**13
    num_classes = 2

    def class_labels(self, data_dir: Any) -> list[str]:
        return ["neg", "pos"]

    def doc_generator(self, imdb_dir: str, dataset: str, include_label: bool = False) -> Iterator:
        for label, name in ((True, "pos"), (False, "neg")):
            for path in files.glob("*.txt", os.path.join(imdb_dir, dataset, name)):
                # Unrecorded: the manifest would otherwise list 50,000 files.
                with reading_log.recording():
                    text = "\n".join(read_lines(path)).strip()
                yield (text, label) if include_label else text

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        part = "train" if dataset_split == DatasetSplit.TRAIN else "test"
        downloads.fetch_members(tmp_dir, self.URL, [f"aclImdb/{part}/pos", f"aclImdb/{part}/neg"])
        for text, label in self.doc_generator(os.path.join(tmp_dir, "aclImdb"), part, True):
            yield {"inputs": text, "label": int(label)}


@registry.register_problem
class SentimentIMDBCharacters(SentimentIMDB):
    """The sentiment of IMDB reviews, byte by byte."""

    vocab_type = VocabType.CHARACTER

    def global_task_id(self) -> int:
        return TaskID.EN_CHR_SENT
