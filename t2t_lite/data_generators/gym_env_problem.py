"""`GymEnvProblem`: episodes of any gymnasium environment, played by a policy."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from t2t_lite.data_generators import data_folder, example_parsing, image_utils
from t2t_lite.data_generators.generation import manages_data
from t2t_lite.data_generators.problem import Problem, SpaceID
from t2t_lite.readers import pictures
from t2t_lite.records import shards, writing
from t2t_lite.utils import console, errors, jobs
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.hparam import HParams
from t2t_lite.utils.jobs import current_job
from t2t_lite.vocab.text_encoder import ClassLabelEncoder

logger = logging.getLogger(__name__)

_STEPS, _BATCH_SIZE, _OPTIONS = "env_problem_max_env_steps", "env_problem_batch_size", "env_options"
_DEV_SHARE = 10
_COUNTERS = ("action", "reward", "done", "frame_number")


class GymEnvProblem(Problem):
    """Set `base_env_name` or override `make_env`; override `policy` for other than random play.

    If the observations are pictures, a model learns the next frame and reward from the last few.
    Otherwise it learns the policy's action from the observation.
    """

    base_env_name: Any = None
    reward_range: Any = (-1, 1)
    total_steps: Any = 20_000
    batch_size: Any = 4
    """How many environments play, each into shards of its own."""
    grayscale: Any = False
    resize_height_factor: Any = 1
    resize_width_factor: Any = 1
    max_num_noops: Any = 0
    sticky_actions: Any = False
    maxskip_envs: Any = False
    rl_env_max_episode_steps: Any = -1
    """-1 keeps the environment's own limit."""

    OPTION_NAMES = (
        *("grayscale", "resize_height_factor", "resize_width_factor", "max_num_noops"),
        *("sticky_actions", "maxskip_envs", "rl_env_max_episode_steps"),
    )
    env_wrapper_fn: Callable[[Any], Any] | None = None
    required_splits = {"train", "dev"}
    _is_configured = False

    def __init__(
        self,
        base_env_name: str | None = None,
        batch_size: int | None = None,
        *,
        was_reversed: bool = False,
        was_copy: bool = False,
        **options: Any,
    ) -> None:
        """`options` set the class's attributes, as T2T's constructors do."""
        super().__init__(was_reversed, was_copy)
        options |= {"base_env_name": base_env_name, "batch_size": batch_size}
        for name, value in options.items():
            if not hasattr(type(self), name):
                raise UserError(f"{type(self).__name__} has no option {name!r}.")
            if value is not None:
                setattr(self, name, value)

    def make_env(self) -> Any:
        """A new environment, with the options applied."""
        import ale_py  # Importing it registers the Atari ids, such as ALE/Pong-v5.
        import gymnasium

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        limit = self.rl_env_max_episode_steps or -1
        try:
            env = gymnasium.make(self.base_env_name, max_episode_steps=limit if limit > 0 else None)
        except (gymnasium.error.Error, AssertionError, TypeError) as error:
            raise UserError(f"{self.name}: cannot make {self.base_env_name!r}: {error}") from error
        if self.sticky_actions:
            env = gymnasium.wrappers.StickyAction(env, 0.25)
        return self._wrapped(env)

    def _wrapped(self, env: Any) -> Any:
        import gymnasium

        if self.maxskip_envs:
            env = gymnasium.wrappers.MaxAndSkipObservation(env, 4)
        return self.env_wrapper_fn(env) if self.env_wrapper_fn else env

    def policy(self, observation: Any, env: Any, rng: np.random.Generator) -> Any:
        """The action to take. For repeatable data, draw only from `rng` and `env.action_space`."""
        return env.action_space.sample()

    def reward_id(self, reward: float) -> int:
        low, high = self.reward_range
        return round(min(max(float(reward), low), high) - low)

    def frame_of(self, observation: np.ndarray) -> np.ndarray:
        """A picture as it is stored: shrunk by averaging, and perhaps grey."""
        frame = pictures.shrunk(observation, self.resize_height_factor, self.resize_width_factor)
        return pictures.read(frame, channels=1) if self.grayscale else frame

    def observation_fields(self, observation: Any) -> dict[str, list[Any]]:
        if self.has_frames:
            return image_utils.image_fields(self.frame_of(observation))
        import gymnasium

        flat = gymnasium.spaces.flatten(self._spaces[0], observation)
        return {"observation": np.asarray(flat, np.float32).tolist()}

    @functools.cached_property
    def _spaces(self) -> tuple[Any, Any]:
        with self.make_env() as env:
            return env.observation_space, env.action_space

    @functools.cached_property
    def has_frames(self) -> bool:
        space = self._spaces[0]
        return space.dtype == np.uint8 and len(space.shape) == 3 and space.shape[2] in (1, 3)

    @property
    def observation_shape(self) -> tuple[int, ...]:
        import gymnasium

        space = self._spaces[0]
        if self.has_frames:
            return self.frame_of(np.zeros(space.shape, np.uint8)).shape
        return (gymnasium.spaces.flatdim(space),)

    @property
    def num_actions(self) -> int | None:
        """None if actions are not a choice among several."""
        return int(self._spaces[1].n) if self._spaces[1].shape == () else None

    @property
    def num_rewards(self) -> int:
        return self.reward_id(self.reward_range[1]) + 1

    def configure(
        self, options: Mapping[str, Any], remembered: Mapping[str, Any]
    ) -> dict[str, Any]:
        if others := sorted(options.keys() - {_STEPS, _BATCH_SIZE, _OPTIONS}):
            raise UserError(f"The problem {self.name} does not take --{others[0]}.")
        chosen = {**remembered, **options}
        self.total_steps = chosen.get(_STEPS, self.total_steps)
        self.batch_size = chosen.get(_BATCH_SIZE, self.batch_size)
        current = HParams(**{name: getattr(self, name) for name in self.OPTION_NAMES})
        for name, value in current.parse(chosen.get(_OPTIONS, "")).values().items():
            if value != getattr(self, name):
                setattr(self, name, value)
        if min(self.resize_height_factor, self.resize_width_factor) < 1 or self.max_num_noops < 0:
            raise UserError("A resize factor must be 1 or more, and max_num_noops 0 or more.")
        if not np.isfinite(self.reward_range).all():
            raise UserError(f"{self.name}: reward_range must be finite, as rewards become classes.")
        self._is_configured = True
        return chosen

    @manages_data
    def generate_data(self, data_dir: Any, tmp_dir: Any, task_id: Any = -1) -> None:
        job, total, count = current_job(), self.total_steps, self.batch_size
        if job.cluster:
            raise UserError(f"{self.name} does not run on Beam. Drop --beam_pipeline_options.")
        if total < 2 * count:
            raise UserError(f"--{_STEPS} is a total, and must be at least twice --{_BATCH_SIZE}.")
        logger.info(f"Playing {total:,} steps of {self._spaces[1]} in {count} environments.")
        dev_steps = max(count, total // _DEV_SHARE)
        tasks = []
        for number, split, steps in ((0, "train", total - dev_steps), (1, "eval", dev_steps)):
            steps = min(steps, job.max_cases or steps)
            for index, path in enumerate(self.data_filepaths(split, data_dir, count, True)):
                seed = np.random.SeedSequence([job.seed % 2**64, number, index]).generate_state(1)
                tasks.append((path, int(seed[0] >> 1), (steps + count - 1 - index) // count))
        with console.progress("Shards", len(tasks)) as update:
            for written in jobs.ordered_map(self._write_shard, tasks, job.processes):
                job.written.append(written)
                update(len(job.written))

    def _write_shard(self, task: tuple[str, int, int]) -> shards.Written:
        path, seed, steps = task
        with errors.blaming(self.name, shards.split_label(path)):
            return writing.write_in_order(_play(self, seed, steps), path)

    def feature_encoders(self, data_dir: Any) -> dict[str, Any]:
        if data_dir and not self._is_configured:
            manifest = data_folder.read_manifest(self, data_dir)
            self.configure({}, manifest.options if manifest else {})
        if self.has_frames or not self.num_actions:
            return {}
        return {"targets": ClassLabelEncoder([str(action) for action in range(self.num_actions)])}

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        actions = ModalityType.SYMBOL_WEIGHTS_ALL if self.num_actions else ModalityType.REAL
        if not self.has_frames:
            targets = ModalityType.CLASS_LABEL if self.num_actions else ModalityType.REAL
            defaults.modality = {"inputs": ModalityType.REAL, "targets": targets}
            defaults.vocab_size["targets"] = self.num_actions or int(np.prod(self._spaces[1].shape))
            return
        for part in ("input", "target"):
            names = f"{part}s", f"{part}_action", f"{part}_reward"
            kinds = ModalityType.VIDEO, actions, ModalityType.SYMBOL_WEIGHTS_ALL
            defaults.modality.update(zip(names, kinds, strict=True))
            sizes = 256, self.num_actions, self.num_rewards
            defaults.vocab_size.update(zip(names, sizes, strict=True))
        defaults.input_space_id = defaults.target_space_id = SpaceID.IMAGE

    def _found_shapes(self, data_dir: Any, hparams: Any) -> dict[str, tuple[Any, ...]]:
        if self.has_frames:
            return dict.fromkeys(("inputs", "targets"), (None, *self.observation_shape))
        return {"inputs": self.observation_shape}

    def example_reading_spec(self) -> tuple[dict[str, Any], Any]:
        fields = {name: example_parsing.fixed_length(1, "int64") for name in _COUNTERS}
        if not self.num_actions:
            space = self._spaces[1]
            kind = "float32" if space.dtype.kind == "f" else "int64"
            fields["action"] = example_parsing.fixed_length(int(np.prod(space.shape)), kind)
        decoders: dict[str, Any] = {name: example_parsing.StoredTensor(name) for name in fields}
        shape = self.observation_shape
        if not self.has_frames:
            return fields | {"observation": example_parsing.fixed_length(shape[0], "float32")}, None
        decoders["frame"] = example_parsing.StoredImage(shape=shape, channels=shape[2])
        return fields | example_parsing.byte_strings(["image/encoded"]), decoders

    def preprocess_example(self, example: dict[str, Any], mode: str, hparams: Any) -> Any:
        if self.has_frames:
            return example
        pair = {"inputs": example["observation"], "targets": example["action"]}
        # No action was taken at an episode's last frame.
        return example_parsing.tensorflow().data.Dataset.from_tensors(pair).skip(example["done"][0])

    def clip_lengths(self, hparams: Any) -> tuple[int, int] | None:
        names = ("video_num_input_frames", "video_num_target_frames")
        return (hparams.get(names[0], 1), hparams.get(names[1], 1)) if self.has_frames else None


def _play(problem: GymEnvProblem, seed: int, steps: int) -> Iterator[dict[str, Any]]:
    """`steps` actions, over as many episodes as they take.

    A frame holds the action taken at it and the reward that led to it, so an episode has one more
    frame than actions. The environment is seeded once, at its first reset.
    """
    rng = np.random.default_rng(seed)
    with problem.make_env() as env:
        env.action_space.seed(seed)
        no_action = np.zeros(env.action_space.shape or 1, env.action_space.dtype)
        reset_seed: int | None = seed
        while steps:
            observation, noops = _start(env, reset_seed, problem.max_num_noops, rng)
            reset_seed, number, reward, terminated, truncated = None, 0, 0.0, False, False
            while True:
                truncated = bool(truncated or not (steps or terminated))
                done = bool(terminated or truncated)
                action = no_action if done else problem.policy(observation, env, rng)
                yield {
                    **problem.observation_fields(observation),
                    "action": np.ravel(action).tolist(),
                    "reward": [problem.reward_id(reward)],
                    "unclipped_reward": [float(reward)],
                    "frame_number": [number],
                    "done": [int(done)],
                    "terminated": [int(terminated)],
                    "truncated": [int(truncated)],
                    "epoch": [0],
                    "seed": [seed],
                    "noops": [noops],
                }
                if done:
                    break
                observation, reward, terminated, truncated, _ = env.step(action)
                steps, number = steps - 1, number + 1


def _start(
    env: Any, seed: int | None, most_noops: int, rng: np.random.Generator
) -> tuple[Any, int]:
    observation, _ = env.reset(seed=seed)
    noops = int(rng.integers(1, most_noops + 1)) if most_noops else 0
    for _ in range(noops):
        observation, _, terminated, truncated, _ = env.step(0)
        if terminated or truncated:
            observation, _ = env.reset()
    return observation, noops
