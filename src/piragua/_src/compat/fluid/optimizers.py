"""`fluid.optimizer`: our optimizers with Paddle 1's arguments, rates and rules."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from piragua._src.compat.fluid.modes import need_program
from piragua._src.compat.fluid.schedules import LearningRateDecay
from piragua._src.compat.fluid.tensors import create_global_var
from piragua._src.core import dtypes, gpu
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import as_type, assign, reshape
from piragua._src.ops.comparison import maximum, minimum, where
from piragua._src.ops.complex import sign
from piragua._src.ops.exponential import sqrt
from piragua._src.optimizer import base, rules
from piragua._src.optimizer.base import Clip, Decay, Pairs, Parameters
from piragua._src.optimizer.clip import norm_of
from piragua._src.optimizer.rules import Setting, Updated
from piragua._src.optimizer.scheduler import LRScheduler
from piragua._src.optimizer.state import Accumulator, Group
from piragua._src.static.program import default_main_program

Rate: TypeAlias = "float | LRScheduler | Tensor | LearningRateDecay"


class Optimizer(base.Optimizer):
    """Updates parameters. The rate may also be a tensor, or in eager mode a `LearningRateDecay`."""

    _accumulator_names: Sequence[str] = ()

    def __init__(
        self,
        learning_rate: Rate,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if parameter_list is None:
            need_program()
        self._source: Any = None  # what gives the rate, if the base class cannot
        self._variables: dict[object, Tensor] = {}  # the rate in each Program
        if isinstance(learning_rate, (Tensor, LearningRateDecay)):
            self._source, learning_rate = learning_rate, 0.0
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._has_stepped = False

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [
            Accumulator(name, self._default_dict[name[:5]], (1,))
            if name.endswith("_pow_acc")
            else Accumulator(name)
            for name in self._accumulator_names
        ]

    def _global_learning_rate(self) -> Tensor:
        if isinstance(self._source, Tensor):
            return self._source
        if state.tracer is None or not isinstance(self._learning_rate, float):
            return super()._global_learning_rate()
        if self._source is not None:
            raise TypeError("in static mode, take a schedule from fluid.layers")
        if state.tracer not in self._variables:  # checkpoints hold it, and scripts write to it
            name, rate = unique_name("learning_rate"), self._learning_rate
            self._variables[state.tracer] = create_global_var([1], rate, "float32", True, name=name)
        return self._variables[state.tracer]

    def _update(self, param: Tensor, grad: Tensor, targets: Any, group: Group, *more: Any) -> Any:
        return super()._update(param, grad, targets, group, reshape(more[0], ()), *more[1:])

    def current_step_lr(self) -> float:
        """Return the rate of the last step, or before that of the first."""
        if isinstance(self._source, LearningRateDecay) and not self._has_stepped:
            return float(self._source.step())
        return float(self._source) if isinstance(self._source, Tensor) else self.get_lr()

    def set_lr(self, value: Any) -> None:
        """Change the learning rate, unless a schedule decides it."""
        if isinstance(self._source, LearningRateDecay):
            raise RuntimeError("set_lr: a schedule decides this optimizer's learning rate")
        self._source = None
        super().set_lr(float(value))

    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """Clip the gradients, add weight decay and update. Return the ops added to a Program."""
        if isinstance(self._source, LearningRateDecay) and state.tracer is None:
            self._learning_rate, self._has_stepped = float(self._source()), True
        return super().apply_gradients(params_grads if self._grad_clip else clipped(params_grads))

    def apply_optimize(self, loss: Tensor, startup_program: Any, params_grads: Pairs) -> list[Any]:
        """Do `apply_gradients`."""
        return self.apply_gradients(params_grads)

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        callbacks: Any = None,
    ) -> Pairs:
        """Return parameters with their gradients."""
        return super().backward(loss, startup_program, parameter_list, no_grad_set, callbacks)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameter_list: Any = None,
        no_grad_set: Any = None,
        grad_clip: Clip = None,
    ) -> tuple[list[Any], Pairs]:
        """Do `backward` and then `apply_gradients`, and return what both return."""
        own, self._grad_clip = self._grad_clip, grad_clip or self._grad_clip
        try:
            return super().minimize(loss, startup_program, parameter_list, no_grad_set)
        finally:
            self._grad_clip = own

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume: the accumulators and the schedule."""
        held = super().state_dict()
        if isinstance(self._source, LearningRateDecay):
            held["LR_Scheduler"] = self._source.state_dict()
        return held

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned."""
        held = dict(state_dict)
        step, schedule = held.pop("global_step", None), held.get("LR_Scheduler")
        super().set_state_dict(held)
        if isinstance(self._source, LearningRateDecay):
            older = {} if step is None else {"step_num": np.asarray(step).item()}
            self._source.set_dict(schedule or older)

    set_state_dict = set_dict


def clipped(params_grads: Iterable[tuple[Tensor, Any]]) -> Pairs:
    """Return the pairs with their gradients clipped as `set_gradient_clip` has asked."""
    grads = dict(params_grads)
    clips = {param: getattr(param, "gradient_clip_attr", None) for param in grads}
    for clip in filter(None, dict.fromkeys(clips.values())):
        grads.update(clip([pair for pair in grads.items() if clips[pair[0]] is clip]))
    return list(grads.items())


class SGD(Optimizer):
    """Goes down the gradient."""

    _rule = staticmethod(rules.sgd)

    def _leaves_unused_rows(self, param: Tensor, group: Group) -> bool:
        return True


class Momentum(Optimizer):
    """Goes down a decaying sum of gradients."""

    _rule, _accumulator_names = staticmethod(rules.momentum), ["velocity"]

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        parameter_list: Parameters = None,
        use_nesterov: bool = False,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(momentum=momentum, use_nesterov=use_nesterov)


class LarsMomentum(Optimizer):
    """Momentum, with each parameter's rate scaled by its norm over its gradient's."""

    _accumulator_names = ("velocity",)

    def __init__(
        self,
        learning_rate: Rate,
        momentum: float,
        lars_coeff: float = 0.001,
        lars_weight_decay: float = 0.0005,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(momentum=momentum, trust=lars_coeff, decay=lars_weight_decay)

    @staticmethod
    def _rule(
        param: Tensor, grad: Tensor, rate: Tensor, velocity: Tensor, **given: float
    ) -> Updated:
        size, slope = norm_of(param), norm_of(grad)
        scale = given["trust"] * size / (slope + given["decay"] * size)
        rate = where((size > 0) & (slope > 0), rate * scale, rate)
        velocity = given["momentum"] * velocity + rate * (grad + given["decay"] * param)
        return param - velocity, velocity


class Adagrad(Optimizer):
    """Divides each element's step by the norm of all its gradients so far."""

    _rule = staticmethod(rules.adagrad)

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(epsilon=epsilon)
        self.initial_accumulator_value = initial_accumulator_value

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [Accumulator("moment", self.initial_accumulator_value)]


class DecayedAdagrad(Optimizer):
    """Divides each element's step by the size of its recent gradients."""

    _accumulator_names = ("moment",)

    def __init__(
        self,
        learning_rate: Rate,
        decay: float = 0.95,
        epsilon: float = 1e-6,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(decay=decay, epsilon=epsilon)

    @staticmethod
    def _rule(
        param: Tensor, grad: Tensor, rate: Tensor, squares: Tensor, **given: float
    ) -> Updated:
        squares = given["decay"] * squares + (1 - given["decay"]) * grad * grad
        return param - rate * grad / (sqrt(squares) + given["epsilon"]), squares


class Adadelta(Optimizer):
    """Scales by the size of recent steps over that of recent gradients. It uses no rate."""

    _accumulator_names = ("_avg_squared_grad", "_avg_squared_update")

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        rho: float = 0.95,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(epsilon=epsilon, rho=rho)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, rate: Tensor, *sums: Tensor, **given: Any) -> Updated:
        return rules.adadelta(param, grad, rate * 0 + 1, *sums, **given)


class RMSProp(Optimizer):
    """Divides by the root of the mean square of recent gradients."""

    _rule = staticmethod(rules.rmsprop)
    _accumulator_names = ("momentum", "mean_square", "mean_grad")

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(rho=rho, epsilon=epsilon, momentum=momentum, centered=centered)


class Adam(Optimizer):
    """Adam as in Paddle 1, which adds `epsilon` before it corrects the second moment's bias."""

    _accumulator_names = ("moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: Setting = 0.9,
        beta2: Setting = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        lazy_mode: bool = False,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon, lazy_mode=lazy_mode)

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        usual = {"beta1_pow_acc": 0.9, "beta2_pow_acc": 0.999}  # where a beta is a tensor
        slots = super()._slots(param, group)
        return [
            x._replace(start=usual[x.name]) if isinstance(x.start, Tensor) else x for x in slots
        ]

    def _settings(self, param: Tensor, group: Group) -> dict[str, Any]:
        settings = super()._settings(param, group)
        return settings | {"lazy_mode": settings["lazy_mode"] and param._has_sparse_grad}

    @staticmethod
    def _rule(*tensors: Tensor, epsilon: float, **given: Any) -> Updated:
        return rules.adam(*tensors, epsilon=epsilon / sqrt(1 - reshape(tensors[-1], ())), **given)


class Adamax(Optimizer):
    """Adam with the largest recent gradient in place of the second moment."""

    _rule = staticmethod(rules.adamax)
    _accumulator_names = ("moment", "inf_norm", "beta1_pow_acc")

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon)


class Lamb(Optimizer):
    """Scales each parameter's Adam step to the parameter's norm. Paddle 1 corrects no bias."""

    _accumulator_names = Adam._accumulator_names

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        lamb_weight_decay: float = 0.01,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        exclude_from_weight_decay_fn: Callable[[Tensor], bool] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(beta1=beta1, beta2=beta2, epsilon=epsilon, decay=lamb_weight_decay)
        self._is_excluded = exclude_from_weight_decay_fn

    def _settings(self, param: Tensor, group: Group) -> dict[str, Any]:
        is_excluded = self._is_excluded is not None and self._is_excluded(param)
        return super()._settings(param, group) | ({"decay": 0.0} if is_excluded else {})

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, rate: Tensor, *kept: Tensor, **given: float) -> Updated:
        mean = given["beta1"] * kept[0] + (1 - given["beta1"]) * grad
        squares = given["beta2"] * kept[1] + (1 - given["beta2"]) * grad * grad
        step = mean / (sqrt(squares) + given["epsilon"]) + given["decay"] * param
        size, stride = norm_of(param), norm_of(step)
        trust = where((size > 0) & (stride > 0), size / stride, 1)
        return param - rate * trust * step, mean, squares, *map(assign, kept[2:])


class Ftrl(Optimizer):
    """Follows the regularized leader, which leaves small weights at exactly zero."""

    _accumulator_names = ("squared", "linear")

    def __init__(
        self,
        learning_rate: Rate,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        parameter_list: Parameters = None,
        regularization: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip, name)
        self._configure(l1=l1, l2=l2, power=-lr_power)

    @staticmethod
    def _rule(param: Tensor, grad: Tensor, rate: Tensor, *kept: Tensor, **given: float) -> Updated:
        squares, power = kept[0] + grad * grad, given["power"]
        linear = kept[1] + grad - (squares**power - kept[0] ** power) / rate * param
        shrunk = (given["l1"] * sign(linear) - linear) / (squares**power / rate + 2 * given["l2"])
        return where(abs(linear) > given["l1"], shrunk, 0), squares, linear


class ModelAverage:
    """Adds to the default main program the ops that average its parameters over recent runs.

    A window closes at `average_window_rate` of all runs, within the two limits. The average covers
    the last whole window and the present one.
    """

    def __init__(
        self,
        average_window_rate: float,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        regularization: Decay = None,
        name: str | None = None,
    ) -> None:
        need_program()
        self._program, self._kept = default_main_program(), dict[str, Any]()
        self._states: dict[str, list[Tensor]] = {}
        for param in self._program.all_parameters():
            if getattr(param, "do_model_average", None) is not False:
                sums = [self._zeros(param, f"sum_{n}", param.shape, param.dtype) for n in (1, 3)]
                counts = ("num_accumulates", "old_num_accumulates", "num_updates")
                held = [*sums, *(self._zeros(param, x, [1], "int64") for x in counts)]
                self._states[param.name] = held
                with using(grad_enabled=False):
                    limits = average_window_rate, min_average_window, max_average_window
                    for target, value in zip(held, self._next(param, held, *limits), strict=True):
                        overwrite(target, value)

    @staticmethod
    def _zeros(param: Tensor, kind: str, shape: Sequence[int], dtype: Any) -> Tensor:
        return create_global_var(shape, 0, dtype, True, name=unique_name(f"{param.name}_{kind}"))

    @staticmethod
    def _next(
        param: Tensor, held: Sequence[Tensor], share: float, least: int, most: int
    ) -> Updated:
        total, count, runs = held[0] + param, held[2] + 1, held[4] + 1
        length = maximum(minimum(as_type(runs, dtypes.float64) * share, most), least)
        closes = as_type(count, dtypes.float64) >= length
        sums = where(closes, 0, total), where(closes, total, held[1])
        return *sums, where(closes, 0, count), where(closes, count, held[3]), runs

    @contextlib.contextmanager
    def apply(self, executor: Any, need_restore: bool = True) -> Iterator[None]:
        """Give the parameters their averages, and with `need_restore` undo that after the block."""
        held = {name: gpu.to_host(x._array) for name, x in self._program.bound().items()}
        self._kept = {name: held[name].copy() for name in self._states}
        averages = {}
        for name, states in self._states.items():
            recent, older, *counts = (held[x.name] for x in states[:4])
            if count := int(np.sum(counts)):
                averages[name] = (recent + older) / count
        self._program.set_state_dict(averages)
        try:
            yield
        finally:
            if need_restore:
                self.restore(executor)

    def restore(self, executor: Any) -> None:
        """Give the parameters the values that they had before `apply`."""
        self._program.set_state_dict(self._kept)
