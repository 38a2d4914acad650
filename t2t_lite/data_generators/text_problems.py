"""Base classes for text problems, and iterators over text files."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from t2t_lite.data_generators import encoded_samples, example_parsing, text_iterators
from t2t_lite.data_generators.encoded_samples import EncodedSamples, TextField, field_of
from t2t_lite.data_generators.problem import DatasetSplit, SpaceID
from t2t_lite.data_generators.text_base import (
    Text2TextProblem,
    VocabType,
    text2text_generate_encoded,
)
from t2t_lite.data_generators.text_iterators import (
    samples_from_tasks,
    text2class_txt_iterator,
    text2real_txt_iterator,
    text2self_txt_iterator,
    text2text_distill_iterator,
    text2text_txt_iterator,
    text2text_txt_iterator_with_index,
    text2text_txt_iterator_with_label,
    text2text_txt_tab_iterator,
    txt_and_label_iterator,
    txt_line_iterator,
)
from t2t_lite.data_generators.text_tasks import ChoppedTextProblem, DistributedText2TextProblem
from t2t_lite.records import faults
from t2t_lite.utils import files, registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.metrics import Metrics
from t2t_lite.vocab import text_encoder
from t2t_lite.vocab.subword_encoder import checked_text

__all__ = [
    "ChoppedTextProblem",
    "DistributedText2TextProblem",
    "QuestionAndContext2TextProblem",
    "Text2ClassProblem",
    "Text2RealProblem",
    "Text2SelfProblem",
    "Text2TextProblem",
    "Text2TextRemotedir",
    "Text2textTmpdir",
    "Text2textTmpdirTokens",
    "TextConcat2ClassProblem",
    "VocabType",
    "samples_from_tasks",
    "text2class_txt_iterator",
    "text2real_txt_iterator",
    "text2self_txt_iterator",
    "text2text_distill_iterator",
    "text2text_generate_encoded",
    "text2text_txt_iterator",
    "text2text_txt_iterator_with_index",
    "text2text_txt_iterator_with_label",
    "text2text_txt_tab_iterator",
    "txt_and_label_iterator",
    "txt_line_iterator",
]


class Text2SelfProblem(Text2TextProblem):
    """A language model's text. `generate_samples` yields {"targets": text}."""

    @property
    def has_inputs(self) -> bool:
        return False


class QuestionAndContext2TextProblem(Text2TextProblem):
    """`generate_samples` yields `inputs` (the question), `context` and `targets`."""

    QUESTION_SEPARATOR = "<EOQ>"
    QUESTION_SEPARATOR_ID = 2

    @property
    def additional_reserved_tokens(self) -> list[str]:
        return [self.QUESTION_SEPARATOR]

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        return self._training_texts(["inputs", "context", "targets"], data_dir, tmp_dir)

    def generate_encoded_samples(
        self, data_dir: Any, tmp_dir: Any, dataset_split: Any
    ) -> Iterable[Any]:
        samples = self.generate_samples(data_dir, tmp_dir, dataset_split)
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        fields = {
            "inputs": TextField(encoder, self.inputs_prefix),
            "context": TextField(self.feature_encoders(data_dir)["context"]),
            "targets": TextField(encoder, self.targets_prefix),
        }
        return EncodedSamples(samples, fields)

    def feature_encoders(self, data_dir: Any) -> dict[str, Any]:
        encoders = super().feature_encoders(data_dir)
        return {**encoders, "context": encoders["inputs"]}

    def hparams(self, defaults: Any, unused_model_hparams: Any) -> None:
        if self.packed_length:
            raise UserError(f"{self.name} cannot be packed, as that would lose its context.")
        super().hparams(defaults, unused_model_hparams)
        defaults.modality["context"] = ModalityType.SYMBOL
        defaults.vocab_size["context"] = self._encoders["context"].vocab_size

    def example_reading_spec(self) -> tuple[dict[str, Any], Any]:
        fields, decoders = super().example_reading_spec()
        return fields | example_parsing.id_lists(["context"]), decoders


class Text2ClassProblem(Text2TextProblem):
    """Classification. `generate_samples` yields {"inputs": text, "label": index}."""

    @property
    def num_classes(self) -> int:
        raise UserError(f"The problem {self.name} needs a num_classes property.")

    def class_labels(self, data_dir: Any) -> list[str]:
        return [f"ID_{index}" for index in range(self.num_classes)]

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        return self._training_texts(["inputs"], data_dir, tmp_dir)

    def _encoded(self, samples: Iterable[Any], encoder: Any) -> Iterable[Any]:
        labelled = encoded_samples.converted(samples, _label_as_target)
        return EncodedSamples(labelled, {"inputs": TextField(encoder)})

    def feature_encoders(self, data_dir: Any) -> dict[str, Any]:
        return {
            "inputs": self.get_or_create_vocab(data_dir, None, force_get=True),
            "targets": text_encoder.ClassLabelEncoder(self.class_labels(data_dir)),
        }

    def hparams(self, defaults: Any, unused_model_hparams: Any) -> None:
        defaults.modality = {"inputs": ModalityType.SYMBOL, "targets": ModalityType.CLASS_LABEL}
        defaults.vocab_size = {
            "inputs": self._encoders["inputs"].vocab_size,
            "targets": self.num_classes,
        }

    def example_reading_spec(self) -> tuple[dict[str, Any], Any]:
        label = {"targets": example_parsing.fixed_length(1, "int64")}
        return example_parsing.id_lists(["inputs"]) | label, None

    def eval_metrics(self) -> list[str]:
        return [Metrics.ACC, Metrics.ACC_TOP5, Metrics.ACC_PER_SEQ, Metrics.NEG_LOG_PERPLEXITY]


def _label_as_target(sample: Any) -> dict[str, Any]:
    label = field_of(sample, "label")
    if not isinstance(label, int | np.integer | np.bool_):
        raise faults.ExampleError(
            f"the sample's 'label' must be a class's index, not {label!r:.60}"
        )
    return {"inputs": field_of(sample, "inputs"), "targets": [int(label)]}


class TextConcat2ClassProblem(Text2ClassProblem):
    """Classifies several texts at once: `inputs` is a list, joined with CONCAT_TOKEN."""

    CONCAT_TOKEN = "$"

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        samples = self.generate_samples(data_dir, tmp_dir, DatasetSplit.TRAIN)
        limit = self.max_samples_for_vocab
        for number, texts in enumerate(faults.guarded(samples, _input_texts), 1):
            # From the limit on, T2T still takes each sample's first text.
            yield from texts[:1] if limit and number >= limit else texts

    def _encoded(self, samples: Iterable[Any], encoder: Any) -> Iterable[Any]:
        separator = encoder.encode(self.CONCAT_TOKEN)[:1]

        def encode(sample: Any) -> dict[str, Any]:
            parts = (separator + encoder.encode(text) for text in _input_texts(sample))
            ids = list(itertools.chain.from_iterable(parts))[len(separator) :]
            return {**_label_as_target(sample), "inputs": [*ids, text_encoder.EOS_ID]}

        return faults.guarded(samples, encode)


def _input_texts(sample: Any) -> list[str]:
    return [checked_text(text, "each of 'inputs'") for text in field_of(sample, "inputs")]


class Text2RealProblem(Text2TextProblem):
    """Regression. `generate_samples` yields {"inputs": text, "targets": [float] * ntasks}."""

    @property
    def ntasks(self) -> int:
        return 1

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        return self._training_texts(["inputs"], data_dir, tmp_dir)

    def _encoded(self, samples: Iterable[Any], encoder: Any) -> Iterable[Any]:
        return EncodedSamples(
            encoded_samples.converted(samples, _real_targets), {"inputs": TextField(encoder)}
        )

    def feature_encoders(self, data_dir: Any) -> dict[str, Any]:
        encoder = self.get_or_create_vocab(data_dir, None, force_get=True)
        return {"inputs": encoder, "targets": text_encoder.RealEncoder()}

    def hparams(self, defaults: Any, unused_model_hparams: Any) -> None:
        defaults.modality = {"inputs": ModalityType.SYMBOL, "targets": ModalityType.REAL_L2_LOSS}
        defaults.vocab_size = {
            "inputs": self._encoders["inputs"].vocab_size,
            "targets": self.ntasks,
        }
        defaults.target_space_id = SpaceID.REAL

    def example_reading_spec(self) -> tuple[dict[str, Any], Any]:
        targets = {"targets": example_parsing.fixed_length(self.ntasks, "float32")}
        return example_parsing.id_lists(["inputs"]) | targets, None

    def eval_metrics(self) -> list[str]:
        return [Metrics.RMSE, Metrics.PEARSON] if self.ntasks == 1 else [Metrics.RMSE]


def _real_targets(sample: Any) -> dict[str, Any]:
    targets = [float(value) for value in field_of(sample, "targets")]
    return {"inputs": field_of(sample, "inputs"), "targets": targets}


@registry.register_problem
class Text2textTmpdir(Text2TextProblem):
    """Parallel text in tmp_dir: inputs.train.txt, targets.train.txt, and the same for eval."""

    TRAIN_FILES = ("inputs.train.txt", "targets.train.txt")
    EVAL_FILES = ("inputs.eval.txt", "targets.eval.txt")

    @property
    def is_generate_per_split(self) -> bool:
        return True

    @property
    def _tmp_dir_override(self) -> str | None:
        return None

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        names = self.TRAIN_FILES if dataset_split == DatasetSplit.TRAIN else self.EVAL_FILES
        source, target = (_plain_or_gz(self._tmp_dir_override or tmp_dir, name) for name in names)
        return text_iterators.whole_pairs(source, target)


def _plain_or_gz(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    return path + ".gz" if not files.exists(path) and files.exists(path + ".gz") else path


class Text2TextRemotedir(Text2textTmpdir):
    """`text2text_tmpdir` with its files in SRC_REMOTE_DIR, which may be a URL."""

    SRC_REMOTE_DIR: str | None = None

    @property
    def _tmp_dir_override(self) -> str | None:
        return self.SRC_REMOTE_DIR


@registry.register_problem
class Text2textTmpdirTokens(Text2textTmpdir):
    """`text2text_tmpdir` with the words of tmp_dir/vocab.txt as its vocabulary."""

    @property
    def vocab_type(self) -> str:
        return VocabType.TOKEN

    @property
    def oov_token(self) -> str:
        return "<UNK>"

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        path = os.path.join(data_dir, self.vocab_filename)
        if not files.exists(path):
            tokens = [self.oov_token, *_listed_tokens(_plain_or_gz(tmp_dir, "vocab.txt"))]
            text_encoder.TokenTextEncoder(None, vocab_list=tokens).store_to_file(path)
        return super().generate_samples(data_dir, tmp_dir, dataset_split)


def _listed_tokens(path: str) -> Iterator[str]:
    blank = 0
    for token in txt_line_iterator(path):
        if token:
            yield from [""] * blank + [token]  # A blank line inside takes an id, as in T2T.
        blank = 0 if token else blank + 1
