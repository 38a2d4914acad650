"""Works out what to train from what was asked for and what the run folder remembers."""

import dataclasses
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from t2t_lite.runs import foreign, weights
from t2t_lite.runs.description import RunDescription
from t2t_lite.training import fine_tuning
from t2t_lite.training.settings import Settings
from t2t_lite.utils import files, hparams_lib, registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparam import HParams
from t2t_lite.vocab import encoder_store

logger = logging.getLogger(__name__)

_FILE = "training.json"
_FORMAT_VERSION = 1
_NAMES = ("problem", "model", "hparams_set", "data_dir")

_UNCALLED_MEMBERS = (
    "all_metrics_fns",
    "eval_metric_fns",
    "eval_hooks",
    "decode_hooks",
    "input_fn",
    "preprocess",
)

# Hparams that say how to train, not what the weights mean. These may change between starts.
_MAY_CHANGE_PREFIXES = (
    *("learning_rate", "optimizer_", "mixed_precision_", "curriculum_", "eval_", "sampling_"),
    *("batch_", "use_fixed_batch_size", "min_length", "max_length", "length_bucket_step"),
    *("weight_decay", "weight_noise", "grad_noise_scale", "clip_grad_norm", "label_smoothing"),
    *("loss_chunk_size", "recompute_activations", "activation_dtype", "pack_dataset"),
)
_NOT_NEGATIVE = (
    *("min_length", "max_length", "clip_grad_norm", "weight_decay", "weight_noise"),
    *("grad_noise_scale", "optimizer_multistep_accumulate_steps", "loss_chunk_size"),
    *("curriculum_start_length", "curriculum_steps", "optimizer_adam_epsilon"),
)


@dataclasses.dataclass(frozen=True)
class Request:
    """The names that a caller gave. On resuming, any may be left out."""

    problem: str | None = None
    model: str | None = None
    hparams_set: str | None = None
    data_dir: files.PathLike | None = None
    hparams: str | Mapping[str, Any] | None = None


@dataclasses.dataclass(frozen=True)
class Experiment:
    folder: Path
    description: RunDescription
    settings: Settings
    overrides: dict[str, Any]
    problem: Any
    data_dir: str
    encoders: Mapping[str, Any]
    vocabulary_files: Mapping[str, bytes]
    resumes: bool

    def write(self) -> None:
        """The description, training.json, and flags.txt, which `--flagfile` reads."""
        description = self.description
        description.write(self.folder, self.vocabulary_files)
        stored = {"settings": self.settings.to_remember(), "hparams_overrides": self.overrides}
        files.write_json(self.folder / _FILE, {"format_version": _FORMAT_VERSION, **stored})
        flags = {name: getattr(description, name) for name in _NAMES}
        flags |= {"output_dir": self.folder.absolute(), "t2t_usr_dir": description.usr_dir}
        flags["hparams"] = ",".join(f"{name}={_spelled(v)}" for name, v in self.overrides.items())
        flags |= vars(self.settings)
        with files.atomic_write(self.folder / "flags.txt") as stream:
            stream.writelines(f"--{name}={v}\n" for name, v in flags.items() if v is not None)


def _spelled(value: Any) -> str:
    return f"[{','.join(map(str, value))}]" if isinstance(value, list | tuple) else str(value)


def local_folder(output_dir: files.PathLike | None) -> Path:
    if not output_dir:
        raise UserError("--output_dir is required: the folder that holds the run.")
    if files.is_remote(output_dir):
        raise UserError(f"--output_dir must be a local or mounted folder, not {output_dir}.")
    folder = Path(output_dir).expanduser()
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--output_dir must be a folder, and {folder} is a file.")
    return folder


def refuse_t2t_folder(folder: Path) -> None:
    if foreign.is_t2t_folder(folder):
        raise UserError(
            f"{folder} holds checkpoints that t2t_lite did not write, such as Tensor2Tensor's, "
            f"and is left as it is. To train on from them, use a new --output_dir with "
            f"--warm_start_from={folder}."
        )


def folder_state(folder: Path) -> Any:
    """Changes when another trainer has saved in the folder."""
    return weights.list_checkpoints(folder)


def remembered(folder: Path) -> dict[str, Any]:
    """training.json, or its empty form."""
    path = folder / _FILE
    if not path.is_file():
        return {"settings": {}, "hparams_overrides": {}}
    stored = files.read_json(path)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    files.check_format_version(path, version, _FORMAT_VERSION)
    return stored


def find_problem(name: str, earlier: RunDescription | None) -> Any:
    try:
        return registry.problem(name)
    except UserError as error:
        if earlier and earlier.usr_dir and not registry.loaded_usr_dirs:
            raise UserError(f"{error} Add --t2t_usr_dir={earlier.usr_dir}.") from error
        raise


def plan_experiment(folder: Path, request: Request, given: Mapping[str, Any]) -> Experiment:
    """Reads the run folder and the data's description, and writes nothing."""
    refuse_t2t_folder(folder)
    resumes = bool(weights.list_checkpoints(folder))
    # An attempt that saved nothing is forgotten by a command that stands on its own.
    needed = ("problem", "data_dir") if given.get("pretrained") else _NAMES
    starts_over = not resumes and all(getattr(request, name) for name in needed)
    earlier = None
    if RunDescription.exists(folder) and not starts_over:
        earlier = RunDescription.read(folder)
    stored = remembered(folder) if earlier else {"settings": {}, "hparams_overrides": {}}
    settings = Settings.resolve(given, stored["settings"])
    if resumes and settings.pretrained != stored["settings"].get("pretrained"):
        raise UserError(
            f"{folder} did not start from {settings.pretrained}. Use a new --output_dir."
        )
    architecture: dict[str, Any] = {}
    if settings.pretrained and starts_over:
        request, architecture = _fitted_to_pretrained(request, settings)
    elif settings.pretrained and earlier and request.hparams_set == earlier.hparams_set:
        request = dataclasses.replace(request, hparams_set=None)  # The set lacks the architecture.
    names = {name: getattr(request, name) or getattr(earlier, name, None) for name in _NAMES}
    if missing := [f"--{name}" for name, value in names.items() if not value]:
        raise UserError(
            f"{folder} holds no run to resume, and a new run needs {', '.join(missing)}."
        )
    data_dir = files.absolute(str(names["data_dir"]))
    problem = find_problem(str(names["problem"]), earlier)
    hparams, overrides = _hparams(request, earlier, stored["hparams_overrides"], architecture)
    check_hparams(hparams)
    if uncalled := [name for name in _UNCALLED_MEMBERS if hasattr(problem, name)]:
        logger.warning(
            f"The problem's {', '.join(uncalled)}: t2t_lite never calls these TF1 hooks."
        )
    problem.split_files(data_dir, "train")  # Missing data is the first thing to hear of.
    spec = problem.task_spec(data_dir, hparams)
    encoders = problem.get_feature_encoders(data_dir)
    described, vocabulary_files = encoder_store.describe(encoders)
    description = RunDescription(
        str(names["problem"]),
        str(names["model"]),
        str(names["hparams_set"]),
        hparams.freeze(),
        spec,
        described,
        problem.data_identity(data_dir),
        settings.random_seed,
        data_dir,
        registry.loaded_usr_dirs[-1]
        if registry.loaded_usr_dirs
        else getattr(earlier, "usr_dir", None),
    )
    if earlier and resumes:
        _compare(folder, earlier, description)
    kept = {name: value for name, value in stored["settings"].items() if name not in given}
    if kept := {name: value for name, value in kept.items() if getattr(settings, name) == value}:
        logger.info(f"As before: {' '.join(f'--{name}={value}' for name, value in kept.items())}")
    return Experiment(
        folder,
        description,
        settings,
        overrides,
        problem,
        data_dir,
        encoders,
        vocabulary_files,
        resumes,
    )


def _fitted_to_pretrained(request: Request, settings: Settings) -> tuple[Request, dict[str, Any]]:
    if settings.warm_start_from:
        raise UserError("--pretrained and --warm_start_from both give first weights. Keep one.")
    problem, data_dir = (
        registry.problem(str(request.problem)),
        files.absolute(str(request.data_dir)),
    )
    choice = fine_tuning.choose(str(settings.pretrained), problem, data_dir)
    model, hparams_set = request.model or choice.model, request.hparams_set or choice.hparams_set
    return dataclasses.replace(request, model=model, hparams_set=hparams_set), choice.architecture


def _hparams(
    request: Request,
    earlier: RunDescription | None,
    earlier_overrides: Mapping[str, Any],
    architecture: Mapping[str, Any],
) -> tuple[HParams, dict[str, Any]]:
    """The hparams, and all that the user has ever overridden in them."""
    if earlier and not request.hparams_set:
        base = earlier.hparams
    else:
        if earlier is None or request.hparams_set != earlier.hparams_set:
            earlier_overrides = {}
        base = hparams_lib.create_hparams(request.hparams_set or "", earlier_overrides)
        base = HParams(**base.values() | dict(architecture))
    hparams = hparams_lib.create_hparams(base, request.hparams)
    changed = {name: new for name, (_, new) in hparams_lib.differences(base, hparams).items()}
    return hparams, {**earlier_overrides, **changed}


def check_hparams(hparams: HParams) -> None:
    """Refuses values that the trainer cannot honour."""
    values = hparams.values()
    if not isinstance(values["batch_size"], int) or values["batch_size"] < 1:
        raise UserError(f"The hparam batch_size is {values['batch_size']}. It must be 1 or more.")
    for name in _NOT_NEGATIVE:
        if not 0 <= (values[name] or 0) < math.inf:
            raise UserError(f"The hparam {name} is {values[name]}. It must be 0 or more.")
    for name, value in values.items():
        is_decay = name.startswith("optimizer_") and name.endswith(("beta1", "beta2", "momentum"))
        if is_decay and not 0 <= value < 1:
            raise UserError(f"The hparam {name} is {value}. It must be at least 0 and under 1.")
    if values["gpu_automatic_mixed_precision"]:
        raise UserError(
            "gpu_automatic_mixed_precision is not supported. Use activation_dtype=float16."
        )


def _flat(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {name: value}
    return {
        k: v for key in value for k, v in _flat(value[key], f"{name}.{key}".lstrip(".")).items()
    }


def _changes(old: Any, new: Any, name: str = "") -> dict[str, str]:
    """Each leaf that differs between two JSON values, in words."""
    before, after = (_flat(json.loads(json.dumps(value)), name) for value in (old, new))
    return {
        key: f"{key}: {before.get(key)!r} in the run, {after.get(key)!r} now"
        for key in sorted(before.keys() | after.keys())
        if before.get(key) != after.get(key)
    }


def vocabulary_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """How two results of `encoder_store.describe` differ, apart from their files' names."""
    changes = _changes(old, new, "vocabulary")
    return [text[:300] for key, text in changes.items() if not key.endswith(".file")]


def _compare(folder: Path, old: RunDescription, new: RunDescription) -> None:
    hparams = _changes(*(json.loads(each.hparams.to_json()) for each in (old, new)))
    allowed = [n for n in hparams if n.startswith(_MAY_CHANGE_PREFIXES) or n.endswith("dropout")]
    faults = [text for name, text in hparams.items() if name not in allowed]
    for name in ("problem", "model", "seed"):
        faults += _changes(getattr(old, name), getattr(new, name), name).values()
    faults += _changes(old.data_identity, new.data_identity, "data").values()
    faults += vocabulary_changes(old.encoders, new.encoders)
    faults += _changes(old.spec.to_json(), new.spec.to_json()).values()
    if faults:
        more = [f"and {len(faults) - 12} more"] * (len(faults) > 12)
        raise UserError(
            "\n  ".join([f"Cannot resume {folder}, because these differ:", *faults[:12], *more])
            + "\nResume with --output_dir alone, or use a new --output_dir "
            f"(with --warm_start_from={folder} to start from these weights)."
        )
    for name in allowed:
        logger.warning(f"Resuming with another {hparams[name]}.")
