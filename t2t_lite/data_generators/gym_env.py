"""Atari games played at random, under T2T's names: `gym_pong_deterministic-v4_random`."""

import functools
import itertools
import re
from typing import Any

from t2t_lite.data_generators.gym_env_problem import GymEnvProblem
from t2t_lite.utils import registry
from t2t_lite.utils.registry import snake_case

_GAMES = """
    air_raid alien amidar assault asterix asteroids atlantis bank_heist battle_zone beam_rider
    berzerk bowling boxing breakout carnival centipede chopper_command crazy_climber demon_attack
    double_dunk elevator_action enduro fishing_derby freeway frostbite gopher gravitar hero
    ice_hockey jamesbond journey_escape kangaroo krull kung_fu_master montezuma_revenge ms_pacman
    name_this_game phoenix pitfall pong pooyan private_eye qbert riverraid road_runner robotank
    seaquest skiing solaris space_invaders star_gunner tennis time_pilot tutankham up_n_down venture
    video_pinball wizard_of_wor yars_revenge zaxxon
"""
ATARI_GAMES = _GAMES.split()

# Frames for each step, the chance that the last action sticks, and the most steps in an episode.
_MODES: dict[str, tuple[Any, float, int]] = {
    "Deterministic-v0": (4, 0.25, 100_000),
    "Deterministic-v4": (4, 0.0, 100_000),
    "NoFrameskip-v0": (1, 0.25, 400_000),
    "NoFrameskip-v4": (1, 0.0, 400_000),
    "-v0": ((2, 5), 0.25, 10_000),
    "-v4": ((2, 5), 0.0, 100_000),
}
ATARI_GAME_MODES = list(_MODES)
_ATARI_ID = re.compile(rf"(\w+?)({'|'.join(_MODES)})")


class T2TGymEnv(GymEnvProblem):
    """`base_env_name` may also be one of gym's old Atari ids, such as PongDeterministic-v4."""

    resize_height_factor = resize_width_factor = 2

    def make_env(self) -> Any:
        import ale_py
        import gymnasium

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        match = _ATARI_ID.fullmatch(str(self.base_env_name))
        if not match or (game := snake_case(match[1])) not in ATARI_GAMES:
            return super().make_env()
        skip, stickiness, limit = _MODES[match[2]]
        env = ale_py.AtariEnv(
            game,
            # Every fourth frame would miss this game's blinking lasers.
            frameskip=3 if skip == 4 and game == "space_invaders" else skip,
            repeat_action_probability=0.25 if self.sticky_actions else stickiness,
        )
        asked = self.rl_env_max_episode_steps or -1
        return gymnasium.wrappers.TimeLimit(self._wrapped(env), asked if asked > 0 else limit)


@functools.cache
def _problem_class(name: str, env_id: str) -> type:
    return type(f"Gym{env_id}Random", (T2TGymEnv,), {"name": name, "base_env_name": env_id})


def _register(env_id: str) -> None:
    name = snake_case(f"Gym{env_id}Random")
    loader = functools.partial(_problem_class, name, env_id)
    registry.problems.add_lazy(name, loader, "An Atari game, played at random.")


for _game, _mode in itertools.product(ATARI_GAMES, _MODES):
    _register(_game.title().replace("_", "") + _mode)
