"""Lists what docs/api.md promises, as a program would meet it.

A release records itself by running this file into `tests/fixtures/public_api/VERSION.json`.
"""

import importlib
import inspect
import json

from t2t_lite.utils import registry

DATA = "data_generators."
PROBLEMS = "algorithmic babi_qa cifar facades imdb mnist ptb tiny_shakespeare trec"
PROBLEMS += " translate_ende translate_enfr translate_envi"
SETS = (
    "transformer universal_transformer lstm neural_gpu basic resnet shake_shake pix2pix next_frame"
)
# None stands for all that the module offers.
MODULES = {
    "": "load train evaluate Callback UserError",
    "compat": "install",
    "utils.registry": "register_problem register_model register_hparams register_ranged_hparams "
    "problem model hparams ranged_hparams "
    "list_problems list_models list_hparams list_ranged_hparams",
    "utils.hparam": "HParams",
    "utils.metrics": "Metrics",
    "utils.usr_dir": "import_usr_dir",
    "utils.text_lines": "read_lines",
    "layers.common_hparams": "basic_params1 RangedHParams",
    "layers.modalities": "ModalityType",
    "models.base": "Model",
    "models.image_classifier": "ImageClassifier",
    "inference.insight": "plot_attention plot_ponder",
    "inference.predictor": "Predictor",
    DATA + "tokenizer": "encode decode corpus_token_counts vocab_token_counts",
    DATA + "translate": "TranslateProblem compile_data",
    DATA + "gym_env_problem": "GymEnvProblem",
    DATA + "gym_env": "T2TGymEnv",
    DATA + "dialog": "DialogProblem",
    DATA + "tagging": "TaggingProblem",
    DATA + "generation": "generate",
    **{f"models.{name}": None for name in SETS.split()},
    **{DATA + name: None for name in PROBLEMS.split()},
    **{DATA + name: None for name in ("problem", "text_problems", "text_encoder")},
    **{DATA + name: None for name in ("generator_utils", "image_utils")},
}
COMMANDS = (
    "datagen inspect trainer eval decoder bleu avg_all translate_all exporter serve quickstart"
)


def offered(module):
    def is_offered(name, value):
        is_set = name in registry.hparams_sets or name.startswith("update_hparams")
        is_problem = inspect.isclass(value) and value.__module__ == module.__name__
        return is_set if ".models." in module.__name__ else is_problem and name[0] != "_"

    return getattr(module, "__all__", [n for n, v in vars(module).items() if is_offered(n, v)])


def arguments(value):
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return []
    return [name for name in inspect.signature(value).parameters if name not in ("self", "cls")]


def listing():
    """By name, the arguments that it takes, or the names that it holds."""
    found = {table.kind: list(table) for table in registry.TABLES}
    for path, names in MODULES.items():
        module = importlib.import_module(f"t2t_lite.{path}".rstrip("."))
        for name in names.split() if names else offered(module):
            value = getattr(module, name)
            found[f"{path}.{name}"] = arguments(value)
            # A built-in problem's members are its base class's.
            if inspect.isclass(value) and path.removeprefix(DATA) not in PROBLEMS.split():
                ours = [base for base in value.__mro__ if base.__module__.startswith("t2t_lite")]
                members = {n for base in ours for n in vars(base) if n[0] != "_" or n == "__init__"}
                found[f"{path}.{name}"] = sorted(
                    f"{member}:{argument}"
                    for member in members
                    for argument in ["", *arguments(getattr(value, member))]
                )
    for name in COMMANDS.split():
        found[f"t2t-{name}"] = sorted(
            importlib.import_module(f"t2t_lite.bin.t2t_{name}").COMMAND.flag_values()
        )
    return found


if __name__ == "__main__":
    rows = (f'{json.dumps(name)}: "{" ".join(values)}"' for name, values in listing().items())
    print("{\n" + ",\n".join(rows) + "\n}")
