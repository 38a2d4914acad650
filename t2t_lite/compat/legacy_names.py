"""What T2T's modules hold and ours do not, or hold in another form."""

import functools
import os
import random
import sys
from types import ModuleType
from typing import Any

from t2t_lite.compat import shared_flags, tf1_models, tf1_names
from t2t_lite.utils import files, hparams_lib, registry
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.registry import snake_case


def additions(module: str, ours: ModuleType | None) -> dict[str, Any]:
    """`module` is the name after `tensor2tensor.`."""
    if ours and hasattr(ours, "COMMAND"):
        shared_flags.declare(ours.COMMAND)
        return {
            "main": functools.partial(_main, ours),
            "FLAGS": shared_flags.FLAGS,
            "flags": tf1_names.tensorflow.flags,
        }
    return _ADDITIONS.get(module, {})


def _main(command: ModuleType, argv: Any = None) -> None:
    """As in T2T, the flags are those of `sys.argv` and those assigned to FLAGS."""
    given = sys.argv[1:]
    more = [word for word in (argv or [])[1:] if word not in given]
    command.main([sys.argv[0], *given, *more, *shared_flags.assigned(command.COMMAND)])


def create_hparams(
    hparams_set: str | HParams,
    hparams_overrides_str: str = "",
    data_dir: str | None = None,
    problem_name: Any = None,
    hparams_path: str | None = None,
) -> HParams:
    hparams = hparams_lib.create_hparams(hparams_set)
    if hparams_path and os.path.exists(hparams_path):
        hparams = HParams(**hparams.values() | files.read_json(hparams_path))
    hparams.parse(hparams_overrides_str or "")
    if data_dir:
        hparams.data_dir = data_dir
    if problem_name:
        add_problem_hparams(hparams, problem_name)
    return hparams


def add_problem_hparams(hparams: HParams, problem_name_or_instance: Any) -> None:
    problem = problem_name_or_instance
    problem = registry.problem(problem) if isinstance(problem, str) else problem
    hparams.problem_hparams = problem.get_hparams(hparams)
    hparams.problem = problem


def set_random_seed(seed: int | None) -> None:
    import numpy as np

    random.seed(seed)
    np.random.seed(seed)
    if "tensorflow" in sys.modules:
        sys.modules["tensorflow"].random.set_seed(seed)


_HPARAMS = {
    "create_hparams": create_hparams,
    "add_problem_hparams": add_problem_hparams,
    "copy_hparams": HParams.copy,
}
_ADDITIONS: dict[str, dict[str, Any]] = {
    "problems": {"problem": registry.problem, "available": registry.list_problems},
    "utils.contrib": {
        "slim": lambda: tf1_names.tensorflow.contrib.slim,
        "training": lambda: tf1_names.tensorflow.contrib.training,
    },
    "utils.hparams_lib": _HPARAMS,
    "utils.trainer_lib": {**_HPARAMS, "set_random_seed": set_random_seed},
    "utils.registry": {
        "register_model": tf1_models.register_model,
        "register_base_problem": registry.register_problem,
        "register_env_problem": registry.register_problem,
        "base_problem": registry.problems.__getitem__,
        "env_problem": registry.problem,
        "list_base_problems": registry.list_problems,
        "default_name": lambda class_or_fn: snake_case(class_or_fn.__name__),
    },
}
