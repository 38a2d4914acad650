"""A tag for each word: named entities, parts of speech."""

import functools
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

from t2t_lite.data_generators import example_parsing
from t2t_lite.data_generators.encoded_samples import field_of
from t2t_lite.data_generators.file_problems import VOCABULARY_FLAGS, FileProblem
from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.text_base import Text2TextProblem
from t2t_lite.readers import conll, downloads, file_rows, text_lines
from t2t_lite.utils import errors, files, registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.metrics import Metrics
from t2t_lite.vocab import encoder_base, word_tags
from t2t_lite.vocab.subword_encoder import checked_text
from t2t_lite.vocab.word_tags import TagEncoder

logger = logging.getLogger(__name__)

_URL = "https://raw.githubusercontent.com/leondz/emerging_entities_17/master/"
_WNUT_FILES = {
    "train": (
        "wnut17train.conll",
        "731820e13f71af324c6b55a1575ec2ce59fbaa2a0806f8f0400b98d56cd6a7a5",
    ),
    "eval": (
        "emerging.dev.conll",
        "e053b752b8155113ca66e7db08af5f2f5f43ab993694e4774f1ec5bad42312d8",
    ),
    "test": (
        "emerging.test.annotated",
        "2aa79b764e56ec9264a1b30fdd9b70195bd00ff400b62edd8f399d5f13c178f0",
    ),
}
_MOST_TAGS = 10_000


class TaggingProblem(Text2TextProblem):
    """`generate_samples` yields {"words": [text, ...], "tags": [text, ...]}.

    The tags of the training split are stored beside the vocabulary.
    """

    is_generate_per_split = True

    @property
    def approx_vocab_size(self) -> int:
        return 2**12

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        return [
            {"split": DatasetSplit.TRAIN, "shards": 1},
            {"split": DatasetSplit.EVAL, "shards": 1},
        ]

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        for words, _ in self._checked(data_dir, tmp_dir, DatasetSplit.TRAIN):
            yield from words

    def generate_encoded_samples(
        self, data_dir: Any, tmp_dir: Any, dataset_split: Any
    ) -> Iterable[Any]:
        if not files.exists(path := self._tags_path(data_dir)):
            tags = sorted(self._training_tags(data_dir, tmp_dir))
            if set(tags) <= set(known := self.borrowed.get("classes", [])):
                tags = known
            if not 1 < len(tags) <= _MOST_TAGS:
                raise UserError(
                    f"{self.name}: the training split has {len(tags):,} different tag(s), such as "
                    f"{tags[:3]}. There must be from 2 to {_MOST_TAGS:,}; check the tags' column."
                )
            logger.info(f"{len(tags)} tags: {' '.join(tags[:30])}")
            encoder_base.write_vocabulary(path, "".join(f"{tag}\n" for tag in tags).encode())
        encoders = self.get_or_create_vocab(data_dir, tmp_dir), TagEncoder(filename=path)
        samples = self.generate_samples(data_dir, tmp_dir, dataset_split)
        return itertools.chain.from_iterable(
            errors.guarded(samples, functools.partial(_examples, *encoders))
        )

    def _training_tags(self, data_dir: Any, tmp_dir: Any) -> set[str]:
        return {t for _, tags in self._checked(data_dir, tmp_dir, DatasetSplit.TRAIN) for t in tags}

    def _checked(self, data_dir: Any, tmp_dir: Any, split: str) -> Iterator[Any]:
        return errors.guarded(self.generate_samples(data_dir, tmp_dir, split), _words_and_tags)

    def _tags_path(self, data_dir: Any) -> str:
        return os.path.join(data_dir, f"vocab.{self.dataset_filename()}.tags")

    def feature_encoders(self, data_dir: Any) -> dict[str, Any]:
        encoders = super().feature_encoders(data_dir)
        return {**encoders, "targets": TagEncoder(filename=self._tags_path(data_dir))}

    def hparams(self, defaults: Any, unused_model_hparams: Any) -> None:
        defaults.modality = {"inputs": ModalityType.SYMBOL, "targets": ModalityType.TAG}

    def example_reading_spec(self) -> tuple[dict[str, Any], Any]:
        return example_parsing.id_lists(["inputs", "targets"]), None

    def eval_metrics(self) -> list[str]:
        has_entities = self.get_feature_encoders()["targets"].marks_entities
        return [Metrics.ACC, Metrics.ACC_PER_SEQ, *[Metrics.ENTITY_F1] * has_entities]


def _words_and_tags(sample: Any) -> tuple[list[str], list[str]]:
    words, tags = field_of(sample, "words"), field_of(sample, "tags")
    if isinstance(words, str) or not len(words) or len(words) != len(tags):
        raise errors.ExampleError("'words' and 'tags' must be lists of one length, and not empty")
    texts = [[checked_text(text, "each word and tag") for text in side] for side in (words, tags)]
    if bad := [tag for tag in texts[1] if tag.splitlines() != [tag]]:
        raise errors.ExampleError(f"a tag must be one line of text, not {bad[0]!r}")
    return texts[0], texts[1]


def _examples(encoder: Any, tag_encoder: TagEncoder, sample: Any) -> list[dict[str, list[int]]]:
    (words, tags), examples = _words_and_tags(sample), []
    for window in word_tags.windows(words, encoder, lambda i: tags[i][:2] not in ("I-", "E-")):
        targets = [0] * len(window.ids)
        for index, place in window.places.items():
            try:
                targets[place] = tag_encoder.id_of(tags[index])
            except UserError as error:
                if "places" in sample:
                    raise UserError(f"{sample['places'][index]}: {error}") from None
                raise errors.ExampleError(str(error)) from None
        examples.append({"inputs": window.ids, "targets": targets})
    return examples


@registry.register_problem
class TaggingWnut17(TaggingProblem):
    """Rare and emerging named entities in social media (Derczynski et al., 2017)."""

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        return [{"split": split, "shards": 1} for split in _WNUT_FILES]

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        name, sha256 = _WNUT_FILES[dataset_split]
        path = downloads.maybe_download(tmp_dir, name, _URL + name, sha256)
        return (vars(sentence) for _, _, sentence in conll.read(text_lines.whole_file(path)))


@registry.register_problem
class TaggingFiles(FileProblem, TaggingProblem):
    """Your own tagged words: --train_file is a CoNLL or a CoNLL-U file."""

    OWN_FLAGS = (*VOCABULARY_FLAGS, *conll.FLAGS)

    def _file_readers(self, file: text_lines.LineRange) -> list[file_rows.ExampleReader]:
        return [conll.ConllFile(file, self._options).sentences]

    def _labels_of(self, example: conll.Sentence) -> Iterable[str]:
        return example.tags

    def _training_tags(self, data_dir: Any, tmp_dir: Any) -> set[str]:
        """Of the whole training file, since a rare tag may fall in the part that is held out."""
        return set(self._label_counts)
