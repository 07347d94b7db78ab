"""Learning-rate schedules. Each rate follows from the epoch alone, so resuming is exact."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from piragua._src.core.errors import require, require_count
from piragua._src.optimizer.scheduler import LRScheduler, require_rate

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LambdaDecay",
    "LinearLR",
    "LinearWarmup",
    "MultiStepDecay",
    "MultiplicativeDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


def _positive(name: str, value: Any) -> float:
    require(value > 0, name, value, "above 0")
    return value


def _shrinking(name: str, value: float) -> float:
    require(value < 1, name, value, "below 1")
    return value


def _choice(name: str, value: str, *choices: str) -> str:
    require(value in choices, name, value, f"one of {', '.join(choices)}")
    return value


def _function(name: str, value: Any) -> Callable[[int], float]:
    require(callable(value), name, value, "a function")
    return value


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class NoamDecay(LRScheduler):
    """Rise linearly for `warmup_steps`, then fall as the inverse square root of the epoch."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.d_model = _positive("d_model", d_model)
        self.warmup_steps = _positive("warmup_steps", warmup_steps)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        rising, falling = self.last_epoch * self.warmup_steps**-1.5, (self.last_epoch or 1) ** -0.5
        return self.base_lr * self.d_model**-0.5 * min(rising, falling)


class PiecewiseDecay(LRScheduler):
    """Take the next of `values` at each of `boundaries`."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require(len(boundaries), "boundaries", boundaries, "at least one epoch")
        require(len(values) > len(boundaries), "values", values, "one more than boundaries")
        self.boundaries, self.values = boundaries, values
        super().__init__(last_epoch=last_epoch, verbose=verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        stages = zip(self.boundaries, self.values, strict=False)
        return next((value for end, value in stages if self.last_epoch < end), self.values[-1])


class NaturalExpDecay(LRScheduler):
    """Multiply the rate by `exp(-gamma * epoch)`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = _positive("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(LRScheduler):
    """Divide the rate by `1 + gamma * epoch`."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class ExponentialDecay(LRScheduler):
    """Multiply the rate by `gamma` at each epoch."""

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = _shrinking("gamma", _positive("gamma", gamma))
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        return self.base_lr * self.gamma**self.last_epoch


class StepDecay(LRScheduler):
    """Multiply the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size, self.gamma = (
            require_count("step_size", step_size),
            _shrinking("gamma", gamma),
        )
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    """Multiply the rate by `gamma` at each of `milestones`."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require(isinstance(milestones, (list, tuple)), "milestones", milestones, "a list")
        rises = all(before < after for before, after in itertools.pairwise(milestones))
        require(rises, "milestones", milestones, "increasing")
        self.milestones, self.gamma = milestones, _shrinking("gamma", gamma)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        return self.base_lr * self.gamma ** bisect.bisect_right(self.milestones, self.last_epoch)


class PolynomialDecay(LRScheduler):
    """Fall to `end_lr` over `decay_steps`. With `cycle`, that span then grows by as much again."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps, self.power = (
            require_count("decay_steps", decay_steps),
            _positive("power", power),
        )
        self.end_lr, self.cycle = end_lr, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        spans = max(1, math.ceil(self.last_epoch / self.decay_steps)) if self.cycle else 1
        left = max(0.0, 1 - self.last_epoch / (self.decay_steps * spans))
        return _linear(self.end_lr, self.base_lr, left**self.power)


class LinearLR(LRScheduler):
    """Move the factor on the rate from `start_factor` to `end_factor` over `total_steps`."""

    def __init__(
        self,
        learning_rate: float,
        total_steps: int,
        start_factor: float = 1.0 / 3,
        end_factor: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        require(0 < start_factor <= 1, "start_factor", start_factor, "above 0 and at most 1")
        require(0 <= end_factor <= 1, "end_factor", end_factor, "from 0 to 1")
        self.total_steps = _positive("total_steps", total_steps)
        self.start_factor, self.end_factor = start_factor, end_factor
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        progress = min(self.last_epoch / self.total_steps, 1)
        return self.base_lr * _linear(self.start_factor, self.end_factor, progress)


class LinearWarmup(LRScheduler):
    """Rise from `start_lr` to `end_lr`, then follow `learning_rate`: a number or a schedule."""

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            require_rate("learning_rate", learning_rate)
        require(end_lr > start_lr, "end_lr", end_lr, "above start_lr")
        self.learning_rate, self.warmup_steps = (
            learning_rate,
            require_count("warmup_steps", warmup_steps),
        )
        self.start_lr, self.end_lr = start_lr, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        if self.last_epoch < self.warmup_steps:
            return _linear(self.start_lr, self.end_lr, self.last_epoch / self.warmup_steps)
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume, with the state of the schedule that follows."""
        held = super().state_dict()
        if isinstance(self.learning_rate, LRScheduler):
            held["LinearWarmup_LR"] = self.learning_rate.state_dict()
        return held

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned."""
        own = dict(state_dict)
        if isinstance(self.learning_rate, LRScheduler):
            self.learning_rate.set_state_dict(own.pop("LinearWarmup_LR", {}))
        super().set_state_dict(own)


class LambdaDecay(LRScheduler):
    """Multiply the first rate by `lr_lambda(epoch)`."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = _function("lr_lambda", lr_lambda)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        return self.base_lr * self.lr_lambda(self.last_epoch)


class MultiplicativeDecay(LRScheduler):
    """Multiply the latest rate by `lr_lambda(epoch)` at each epoch."""

    def __init__(
        self,
        learning_rate: float,
        lr_lambda: Callable[[int], float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.lr_lambda = _function("lr_lambda", lr_lambda)
        self._known = (0, 1.0)  # an epoch and the product up to it, so a step takes one call
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        done, product = self._known if self._known[0] <= self.last_epoch else (0, 1.0)
        factors = map(self.lr_lambda, range(done + 1, self.last_epoch + 1))
        self._known = (self.last_epoch, math.prod(factors, start=product))
        return self.base_lr * self._known[1]


class CosineAnnealingDecay(LRScheduler):
    """Follow a cosine that reaches `eta_min` after `T_max` epochs, and then rises again."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max, self.eta_min = require_count("T_max", T_max), require_rate("eta_min", eta_min)
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        return _cosine(self.base_lr, self.eta_min, self.last_epoch / self.T_max)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Fall along a cosine for `T_0` epochs and start again, each time `T_mult` times as slowly."""

    def __init__(
        self,
        learning_rate: float,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_0, self.T_mult, self.eta_min = (
            require_count("T_0", T_0),
            require_count("T_mult", T_mult),
            eta_min,
        )
        super().__init__(learning_rate, last_epoch, verbose)

    def step(self, epoch: Any = None) -> None:
        """Go to the next epoch, or to `epoch`, which may be a fraction."""
        require(epoch is None or epoch >= 0, "epoch", epoch, "0 or more")
        super().step(epoch)
        self.last_epoch = math.floor(self.last_epoch)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        self.T_i = self.T_0
        self.T_cur = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        return _cosine(self.base_lr, self.eta_min, self.T_cur / self.T_i)


class OneCycleLR(LRScheduler):
    """Rise to `max_learning_rate` over `phase_pct` of the steps, then fall to `end_learning_rate`.

    It starts at the peak over `divide_factor`. With `three_phase` it falls back to that first.
    """

    def __init__(
        self,
        max_learning_rate: float,
        total_steps: int,
        divide_factor: float = 25.0,
        end_learning_rate: float = 0.0001,
        phase_pct: float = 0.3,
        anneal_strategy: str = "cos",
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        peak = require_rate("max_learning_rate", max_learning_rate)
        start = peak / _positive("divide_factor", divide_factor)
        end = require_rate("end_learning_rate", end_learning_rate)
        require(0 <= phase_pct <= 1, "phase_pct", phase_pct, "from 0 to 1")
        require(phase_pct < 0.5 or not three_phase, "phase_pct", phase_pct, "below 0.5")
        is_cosine = _choice("anneal_strategy", anneal_strategy, "cos", "linear") == "cos"
        self.anneal_func = _cosine if is_cosine else _linear
        self.total_steps = require_count("total_steps", total_steps)
        rise = phase_pct * total_steps - 1
        back = [(2 * rise, start)] if three_phase else []
        self._corners = [(0, start), (rise, peak), *back, (total_steps - 1, end)]
        super().__init__(start, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        epoch = self.last_epoch
        require(epoch <= self.total_steps, "the step", epoch, f"at most {self.total_steps}")
        phases = list(itertools.pairwise(self._corners))
        (first, start), (last, end) = next((p for p in phases if epoch <= p[1][0]), phases[-1])
        return self.anneal_func(
            start, end, (epoch - first) / (last - first) if last != first else 1
        )


class CyclicLR(LRScheduler):
    """Go up and down between two rates. `mode`, or `scale_fn`, scales the height of each cycle."""

    def __init__(
        self,
        base_learning_rate: float,
        max_learning_rate: float,
        step_size_up: int,
        step_size_down: int | None = None,
        mode: str = "triangular",
        exp_gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.max_lr = require_rate("max_learning_rate", max_learning_rate)
        self._up = require_count("step_size_up", step_size_up)
        self._down = (
            self._up if step_size_down is None else require_count("step_size_down", step_size_down)
        )
        if scale_fn is None:
            _choice("mode", mode, "triangular", "triangular2", "exp_range")
        self.mode, self.gamma, self.scale_fn = mode, exp_gamma, scale_fn
        self.scale_mode = _choice("scale_mode", scale_mode, "cycle", "iterations")
        super().__init__(base_learning_rate, last_epoch, verbose)

    def get_lr(self) -> float:
        """Return the rate for `last_epoch`."""
        cycles, position = divmod(self.last_epoch, self._up + self._down)
        height = min(position / self._up, 1 - (position - self._up) / self._down)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        return _linear(self.base_lr, self.max_lr, height)


class ReduceOnPlateau(LRScheduler):
    """Multiply the rate by `factor` when a metric has not improved for over `patience` steps."""

    def __init__(
        self,
        learning_rate: float,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 0.0001,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float = 0,
        epsilon: float = 1e-08,
        verbose: bool = False,
    ) -> None:
        self.base_lr = self.last_lr = require_rate("learning_rate", learning_rate)
        self.mode = _choice("mode", mode.lower(), "min", "max")
        self.threshold_mode = _choice("threshold_mode", threshold_mode.lower(), "rel", "abs")
        self.factor, self.patience, self.threshold = (
            _shrinking("factor", factor),
            patience,
            threshold,
        )
        self.cooldown, self.min_lr, self.epsilon, self.verbose = cooldown, min_lr, epsilon, verbose
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self.best: float | None = None

    def state_keys(self) -> None:
        """Set `keys` to the names of the attributes that `state_dict` holds."""
        self.keys = ["cooldown_counter", "best", "num_bad_epochs", "last_epoch", "last_lr"]

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of the metric, a number or a tensor of one element."""
        is_number = isinstance(metrics, (int, float)) or getattr(metrics, "size", None) == 1
        require(is_number, "metrics", metrics, "one number")
        metric = float(metrics.item() if hasattr(metrics, "item") else metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self.cooldown_counter > 0:
            self.cooldown_counter -= 1
        elif self.best is None or self._is_better(metric, self.best):
            self.best, self.num_bad_epochs = metric, 0
        elif self.num_bad_epochs < self.patience:
            self.num_bad_epochs += 1
        else:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lower = max(self.last_lr * self.factor, self.min_lr)
            if self.last_lr - lower > self.epsilon:
                self._set(lower)

    def _is_better(self, metric: float, best: float) -> bool:
        margin = self.threshold * (best if self.threshold_mode == "rel" else 1)
        return metric < best - margin if self.mode == "min" else metric > best + margin
