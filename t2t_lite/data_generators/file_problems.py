"""Problems that need no code: flags name the files, and the manifest remembers them."""

import collections
import dataclasses
import functools
import itertools
import logging
import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from t2t_lite.data_generators import data_folder, text_iterators
from t2t_lite.data_generators.generation import manages_data
from t2t_lite.data_generators.text_problems import (
    Text2ClassProblem,
    Text2SelfProblem,
    Text2TextProblem,
    VocabType,
)
from t2t_lite.readers import file_rows, paths, reading_log, text_lines
from t2t_lite.readers.file_rows import ExampleReader, NumberedExample
from t2t_lite.readers.tables import WantedColumn
from t2t_lite.utils import registry, streams
from t2t_lite.utils.errors import UserError, did_you_mean

logger = logging.getLogger(__name__)

_PATH_FLAGS = [f"{s}_{kind}" for s in data_folder.SPLITS for kind in ("file", "inputs", "targets")]
_TABLE_FLAGS = ["input_column", "target_column", "file_format", *file_rows.LAYOUT_FLAGS]
_VOCABULARY_FLAGS = ["vocab_type", "vocab_size", "pretrained"]
_TEXT_NAMES = ("sentence", "content", "review", "question", "document", "body")
_SOURCE_NAMES = ("source", "src", "source_text", "input_text")
_TARGET_NAMES = ("tgt", "target_text", "translation", "output", "answer")
_LABEL_NAMES = ("class", "category", "sentiment", "intent", "target", "targets")

LIMITS = {
    "image_size": 4096,
    "vocab_size": 2**22,
    "packed_length": 2**20,
    "max_turns": 10_000,
    "skip_rows": 10**9,
    "max_cases": 10**12,
    "task_id_end": 10**6,
    "env_problem_batch_size": 4096,
    "env_problem_max_env_steps": 10**10,
}
"""Of t2t-datagen's numbers."""

_LONGEST_PIECE = 10_000  # In characters: less than the longest word that subwords are learned from.
_MOST_HELD_OUT = 2000
_CHARACTERS_PER_SHARD = 20_000_000


Sampler = Callable[[NumberedExample], dict[str, Any]]


def check_limits(options: Mapping[str, Any]) -> None:
    for name, limit in LIMITS.items():
        if (options.get(name) or 0) > limit:
            raise UserError(f"--{name}={options[name]} is above the limit of {limit:,}. Lower it.")


@dataclasses.dataclass(frozen=True)
class HoldOut:
    """One example of every `period`. Its place varies, as files often have periods too."""

    period: int
    total: int

    @classmethod
    def of(cls, total: int) -> "HoldOut":
        period = min(total, max(20, -(-total // _MOST_HELD_OUT)))
        logger.info(f"There is no dev set, so one example in {period} is held out.")
        return cls(period, total)

    def holds(self, index: int) -> bool:
        group, place = divmod(index, self.period)
        is_whole_group = group < self.total // self.period
        return is_whole_group and place == zlib.crc32(b"%d" % group) % self.period


class FileProblem(Text2TextProblem):
    """Reads every file once to check and count it, then generates like any text problem."""

    USAGE = "--train_inputs=FILE --train_targets=FILE, or --train_file=TABLE"
    TOO_FEW_FIX = "Add examples, or name a dev set."
    OWN_FLAGS: Sequence[str] = (*_TABLE_FLAGS, "packed_length")
    TAKES_TABLES = True
    """Whether it reads rows of cells, which may also come from a file for each column."""

    _options: dict[str, Any] = {}
    """The flags; and under "found", what the survey decided."""
    _tasks: dict[str, list[streams.Task]]
    _surveyed_for: str | None = None
    _USUAL_NAMES: Mapping[str, Sequence[Sequence[str]]] = {}
    """For each column's flag; see `WantedColumn`."""

    def _sampler(self) -> Sampler:
        return _from_cells if self.TAKES_TABLES else _from_fields

    def _columns(self) -> list[WantedColumn]:
        given = {flag: str(value) for flag, value in self._options.items()}
        return [WantedColumn(f, given.get(f), names) for f, names in self._USUAL_NAMES.items()]

    def _readers(self, label: str) -> list[ExampleReader]:
        """Of the split that `label` names: "train", "dev" or "test"."""
        named = functools.partial(file_rows.named_files, self._options)
        if f"{label}_file" in self._options:
            return [task for file in named(f"{label}_file") for task in self._file_readers(file)]
        sources, targets = named(f"{label}_inputs"), named(f"{label}_targets")
        if len(sources) != len(targets):
            raise UserError(
                f"--{label}_inputs names {len(sources)} file(s) and --{label}_targets "
                f"{len(targets)}. They must pair up."
            )
        pairs = zip(sources, targets, strict=True)
        return [task for pair in pairs for task in _line_readers(pair)]

    def _file_readers(self, file: text_lines.LineRange) -> list[ExampleReader]:
        table = file_rows.open_table(file, self._columns(), self._options)
        parts = table.split(text_iterators.LINES_PER_TASK)
        return [functools.partial(file_rows.table_examples, table, part) for part in parts]

    def configure(
        self, options: Mapping[str, Any], remembered: Mapping[str, Any]
    ) -> dict[str, Any]:
        known = [*_PATH_FLAGS, *_VOCABULARY_FLAGS, *self.OWN_FLAGS]
        if unknown := sorted(options.keys() - set(known)):
            hint = did_you_mean(unknown[0], known, "--")
            raise UserError(f"The problem {self.name} does not take --{unknown[0]}.{hint}")
        given = {
            name: paths.absolute(value) if name in _PATH_FLAGS else value
            for name, value in options.items()
        }
        # Naming the training files states the whole recipe; other flags change the last one.
        is_new = any(name.startswith("train_") for name in given)
        self._options = given if is_new else {**remembered, **given}
        self._check_flags()
        self._pretrained = self._options.get("pretrained", "")
        return self._options

    def _check_flags(self) -> None:
        flags = self._options.keys()
        check_limits(self._options)
        if not any(name.startswith("train_") for name in flags):
            raise UserError(f"The problem {self.name} needs its files: {self.USAGE}.")
        for label in data_folder.SPLITS:
            named = sorted(name for name in flags if name.startswith(f"{label}_"))
            is_pair = named == [f"{label}_inputs", f"{label}_targets"]
            is_pair = is_pair and self.has_inputs and self.TAKES_TABLES
            if named not in ([], [f"{label}_file"]) and not is_pair:
                usage = self.USAGE.replace("train_", f"{label}_")
                raise UserError(f"{self.name} takes {usage}; it got --{' --'.join(named)}.")
        has_table = any(f"{label}_file" in flags for label in data_folder.SPLITS)
        if unused := [name for name in _TABLE_FLAGS if name in flags and not has_table]:
            raise UserError(f"--{unused[0]} applies to --train_file, not to a pair of files.")
        if "pretrained" in flags and flags & {"vocab_type", "vocab_size"}:
            raise UserError("--pretrained brings its own vocabulary. Drop --vocab_type and _size.")
        if "vocab_size" in flags and self.vocab_type == VocabType.CHARACTER:
            raise UserError("--vocab_size does not apply to --vocab_type=character. Drop one.")

    def named_files(self) -> list[str]:
        values = (self._options[flag] for flag in _PATH_FLAGS if flag in self._options)
        return [path for value in values for path in paths.existing(value)]

    def _found(self, name: str) -> Any:
        if "found" not in self._options:
            raise UserError(
                f"There is no data for {self.name} here. Check --data_dir, or make it with "
                f"t2t-datagen (or --generate_data) and {self.USAGE}."
            )
        return self._options["found"][name]

    def feature_encoders(self, data_dir: Any) -> dict[str, Any]:
        if data_dir and ("found" not in self._options or data_dir != self._surveyed_for):
            manifest = data_folder.read_manifest(self, data_dir)
            self._options = manifest.options if manifest else {}
        self._found("shards")
        return super().feature_encoders(data_dir)

    @property
    def is_generate_per_split(self) -> bool:
        return True

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        counts = self._found("shards").items()
        return [{"split": data_folder.SPLITS[label], "shards": count} for label, count in counts]

    @property
    def vocab_type(self) -> str:
        return self._options.get("vocab_type", VocabType.SUBWORD)

    @property
    def approx_vocab_size(self) -> int:
        return self._found("vocab_size")

    @property
    def packed_length(self) -> int | None:
        return self._options.get("packed_length")

    def generate_samples(self, data_dir: Any, tmp_dir: Any, dataset_split: Any) -> Iterable[Any]:
        tasks = self._tasks[data_folder.split_label(dataset_split)]
        return streams.Splittable(lambda: tasks)

    @manages_data
    def generate_data(self, data_dir: Any, tmp_dir: Any, task_id: Any = -1) -> None:
        self._survey()
        self._surveyed_for = data_dir
        super().generate_data(data_dir, tmp_dir, task_id)

    def _survey(self) -> None:
        labels = [
            s for s in data_folder.SPLITS if any(n.startswith(f"{s}_") for n in self._options)
        ]
        readers = {s: self._readers(s) for s in labels}
        found = self._options["found"] = {}
        for label, own in readers.items():
            self._show_first_example(label, own)
        has_foreign_tokenizer = self._pretrained or self.vocab_type == VocabType.SENTENCEPIECE
        starts, total, characters = [], 0, 0
        for reader in readers["train"]:
            starts.append(total)
            for row in reader():
                self._watch(row)
                if has_foreign_tokenizer:
                    _refuse_surrogates(row, row[2])
                total += 1
                characters += sum(map(len, row[2]))
        if total < 2 and "dev" not in readers:
            raise UserError(
                f"{self.named_files()[0]}: found 1 usable example; the dev split needs another. "
                + " ".join([*reading_log.describe_all_skipped(), self.TOO_FEW_FIX])
            )
        self._finish_survey(total)
        # About 8,192 subwords for 4 MB of text, and twice as many for each fourfold.
        fitting = 2 ** min(15, max(9, round(math.log2(4 * math.sqrt(characters)))))
        found["vocab_size"] = self._options.get("vocab_size", fitting)
        shards = max(min(10, 1 + total // 1000), -(-characters // _CHARACTERS_PER_SHARD))
        found["shards"] = {"train": shards, "dev": 1} | ({"test": 1} if "test" in readers else {})
        sampler = self._sampler()
        self._tasks = {
            label: [functools.partial(_samples, reader, sampler) for reader in own]
            for label, own in readers.items()
        }
        if "dev" not in readers:
            hold_out = HoldOut.of(total)
            for label in ("train", "dev"):
                self._tasks[label] = [
                    functools.partial(_share, reader, sampler, start, hold_out, label == "dev")
                    for reader, start in zip(readers["train"], starts, strict=True)
                ]

    def _show_first_example(self, label: str, readers: list[ExampleReader]) -> None:
        for path, number, texts in itertools.chain.from_iterable(read() for read in readers):
            logger.info(f"The first {label} example is at {path}, line {number}: {texts!r:.300}")
            return
        typed = (value for flag, value in self._options.items() if flag.startswith(f"{label}_"))
        causes = reading_log.describe_all_skipped() or ["There is no row with text."]
        raise UserError(f"{' and '.join(typed)}: found 0 usable examples. {' '.join(causes)}")

    def _watch(self, row: NumberedExample) -> None:
        """Sees each training row as the survey reads it."""

    def _finish_survey(self, total: int) -> None:
        """Adds to "found"."""


def _line_readers(files: Sequence[text_lines.LineRange]) -> list[ExampleReader]:
    parts = file_rows.aligned_ranges(files, text_iterators.LINES_PER_TASK)
    return [functools.partial(file_rows.line_examples, part) for part in parts]


def _refuse_surrogates(row: NumberedExample, texts: Iterable[str]) -> None:
    """JSON can spell them. Our own vocabularies take them; names and other tokenizers do not."""
    for text in filter(re.compile("[\ud800-\udfff]").search, texts):
        raise UserError(
            f"{row[0]}, line {row[1]}: {text!a:.60} holds half of a surrogate pair. Remove it."
        )


def _from_cells(row: NumberedExample) -> dict[str, Any]:
    cells = row[2]
    return {"inputs": cells[0], "targets": cells[1]} if len(cells) > 1 else {"targets": cells[0]}


def _from_fields(row: NumberedExample) -> dict[str, Any]:
    return dict(vars(row[2]))


def _samples(reader: ExampleReader, sampler: Sampler) -> Iterator[Any]:
    return map(sampler, reader())


def _share(
    reader: ExampleReader, sampler: Sampler, start: int, hold_out: HoldOut, is_dev: bool
) -> Iterator[Any]:
    return (sampler(row) for i, row in enumerate(reader(), start) if hold_out.holds(i) == is_dev)


@registry.register_problem
class TranslateFiles(FileProblem):
    """Your own parallel text: --train_inputs and --train_targets, or a table in --train_file."""

    _USUAL_NAMES = {
        "input_column": (("inputs", "input"), ("text", *_SOURCE_NAMES, *_TEXT_NAMES)),
        "target_column": (("targets", "target"), _TARGET_NAMES),
    }


@registry.register_problem
class LanguagemodelFiles(FileProblem, Text2SelfProblem):
    """Your own text for a language model: each line of --train_file, or a column of a table."""

    USAGE = "--train_file=FILE"
    TOO_FEW_FIX = "Name a dev set, or add --packed_length to chop a text that has no line ends."

    def _columns(self) -> list[WantedColumn]:
        flag = "input_column" if "input_column" in self._options else "target_column"
        given = str(self._options[flag]) if flag in self._options else None
        return [WantedColumn(flag, given, (("text",), (*_TEXT_NAMES, "targets", "target")))]

    def _check_flags(self) -> None:
        super()._check_flags()
        if self._options.keys() >= {"input_column", "target_column"}:
            raise UserError(f"{self.name} reads one column. Drop --input_column.")

    def _file_readers(self, file: text_lines.LineRange) -> list[ExampleReader]:
        is_text = file_rows.format_of(file, self._columns(), self._options) == "text"
        if not is_text or any(self._options.get(f) for f in _TABLE_FLAGS if f != "file_format"):
            return super()._file_readers(file)
        if not (self.packed_length and (length := self._piece_length(file, self.packed_length))):
            return _line_readers([file])
        logger.info(f"Reading {file.path} in pieces of up to {length:,} characters.")
        return [functools.partial(_pieces, file, length)]

    def _piece_length(self, file: text_lines.LineRange, shortest: int) -> int | None:
        """For a file with a line past the limit, or whose one line must give a dev split too."""
        try:
            lengths = collections.Counter(map(len, filter(str.strip, file)))
        except text_lines.LongLineError:
            return _LONGEST_PIECE
        if lengths.total() == len(self.named_files()) == 1 and "dev_file" not in self._options:
            return min(_LONGEST_PIECE, max(shortest, max(lengths) // 20))
        return None


def _pieces(file: text_lines.LineRange, length: int) -> Iterator[NumberedExample]:
    number = 1
    for piece in text_lines.pieces(file, length):
        if text := piece.strip():
            yield file.path, number, [text]
        number += piece.endswith("\n")


@registry.register_problem
class ClassifyFiles(FileProblem, Text2ClassProblem):
    """Your own labelled text: a table in --train_file, or --train_inputs and --train_targets."""

    _USUAL_NAMES = {
        "input_column": (("inputs", "input", "text"), _TEXT_NAMES, _SOURCE_NAMES),
        "target_column": (("label", "labels"), _LABEL_NAMES),
    }

    def _check_flags(self) -> None:
        super()._check_flags()
        if self.packed_length:
            raise UserError(f"{self.name} cannot be packed. Drop --packed_length.")

    @property
    def num_classes(self) -> int:
        return len(self._found("labels"))

    def class_labels(self, data_dir: Any) -> list[str]:
        return self._found("labels")

    def _survey(self) -> None:
        self._label_counts: collections.Counter[str] = collections.Counter()
        super()._survey()

    def _watch(self, row: NumberedExample) -> None:
        if (label := row[2][1]) not in self._label_counts:
            _refuse_surrogates(row, [label])
        self._label_counts[label] += 1

    def _finish_survey(self, total: int) -> None:
        path = self.named_files()[0]
        usual: dict[str, str] = {}
        counts: collections.Counter[str] = collections.Counter()
        for label, count in self._label_counts.most_common():
            kept = usual.setdefault(_plain_label(label), label)
            counts[kept] += count
            if kept != label:
                logger.warning(
                    f"{path}: the label {label!r} ({count:,} times) is read as {kept!r}."
                )
        labels = sorted(counts, key=lambda x: (len(x) if x.isdecimal() else math.inf, x))
        if len(labels) < 2:
            raise UserError(f"{path}: every example has the label {labels[0]!r}. Two are needed.")
        are_texts = len(labels) > max(20, total // 2) or len(labels) == total > 3
        if are_texts and "target_column" not in self._options:
            raise UserError(
                f"{path}: {total:,} examples have {len(labels):,} different labels, such as "
                f"{labels[0]!r:.60}. Choose the labels' column with --target_column."
            )
        logger.info(f"{len(labels)} classes: {dict(counts.most_common(10))}")
        self._options["found"]["labels"] = labels

    def _sampler(self) -> Sampler:
        classes = {_plain_label(label): i for i, label in enumerate(self._found("labels"))}
        return functools.partial(_labelled, classes)


@functools.lru_cache(maxsize=1 << 12)
def _plain_label(label: str) -> str:
    """What spellings of one label share. A single letter keeps its case, which may be the point."""
    plain = unicodedata.normalize("NFKC", label)
    plain = re.sub(r"(?<=\w)\.$|(?<=\d)\.0$", "", plain)
    return plain.casefold() if len(plain) > 1 else plain


def _labelled(classes: Mapping[str, int], row: NumberedExample) -> dict[str, Any]:
    path, number, (text, label) = row
    if (plain := _plain_label(label)) not in classes:
        raise UserError(
            f"{path}, line {number}: no training example has the label {label!r}."
            f"{did_you_mean(plain, classes)} Correct it, or add training examples for it."
        )
    return {"inputs": text, "label": classes[plain]}
