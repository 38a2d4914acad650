import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from model_cases import SPECS, small_model

from t2t_lite.layers import common_hparams
from t2t_lite.models.base import create_model
from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparams_lib import create_hparams

MANUAL = Path(__file__).parents[2] / "docs/models.md"


def test_each_of_t2ts_sets_has_its_values_or_is_listed_as_left_out(shared):
    lines = (shared / "reference/hparams_sets.jsonl").read_text().splitlines()
    recorded = {row["name"]: row["values"] for row in map(json.loads, lines)}
    ours_alone = {*common_hparams.EXTENSIONS, "bottom", "top", "loss", "name", "weights_fn"}
    left_out = MANUAL.read_text().partition("### Sets left out")[2].partition("\n## ")[0]
    patterns = [name.replace("*", ".*") for name in re.findall(r"`([\w*]+)`", left_out)]
    for name, values in recorded.items():
        if name in registry.hparams_sets:
            ours = {k: v for k, v in registry.hparams(name).values().items() if k not in ours_alone}
            assert ours == recorded["basic_1"] | values, name
        else:
            assert any(re.fullmatch(pattern, name) for pattern in patterns), name


def test_the_sets_load_without_tensorflow():
    code = (
        "import sys; from t2t_lite.models.transformer import *; transformer_base();"
        "from t2t_lite.utils import registry; registry.list_hparams(); registry.list_models();"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("case", "overrides", "message"),
    [
        ("transformer", {"scheduled_sampling_prob": 0.5}, "scheduled_sampling_prob"),
        ("transformer", {"ffn_layer": "local_moe"}, "ffn_layer"),
        ("transformer", {"num_heads": 3}, "must divide"),
        ("transformer", {"relu_dropout": 1.0}, "under 1"),
        ("transformer", {"hidden_size": 0}, "from 1"),
        ("transformer", {"pos": "timng"}, "timing"),
        ("transformer", {"initializer": "he"}, "xavier"),
        ("transformer", {"layer_postprocess_sequence": "dz"}, "letters"),
        ("language_model", {"prepend_mode": "prepend_inputs_masked_attention"}, "prepend_mode"),
        ("ut_act", {"act_type": "random"}, "act_type"),
        ("ut_act", {"add_sru": True}, "add_sru"),
        ("ut_act", {"max_position_offset": 9}, "position_start_index"),
        ("language_model", {"max_position_offset": 9}, "pos=timing"),
        ("language_model", {"max_position_stride": 2.0}, "pos=timing"),
        ("transformer", {"max_position_stride": 0.5}, "from 1 to"),
        ("neural_gpu", {"kernel_width": 3}, "kernel_width"),
        ("neural_gpu", {"steps_per_symbol": 0.0}, "above 0"),
    ],
)
def test_an_hparam_that_cannot_be_honoured_is_refused(case, overrides, message):
    with pytest.raises(UserError, match=message):
        small_model(case, overrides)


def test_a_set_of_another_family_is_named(caplog):
    with pytest.raises(UserError, match="universal_transformer_base"):
        create_model("universal_transformer", create_hparams("transformer_test"), SPECS["pairs"])
    with pytest.raises(UserError, match="transformer_base"):
        create_model("transformer", create_hparams("lstm_seq2seq"), SPECS["pairs"])
    create_model("transformer", create_hparams("universal_transformer_tiny"), SPECS["pairs"])
    assert "--model=universal_transformer" in caplog.text
