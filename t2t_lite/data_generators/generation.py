"""Runs a problem's `generate_data` so that its data ends up whole, checked and described."""

import copy
import dataclasses
import logging
import os
import random
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from t2t_lite.data_generators import data_folder, inventory
from t2t_lite.data_generators.beam import BeamCluster
from t2t_lite.data_generators.problem import Problem
from t2t_lite.readers import reading_log
from t2t_lite.records.manifest import DamagedDataError, Manifest, changed_sources, resolve_source
from t2t_lite.records.tfrecord import DamagedShardError
from t2t_lite.utils import errors, files, jobs, model_hub, registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.files import PathLike
from t2t_lite.utils.jobs import DEFAULT_SEED, Job, available_cores, current_job, running

logger = logging.getLogger(__name__)

DEFAULT_TMP_DIR = os.path.join(tempfile.gettempdir(), "t2t_datagen")
_DEFAULT_SETTINGS = {"random_seed": DEFAULT_SEED, "max_cases": None, "encoding": None}


@dataclasses.dataclass(frozen=True)
class _Request:
    data_dir: str
    tmp_dir: str
    seed: int = DEFAULT_SEED
    overwrite: bool = False
    max_cases: int | None = None
    encoding: str | None = None
    processes: int | None = None
    beam_options: Sequence[str] | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def folders(self) -> dict[str, str]:
        return {"tmp_dir": self.tmp_dir, "data_dir": self.data_dir}

    @property
    def settings(self) -> dict[str, Any]:
        return {"random_seed": self.seed, "max_cases": self.max_cases, "encoding": self.encoding}


def generate(
    problem_name: str,
    data_dir: PathLike,
    tmp_dir: PathLike | None = None,
    *,
    seed: int = DEFAULT_SEED,
    overwrite: bool = False,
    max_cases: int | None = None,
    encoding: str | None = None,
    num_concurrent_processes: int | None = None,
    beam_pipeline_options: Sequence[str] | None = None,
    task_ids: Sequence[int] | None = None,
    options: Mapping[str, Any] | None = None,
) -> None:
    """Makes a problem's data, unless it is there and whole.

    The arguments are t2t-datagen's flags; `options` holds the file flags of the no-code problems.
    """
    problem = _as_stored(registry.problem(problem_name))
    options = dict(options or {})
    if "pretrained" in options:
        options["pretrained"] = model_hub.canonical(os.fspath(options["pretrained"]))
    request = _Request(
        os.path.expanduser(data_dir),
        os.path.expanduser(tmp_dir or DEFAULT_TMP_DIR),
        seed,
        overwrite,
        max_cases or None,
        encoding,
        num_concurrent_processes,
        beam_pipeline_options,
        options,
    )
    if task_ids is not None and _has_own_tasks(problem):
        _generate_some_tasks(problem, request, task_ids)
        return
    if task_ids is not None:
        logger.warning(f"{problem.name} has no numbered tasks, so this run makes all of its data.")

    def write() -> None:
        _seed(current_job().seed)
        if problem.multiprocess_generate:
            problem.prepare_to_generate(request.data_dir, request.tmp_dir)
            _run_tasks(problem, request, range(problem.num_generate_tasks))
        else:
            problem.generate_data(request.data_dir, request.tmp_dir, None)

    _ensure_data(problem, request, write)


def manages_data(method: Callable[..., None]) -> Callable[..., None]:
    """Makes a direct call of a `generate_data` method as safe as t2t-datagen."""

    def generate_data(self: Problem, data_dir: Any, tmp_dir: Any = None, task_id: Any = -1) -> None:
        data_dir, tmp_dir = map(os.path.expanduser, (data_dir, tmp_dir or DEFAULT_TMP_DIR))
        job = current_job()
        if job.dataset == _dataset_path(self, data_dir):
            method(self, data_dir, tmp_dir, task_id)
            return
        stored = _as_stored(self)
        request = _Request(data_dir, tmp_dir, job.seed, processes=job.processes)
        _ensure_data(stored, request, lambda: method(stored, data_dir, tmp_dir, task_id))
        self.forget_encoders()

    generate_data.__doc__ = method.__doc__
    return generate_data


def _dataset_path(problem: Problem, data_dir: str) -> str:
    return files.absolute(os.path.join(data_dir, problem.dataset_filename()))


def _as_stored(problem: Problem) -> Problem:
    """The problem without `_rev` and `_copy`, which share its files."""
    if not (problem._was_reversed or problem._was_copy):
        return problem
    stored = copy.copy(problem)
    stored._was_reversed = stored._was_copy = False
    return stored


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)


def _job(problem: Problem, request: _Request, scratch: str) -> Job:
    options = request.beam_options
    return Job(
        seed=request.seed,
        processes=request.processes or available_cores(),
        max_cases=request.max_cases,
        cluster=None if options is None else BeamCluster(options, files.absolute(scratch)),
        # Beside the data, since the system's temporary folder is often small or in memory.
        spill_folder=None if files.is_remote(request.data_dir) else request.data_dir,
        dataset=_dataset_path(problem, request.data_dir),
    )


def _ensure_data(problem: Problem, request: _Request, write: Callable[[], None]) -> None:
    name = problem.dataset_filename()
    changes = data_folder.Journal(request.data_dir, name)
    files.make_folder(request.data_dir)
    with errors.blaming(problem=problem.name):
        # Whole data is recognised without the lock, so that its folder may be read-only.
        if not changes.is_open and _is_up_to_date(problem, request, quiet=True):
            return
        with data_folder.one_writer(request.data_dir, name):
            changes.settle()
            if not _is_up_to_date(problem, request):
                with data_folder.without_readers(problem, request.data_dir):
                    _replace_data(problem, request, write, changes)


def _old_manifest(problem: Problem, request: _Request) -> Manifest | None:
    try:
        return Manifest.read(request.data_dir, problem.dataset_filename())
    except DamagedDataError:
        return None


def _is_up_to_date(problem: Problem, request: _Request, quiet: bool = False) -> bool:
    """False if the data is absent or damaged; an error if it is not what was asked for."""
    if request.overwrite:
        return False
    data_dir = request.data_dir
    try:
        manifest = data_folder.read_manifest(problem, data_dir)
        options = problem.configure(request.options, manifest.options if manifest else {})
        if manifest:
            _check_same_request(problem, request, manifest, options)
            manifest.check_vocabularies(data_dir)
            for label in manifest.splits:
                manifest.checked_shards(data_dir, label, checksums=True)
        elif options or not _is_whole_without_manifest(problem, data_dir):
            return False
    except (DamagedDataError, DamagedShardError) as error:
        if not quiet:
            logger.warning(f"{str(error).rpartition('. ')[0]}. Making the data again.")
        return False
    if manifest and manifest.settings["max_cases"] and not request.max_cases:
        cut = f"--max_cases={manifest.settings['max_cases']}"
        logger.warning(f"The data of {problem.name} was cut by {cut}; --overwrite makes all of it.")
    logger.info(f"The data of {problem.name} is already in {data_dir}; --overwrite makes it again.")
    return True


def _check_same_request(
    problem: Problem, request: _Request, manifest: Manifest, options: Mapping[str, Any]
) -> None:
    heading = f"The data of {problem.name} in {request.data_dir} was made"
    fix = "Run t2t-datagen with --overwrite to make it again, or use another --data_dir."
    then = manifest.settings | manifest.options
    asked = _stated(request.settings) | {name: options.get(name) for name in request.options}
    for name, value in asked.items():
        if then.get(name) != value:
            was = f"without --{name}" if then.get(name) is None else f"with --{name}={then[name]}"
            raise UserError(f"{heading} {was}, and this run asks for {value}. {fix}")
    known = {files.absolute(resolve_source(s, request.folders)) for s in manifest.sources}
    added = [path for path in problem.named_files() if path not in known]
    if changed := added + changed_sources(manifest.sources, request.folders):
        raise UserError(f"{heading} before {', '.join(changed[:3])} changed. {fix}")


def _stated(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value != _DEFAULT_SETTINGS[name]}


def _is_whole_without_manifest(problem: Problem, data_dir: str) -> bool:
    found = {
        label
        for label in data_folder.SPLITS
        if data_folder.shards_without_manifest(problem, data_dir, label)
    }
    unfinished = re.compile(re.escape(problem.dataset_filename()) + "-(unshuffled|.*incomplete)")
    leftovers = any(map(unfinished.match, files.names_in(data_dir)))
    is_whole = bool(found) and found >= problem.required_splits() and not leftovers
    if is_whole:
        try:
            problem.feature_encoders(data_dir)
        except UserError:  # Its vocabulary is missing.
            return False
    return is_whole


def _replace_data(
    problem: Problem, request: _Request, write: Callable[[], None], changes: data_folder.Journal
) -> None:
    old = _old_manifest(problem, request)
    remembered = dict(old.options) if old else {}
    if request.overwrite:
        remembered.pop("pretrained", None)
    options = problem.configure(request.options, remembered)
    for name in problem.idle_options:
        logger.warning(f"--{name} does nothing for {problem.name}; left for the usr_dir.")
    settings = request.settings
    if old and not request.overwrite:  # Mending gives the same data again.
        settings = old.settings | _stated(settings)
    elif old and options and not request.options.keys() & {"train_file", "train_inputs"}:
        settings["encoding"] = request.encoding or old.settings["encoding"]
    job = _job(problem, request, changes.scratch_folder)
    job.seed, job.max_cases = settings["random_seed"], settings["max_cases"]
    job.on_new_vocabulary = changes.note_vocabulary
    files.make_folder(request.tmp_dir)
    logger.info(f"Generating {problem.name} in {request.data_dir}.")
    with (
        changes.replacing(_learned_vocabularies(old, request.data_dir)),
        running(job),
        reading_log.recording(settings["encoding"]) as log,
    ):
        problem.forget_encoders()
        job.watch(problem.named_files())
        write()
        if not changes.is_open:
            raise UserError(f"Files in {request.data_dir} were deleted meanwhile. Run it again.")
        manifest = inventory.take_inventory(
            problem,
            request.folders,
            settings=settings,
            options=options,
            log=log,
            learned=changes.new_vocabularies,
        )
        for source in manifest.sources:
            path = files.absolute(resolve_source(source, request.folders))
            if job.watched.get(path, source["sha256"]) != source["sha256"]:
                raise UserError(f"{path} changed while it was being read. Run t2t-datagen again.")
        manifest.write(request.data_dir, problem.dataset_filename())
    counts = (f"{split['examples']:,} {label}" for label, split in manifest.splits.items())
    logger.info(f"Wrote {', '.join(counts)} examples.")


def _learned_vocabularies(old: Manifest | None, data_dir: str) -> list[str]:
    """The vocabularies that the last run made and nobody has touched. They are made again."""
    return [
        name
        for name, recorded in (old.vocabularies if old else {}).items()
        if recorded["learned"]
        and files.exists(path := os.path.join(data_dir, name))
        and files.sha256_file(path) == recorded["sha256"]
    ]


def _has_own_tasks(problem: Problem) -> bool:
    is_ours = type(problem).generate_data.__module__ == __name__
    return problem.multiprocess_generate or not is_ours


def _run_tasks(problem: Problem, request: _Request, task_ids: Sequence[int]) -> None:
    job = current_job()

    def run(task_id: int) -> tuple[reading_log.ReadingLog, list[Any]]:
        own = dataclasses.replace(job, processes=1, written=[])
        with running(own), reading_log.recording(encoding) as log, errors.blaming(problem.name):
            _seed(job.seed + task_id)
            problem.generate_data(request.data_dir, request.tmp_dir, task_id)
        return log, own.written

    encoding = reading_log.default_encoding()
    processes = 1 if _has_started_tensorflow() or job.cluster else job.processes
    for log, written in jobs.ordered_map(run, task_ids, processes):
        job.written += written
        reading_log.replay(log.to_json())


def _has_started_tensorflow() -> bool:
    """If so, a task that uses it would hang in a forked process."""
    context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
    return bool(getattr(context, "_initialized", False))


def _generate_some_tasks(problem: Problem, request: _Request, task_ids: Sequence[int]) -> None:
    """One machine's share. Others write beside it, so there is no lock and no setting aside."""
    data_dir, name = request.data_dir, problem.dataset_filename()
    count = problem.num_generate_tasks if problem.multiprocess_generate else None
    if request.overwrite:
        raise UserError("--overwrite cannot be used with task ids. Use an empty --data_dir.")
    if count is not None and not set(task_ids) <= set(range(count)):
        raise UserError(f"The task ids of {problem.name} run from 0 to {count - 1}.")
    if Manifest.read(data_dir, name):
        if not _is_up_to_date(problem, request):
            raise UserError(f"Run t2t-datagen without task ids to mend {name} in {data_dir}.")
        return
    problem.configure(request.options, {})
    files.make_folder(data_dir)
    files.make_folder(request.tmp_dir)
    done_folder = os.path.join(data_dir, f".{name}.tasks")
    with (
        errors.blaming(problem=problem.name),
        running(_job(problem, request, done_folder)),
        reading_log.recording(request.encoding) as log,
    ):
        if count is not None:
            with data_folder.one_writer(data_dir, name):
                _seed(request.seed)
                problem.prepare_to_generate(data_dir, request.tmp_dir)
        _run_tasks(problem, request, task_ids)
        if count is None:  # Nobody knows how many there are; as in T2T, the shards decide.
            return
        for task_id in task_ids:
            files.write_bytes(os.path.join(done_folder, str(task_id)), b"")
        left = set(map(str, range(count))) - set(files.names_in(done_folder))
        logger.info(f"{count - len(left)} of the {count} tasks of {problem.name} are done.")
        if not left:
            inventory.take_inventory(
                problem, request.folders, settings=request.settings, options={}, log=log, learned=[]
            ).write(data_dir, name)
            files.remove_folder(done_folder)
