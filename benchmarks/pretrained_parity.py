"""Compares our ids and outputs for pretrained models with those of the transformers library.

    python benchmarks/pretrained_parity.py --peer=PYTHON [--models=NAME,...]

PYTHON is an interpreter that has torch and transformers. GPT-2's logits are compared, and the
encoders' last states. The exit status is 1 if an id differs, or an output by more than 1e-3.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from t2t_lite.models.base import create_model
from t2t_lite.runs import pretrained
from t2t_lite.training import first_weights
from t2t_lite.utils import model_hub
from t2t_lite.utils.features import EOS_ID, FeatureSpec, ModalityType, TaskSpec
from t2t_lite.utils.hparams_lib import create_hparams
from t2t_lite.utils.tf_import import tf
from t2t_lite.vocab import pretrained_encoder

MODELS = [
    "distilbert/distilgpt2",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-cased",
    "FacebookAI/xlm-roberta-base",
    "FacebookAI/roberta-base",
]
TEXTS = [
    "Hello! She said \"it's 3.14\", didn't she?",
    "Zwei Männer stehen am Herd; 東京は晴れ 😀 #tag @user",
    "  Spaces,\ttabs and an_underscore ",
]
TOLERANCE = 1e-3
PEER = """
import json, sys, torch, transformers
name, texts, path = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
writes = transformers.AutoConfig.from_pretrained(name).model_type == "gpt2"
kind = transformers.AutoModelForCausalLM if writes else transformers.AutoModel
model = kind.from_pretrained(name)
arrays = {}
for number, text in enumerate(json.loads(texts)):
    ids = arrays[f"ids{number}"] = tokenizer(text)["input_ids"]
    with torch.no_grad():
        read = [tokenizer.eos_token_id, *ids[:-1]] if writes else ids
        arrays[f"output{number}"] = model.eval()(torch.tensor([read]))[0][0].numpy()
import numpy
numpy.savez(path, **arrays)
"""


def our_results(name: str, scratch: Path) -> list[tuple[list[int], np.ndarray]]:
    (scratch / "vocabulary").write_bytes(pretrained_encoder.vocabulary_of(name))
    encoder = pretrained_encoder.PretrainedEncoder(scratch / "vocabulary")
    config, symbols = (
        model_hub.read_config(name),
        FeatureSpec(ModalityType.SYMBOL, encoder.vocab_size),
    )
    hparams = create_hparams("finetune_encoder", pretrained.architecture(config, name))
    if writes := pretrained.is_decoder(config):
        model = create_model("transformer", hparams, TaskSpec({"targets": symbols}))
    else:
        spec = TaskSpec({"inputs": symbols, "targets": FeatureSpec(ModalityType.TAG, 3)})
        model = create_model("transformer_encoder", hparams, spec)
    first_weights.load_pretrained(model, name, {"inputs": encoder})
    results = []
    for text in TEXTS:
        ids = encoder.encode(text) + [EOS_ID] * (not writes)
        if writes:
            columns = np.argsort(encoder.original_ids)[: config["vocab_size"]]
            output = model.logits({"targets": tf.constant([ids])}).numpy()[0][:, columns]
        else:
            output = model.body(model.embed_inputs({"inputs": tf.constant([ids])}))[0].numpy()[0]
        results.append(([encoder.original_ids[id_] for id_ in ids], output))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--peer", required=True)
    parser.add_argument("--models", default=",".join(MODELS))
    options = parser.parse_args()
    passed = True
    for name in options.models.split(","):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "peer.npz"
            command = [options.peer, "-c", PEER, name, json.dumps(TEXTS), path]
            if (peer := subprocess.run(command, capture_output=True, text=True)).returncode:
                sys.exit(peer.stderr[-2000:])
            theirs, ours = dict(np.load(path)), list(enumerate(our_results(name, Path(scratch))))
        same_ids = all(ids == theirs[f"ids{n}"].tolist() for n, (ids, _) in ours)
        gap = np.inf
        if same_ids:
            gap = max(np.abs(output - theirs[f"output{n}"]).max() for n, (_, output) in ours)
        print(f"{name}: ids {'equal' if same_ids else 'DIFFER'}, largest gap {gap:.1e}", flush=True)
        passed &= bool(gap <= TOLERANCE)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
