"""Event files, read back by TensorBoard itself."""

import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from t2t_lite.runs.events import EventWriter


def curve(folder, tag):
    return EventAccumulator(str(folder)).Reload().Scalars(tag)


@pytest.mark.slow
def test_scalars_keep_their_step_and_time_and_need_no_tensorflow(tmp_path):
    script = (
        "import sys; from t2t_lite.runs.events import EventWriter\n"
        "writer = EventWriter(sys.argv[1])\n"
        "writer.write(0, {'bleu': 0}, 1000.0); writer.write(7, {'bleu': 12.5}, 2000.0)\n"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "new"], check=True)
    points = [(p.step, p.value, p.wall_time) for p in curve(tmp_path / "new", "bleu")]
    assert points == [(0, 0.0, 1000.0), (7, 12.5, 2000.0)]


def test_a_resumed_run_replaces_what_came_after_its_checkpoint(tmp_path):
    killed = EventWriter(tmp_path)
    for step in (1, 2, 3, 4):
        killed.write(step, {"loss": step})
    EventWriter(tmp_path, resumed_step=2).write(3, {"loss": 30})
    assert [(p.step, p.value) for p in curve(tmp_path, "loss")] == [(1, 1), (2, 2), (3, 30)]
