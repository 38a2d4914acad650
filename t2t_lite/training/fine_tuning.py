"""--pretrained: the model and hparams that fit a public checkpoint, and its weights."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from t2t_lite.runs import pretrained, weights
from t2t_lite.utils import model_hub
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType, TaskSpec
from t2t_lite.vocab import pretrained_encoder

logger = logging.getLogger(__name__)


class Choice(NamedTuple):
    model: str
    hparams_set: str
    architecture: dict[str, Any]


def choose(source: str, problem: Any, data_dir: str) -> Choice:
    """Also refuses a problem, or data, that the checkpoint does not fit."""
    config = model_hub.read_config(source)
    architecture = pretrained.architecture(config, source)
    problem.split_files(data_dir, "train")
    spec: TaskSpec = problem.task_spec(data_dir)
    decodes, targets = pretrained.is_decoder(config), spec.features["targets"].modality
    if targets not in (
        [ModalityType.SYMBOL] if decodes else [ModalityType.CLASS_LABEL, ModalityType.TAG]
    ):
        does, other = ("writes text", "BERT") if decodes else ("labels texts or words", "GPT-2")
        raise UserError(
            f"{source} {does}, and the targets of {problem.name} have the modality {targets}. "
            f"Choose another problem, or a model like {other}."
        )
    tokenizer = _tokenizer(problem.get_feature_encoders(data_dir))
    if getattr(tokenizer, "content", None) != pretrained_encoder.vocabulary_of(source):
        raise UserError(
            f"The data of {problem.name} in {data_dir} was not made with the tokenizer of "
            f"{source}. Make it in another --data_dir, with t2t-datagen --pretrained={source}."
        )
    answers_inputs = decodes and spec.has_inputs
    architecture["max_length"] = architecture["max_positions"] // (2 if answers_inputs else 1)
    if answers_inputs:
        architecture["prepend_mode"] = "prefix"
    if decodes:
        return Choice("transformer", "finetune_decoder", architecture)
    return Choice("transformer_encoder", "finetune_encoder", architecture)


def load_weights(model: Any, source: str, encoders: Mapping[str, Any]) -> None:
    """Every weight but a new head's must be in the checkpoint."""
    variables = {n: w for n, w in model.named_weights().items() if not n.startswith("head/")}
    table = next(iter(model.embeddings.values())).table
    arrays, unused = pretrained.read_weights(
        source, _tokenizer(encoders).original_ids, table.shape[0]
    )
    unused += [name for name in arrays if name not in variables]
    weights.assign_weights(variables, {n: a for n, a in arrays.items() if n in variables}, source)
    groups = sorted({name.replace("/", ".").rpartition(".")[0] for name in unused})
    shown = ", ".join(groups[:6]) + ", ..." * (len(groups) > 6)
    logger.info(
        f"Loaded {len(variables)} weights from {source}."
        + " The head is new." * (len(variables) < len(model.named_weights()))
        + f" Unused there: {shown}." * bool(groups)
    )


def _tokenizer(encoders: Mapping[str, Any]) -> Any:
    encoder = encoders.get("inputs", encoders.get("targets"))
    return getattr(encoder, "inner", encoder)
