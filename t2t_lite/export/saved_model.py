"""A SavedModel with T2T's signature: serialized Examples in, ids and scores out."""

from pathlib import Path
from typing import Any

import numpy as np

from t2t_lite.inference.generation import generate
from t2t_lite.inference.loading import LoadedRun
from t2t_lite.inference.options import DecodeOptions
from t2t_lite.records.example import serialize_examples
from t2t_lite.runs import exports as export_folder
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.tf_import import tf

_KEY = "batch_prediction_key"


def write(run: LoadedRun, target: Path, options: dict[str, Any]) -> None:
    """`options` are decoding options; they are fixed in the graph."""
    if run.model.spec.features[_source_name(run.model)].modality != ModalityType.SYMBOL:
        raise UserError(
            "T2T's signature takes ids, and this model reads pictures. "
            "Use t2t_lite.load in your program instead."
        )
    predictor = run.predictor()
    settings = predictor.decode_options(**options)
    if settings.samples:
        raise UserError(
            "An export cannot sample, as it could not be checked against the model. "
            "Leave out temperature, top_k and top_p, and set sampling_method=argmax."
        )
    module = tf.Module()
    module.weights = [variable.value for variable in run.model.variables]
    serve = tf.function(lambda records: _serve(run.model, settings, records), autograph=False)
    signature = serve.get_concrete_function(tf.TensorSpec([None], tf.string, name="input"))
    with export_folder.staged(target) as scratch:
        tf.saved_model.save(module, str(scratch), {"serving_default": signature})
        facts = {"format": "saved_model", "decode_options": vars(settings)}
        export_folder.describe(run, scratch / "assets.extra", **facts)
        _check(scratch, predictor, options)


def _source_name(model: Any) -> str:
    return "inputs" if model.spec.has_inputs else "targets"


def _serve(model: Any, options: DecodeOptions, records: tf.Tensor) -> dict[str, tf.Tensor]:
    name = _source_name(model)
    fields = {
        name: tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
        _KEY: tf.io.FixedLenFeature([1], tf.int64, default_value=[0]),
    }
    parsed = tf.io.parse_example(records, fields)
    ids = tf.cast(parsed[name], tf.int32)
    if model.spec.has_inputs and model.hparams.max_input_seq_length > 0:
        ids = ids[:, : model.hparams.max_input_seq_length]
    found = generate(model, ids, options)
    beams = 0 if options.n_best == 1 else slice(None)
    return {
        "outputs": found.ids[:, beams],
        "scores": found.scores[:, beams],
        _KEY: tf.cast(parsed[_KEY], tf.int32),
    }


def _check(folder: Path, predictor: Any, options: dict[str, Any]) -> None:
    model = predictor.model
    name = _source_name(model)
    limit = model.hparams.max_input_seq_length if model.spec.has_inputs else 0
    sources = [ids[: limit or None] for ids in export_folder.made_up_ids(model.spec, name)]
    loaded = tf.saved_model.load(str(folder))
    records = tf.constant(serialize_examples({name: ids} for ids in sources))
    outputs = loaded.signatures["serving_default"](input=records)["outputs"].numpy()
    best = outputs if outputs.ndim == 2 else outputs[:, 0]
    for row, expected in zip(best, predictor.predict_ids(sources, **options), strict=True):
        if np.trim_zeros(row.tolist(), "b") != np.trim_zeros(expected, "b"):
            raise export_folder.mismatch("SavedModel", "outputs")
