"""`TranslateProblem`: translation from published archives of parallel text."""

import codecs
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from t2t_lite.data_generators import generator_utils, text_iterators
from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.text_problems import Text2TextProblem, text2text_txt_iterator
from t2t_lite.readers import downloads, reading_log, text_lines
from t2t_lite.records import manifest
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike

_SEGMENT = re.compile(r"<seg[^>]*>(.*)</seg>")
_STAMP_VERSION = 1


class TranslateProblem(Text2TextProblem):
    """Override `source_data_files`. The vocabulary comes from a sample of each training file."""

    is_generate_per_split = True
    datatypes_to_clean: Any = None

    def source_data_files(self, dataset_split: Any) -> Sequence[Any]:
        """A list of [url, (source file, target file)], naming files in the archive at the URL.

        For a TSV file the second item is ("tsv", source column, target column, file pattern).
        """
        raise UserError(f"The problem {self.name} needs a source_data_files method.")

    def vocab_data_files(self) -> Sequence[Any]:
        return self.source_data_files(DatasetSplit.TRAIN)

    def generate_samples(
        self,
        data_dir: Any,
        tmp_dir: Any,
        dataset_split: Any,
        custom_iterator: Callable[[str, str], Iterable[Any]] = text2text_txt_iterator,
    ) -> Iterable[Any]:
        tag = {DatasetSplit.TRAIN: "train", DatasetSplit.TEST: "test"}.get(dataset_split, "dev")
        datasets = self.source_data_files(dataset_split)
        name = f"{self.name}-compiled-{tag}"
        stem = compile_data(tmp_dir, datasets, name, self.datatypes_to_clean)
        return custom_iterator(stem + ".lang1", stem + ".lang2")

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        listed = [
            (url, names[3:] if names[0] == "tsv" else names)
            for url, names, *_ in self.vocab_data_files()
        ]
        return generator_utils.generate_lines_for_vocab(tmp_dir, listed)


def compile_data(
    tmp_dir: PathLike,
    datasets: Sequence[Any],
    filename: str,
    datatypes_to_clean: Sequence[str] | None = None,
) -> str:
    """Joins the datasets' pairs into STEM.lang1 and STEM.lang2, and returns STEM.

    Pairs with a blank side are dropped and counted. Compiled files that exist are used as they are,
    unless we compiled them from files that have changed since.
    """
    if datatypes_to_clean:
        raise UserError(
            "datatypes_to_clean is not supported. Filter the pairs in generate_samples."
        )
    stem = os.path.join(tmp_dir, filename)
    encoding = reading_log.default_encoding()
    recipe = {"format_version": _STAMP_VERSION, "datasets": repr(datasets), "encoding": encoding}
    if files.exists(stem + ".lang1") and files.exists(stem + ".lang2"):
        if not files.exists(stem + ".json"):
            return stem
        with suppress(ValueError, KeyError):
            stamp = json.loads(files.read_bytes(stem + ".json"))
            if stamp["recipe"] == recipe and not manifest.changed_sources(stamp["sources"], {}):
                reading_log.replay(stamp["log"])
                return stem
    files.write_json(stem + ".json", {})  # Until the stamp is filled in, the files are stale.
    with (
        reading_log.recording(encoding) as log,
        files.atomic_write(stem + ".lang1", "wb") as first,
        files.atomic_write(stem + ".lang2", "wb") as second,
    ):
        if encoding:  # The mark says that --encoding does not apply to these two.
            first.write(codecs.BOM_UTF8)
            second.write(codecs.BOM_UTF8)
        for url, names, *_ in datasets:
            for source, target in _pairs(tmp_dir, url, names):
                first.write(source.encode() + b"\n")
                second.write(target.encode() + b"\n")
    sources = manifest.fingerprints(log.paths, {})
    stamp = {"recipe": recipe, "sources": sources, "log": log.to_json()}
    files.write_json(stem + ".json", stamp)
    reading_log.replay(stamp["log"])
    return stem


def _pairs(tmp_dir: PathLike, url: str, names: Sequence[Any]) -> Iterator[Sequence[str]]:
    if names[0] == "tmx":
        raise UserError(f"{names[1]}: TMX files are not supported. Convert it to two text files.")
    if names[0] == "tsv":
        for path in downloads.fetch_members(tmp_dir, url, names[3:]):
            yield from _tsv_pairs(path, names[1:3])
        return
    sides = [text_lines.whole_file(path) for path in downloads.fetch_members(tmp_dir, url, names)]
    if len(sides) != 2:
        raise UserError(f"Expected one source file and one target file, not {names}.")
    is_sgm = all(name.endswith("sgm") for name in names)
    texts_of = _segments if is_sgm else text_iterators.stripped
    yield from (pair for _, pair in text_iterators.whole_rows(sides, texts_of))


def _segments(lines: Iterable[str]) -> Iterator[str]:
    matches = map(_SEGMENT.fullmatch, text_iterators.stripped(lines))
    return (match[1] for match in matches if match)


def _tsv_pairs(path: str, columns: Sequence[int]) -> Iterator[Sequence[str]]:
    dropped = []
    for number, line in enumerate(text_lines.read_lines(path), 1):
        cells = list(text_iterators.stripped(line.split("\t")))
        pair = [cells[column] if column < len(cells) else "" for column in columns]
        if all(pair):
            yield pair
        elif any(cells):
            dropped.append(number)
    reading_log.note_skipped(path, "with no text in one of the two columns", dropped)
