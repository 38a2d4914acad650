import subprocess
import sys
from pathlib import Path

import ale_py
import numpy as np
import pytest
import stored_data
from ale_py import roms

import t2t_lite
from t2t_lite.batching.split import Split, parser_of
from t2t_lite.compat.usr_dir import import_usr_dir
from t2t_lite.data_generators import gym_env
from t2t_lite.data_generators.generation import generate
from t2t_lite.data_generators.gym_env_problem import GymEnvProblem
from t2t_lite.readers import pictures
from t2t_lite.utils import registry
from t2t_lite.utils.hparams_lib import create_hparams

PONG = "gym_pong_deterministic-v4_random"


def play(name, folder, steps, env_options, **arguments):
    options = {
        "env_problem_max_env_steps": steps,
        "env_problem_batch_size": 2,
        "env_options": env_options,
    }
    generate(name, folder, options=options, **arguments)
    return folder


@pytest.mark.parametrize(
    ("name", "game", "settings"),
    [
        (PONG, "pong", {"frameskip": 4, "repeat_action_probability": 0.0}),
        (
            "gym_breakout-v0_random",
            "breakout",
            {"frameskip": (2, 5), "repeat_action_probability": 0.25},
        ),
    ],
)
@pytest.mark.slow
def test_a_fresh_emulator_replays_the_stored_frames(name, game, settings, tmp_path):
    options = (
        "resize_height_factor=1,resize_width_factor=1,max_num_noops=5,rl_env_max_episode_steps=120"
    )
    play(name, tmp_path, 400, options)
    records = [
        stored_data.parsed(r)
        for r in stored_data.records([tmp_path / f"{name}-train-00001-of-00002"])
    ]
    emulator, seed, action = ale_py.AtariEnv(game, **settings), records[0]["seed"][0], None
    for record in records:
        if record["frame_number"] == [0]:
            frame, seed = emulator.reset(seed=seed)[0], None
            for _ in range(record["noops"][0]):
                frame = emulator.step(0)[0]
            reward = 0
        else:
            frame, reward, *_ = emulator.step(action)
        assert (pictures.read(record["image/encoded"][0]) == frame).all()
        assert (record["unclipped_reward"], record["reward"]) == ([reward], [np.sign(reward) + 1])
        [action] = record["action"]
    assert sum(not record["done"][0] for record in records) == 180
    assert sum(record["truncated"][0] for record in records) >= 1 and seed is None


@pytest.mark.slow
def test_any_number_of_processes_writes_the_same_bytes(tmp_path):
    one, three = (play(PONG, tmp_path / str(n), 40, "", num_concurrent_processes=n) for n in (1, 3))
    assert stored_data.file_bytes(one) == stored_data.file_bytes(three)


@pytest.mark.slow
def test_clips_stay_within_episodes_and_each_comes_once(tmp_path):
    play(PONG, tmp_path, 60, "grayscale=true,resize_width_factor=8,rl_env_max_episode_steps=11")
    problem, hparams = registry.problem(PONG), create_hparams("next_frame_basic_deterministic")
    assert problem.task_spec(tmp_path).features["inputs"].shape == (None, 105, 20, 1)
    records, expected = stored_data.examples(tmp_path, f"{PONG}-train"), []
    for end, record in enumerate(records):
        if record["frame_number"][0] >= 4:
            expected.append([each["action"][0] for each in records[end - 4 : end + 1]])

    source = Split(problem.split_files(tmp_path, "train"), parser_of(problem, "eval", hparams), {})
    for size in (3, 7, 100):
        parts = (e.fixed for e, _ in source.windows(size))
        assert [
            row
            for p in parts
            for row in np.hstack([p["input_action"], p["target_action"]]).tolist()
        ] == expected
    clips = problem.dataset("eval", tmp_path, hparams=hparams, dataset_split="train")
    assert [
        np.vstack([c["input_action"], c["target_action"]]).ravel().tolist() for c in clips
    ] == expected


def test_t2ts_shards_end_in_their_epoch(tmp_path):
    play(PONG, tmp_path, 30, "")
    (tmp_path / f"{PONG}.manifest.json").unlink()
    for shard in tmp_path.glob("*-of-*"):
        shard.rename(f"{shard}.0")
    assert len(list(registry.problem(PONG).dataset("train", tmp_path))) == 27


def test_every_game_has_its_six_modes_and_a_rom():
    assert len([name for name in registry.list_problems() if name.startswith("gym_")]) == 360
    assert {"gym_up_n_down_no_frameskip-v4_random", "gym_ms_pacman-v0_random"} <= set(
        registry.list_problems()
    )
    assert set(gym_env.ATARI_GAMES) <= set(roms.get_all_rom_ids())


def test_termination_and_truncation_are_kept_apart(tmp_path):
    @registry.register_problem
    class Falling(GymEnvProblem):
        def __init__(self):
            super().__init__(base_env_name="CartPole-v1", rl_env_max_episode_steps=15)

    records = stored_data.examples(play("falling", tmp_path, 600, ""), "falling-train")
    ends = [
        (r["frame_number"][0], *r["terminated"], *r["truncated"]) for r in records if r["done"][0]
    ]
    assert (15, 0, 1) in ends and any(
        length < 15 and fell and not cut for length, fell, cut in ends
    )
    assert not any(r["terminated"][0] or r["truncated"][0] for r in records if not r["done"][0])


@pytest.mark.slow
def test_the_cartpole_example_learns_its_policy(tmp_path):
    import_usr_dir(Path(__file__).parents[2] / "examples/cartpole")
    play("cartpole_balanced", tmp_path, 2000, "")
    names = {
        "problem": "cartpole_balanced",
        "model": "basic_fc_relu",
        "hparams_set": "basic_fc_small",
    }
    result = t2t_lite.train(tmp_path / "run", **names, data_dir=tmp_path, train_steps=300)
    assert result.metrics["eval"]["examples"] == 200 and result.metrics["eval"]["accuracy"] > 0.75
    assert t2t_lite.load(tmp_path / "run").predict([[0, 0, 0.1, 0.3], [0, 0, -0.1, -0.3]]) == [
        "1",
        "0",
    ]


@pytest.mark.slow
def test_a_gymnasium_atari_id_needs_no_import_of_ale_py():
    code = (
        "from t2t_lite.data_generators.gym_env_problem import GymEnvProblem;"
        "print(GymEnvProblem('ALE/Pong-v5').observation_shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"(210, 160, 3)\n"
