"""T2T's helpers for writing shards, building vocabularies and fetching files."""

import logging
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from t2t_lite.data_generators import encoded_samples, text_iterators
from t2t_lite.readers import downloads
from t2t_lite.readers.downloads import extract, gunzip_file, maybe_download
from t2t_lite.records import example, shards, tfrecord, writing
from t2t_lite.records.packing import pack_examples
from t2t_lite.records.shards import sharded_name
from t2t_lite.utils import files, streams
from t2t_lite.utils.files import PathLike
from t2t_lite.utils.jobs import current_job
from t2t_lite.vocab.subword_encoder import SubwordTextEncoder

__all__ = [
    "UNSHUFFLED_SUFFIX",
    "combined_data_filenames",
    "dev_data_filenames",
    "extract",
    "generate_dataset_and_shuffle",
    "generate_files",
    "generate_files_distributed",
    "generate_lines_for_vocab",
    "get_or_generate_tabbed_vocab",
    "get_or_generate_txt_vocab",
    "get_or_generate_vocab",
    "get_or_generate_vocab_inner",
    "gunzip_file",
    "maybe_download",
    "maybe_download_from_drive",
    "outputs_exist",
    "pack_examples",
    "read_records",
    "shard_filepath",
    "sharded_name",
    "shuffle_dataset",
    "test_data_filenames",
    "to_example",
    "train_data_filenames",
    "write_records",
]

logger = logging.getLogger(__name__)

UNSHUFFLED_SUFFIX = "-unshuffled"


def shard_filepath(fname: str, num_shards: int) -> list[str]:
    return [sharded_name(fname, shard, num_shards) for shard in range(num_shards)]


def train_data_filenames(problem: str, output_dir: PathLike, num_shards: int) -> list[str]:
    return shard_filepath(os.path.join(output_dir, f"{problem}-train"), num_shards)


def dev_data_filenames(problem: str, output_dir: PathLike, num_shards: int) -> list[str]:
    return shard_filepath(os.path.join(output_dir, f"{problem}-dev"), num_shards)


def test_data_filenames(problem: str, output_dir: PathLike, num_shards: int) -> list[str]:
    return shard_filepath(os.path.join(output_dir, f"{problem}-test"), num_shards)


def combined_data_filenames(
    problem: str, output_dir: PathLike, num_training_shards: int
) -> list[str]:
    return [
        *train_data_filenames(problem, output_dir, num_training_shards),
        *dev_data_filenames(problem, output_dir, 1),
        *test_data_filenames(problem, output_dir, 1),
    ]


def _final_name(path: PathLike) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, name.replace(UNSHUFFLED_SUFFIX, ""))


def outputs_exist(filenames: Iterable[PathLike]) -> str | None:
    """The first of the files that exists in its shuffled form."""
    return next(filter(files.exists, map(_final_name, filenames)), None)


def to_example(dictionary: Mapping[str, Any]) -> Any:
    """A message like `tf.train.Example`, from a dict of lists of ints, floats or strings."""
    return example.example_class().FromString(example.serialize_examples([dictionary])[0])


def generate_files(
    generator: Iterable[Any],
    output_filenames: Sequence[PathLike],
    max_cases: int | None = None,
    cycle_every_n: int = 1,
) -> None:
    """Deals dicts of lists to the files in turn, `cycle_every_n` at a time, keeping their order.

    It does nothing if all of the files exist.
    """
    paths = [os.fspath(name) for name in output_filenames]
    if not all(files.exists(_final_name(path)) for path in paths):
        encoded_samples.write(generator, paths, max_cases=max_cases, cycle=cycle_every_n)
    elif paths:
        logger.info(f"{_final_name(paths[0])} and its fellows exist, so they are not made again.")


def generate_files_distributed(
    generator: Iterable[Any],
    output_name: str,
    output_dir: PathLike,
    num_shards: int = 1,
    max_cases: int | None = None,
    task_id: int = 0,
) -> str:
    """Writes the one shard that belongs to `task_id`, and returns its path."""
    path = os.path.join(output_dir, sharded_name(output_name, task_id, num_shards))
    encoded_samples.write(generator, [path], max_cases=max_cases)
    return path


def shuffle_dataset(
    filenames: Sequence[PathLike], extra_fn: Callable[[list[bytes]], Iterable[bytes]] | None = None
) -> None:
    """Shuffles each split across all of its files, and drops `-unshuffled` from their names.

    `extra_fn` may change each shard's list of serialized examples before it is written.
    """
    fresh = {shard.path for written in current_job().written for shard in written.shards}
    rewrite = (lambda records: extra_fn(list(records))) if extra_fn else None
    for paths in shards.by_split([os.fspath(name) for name in filenames]):
        targets = list(map(_final_name, paths))
        if all(map(files.exists, targets)) and not fresh >= set(paths):
            continue
        counts = writing.shuffle_shards(paths, targets, rewrite)
        if targets != paths:
            for path, count in counts.items():
                files.remove(path)
                # T2T's shuffle draws these numbers, so a random generator after it expects that.
                random.shuffle([None] * count)


def generate_dataset_and_shuffle(
    train_gen: Iterable[Any],
    train_paths: Sequence[PathLike],
    dev_gen: Iterable[Any],
    dev_paths: Sequence[PathLike],
    shuffle: bool = True,
) -> None:
    generate_files(train_gen, train_paths)
    generate_files(dev_gen, dev_paths)
    if shuffle:
        shuffle_dataset([*train_paths, *dev_paths])


def read_records(filename: PathLike) -> list[bytes]:
    return list(tfrecord.read_records(filename))


def write_records(records: Iterable[bytes], out_filename: PathLike) -> None:
    shards.write_shard(os.fspath(out_filename), map(tfrecord.frame, streams.batches(records, len)))


def maybe_download_from_drive(directory: PathLike, filename: str, url: str) -> str:
    """`maybe_download` for a Google Drive link, agreeing to skip its virus scan."""
    return maybe_download(directory, filename, url and url + "&confirm=t")


def get_or_generate_vocab_inner(
    data_dir: PathLike | None,
    vocab_filename: str | None,
    vocab_size: int,
    generator: Iterable[str],
    max_subtoken_length: int | None = None,
    reserved_tokens: Sequence[str] | None = None,
) -> SubwordTextEncoder:
    """Loads the vocabulary file, or learns it from the generator's texts and stores it."""
    path = os.path.join(data_dir, vocab_filename) if data_dir and vocab_filename else None
    if not (path and files.exists(path)):
        logger.info(f"Learning a vocabulary of about {vocab_size:,} subwords.")
        encoder = SubwordTextEncoder.build_from_generator(
            generator, vocab_size, max_subtoken_length, reserved_tokens
        )
        if not path:
            return encoder
        encoder.store_to_file(path)
    # Even a new one is loaded, so that the data has exactly the ids that later readers get.
    return SubwordTextEncoder(path)


def get_or_generate_vocab(
    data_dir: PathLike | None,
    tmp_dir: PathLike,
    vocab_filename: str | None,
    vocab_size: int,
    sources: Sequence[Any],
    file_byte_budget: float = 1e6,
    max_subtoken_length: int | None = None,
) -> SubwordTextEncoder:
    """A vocabulary from a sample of `sources`, a list of [url, [file in it, ...]]."""
    lines = generate_lines_for_vocab(tmp_dir, sources, file_byte_budget)
    return get_or_generate_vocab_inner(
        data_dir, vocab_filename, vocab_size, lines, max_subtoken_length
    )


def generate_lines_for_vocab(
    tmp_dir: PathLike, sources: Sequence[Any], file_byte_budget: float = 1e6
) -> Iterator[str]:
    """About `file_byte_budget` characters of each file: the same evenly spaced lines as T2T's."""
    for url, names, *_ in sources:
        for path in downloads.fetch_members(tmp_dir, url, names):
            if path.endswith(".gz"):  # The spacing depends on the unpacked size.
                gunzip_file(path, path := path.removesuffix(".gz"))
            spacing = int(files.size(path) / file_byte_budget / 2) + 1
            budget = file_byte_budget
            for number, line in enumerate(text_iterators.txt_line_iterator(path), 1):
                if budget <= 0:
                    break
                if number % spacing == 0:
                    budget -= len(line)
                    yield line


def get_or_generate_tabbed_vocab(
    data_dir: PathLike | None,
    tmp_dir: PathLike,
    source_filename: str,
    index: int,
    vocab_filename: str | None,
    vocab_size: int,
) -> SubwordTextEncoder:
    """A vocabulary from one side, 0 or 1, of a file of tab-separated pairs."""
    pairs = text_iterators.text2text_txt_tab_iterator(os.path.join(tmp_dir, source_filename))
    texts = (pair[("inputs", "targets")[index]] for pair in pairs)
    return get_or_generate_vocab_inner(data_dir, vocab_filename, vocab_size, texts)


def get_or_generate_txt_vocab(
    data_dir: PathLike | None,
    vocab_filename: str | None,
    vocab_size: int,
    filepatterns: str | Sequence[str],
) -> SubwordTextEncoder:
    """A vocabulary from all lines of the files that the patterns match."""
    patterns = [filepatterns] if isinstance(filepatterns, str) else filepatterns
    paths = (path for pattern in patterns for path in files.glob(pattern) or [pattern])
    lines = (line for path in paths for line in text_iterators.txt_line_iterator(path))
    return get_or_generate_vocab_inner(data_dir, vocab_filename, vocab_size, lines)
