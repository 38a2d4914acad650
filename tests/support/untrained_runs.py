"""Run folders with small untrained models, whose outputs are long and depend on their inputs."""

import dataclasses

from t2t_lite.models.base import create_model
from t2t_lite.runs import weights
from t2t_lite.runs.description import RunDescription
from t2t_lite.utils.features import FeatureSpec, ModalityType, TaskSpec
from t2t_lite.utils.hparams_lib import create_hparams
from t2t_lite.vocab import encoder_store, text_encoder

SIZES = "hidden_size=16,num_hidden_layers=1,shared_embedding_and_softmax_weights=false"


def write_run(folder, encoder, names=("inputs", "targets"), model="transformer", more="", **other):
    spec = TaskSpec(dict.fromkeys(names, FeatureSpec(ModalityType.SYMBOL, encoder.vocab_size)))
    hparams = create_hparams(f"{model}_tiny", SIZES + more)
    described, vocabularies = encoder_store.describe(dict.fromkeys(names, encoder))
    description = RunDescription("words", model, f"{model}_tiny", hparams, spec, described)
    dataclasses.replace(description, **other).write(folder, vocabularies)
    for step in (1, 2):
        variables = create_model(model, hparams, spec, seed=step).named_weights()
        arrays = {f"model/{name}": variable.numpy() for name, variable in variables.items()}
        # An untrained model would mostly end at once.
        for name in arrays.keys() & {"model/stacks/decoder/finish/norm/bias"}:
            arrays[name][:] = 1
        arrays["model/head/table"][:2] = -1
        weights.write_arrays(weights.checkpoint_prefix(folder, step), arrays)
    return folder


def words():
    return text_encoder.TokenTextEncoder(None, vocab_list=[*"abcdefgh", "$x^$"], replace_oov="h")
