"""Text problems whose shards are written by numbered tasks. Import them from `text_problems`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from t2t_lite.data_generators import encoded_samples, generator_utils
from t2t_lite.data_generators.problem import DatasetSplit
from t2t_lite.data_generators.text_base import Text2TextProblem
from t2t_lite.readers.text_lines import read_lines
from t2t_lite.records import faults
from t2t_lite.utils import files
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.metrics import Metrics


class _ShardPerTask(Text2TextProblem):
    """Task k writes the k-th shard, counting through the splits. It shuffles only that shard."""

    @property
    def multiprocess_generate(self) -> bool:
        return True

    @property
    def num_generate_tasks(self) -> int:
        return len(self._shards())

    def prepare_to_generate(self, data_dir: Any, tmp_dir: Any) -> None:
        self.get_or_create_vocab(data_dir, tmp_dir)

    def generate_data(self, data_dir: Any, tmp_dir: Any, task_id: Any = -1) -> None:
        is_one = task_id is not None and task_id >= 0
        for task in [task_id] if is_one else range(self.num_generate_tasks):
            split, count, index = self._shards()[task]
            path = self.data_filepaths(split, data_dir, count, True)[index]
            if not generator_utils.outputs_exist([path]):
                self._write(self._examples_of_task(data_dir, tmp_dir, task), [path])

    def _examples_of_task(self, data_dir: str, tmp_dir: str, task_id: int) -> Iterable[Any]:
        raise NotImplementedError

    def _shards(self) -> list[tuple[str, int, int]]:
        """Each task's split, that split's number of shards, and its own number among them."""
        return [
            (s["split"], s["shards"], i) for s in self.dataset_splits for i in range(s["shards"])
        ]


class DistributedText2TextProblem(_ShardPerTask):
    """Divides `input_files` among the shards. `generate_samples` also takes a task's files."""

    def input_files(self, dataset_split: str = DatasetSplit.TRAIN) -> list[str]:
        raise UserError(f"The problem {self.name} needs an input_files method.")

    @property
    def num_output_shards(self) -> int:
        return self.num_generate_tasks

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        tasks = (k for k, shard in enumerate(self._shards()) if shard[0] == DatasetSplit.TRAIN)
        paths = [path for task in tasks for path in self._task_id_to_input_files(task)]
        samples = self._samples_of(data_dir, tmp_dir, DatasetSplit.TRAIN, paths)
        for sample in itertools.islice(faults.guarded(samples, dict), self.max_samples_for_vocab):
            yield from encoded_samples.texts_of(self._sides(), sample).values()

    def generate_encoded_samples(  # type: ignore[override]
        self, data_dir: Any, tmp_dir: Any, dataset_split: Any, input_files: Sequence[str]
    ) -> Iterable[Any]:
        samples = self._samples_of(data_dir, tmp_dir, dataset_split, input_files)
        return self._encoded(samples, self.get_or_create_vocab(data_dir, tmp_dir))

    def _samples_of(self, *arguments: Any) -> Iterable[Any]:
        return self.generate_samples(*arguments)

    def _examples_of_task(self, data_dir: str, tmp_dir: str, task_id: int) -> Iterable[Any]:
        split, paths = self._shards()[task_id][0], self._task_id_to_input_files(task_id)
        return self.generate_encoded_samples(data_dir, tmp_dir, split, paths)

    def _task_id_to_input_files(self, task_id: int) -> list[str]:
        split, count, index = self._shards()[task_id]
        if not self.is_generate_per_split:
            split, count, index = DatasetSplit.TRAIN, self.num_generate_tasks, task_id
        paths = list(self.input_files(split))
        each, extra = divmod(len(paths), count)
        start, stop = (k * each + min(k, extra) for k in (index, index + 1))
        return paths[start:stop]


class ChoppedTextProblem(_ShardPerTask):
    """A language model's text files, run together and cut into rows of `sequence_length` ids."""

    def train_text_filepaths(self, tmp_dir: Any) -> list[str]:
        raise UserError(f"The problem {self.name} needs a train_text_filepaths method.")

    def dev_text_filepaths(self, tmp_dir: Any) -> list[str]:
        raise UserError(f"The problem {self.name} needs a dev_text_filepaths method.")

    @property
    def sequence_length(self) -> int:
        raise UserError(f"The problem {self.name} needs a sequence_length property.")

    @property
    def remainder_policy(self) -> str:
        """What becomes of each shard's last, short row: "pad" or "drop"."""
        return "pad"

    @property
    def max_chars_for_vocab(self) -> int:
        return 10**7

    @property
    def max_dev_chars(self) -> int:
        return 10**7

    @property
    def num_train_shards(self) -> int:
        return self.dataset_splits[0]["shards"]

    @property
    def num_dev_shards(self) -> int:
        return self.dataset_splits[1]["shards"]

    @property
    def has_inputs(self) -> bool:
        return False

    def max_length(self, model_hparams: Any) -> int:
        return model_hparams.split_to_length or self.sequence_length

    def eval_metrics(self) -> list[str]:
        return [Metrics.ACC, Metrics.NEG_LOG_PERPLEXITY]

    def filepath_to_unicode_strings(self, filepath: str) -> Iterator[str]:
        """A file's text, in one or more parts that are encoded apart."""
        with files.open_binary(filepath) as stream:
            stream.seek(max(0, files.size(filepath) - 1))
            ending = "\n" if stream.read() == b"\n" else ""
        yield "\n".join(read_lines(filepath)) + ending

    def file_generator(
        self,
        filepaths: Iterable[str],
        max_chars_per_file: int | None = None,
        max_chars_total: int | None = None,
    ) -> Iterator[str]:
        left = max_chars_total or float("inf")
        for path in filepaths:
            left_here = min(left, max_chars_per_file or left)
            for text in self.filepath_to_unicode_strings(path) if left_here else ():
                text = text if len(text) <= left_here else text[: int(left_here)]
                left, left_here = left - len(text), left_here - len(text)
                if text:
                    yield text
                if not left_here:
                    break

    def generate_text_for_vocab(self, data_dir: Any, tmp_dir: Any) -> Iterable[str]:
        paths = self.train_text_filepaths(tmp_dir)
        return self.file_generator(paths, max_chars_total=self.max_chars_for_vocab)

    def prepare_to_generate(self, data_dir: Any, tmp_dir: Any) -> None:
        super().prepare_to_generate(data_dir, tmp_dir)
        self.dev_text_filepaths(tmp_dir)  # Any download happens once, before the tasks.

    def text_filepaths_for_task(self, tmp_dir: Any, task_id: int) -> list[str]:
        split, count, index = self._shards()[task_id]
        is_train = split == DatasetSplit.TRAIN
        paths = self.train_text_filepaths(tmp_dir) if is_train else self.dev_text_filepaths(tmp_dir)
        return list(paths)[index::count]

    def example_generator(self, encoder: Any, tmp_dir: Any, task_id: int) -> Iterator[Any]:
        paths, length = self.text_filepaths_for_task(tmp_dir, task_id), self.sequence_length
        is_dev = task_id >= self.num_train_shards and paths
        limit = self.max_dev_chars // (self.num_dev_shards * len(paths)) if is_dev else None
        ids = itertools.chain.from_iterable(map(encoder.encode, self.file_generator(paths, limit)))
        while row := list(itertools.islice(ids, length)):
            if len(row) == length or self.remainder_policy == "pad":
                yield {"targets": row + [0] * (length - len(row))}

    def _examples_of_task(self, data_dir: str, tmp_dir: str, task_id: int) -> Iterable[Any]:
        return self.example_generator(self.get_or_create_vocab(data_dir, tmp_dir), tmp_dir, task_id)
