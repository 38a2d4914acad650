import numpy as np
import pytest

from t2t_lite.runs import weights
from t2t_lite.runs.folder import prune
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.tf_import import tf


def write_steps(folder, steps):
    prefixes = [weights.checkpoint_prefix(folder, step) for step in steps]
    for step, prefix in zip(steps, prefixes, strict=True):
        weights.write_arrays(prefix, {"model/w": np.full(300, step, np.float32)})
    weights.write_checkpoint_index(folder, prefixes)


def test_tensorflow_reads_our_checkpoints(tmp_path):
    write_steps(tmp_path, [9, 10])
    assert tf.train.load_variable(tf.train.latest_checkpoint(tmp_path), "model/w")[0] == 10


def test_a_checkpoint_is_chosen_by_step_name_or_file(tmp_path):
    folder = tmp_path / "run[1]*"
    write_steps(folder, [9, 10, 100])
    assert weights.read_checkpoint(folder).arrays["model/w"][0] == 100
    for choice in (9, "model.ckpt-9", folder / "model.ckpt-9.data-00000-of-00001"):
        assert weights.read_checkpoint(folder, choice).step == 9
    with pytest.raises(UserError, match="model.ckpt-100"):
        weights.read_checkpoint(folder, 11)
    with pytest.raises(UserError, match="no best checkpoint"):
        weights.read_checkpoint(folder, "best")


def test_an_edited_checkpoint_file_is_followed_even_after_a_move(tmp_path):
    write_steps(tmp_path, [1, 2, 3])
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/old/place/model.ckpt-2"\r\n')
    assert weights.read_checkpoint(tmp_path).step == 2


@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
@pytest.mark.parametrize("damage", ["cut", "flip", "empty", "delete"])
def test_a_damaged_newest_checkpoint_gives_way_with_a_warning(tmp_path, caplog, suffix, damage):
    write_steps(tmp_path, [1, 2])
    path = tmp_path / f"model.ckpt-2{suffix}"
    data = path.read_bytes()
    path.unlink()
    changed = {
        "cut": data[:-20],
        "flip": data[:20] + bytes([data[20] ^ 1]) + data[21:],
        "empty": b"",
    }
    if damage in changed:
        path.write_bytes(changed[damage])
    assert weights.read_checkpoint(tmp_path).step == 1
    assert "model.ckpt-2" in caplog.text
    with pytest.raises(UserError):
        weights.read_checkpoint(tmp_path, 2)


@pytest.mark.parametrize("moment", ["list_checkpoints", "read_arrays"])
def test_the_newest_is_read_while_a_trainer_deletes_the_others(
    tmp_path, monkeypatch, caplog, moment
):
    write_steps(tmp_path, [1])
    real = getattr(weights, moment)

    def trainer_saves_first(*arguments):
        monkeypatch.undo()
        write_steps(tmp_path, [2])
        prune(tmp_path, newest=2, keep_recent=1)
        return real(*arguments)

    monkeypatch.setattr(weights, moment, trainer_saves_first)
    assert weights.read_checkpoint(tmp_path).arrays["model/w"][0] == 2
    assert not caplog.text
