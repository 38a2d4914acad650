"""The Penn Treebank language-modelling text, as Mikolov prepared it."""

import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.text_problems import Text2SelfProblem, VocabType, txt_line_iterator
from t2t_lite.readers import downloads
from t2t_lite.utils import files, registry
from t2t_lite.vocab import encoder_base, text_encoder, tokenizer

logger = logging.getLogger(__name__)

PTB_URL = "https://dataset.bj.bcebos.com/imikolov%2Fsimple-examples.tgz"


@registry.register_problem
class LanguagemodelPtb10k(Text2SelfProblem):
    """Penn Treebank words, with T2T's vocabulary, which reserves no ids."""

    is_generate_per_split = True
    _split_shards = {"train": 10, "eval": 1}
    vocab_type = VocabType.TOKEN
    vocab_filename: Any = "vocab.lmptb.10000"

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        path = os.path.join(data_dir, self.vocab_filename)
        if self.vocab_type == VocabType.TOKEN and not files.exists(path):
            words = tokenizer.commonest_first(self._lines(tmp_dir, "train"))
            self._store_words(words[:10_000], path)
        part = "train" if dataset_split == DatasetSplit.TRAIN else "valid"
        return ({"targets": line} for line in self._lines(tmp_dir, part))

    def _store_words(self, words: list[str], path: str) -> None:
        logger.warning(
            f"As in T2T, {self.name} gives {words[0]!r} the id of padding, so that word is never "
            "scored. For a true perplexity use languagemodel_ptb10k_reserved_ids."
        )
        encoder_base.write_vocabulary(path, "\n".join(words).encode())

    def _lines(self, tmp_dir: str, part: str, ending: str = text_encoder.EOS) -> Iterator[str]:
        kind = "char." if self.vocab_type == VocabType.CHARACTER else ""
        member = f"simple-examples/data/ptb.{kind}{part}.txt"
        (path,) = downloads.fetch_members(tmp_dir, PTB_URL, [member], "simple-examples.tgz")
        return (" ".join(f"{line} {ending}".split()) for line in txt_line_iterator(path))


@registry.register_problem
class LanguagemodelPtb10kReservedIds(LanguagemodelPtb10k):
    """Penn Treebank words, with ids for padding and EOS, so that every word is scored."""

    oov_token = "<unk>"

    @property
    def vocab_filename(self) -> str:
        return f"vocab.{self.dataset_filename()}.tokens"

    def _store_words(self, words: list[str], path: str) -> None:
        text_encoder.TokenTextEncoder(None, vocab_list=words).store_to_file(path)

    def _lines(self, tmp_dir: str, part: str, ending: str = "") -> Iterator[str]:
        return super()._lines(tmp_dir, part, ending)


@registry.register_problem
class LanguagemodelPtbCharacters(LanguagemodelPtb10k):
    """Penn Treebank, byte by byte."""

    vocab_type = VocabType.CHARACTER
