"""`learning_rate_schedule` is a product of registered factors, as "constant*linear_warmup".

A factor is a function of the step, the last step (None if only --train_epochs is given) and the
hparams. The rate is worked out on the host and fed to the update, so it is ordinary Python.
"""

import bisect
import math
import numbers

import numpy as np

from t2t_lite.utils import registry
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.hparam import HParams

_SCHEMES = ("none", "noam", "exp", "piecewise", "cosine", "cyclelinear10x", "sqrt")


class Schedule:
    """The learning rate as a function of the step. `keys_read` are the hparams behind it.

    With `optimizer_multistep_accumulate_steps` = n, n steps make one update, and factors count
    updates.
    """

    def __init__(self, hparams: HParams, train_steps: int | None) -> None:
        self._steps_per_update = max(1, hparams.optimizer_multistep_accumulate_steps or 1)
        self._last = None if train_steps is None else train_steps / self._steps_per_update
        names = filter(None, map(str.strip, hparams.learning_rate_schedule.split("*")))
        self._factors = [(name, registry.schedule(name)) for name in names]
        # A trial at both ends, on a copy that records what is read, finds mistakes at the start.
        values = hparams.values()
        self._hparams = trial = HParams(**values)
        try:
            for step in (0, train_steps or 0):
                self(step)
        finally:  # A bad hparam says more than the arithmetic error that it caused.
            self.keys_read = sorted(set(values) - set(trial.unread(values)))
            for key in self.keys_read:
                _check_hparam(key, values[key])
        self._hparams = hparams

    def __call__(self, step: int) -> float:
        rate = 1.0
        for name, factor in self._factors:
            value = factor(step / self._steps_per_update, self._last, self._hparams)
            if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
                raise UserError(
                    f"The learning-rate factor {name} is {value!r} at step {step}. "
                    "It must be a finite Python number, 0 or more."
                )
            rate *= float(value)
        return rate


def _check_hparam(key: str, value: object) -> None:
    if key.startswith("learning_rate") and key != "learning_rate_decay_scheme":
        if value is None:
            raise UserError(f"This learning-rate schedule needs the hparam {key}.")
        if isinstance(value, int | float) and not 0 <= value < math.inf:
            raise UserError(f"{key} must be a finite number, 0 or more, not {value}.")


def _period(hparams: HParams, key: str = "learning_rate_decay_steps") -> float:
    if (value := getattr(hparams, key)) <= 0:
        raise UserError(f"{key} must be above 0 for this learning-rate schedule, not {value}.")
    return value


def _since_warmup(step: float, hparams: HParams) -> float:
    return max(0.0, step - hparams.learning_rate_warmup_steps)


def _half_cosine(fraction: float) -> float:
    # Rounded to float32 as in T2T, which shows where the result nears zero.
    return (1.0 + float(np.float32(math.cos(math.pi * fraction)))) / 2.0


def _triangle(step: float, half_period: float) -> float:
    """Rises from 0 to 1 over `half_period` steps, falls back, and repeats."""
    return 1.0 - abs(step % (2 * half_period) / half_period - 1.0)


@registry.register_schedule
def constant(step: float, last_step: float | None, hparams: HParams) -> float:
    """learning_rate_constant."""
    return hparams.learning_rate_constant


@registry.register_schedule
def linear_warmup(step: float, last_step: float | None, hparams: HParams) -> float:
    """Rises from 0 to 1 over learning_rate_warmup_steps."""
    warmup = hparams.learning_rate_warmup_steps
    return step / warmup if step < warmup else 1.0


@registry.register_schedule
def linear_decay(step: float, last_step: float | None, hparams: HParams) -> float:
    """Falls from 1 to 0 over the last learning_rate_decay_steps."""
    if last_step is None:
        raise UserError("linear_decay ends at the last step, so it needs --train_steps.")
    return min(1.0, max(0.0, last_step - step) / _period(hparams))


@registry.register_schedule
def linear_to_end(step: float, last_step: float | None, hparams: HParams) -> float:
    """Falls from 1 at the start to 0 at --train_steps."""
    return max(0.0, 1 - step / last_step) if last_step else 1.0


@registry.register_schedule
def cosdecay(step: float, last_step: float | None, hparams: HParams) -> float:
    """After the warm-up, a cosine that is 1 at step 0 and 0 at learning_rate_decay_steps."""
    cosine = _half_cosine(step / _period(hparams))
    return cosine if step > hparams.learning_rate_warmup_steps else 1.0


@registry.register_schedule
def single_cycle_cos_decay(step: float, last_step: float | None, hparams: HParams) -> float:
    """A cosine from 1 at the end of the warm-up to 0 at --train_steps."""
    if not (span := _since_warmup(last_step or 0, hparams)):
        raise UserError(
            "single_cycle_cos_decay needs --train_steps above learning_rate_warmup_steps "
            f"({hparams.learning_rate_warmup_steps})."
        )
    return _half_cosine(_since_warmup(step, hparams) / span)


@registry.register_schedule
def multi_cycle_cos_decay(step: float, last_step: float | None, hparams: HParams) -> float:
    """After the warm-up, a cosine that falls or rises in each learning_rate_decay_steps."""
    return _half_cosine(_since_warmup(step, hparams) / _period(hparams))


@registry.register_schedule
def rsqrt_decay(step: float, last_step: float | None, hparams: HParams) -> float:
    """One over the root of the step, held level during the warm-up."""
    return max(step, hparams.learning_rate_warmup_steps, 1) ** -0.5


@registry.register_schedule
def rsqrt_normalized_decay(step: float, last_step: float | None, hparams: HParams) -> float:
    """rsqrt_decay, scaled to start at 1."""
    warmup = max(hparams.learning_rate_warmup_steps, 1)
    return (warmup / max(step, warmup)) ** 0.5


@registry.register_schedule
def exp_decay(step: float, last_step: float | None, hparams: HParams) -> float:
    """After the warm-up, times learning_rate_decay_rate in each learning_rate_decay_steps."""
    periods = _since_warmup(step, hparams) / _period(hparams)
    if hparams.learning_rate_decay_staircase:
        periods = math.floor(periods)
    return hparams.learning_rate_decay_rate**periods


@registry.register_schedule
def rsqrt_hidden_size(step: float, last_step: float | None, hparams: HParams) -> float:
    """One over the root of hidden_size."""
    return max(hparams.hidden_size, 1) ** -0.5


@registry.register_schedule
def legacy(step: float, last_step: float | None, hparams: HParams) -> float:
    """learning_rate, with a warm-up and then learning_rate_decay_scheme."""
    warmup, scheme = hparams.learning_rate_warmup_steps, hparams.learning_rate_decay_scheme
    shape = _legacy_decay(scheme or "none", step, hparams)
    if scheme != "noam" and step < warmup:
        # T2T rounds the factor for one step to float32, and the power makes that visible.
        shape = float(np.float32(0.01 ** (1 / warmup))) ** (warmup - step)
    # Tensor2Tensor's sets were tuned with this case-sensitive test: "Adam" is not scaled.
    return hparams.learning_rate * (0.002 if "adam" in hparams.optimizer else 1.0) * shape


def _legacy_decay(scheme: str, step: float, hparams: HParams) -> float:
    if scheme not in _SCHEMES:
        raise UserError(
            f"Unknown learning_rate_decay_scheme {scheme!r}. Use one of: {', '.join(_SCHEMES)}."
        )
    if scheme == "noam":
        ramp = min(1.0, (step + 1) / max(hparams.learning_rate_warmup_steps, 1)) ** 1.5
        return 5000.0 * ramp / math.sqrt(max(hparams.hidden_size, 1) * (step + 1))
    if scheme == "exp":
        return exp_decay(step, None, hparams)
    if scheme == "piecewise":
        boundaries = hparams.get("learning_rate_boundaries")
        multiples = hparams.get("learning_rate_multiples")
        if boundaries is None or multiples is None or len(boundaries) != len(multiples):
            raise UserError(
                "The scheme piecewise needs the hparam learning_rate_boundaries, and one of "
                "learning_rate_multiples for each."
            )
        return [1.0, *multiples][bisect.bisect_left(boundaries, step)]
    if scheme == "cosine":
        return _half_cosine(_triangle(step, _period(hparams, "learning_rate_cosine_cycle_steps")))
    if scheme == "cyclelinear10x":
        return 0.3 + 3.0 * _triangle(step, _period(hparams, "learning_rate_warmup_steps"))
    return 500.0 / math.sqrt(max(_since_warmup(step, hparams), 1.0)) if scheme == "sqrt" else 1.0
