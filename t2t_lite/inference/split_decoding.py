"""Decodes the examples of a data set's split, and writes inputs and targets beside the outputs."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any

from t2t_lite.inference.loading import LoadedRun
from t2t_lite.inference.options import OutputOptions
from t2t_lite.inference.predictor import Hypothesis
from t2t_lite.inference.text_files import on_one_line, write_decodes
from t2t_lite.utils import files, registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf
from t2t_lite.vocab import encoder_store


def decode_split(
    run: LoadedRun,
    data_dir: str,
    split: str,
    target: str,
    options: dict[str, Any],
    output: OutputOptions,
) -> int:
    """Beside `NAME.decodes` come `NAME.inputs` and `NAME.targets`. Returns the example count."""
    predictor = run.predictor()
    if not run.model.spec.has_inputs:
        raise UserError(
            "A language model has no inputs to decode from a data set. "
            "Give it prompts with --decode_from_file or --decode_interactive."
        )
    examples = _examples(run, data_dir, split, output)
    stem = target.rpartition(".")[0]
    waiting: collections.deque[dict[str, list[int]]] = collections.deque()

    def sources() -> Iterator[list[int]]:
        for example in examples:
            waiting.append(example)
            yield example["inputs"]

    with (
        files.atomic_write(f"{stem}.inputs") as inputs,
        files.atomic_write(f"{stem}.targets") as targets,
    ):

        def results() -> Iterator[tuple[str, list[Hypothesis]]]:
            for found in predictor.hypotheses_of_ids(sources(), **options):
                example = waiting.popleft()
                texts = {name: predictor.text_of(ids, name) for name, ids in example.items()}
                inputs.write(on_one_line(texts["inputs"]) + output.delimiter)
                targets.write(on_one_line(texts["targets"]) + output.delimiter)
                yield texts["inputs"], found

        return write_decodes(results(), target, output)


def _examples(
    run: LoadedRun, data_dir: str, split: str, output: OutputOptions
) -> Iterator[dict[str, list[int]]]:
    problem = registry.problem(run.description.problem)
    paths = problem.split_files(data_dir, split)
    if not paths:
        raise UserError(f"The problem {problem.name} has no {split} split in {data_dir}.")
    described = encoder_store.describe(problem.get_feature_encoders(data_dir))[0]
    for name, trained in run.description.encoders.items():
        if any(described.get(name, {}).get(k) != trained.get(k) for k in ("sha256", "vocab_size")):
            raise UserError(
                f"The data in {data_dir} was made with another vocabulary than the run's. "
                "Give the --data_dir that it was trained on."
            )
    parsed = problem.parse_records(tf.data.TFRecordDataset(paths), "eval", run.description.hparams)
    examples = itertools.chain.from_iterable(map(_unpacked, parsed.as_numpy_iterator()))
    ours = itertools.islice(examples, output.shard_id, None, output.shards)
    return itertools.islice(ours, output.num_samples if output.num_samples > 0 else None)


def _unpacked(row: dict[str, Any]) -> list[dict[str, list[int]]]:
    names = "inputs", "targets"
    if "targets_segmentation" not in row:
        return [{name: row[name].ravel().tolist() for name in names}]
    return [
        {name: row[name][row[f"{name}_segmentation"] == segment].tolist() for name in names}
        for segment in range(1, row["targets_segmentation"].max() + 1)
    ]
