"""--warm_start_from: the first weights of a run, taken by name from another run."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from t2t_lite.inference.loading import open_run
from t2t_lite.runs import weights
from t2t_lite.runs.description import RunDescription
from t2t_lite.training.checkpoints import model_arrays
from t2t_lite.training.experiment import Experiment, vocabulary_changes
from t2t_lite.utils.errors import UserError

logger = logging.getLogger(__name__)


def warm_start(model: Any, experiment: Experiment) -> None:
    """Copies each weight whose (renamed) name and shape match, and reports on all of them."""
    settings = experiment.settings
    path = Path(settings.warm_start_from or "")
    source, arrays = _read(path, experiment.data_dir)
    old_names = _renamed(list(arrays), settings.warm_start_map)
    variables = model.named_weights()
    shared = {name: old_names[name] for name in variables if name in old_names}
    loaded = [n for n, old in shared.items() if arrays[old].shape == tuple(variables[n].shape)]
    groups = {
        "Loaded": loaded,
        "Skipped, as their shapes differ": [name for name in shared if name not in loaded],
        "Skipped, as the source lacks them": [name for name in variables if name not in shared],
        "Unused in the source": [old for new, old in old_names.items() if new not in variables],
    }
    every_name = [*variables, *arrays]
    report = "".join(
        f"\n  {title} ({len(names)}): {', '.join(_abridged(names, every_name))}"
        for title, names in groups.items()
        if names
    )
    if not loaded:
        raise UserError(
            f"No weight of {path} matches this model in name and shape.{report}\n"
            "Use the same model and sizes, or rename with --warm_start_map=OLD_PREFIX=NEW_PREFIX."
        )
    _check_vocabularies(model, shared, source, experiment.description, path)
    if settings.warm_start_exact and not len(loaded) == len(variables) == len(old_names):
        raise UserError(f"--warm_start_exact, but {path} does not match this model.{report}")
    for name in loaded:
        variables[name].assign(arrays[shared[name]])
    logger.info(f"Warm start from {path}: {len(loaded)} of {len(variables)} weights.{report}")


def _read(path: Path, data_dir: str) -> tuple[RunDescription, weights.Arrays]:
    folder, choice = (path, None) if path.is_dir() else (path.parent, path.name)
    if not folder.is_dir() or not weights.list_checkpoints(folder):
        raise UserError(f"--warm_start_from: there is no checkpoint at {path}.")
    if RunDescription.exists(folder):
        # Read without building its model, which may be a plug-in that is not loaded.
        found = weights.read_checkpoint(
            folder, choice, lambda n: n.startswith(weights.MODEL_PREFIX)
        )
        return RunDescription.read(folder), model_arrays(found.arrays)
    run = open_run(folder, checkpoint=choice, data_dir=data_dir)
    return run.description, {name: w.numpy() for name, w in run.network.named_weights().items()}


def _is_under(name: str, prefix: str) -> bool:
    return name == prefix or name.startswith(prefix + "/")


def _renamed(names: list[str], rules: str) -> dict[str, str]:
    """Each new name with its old one. The first rule that fits a name applies."""
    moved: dict[str, str] = {}
    left = list(names)
    for rule in filter(None, map(str.strip, rules.split(","))):
        old, equals, new = (part.strip("/ ") for part in rule.partition("="))
        if not (equals and any(_is_under(name, old) for name in names)):
            raise UserError(
                f"--warm_start_map: {rule!r} must be OLD_PREFIX=NEW_PREFIX or OLD_PREFIX=, and the "
                f"source's names start with: {', '.join(_abridged(names, names, depth=2))}."
            )
        moved |= {new + name[len(old) :]: name for name in left if new and _is_under(name, old)}
        left = [name for name in left if not _is_under(name, old)]
    return {name: name for name in left} | moved


def _abridged(names: list[str], every_name: list[str], depth: int = 1) -> list[str]:
    """`names`, with `PREFIX/*` for each group of two or more that is there in full."""
    chosen = set(names)
    partial: set[str] = set()
    for other in set(every_name) - chosen:
        parts = other.split("/")
        partial.update("/".join(parts[:end]) for end in range(1, len(parts)))
    groups: dict[str, list[str]] = {}
    for name in names:
        parts = name.split("/")
        prefixes = ("/".join(parts[:end]) for end in range(depth, len(parts)))
        groups.setdefault(next((p for p in prefixes if p not in partial), name), []).append(name)
    return [group[0] if len(group) == 1 else f"{prefix}/*" for prefix, group in groups.items()]


def _check_vocabularies(
    model: Any, shared: Mapping[str, str], source: RunDescription, ours: RunDescription, path: Path
) -> None:
    names = {id(weight): name for name, weight in model.named_weights().items()}
    ends = model.vocabulary_layers()
    bound = {(feature, names[id(weight)]) for feature, layer in ends for weight in layer.weights}
    faults, skips = set(), set()
    for feature, name in bound:
        if old := shared.get(name):
            moved_from = "inputs" if old.startswith("embeddings/inputs/") else "targets"
            theirs = feature if old == name and feature in source.encoders else moved_from
            pair = {feature: source.encoders.get(theirs)}, {feature: ours.encoders.get(feature)}
            if changes := vocabulary_changes(*pair):
                faults.update(changes)
                skips.add(f"{old}=")
    if faults:
        raise UserError(
            "\n  ".join([f"{path} was trained with another vocabulary:", *sorted(faults)])
            + "\nIts ids mean other things. Generate the data with its vocabulary, or leave those "
            f"weights out with --warm_start_map={','.join(sorted(skips))}"
        )
