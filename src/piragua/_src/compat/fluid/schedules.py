"""Learning rates that change with each step.

Each is a formula of the step, in ops. An optimizer in eager mode calls an object of its class. In
static mode the function of `fluid.layers` applies the formula to a counter of the Program's runs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piragua._src.compat.fluid.modes import need_program
from piragua._src.compat.fluid.tensors import autoincreased_step_counter, create_global_var
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import cast, filled_like, full
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.exponential import exp
from piragua._src.ops.rounding import ceil, floor
from piragua._src.ops.trigonometry import cos

__all__ = [
    *("cosine_decay", "exponential_decay", "inverse_time_decay", "linear_lr_warmup"),
    *("natural_exp_decay", "noam_decay", "piecewise_decay", "polynomial_decay"),
]


def _decay_step_counter(begin: int = 0) -> Tensor:
    return cast(autoincreased_step_counter("@LR_DECAY_COUNTER@", begin), dtypes.float32)


class LearningRateDecay:
    """A rate that moves on each time that it is called. A subclass defines `step`."""

    keys: Sequence[str] = ("step_num",)

    def __init__(self, begin: int = 0, step: int = 1, dtype: Any = "float32") -> None:
        self.step_num, self.step_size, self.dtype = begin, step, dtype

    def __call__(self) -> Tensor:
        """Return the present rate, and go to the next step."""
        rate = self.step()
        self.step_num += self.step_size
        return self.create_lr_var(rate)

    def step(self) -> Any:
        """Return the rate for `step_num`."""
        return self.formula(full((1,), self.step_num, dtypes.float64))

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def create_lr_var(self, lr: Any) -> Tensor:
        """Return a rate as a tensor."""
        return full((1,), float(lr), self.dtype)

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume."""
        return {key: getattr(self, key) for key in self.keys}

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned."""
        if missing := [key for key in self.keys if key not in state_dict]:
            raise RuntimeError(f"the state of {type(self).__name__} lacks {missing[0]}")
        vars(self).update({key: state_dict[key] for key in self.keys})


class _ByPeriods(LearningRateDecay):
    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.decay_steps = learning_rate, decay_steps
        self.decay_rate, self.staircase = decay_rate, staircase

    def _periods(self, step: Tensor) -> Tensor:
        return floor(step / self.decay_steps) if self.staircase else step / self.decay_steps


class ExponentialDecay(_ByPeriods):
    """Is multiplied by `decay_rate` in each period of `decay_steps`."""

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        return self.learning_rate * self.decay_rate ** self._periods(step)


class NaturalExpDecay(_ByPeriods):
    """Is multiplied by `exp(-decay_rate)` in each period of `decay_steps`."""

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        return self.learning_rate * exp(-self.decay_rate * self._periods(step))


class InverseTimeDecay(_ByPeriods):
    """Is divided by one more than `decay_rate` times the periods of `decay_steps` so far."""

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        return self.learning_rate / (1 + self.decay_rate * self._periods(step))


class PolynomialDecay(LearningRateDecay):
    """Falls to `end_learning_rate` in `decay_steps` or, with `cycle`, by each multiple of that."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 1e-4,
        power: float = 1.0,
        cycle: bool = False,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.end_learning_rate = learning_rate, end_learning_rate
        self.decay_steps, self.power, self.cycle = decay_steps, power, cycle

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        periods = step / self.decay_steps
        done = periods / maximum(ceil(periods), 1) if self.cycle else minimum(periods, 1)
        fall = self.learning_rate - self.end_learning_rate
        return fall * (1 - done) ** self.power + self.end_learning_rate


class PiecewiseDecay(LearningRateDecay):
    """Takes the next of `values` at each of `boundaries`."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        if len(values) != len(boundaries) + 1:
            raise ValueError("there must be one more value than there are boundaries")
        super().__init__(begin, step, dtype)
        self.boundaries, self.values = boundaries, values

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        rate = filled_like(step, self.values[-1])
        for boundary, value in reversed([*zip(self.boundaries, self.values, strict=False)]):
            rate = where(step < boundary, value, rate)
        return rate


class CosineDecay(LearningRateDecay):
    """Falls along half a cosine, an epoch at a time."""

    def __init__(
        self,
        learning_rate: float,
        step_each_epoch: int,
        epochs: int,
        begin: int = 0,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.step_each_epoch, self.epochs = (
            learning_rate,
            step_each_epoch,
            epochs,
        )

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        angle = floor(step / self.step_each_epoch) * (math.pi / self.epochs)
        return self.learning_rate * (cos(angle) + 1) / 2


class NoamDecay(LearningRateDecay):
    """Rises for `warmup_steps`, and then falls as the inverse square root of the step."""

    def __init__(
        self,
        d_model: float,
        warmup_steps: int,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
        learning_rate: float = 1.0,
    ) -> None:
        super().__init__(begin, step, dtype)
        self.d_model, self.warmup_steps, self.learning_rate = d_model, warmup_steps, learning_rate

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        shape = minimum(step**-0.5, step * self.warmup_steps**-1.5)
        return shape * (self.learning_rate * self.d_model**-0.5)


class LinearLrWarmup(LearningRateDecay):
    """Goes from `start_lr` to `end_lr` in `warmup_steps`, and is `learning_rate` after that."""

    def __init__(
        self,
        learning_rate: Any,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        begin: int = 1,
        step: int = 1,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(begin, step, dtype)
        self.learning_rate, self.warmup_steps = learning_rate, warmup_steps
        self.start_lr, self.end_lr = start_lr, end_lr

    def formula(self, step: Tensor) -> Tensor:
        """Return the rate for a step."""
        later = self.learning_rate() if callable(self.learning_rate) else self.learning_rate
        later = cast(later, step.dtype) if isinstance(later, Tensor) else later
        rising = self.start_lr + (self.end_lr - self.start_lr) * step / max(self.warmup_steps, 1)
        return where(step < self.warmup_steps, rising, later)


def _as_layer(kind: type[LearningRateDecay], begin: int = 0, name: str = "") -> Callable[..., Any]:
    """Return the schedule's function. Checkpoints have the rate under `name`, if there is one."""

    @functools.wraps(kind, assigned=["__doc__"], updated=[])
    def schedule(*args: Any, **kwargs: Any) -> Any:
        need_program()
        decay = kind(*args, **kwargs)
        if state.tracer is None:
            return decay
        rate = decay.formula(_decay_step_counter(begin))
        if name:
            with using(grad_enabled=False):
                overwrite(create_global_var([1], 0, rate.dtype, True, name=name), rate)
        return rate

    return schedule


exponential_decay, natural_exp_decay = _as_layer(ExponentialDecay), _as_layer(NaturalExpDecay)
inverse_time_decay, polynomial_decay = _as_layer(InverseTimeDecay), _as_layer(PolynomialDecay)
cosine_decay = _as_layer(CosineDecay)
piecewise_decay = _as_layer(PiecewiseDecay, name="learning_rate")
linear_lr_warmup = _as_layer(LinearLrWarmup, name="learning_rate_warmup")


def noam_decay(d_model: float, warmup_steps: int, learning_rate: float = 1.0) -> Any:
    """Return a rate that rises for `warmup_steps`, and then falls as an inverse square root."""
    return _as_layer(NoamDecay, 1)(d_model, warmup_steps, learning_rate=learning_rate)


class LambdaDecay(LearningRateDecay):
    """Is `learning_rate` times a function of the number of calls to `epoch`."""

    keys = ("epoch_num",)

    def __init__(self, learning_rate: float, lr_lambda: Callable[[int], float]) -> None:
        super().__init__()
        self.base_lr, self.lr_lambda, self.epoch_num = learning_rate, lr_lambda, 0

    def epoch(self, epoch: int | None = None) -> None:
        """Go to the next epoch, or to `epoch`."""
        self.epoch_num = self.epoch_num + 1 if epoch is None else epoch

    def step(self) -> float:
        """Return the present rate."""
        return self.base_lr * self.lr_lambda(self.epoch_num)


class StepDecay(LambdaDecay):
    """Is multiplied by `decay_rate` after every `step_size` epochs."""

    def __init__(self, learning_rate: float, step_size: int, decay_rate: float = 0.1) -> None:
        super().__init__(learning_rate, lambda epoch: decay_rate ** (epoch // step_size))


class MultiStepDecay(LambdaDecay):
    """Is multiplied by `decay_rate` at each epoch of `milestones`."""

    def __init__(
        self, learning_rate: float, milestones: Sequence[int], decay_rate: float = 0.1
    ) -> None:
        super().__init__(learning_rate, lambda now: decay_rate ** sum(x <= now for x in milestones))
