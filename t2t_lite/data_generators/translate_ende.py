"""English to German."""

from collections.abc import Iterable, Sequence
from typing import Any

from t2t_lite.data_generators import text_iterators
from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.text_problems import Text2TextProblem, VocabType
from t2t_lite.data_generators.translate import TranslateProblem
from t2t_lite.readers import downloads
from t2t_lite.utils import registry


def _corpus(url: str, stem: str) -> list[Any]:
    return [url, (f"{stem}.en", f"{stem}.de")]


# Plug-ins refer to these two by name.
_ENDE_TRAIN_DATASETS = [
    _corpus(
        "http://data.statmt.org/wmt18/translation-task/training-parallel-nc-v13.tgz",
        "training-parallel-nc-v13/news-commentary-v13.de-en",
    ),
    _corpus("http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz", "commoncrawl.de-en"),
    _corpus(
        "http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
        "training/europarl-v7.de-en",
    ),
]
_ENDE_EVAL_DATASETS = [
    _corpus("http://data.statmt.org/wmt17/translation-task/dev.tgz", "dev/newstest2013")
]

_MULTI30K_URL = "https://raw.githubusercontent.com/multi30k/dataset/master/data/task1/raw/"
_MULTI30K_STEMS = {"train": "train", "eval": "val", "test": "test_2016_flickr"}
_MULTI30K_SHA256 = {
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
}


@registry.register_problem
class TranslateEndeMulti30k(Text2TextProblem):
    """English to German image captions: Multi30k, 29,000 pairs, 8k subwords."""

    @property
    def approx_vocab_size(self) -> int:
        return 2**13

    @property
    def is_generate_per_split(self) -> bool:
        return True

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        return [{"split": s, "shards": 10 if s == "train" else 1} for s in _MULTI30K_STEMS]

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        names = (f"{_MULTI30K_STEMS[dataset_split]}.{language}.gz" for language in ("en", "de"))
        source, target = (
            downloads.maybe_download(tmp_dir, name, _MULTI30K_URL + name, _MULTI30K_SHA256[name])
            for name in names
        )
        return text_iterators.whole_pairs(source, target)


@registry.register_problem
class TranslateEndeMulti30kVocab4k(TranslateEndeMulti30k):
    """Multi30k with 4k subwords, which makes each training step cheaper."""

    @property
    def approx_vocab_size(self) -> int:
        return 2**12


@registry.register_problem
class TranslateEndeWmt32k(TranslateProblem):
    """English to German: WMT, 32k subwords."""

    @property
    def additional_training_datasets(self) -> list[Any]:
        return []

    def source_data_files(self, dataset_split: Any) -> Sequence[Any]:
        if dataset_split == DatasetSplit.TRAIN:
            return _ENDE_TRAIN_DATASETS + self.additional_training_datasets
        return _ENDE_EVAL_DATASETS


@registry.register_problem
class TranslateEndeWmt32kPacked(TranslateEndeWmt32k):
    """translate_ende_wmt32k in rows of 256 ids."""

    @property
    def packed_length(self) -> int:
        return 256

    @property
    def use_vocab_from_other_problem(self) -> Any:
        return TranslateEndeWmt32k()


@registry.register_problem
class TranslateEndeWmt8k(TranslateEndeWmt32k):
    """English to German: WMT, 8k subwords."""

    @property
    def approx_vocab_size(self) -> int:
        return 2**13


@registry.register_problem
class TranslateEndeWmtCharacters(TranslateEndeWmt8k):
    """English to German: WMT, byte by byte."""

    @property
    def vocab_type(self) -> str:
        return VocabType.CHARACTER
