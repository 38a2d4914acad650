"""Options beyond the reference models, on random weights that T2T ran: see `recorded/`."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from t2t_lite.inference.loading import open_run
from t2t_lite.runs import weights
from t2t_lite.utils.tf_import import tf

RECORDED = json.loads(
    gzip.decompress((Path(__file__).parent / "recorded/t2t_variants.json.gz").read_bytes())
)


@pytest.mark.parametrize("name", RECORDED)
def test_logits_equal_t2ts(name, tmp_path):
    case = RECORDED[name]
    (tmp_path / "hparams.json").write_text(json.dumps(case["hparams"]))
    arrays = {name: np.float32(values) for name, values in case["weights"].items()}
    weights.write_arrays(tmp_path / "model.ckpt-0", arrays)
    model = open_run(tmp_path, problem=case["problem"]).model
    logits = model.logits({side: tf.constant([case[side]]) for side in ("inputs", "targets")})
    np.testing.assert_allclose(logits[0], case["logits"], atol=1e-4)
