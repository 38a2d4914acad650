"""T2T's flags: those that our commands only tolerate, and absl's global FLAGS.

Old plug-ins and scripts define, read and assign flags in FLAGS.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from absl import flags as absl_flags

from t2t_lite.utils.errors import UserError

_CLUSTER = "Training is synchronous: describe the machines in TF_CONFIG, as docs/training.md shows."
_CLOUD = "There is no Cloud ML Engine launcher. Run the command on the machine itself."

REFUSED: dict[str, tuple[Any, str]] = {
    "cloud_mlengine": (False, _CLOUD),
    "job-dir": ("", _CLOUD),
    "eval_run_autoregressive": (False, "Use --eval_text_metrics=bleu to score real decoding."),
    "export_as_tfhub": (False, "TensorFlow Hub loads the plain SavedModel."),
    "gpu_automatic_mixed_precision": (False, "Use --hparams=activation_dtype=float16."),
    "master": ("", _CLUSTER),
    "ps_replicas": (0, _CLUSTER),
    "worker_replicas": (1, _CLUSTER),
    "use_tpu": (False, "t2t_lite runs on CPUs and GPUs."),
}
"""Flags that would change the result: the value that turns each off, and what to do instead."""

_SWITCHES = """
    alsologtostderr as_text autotune_maximize dbgprofile decode_in_memory decode_interactive
    disable_grappler_optimizations enable_graph_rewriter eval_early_stopping_metric_minimize
    eval_use_test_set export_saved_model generate_data keep_timestamp log_device_placement
    logtostderr optionally_use_dist_strat profile report_zero showprefixforinfo sync tfdbg
    use_guarantee_const_getter use_tpu_estimator xla_compile
"""
_WITH_VALUES = """
    autotune_max_trials autotune_objective autotune_parallel_trials checkpoint_path
    cloud_mlengine_master_type cloud_tpu_name data_dir decode_from_file decode_hparams
    decode_reference decode_shards decode_to_file env_problem_batch_size env_problem_max_env_steps
    eval_early_stopping_metric eval_early_stopping_metric_delta eval_early_stopping_steps eval_steps
    eval_throttle_seconds eval_timeout_mins event_dir exclude_problems
    export_saved_model_api_version gpu_order hparams hparams_range hparams_set
    inter_op_parallelism_threads intra_op_parallelism_threads iterations_per_loop
    keep_checkpoint_every_n_hours keep_checkpoint_max local_eval_frequency log_dir
    log_step_count_steps min_steps model num_concurrent_processes num_shards output_dir problem
    ps_gpu ps_job random_seed save_checkpoints_secs schedule score_file source std_server_protocol
    stderrthreshold tag_suffix task_id task_id_end task_id_start tmp_dir tpu_infeed_sleep_secs
    tpu_job_name tpu_num_shards train_steps v verbosity wait_minutes warm_start_from worker_gpu
    worker_gpu_memory_fraction worker_id worker_job xla_jit_level
"""

KINDS: dict[str, type] = {
    **dict.fromkeys(_SWITCHES.split(), bool),
    **dict.fromkeys(_WITH_VALUES.split(), str),
    **{name: type(off) for name, (off, _) in REFUSED.items()},
}
"""Scripts often pass one set of flags to every command, so each command accepts all of these."""


def leftovers(given: Mapping[str, Any]) -> list[str]:
    """Refuses what would change the result, and returns the flags that have no effect."""
    for name, (off, advice) in REFUSED.items():
        if given.get(name, off) != off:
            raise UserError(f"--{name}={given[name]} is not supported. {advice}")
    return sorted(given.keys() - REFUSED.keys())


_OF_ABSL = "alsologtostderr log_dir logtostderr showprefixforinfo stderrthreshold v verbosity"
_published: dict[str, tuple[Any, Any]] = {}
"""Our flags in FLAGS, each with the value that we gave it."""
_assigned: dict[str, Any] = {}
_parsed: set[str] = set()
_arguments: list[str] | None = None


class _Flags:
    """`tf.flags.FLAGS`, which needs no call to parse the command line."""

    def __getattr__(self, name: str) -> Any:
        parse_own_flags()
        return getattr(absl_flags.FLAGS, name)

    def __setattr__(self, name: str, value: Any) -> None:
        parse_own_flags()
        setattr(absl_flags.FLAGS, name, value)

    def __getitem__(self, name: str) -> Any:
        return absl_flags.FLAGS[name]

    def __contains__(self, name: str) -> bool:
        return name in absl_flags.FLAGS

    def __iter__(self) -> Any:
        return iter(absl_flags.FLAGS)

    def __call__(self, argv: Sequence[str], known_only: bool = True) -> Any:
        return absl_flags.FLAGS(argv, known_only=True)


FLAGS = _Flags()


def declare(command: Any) -> None:
    """Importing one of T2T's commands defined its flags."""
    values = command.flag_values()
    for name in values:
        if name not in absl_flags.FLAGS:
            _publish(name, values[name])


def share(values: absl_flags.FlagValues, arguments: list[str]) -> None:
    """Lets plug-ins read the running command's flags, and find their own among `arguments`."""
    global _arguments
    _note_assignments()
    _arguments = arguments
    _parsed.clear()
    for name in values:
        if _is_ours(name):
            delattr(absl_flags.FLAGS, name)
        if name not in absl_flags.FLAGS:
            _publish(name, values[name])
            _parsed.add(name)
    absl_flags.FLAGS.mark_as_parsed()


def is_defined(name: str) -> bool:
    """Whether a plug-in or a script has defined this flag."""
    return any(not _is_ours(each) for each in _names() & {name, name.removeprefix("no")})


def parse_own_flags() -> None:
    """Gives each flag that is new since the last call its value from the command line."""
    fresh = absl_flags.FlagValues()
    for name in _names() - _parsed:
        _parsed.add(name)
        if absl_flags.FLAGS[name].using_default_value:
            fresh[name] = absl_flags.FLAGS[name]
    _note_assignments()
    try:
        fresh(["", *(sys.argv[1:] if _arguments is None else _arguments)], known_only=True)
    except absl_flags.Error as error:
        raise UserError(f"{error}.") from error
    for name in filter(_is_ours, fresh):
        _published[name] = fresh[name], fresh[name].value
    absl_flags.FLAGS.mark_as_parsed()


def assigned(command: Any) -> list[str]:
    """The command's flags that code has assigned to, as arguments."""
    _note_assignments()
    known = command.flag_values()
    return [f"--{name}={v}" for name, v in _assigned.items() if name in known and v is not None]


def _names() -> set[str]:
    """Of the flags in FLAGS, less those of libraries."""
    by_module = absl_flags.FLAGS.flags_by_module_dict().items()
    theirs = {f.name for m, own in by_module if m.startswith(("absl", "tensorflow")) for f in own}
    return {absl_flags.FLAGS[name].name for name in absl_flags.FLAGS} - theirs


def _publish(name: str, flag: Any) -> None:
    if name in _OF_ABSL.split():
        return
    flag.allow_override = True  # A plug-in may define a flag that T2T lacked and we have.
    absl_flags.FLAGS[name] = flag
    _published[name] = flag, flag.value


def _is_ours(name: str) -> bool:
    is_there = name in _published and name in absl_flags.FLAGS
    return is_there and absl_flags.FLAGS[name] is _published[name][0]


def _note_assignments() -> None:
    for name in filter(_is_ours, _published):
        flag, ours = _published[name]
        if flag.value != ours and not flag.present:
            _assigned[name] = flag.value
