"""Checks freshly written data and describes it in a manifest."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from t2t_lite.data_generators import data_folder
from t2t_lite.data_generators.generator_utils import UNSHUFFLED_SUFFIX
from t2t_lite.data_generators.problem import Problem
from t2t_lite.readers import reading_log
from t2t_lite.records import example, shards
from t2t_lite.records.manifest import Manifest, Stats, fingerprints, locate
from t2t_lite.utils import errors, files, jobs
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import TaskSpec
from t2t_lite.utils.jobs import current_job

logger = logging.getLogger(__name__)

_MANY_UNKNOWN = 0.1


def take_inventory(
    problem: Problem,
    folders: Mapping[str, str],
    *,
    settings: dict[str, Any],
    options: dict[str, Any],
    log: reading_log.ReadingLog,
    learned: list[str],
) -> Manifest:
    """`problem` is the stored one, without `_rev` or `_copy`."""
    data_dir, read = folders["data_dir"], set(log.paths)
    found = _find_splits(problem, data_dir)
    spec, vocabulary_paths = _describe(problem, data_dir)
    vocabulary_paths |= {files.absolute(os.path.join(data_dir, name)) for name in learned}
    splits = {}
    for label, paths in found.items():
        with errors.blaming(split=label):
            split_shards, stats = _measure(paths)
            _check(stats, spec, f"{problem.name}, {label} split")
        listed = [_entry(shard, data_dir) for shard in split_shards]
        splits[label] = {**stats.to_json(), "shards": listed}
    if "pretrained" in options and not any(p.endswith(".pretrained") for p in vocabulary_paths):
        raise UserError(f"{problem.name} has encoders of its own, so --pretrained cannot apply.")
    vocabularies = {}
    for path in sorted(vocabulary_paths):
        place = locate(path, {"data_dir": data_dir})
        if place["folder"] and files.exists(path):
            name = place["path"]
            vocabularies[name] = {"sha256": files.sha256_file(path), "learned": name in learned}
    dropped = []
    for (path, reason), lines in sorted(log.skipped.items()):
        logger.warning(reading_log.describe_skipped(path, reason, lines))
        dropped.append({**locate(path, folders), "reason": reason, "count": len(lines)})
    return Manifest(
        problem=problem.name,
        settings=settings,
        options=options,
        task_spec=spec.to_json() if spec else None,
        vocabularies=vocabularies,
        sources=fingerprints(read - vocabulary_paths, folders),
        dropped=dropped,
        splits=splits,
    )


def _entry(shard: shards.Shard, data_dir: str) -> dict[str, Any]:
    fields = dict(vars(shard))
    place = locate(files.absolute(fields.pop("path")), {"data_dir": data_dir})
    return {"name": place["path"], **fields}


def _find_splits(problem: Problem, data_dir: str) -> dict[str, list[str]]:
    name = problem.dataset_filename()
    for file_name in files.names_in(data_dir):
        if file_name.startswith(f"{name}{UNSHUFFLED_SUFFIX}-"):
            raise UserError(
                f"{problem.name}: generate_data left {file_name} unshuffled. "
                "End it with generator_utils.shuffle_dataset(paths)."
            )
    found = {
        label: data_folder.find_shards(problem, data_dir, label) for label in data_folder.SPLITS
    }
    if not any(found.values()):
        raise UserError(
            f"{problem.name}: generate_data wrote no shards named {name}-train-*. "
            "Write to the paths that self.training_filepaths(...) gives."
        )
    for paths in found.values():
        data_folder.check_all_present(paths)
    return {label: paths for label, paths in found.items() if paths}


def _describe(problem: Problem, data_dir: str) -> tuple[TaskSpec | None, set[str]]:
    """The features and the vocabulary files, as far as the problem can tell without a model."""
    spec, paths = None, set()
    problem.forget_encoders()
    try:
        names = (
            getattr(e, "filename", None) for e in problem.get_feature_encoders(data_dir).values()
        )
        paths = {files.absolute(name) for name in names if isinstance(name, str)}
        spec = problem.task_spec(data_dir)
    except Exception as error:
        # T2T never calls these while generating, so they may rightly need a model's hparams.
        logger.warning(f"{problem.name}: ids were not checked against a vocabulary ({error}).")
    problem.forget_encoders()
    return spec, paths


def _measure(paths: list[str]) -> tuple[list[shards.Shard], Stats]:
    """Uses what the job noted while writing, and reads only the other shards."""
    job = current_job()
    unknown = {files.absolute(path) for path in paths}
    parts: list[shards.Written] = []
    for written in reversed(job.written):
        own = {files.absolute(shard.path) for shard in written.shards}
        is_current = own <= unknown and all(files.size(s.path) == s.bytes for s in written.shards)
        if written.stats and is_current:
            parts.insert(0, written)
            unknown -= own
    parts += jobs.ordered_map(shards.scan_shard, sorted(unknown), job.processes)
    stats = Stats()
    for part in parts:
        stats.add(part.stats or Stats(), renumber=True)
    listed = (shard for part in parts for shard in part.shards)
    return sorted(listed, key=lambda shard: files.absolute(shard.path)), stats


def _check(stats: Stats, spec: TaskSpec | None, heading: str) -> None:
    if not stats.examples:
        raise errors.ExampleError("the generator yielded no examples. Check its input files")
    for name, feature in stats.features.items():
        if size := spec and spec.id_counts().get(name):
            if feature.kind != example.INT:
                raise errors.ExampleError(
                    f"the feature {name!r} holds {feature.kind} values, not ids"
                )
            for id_, number in feature.extremes:
                if not 0 <= id_ < size:
                    raise errors.ExampleError(
                        f"the feature {name!r} holds the id {id_}, and its vocabulary's ids run "
                        f"from 0 to {size - 1}. Mend the id or the size",
                        number,
                    )
        words = sum((length - 1) * count for length, count in feature.lengths.items())
        if feature.unknown > _MANY_UNKNOWN * words > 0:
            logger.warning(
                f"{heading}: {min(1, feature.unknown / words):.0%} of the words in {name} are "
                "unknown to the vocabulary. Check that it has one token on each line, and that "
                "the text is cased and split as it expects."
            )
