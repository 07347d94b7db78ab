"""What every optimizer does around its rule: groups, clipping, decay, accumulators and state."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from piragua._src.autograd.leaves import as_tensors, clear_grad
from piragua._src.autograd.versions import gradients
from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.core.meta import Meta
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Array, Symbolic, Tensor, wrap
from piragua._src.dispatch.mutation import update_rows
from piragua._src.dispatch.state import profiled, state, using
from piragua._src.dispatch.updates import Update, apply_updates
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, meta_of, widened
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.rows import RowGradient, is_compact
from piragua._src.optimizer.clip import ClipGradBase, Limit, as_limit, needs_clip
from piragua._src.optimizer.regularizer import (
    L1Decay,
    L2Decay,
    WeightDecayRegularizer,
    as_regularizer,
)
from piragua._src.optimizer.scheduler import LRScheduler, require_rate
from piragua._src.optimizer.state import Group, OptimizerState, Rate
from piragua._src.optimizer.stepping import update_by

Parameters: TypeAlias = "Iterable[Any] | None"  # tensors, or groups of them as dicts
Decay: TypeAlias = "float | WeightDecayRegularizer | None"
Clip: TypeAlias = "ClipGradBase | None"
Pairs: TypeAlias = "list[tuple[Tensor, Tensor]]"  # parameters with their gradients
_PLAIN_PENALTIES = {type(None), L1Decay, L2Decay}


class _LiveRate(Tensor):
    """The learning rate as a parameter of a Program: each run reads its present value."""

    def __init__(self, read: Callable[[], float]) -> None:
        self.meta, self._name = Meta((), dtypes.float64), unique_name("learning_rate")
        self._read, self._cell = read, np.zeros(())

    @property
    def _array(self) -> Array:  # type: ignore[override]
        self._cell[()] = self._read()
        return self._cell


class Optimizer(OptimizerState):
    """Updates parameters from their gradients.

    `parameters` holds tensors, or dicts with `params` and settings of their own. A group's
    `learning_rate` multiplies the optimizer's. Without `parameters`, `minimize` trains every
    parameter of the Program. A subclass gives its `_rule` and the `_slots` that it takes or, as in
    Paddle, `_create_accumulators` and `_append_optimize_op`.
    """

    _rule: Callable[..., tuple[Tensor, ...]]

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = require_rate("learning_rate", learning_rate)
        if parameters is None and state.tracer is None:
            raise AttributeError("an optimizer needs parameters, except in static mode")
        require(not isinstance(parameters, (Tensor, dict)), "parameters", parameters, "a list")
        is_clip = grad_clip is None or isinstance(grad_clip, ClipGradBase)
        require(is_clip, "grad_clip", grad_clip, "such as nn.ClipGradByGlobalNorm")
        # Packages read these attributes under Paddle's names.
        super().__init__(name)
        self._learning_rate, self._grad_clip = learning_rate, grad_clip
        self.regularization = as_regularizer(weight_decay)
        self._parameter_list: Any = None if parameters is None else list(parameters)
        self._param_groups: list[Any] = []
        self._default_dict: dict[str, Any] = {"weight_decay": weight_decay, "grad_clip": grad_clip}
        self._setting_names: Sequence[str] = ()  # of the rule. Each is an attribute, after a `_`
        self._auxiliary_vars: dict[str, Any] = {}
        self._group: Group = {}  # the one that `_apply_optimize` is working on
        self._live_rate: Tensor | None = None
        if any(isinstance(item, dict) for item in self._parameter_list or ()):
            for group in self._parameter_list or ():
                self._add_param_group(group)
        else:
            self._param_groups = as_tensors(self._parameter_list or [], "parameters")
            self._tell_namesakes_apart()

    def _configure(self, multi_precision: bool = False, **settings: Any) -> None:
        """Check and keep the settings of the rule. A group may have its own for each."""
        self._multi_precision, self._setting_names = multi_precision, list(settings)
        self._default_dict |= settings
        vars(self).update({f"_{name}": value for name, value in settings.items()})
        for group in self._groups():
            for name in settings:
                _check_setting(name, group.get(name, settings[name]))

    def _add_param_group(self, param_group: Group) -> None:
        is_group = isinstance(param_group, dict) and "params" in param_group
        require(is_group, "a parameter group", param_group, "a dict with params")
        given = param_group["params"]
        require(not isinstance(given, set), "params", given, "in an order")
        params = as_tensors(given if isinstance(given, Tensor) else list(given), "params")
        if not set(params).isdisjoint(self._parameters()):
            raise ValueError("a parameter is in more than one group")
        for param in params:  # as in Paddle, this replaces the factor of its ParamAttr
            factor = {"learning_rate": param_group.get("learning_rate", 1.0)}
            param.optimize_attr = {**(getattr(param, "optimize_attr", None) or {}), **factor}
        self._param_groups.append({**param_group, "params": params})
        self._tell_namesakes_apart()

    def _has_groups(self) -> bool:
        return bool(self._param_groups) and isinstance(self._param_groups[0], dict)

    def _groups(self) -> Sequence[Group]:
        return self._param_groups if self._has_groups() else [{"params": self._param_groups}]

    # The learning rate.

    def get_lr(self) -> float:
        """Return the present learning rate."""
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        """Change the learning rate, unless a scheduler decides it."""
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("set_lr: a scheduler decides this optimizer's learning rate")
        self._learning_rate = require_rate("the learning rate", value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Let `scheduler` decide the learning rate from now on."""
        require(isinstance(scheduler, LRScheduler), "scheduler", scheduler, "an LRScheduler")
        self._learning_rate = scheduler

    def _global_learning_rate(self) -> Tensor:
        if self._live_rate is None:
            self._live_rate = _LiveRate(self.get_lr)
        return self._live_rate

    # What a subclass may decide for each parameter.

    def _settings(self, param: Tensor, group: Group) -> dict[str, Any]:
        return {name: group.get(name, getattr(self, f"_{name}")) for name in self._setting_names}

    def _rate_factor(self, param: Tensor) -> Any:
        return (getattr(param, "optimize_attr", None) or {}).get("learning_rate", 1.0)

    def _rate_ratio(self, param: Tensor) -> Any:
        return 1

    def _decays_in_rule(self, penalty: object) -> TypeGuard[L2Decay]:
        """Tell whether `_append_optimize_op` gets a gradient without this penalty, and adds it."""
        return False

    def _regularizer(self, param: Tensor, group: Group) -> WeightDecayRegularizer | None:
        if self._has_groups():  # as in Paddle, a group's choice replaces the parameter's own
            return as_regularizer(group.get("weight_decay")) or self.regularization
        return getattr(param, "regularizer", None) or self.regularization

    def _grad_factor(self, group: Group) -> Any:
        return 1.0

    def _leaves_unused_rows(self, param: Tensor, group: Group) -> bool:
        """Tell whether the rule changes nothing in a row without a gradient."""
        return False

    # Stepping.

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        if state.tracer is not None:
            raise RuntimeError("step cannot be part of a Program: use minimize")
        self.apply_gradients(_with_grads(self._parameters()))

    def backward(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
        callbacks: Any = None,
    ) -> Pairs:
        """Return parameters with their gradients.

        In a Program this adds the ops that compute them. Eagerly, call `loss.backward` first.
        """
        meta_of(loss, "loss")
        require(not callbacks, "callbacks", callbacks, "None")
        known = self._parameters()
        if state.tracer is not None:
            known = known or list(state.tracer.program.parameters.values())
        by_name = {param.name: param for param in known}
        for name in (*(parameters := list(parameters or ())), *(no_grad_set or ())):
            require(not isinstance(name, str) or name in by_name, "a name", name, "a parameter's")
        chosen = [by_name[p] if isinstance(p, str) else p for p in parameters or known]
        skipped = {by_name[p] if isinstance(p, str) else p for p in no_grad_set or ()}
        chosen = [param for param in chosen if not (param.stop_gradient or param in skipped)]
        if state.tracer is None:
            return _with_grads(chosen)
        found = gradients([loss], chosen, blocked=list(skipped))
        pairs = [(p, grad) for p, grad in zip(chosen, found, strict=True) if grad is not None]
        for param, grad in pairs:
            grad.name = f"{param.name}@GRAD"
        return pairs

    @profiled(lambda optimizer: type(optimizer).__name__, "Optimization")
    def apply_gradients(self, params_grads: Iterable[tuple[Tensor, Tensor | None]]) -> list[Any]:
        """Clip the gradients, add weight decay and update. Return the ops added to a Program."""
        ops = state.tracer.block.ops if state.tracer else []
        start = len(ops)
        grads = {p: grad for p, grad in params_grads if grad is not None and not p.stop_gradient}
        groups = self._groups() if self._has_groups() else [{"params": list(grads)}]
        if not hasattr(self, "_rule") or self._replaces(*_HOOKS):
            for index, group in enumerate(groups):
                pairs = [(param, grads[param]) for param in group["params"] if param in grads]
                whole = {**self._default_dict, "grad_clip": self._grad_clip, **group}
                given = whole | {"params": pairs} if self._has_groups() else pairs
                self._apply_optimize(None, None, given, index)
        elif not self._is_skipped():
            self._apply_fused(grads, groups)
        return list(ops)[start:]

    def _apply_fused(self, grads: Mapping[Tensor, Tensor], groups: Sequence[Group]) -> None:
        """Clip, decay and update in one pass over each parameter."""
        is_large = sum([math.prod(param.meta.shape) for param in grads]) >= work.MIN_REVISITED
        with using(grad_enabled=False, amp=None):
            rate = self._global_learning_rate()
            rate = rate if state.tracer else wrap(rate._array.copy())
            updates: list[Update] = []
            for group in groups:
                pairs = [(param, grads[param]) for param in group["params"] if param in grads]
                updates += self._updates(pairs, group, rate, is_large)
            apply_updates(updates, is_large)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Collection[Tensor | str] | None = None,
    ) -> tuple[list[Any], Pairs]:
        """Do `backward` and then `apply_gradients`, and return what both return."""
        # The loss decides the Program, which need not be the default one any more.
        program = getattr(loss._value.block, "owner", None) if isinstance(loss, Symbolic) else None
        with using(tracer=program.builder if program else state.tracer):
            pairs = self.backward(loss, startup_program, parameters, no_grad_set)
            return self.apply_gradients(pairs), pairs

    def _updates(self, pairs: Pairs, group: Group, rate: Tensor, is_large: bool) -> list[Update]:
        """Return the updates of a group. Those that change only some rows are made now."""
        limit, updates = None, list[Update]()
        if clip := group.get("grad_clip", self._grad_clip):
            is_fused = is_large and state.tracer is None and self._are_plain(pairs, group)
            clipped = [grad for param, grad in pairs if needs_clip(param)]
            if found := is_fused and as_limit(clip, clipped):
                limit, updates = found
            else:
                pairs = clip(pairs)
        for param, grad in pairs:
            targets = self._targets(param, group)
            if is_compact(grad) and self._changes_only_rows(param, group):
                self._update_rows(param, grad, targets, group, rate, is_large)
            else:
                own_limit = limit if limit and needs_clip(param) else None
                updates.append(self._update(param, grad, targets, group, rate, own_limit))
        return updates

    def _targets(self, param: Tensor, group: Group) -> list[Tensor]:
        targets = self._state_of(param, group)
        return targets if targets[0] is param else [*targets, param]

    def _are_plain(self, pairs: Pairs, group: Group) -> bool:
        """Tell whether nothing but the updates needs the clipped gradients."""
        penalties = {type(self._regularizer(param, group)) for param, _ in pairs}
        return penalties <= _PLAIN_PENALTIES and not any([is_compact(grad) for _, grad in pairs])

    def _changes_only_rows(self, param: Tensor, group: Group) -> bool:
        return self._leaves_unused_rows(param, group) and not self._regularizer(param, group)

    def _update_rows(
        self,
        param: Tensor,
        grad: RowGradient,
        targets: list[Tensor],
        group: Group,
        rate: Tensor,
        is_large: bool,
    ) -> None:
        parts = [gather_slices(x, grad._ids) if x.ndim == 2 else x for x in targets]
        apply_updates([self._update(param, grad._values, parts, group, rate, None)], is_large)
        for target, part in zip(targets, parts, strict=True):
            if part is not target:
                update_rows(target, grad._ids, part)

    def _update(
        self,
        param: Tensor,
        grad: Tensor,
        targets: list[Tensor],
        group: Group,
        rate: Tensor,
        limit: Limit | None,
    ) -> Update:
        """Return the update of a parameter and its state, or of some of their rows."""
        penalty: Any = self._regularizer(param, group)
        grad_factor = self._grad_factor(group)
        if type(penalty) not in _PLAIN_PENALTIES:  # it may do anything
            value = widened(targets[0])
            grad = as_type(grad, value.dtype) * grad_factor
            grad, penalty, grad_factor = grad + penalty(value, grad, None), None, 1.0
        return update_by(
            self._rule,
            targets,
            self._has_master(param),
            grad,
            rate,
            self._settings(param, group),
            limit=limit,
            grad_factor=grad_factor,
            decay=penalty and (penalty.derivative, penalty._coeff),
            rate_factor=self._rate_factor(param) * self._rate_ratio(param),
        )

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Set the gradients to zero or, without `set_to_zero`, drop them."""
        for param in self._parameters():
            if not param.stop_gradient:
                clear_grad(param, set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients or, without `set_to_none`, set them to zero."""
        self.clear_grad(not set_to_none)

    # Paddle's steps of an update. A subclass that replaces one has all of them called.

    def _replaces(self, *names: str) -> bool:
        own = (getattr(getattr(self, name, None), "__func__", None) for name in names)
        return any([method is not _HOOKS[name] for name, method in zip(names, own, strict=True)])

    def _makes_own_accumulators(self) -> bool:
        return self._replaces("_create_accumulators", "_add_moments_pows")

    def _set_auxiliary_var(self, key: str, val: Any) -> None:
        self._auxiliary_vars[key] = val

    def _get_auxiliary_var(self, key: str) -> Any:
        return self._auxiliary_vars.get(key)

    def _is_skipped(self) -> bool:
        """Tell whether a package's own loss scaler has found an infinity."""
        return state.tracer is None and bool(self._auxiliary_vars.get("found_inf"))

    def _apply_optimize(
        self, loss: Any, startup_program: Any, params_grads: Any, param_group_idx: int = 0
    ) -> None:
        """Clip, add weight decay and update. `params_grads` is pairs, or a group that has them."""
        is_group = isinstance(params_grads, dict)
        self._group = params_grads if is_group else {}
        pairs = list(params_grads["params"] if is_group else params_grads)
        with using(grad_enabled=False, amp=None):
            if clip := self._group.get("grad_clip", self._grad_clip):
                pairs = clip(pairs)
            pairs = self.append_regularization_ops(pairs, self.regularization)
            place = {"param_group_idx": param_group_idx} if param_group_idx else {}
            given = {**params_grads, "params": pairs} if is_group else pairs
            self._create_optimization_pass(given, **place)

    def append_regularization_ops(
        self, parameters_and_grads: Pairs, regularization: Decay = None
    ) -> Pairs:
        """Return the pairs with weight decay added: a parameter's own, or else the one given."""
        decayed = []
        for param, grad in parameters_and_grads:
            penalty = self._regularizer(param, self._group)
            if penalty is self.regularization and getattr(param, "regularizer", None) is None:
                penalty = as_regularizer(regularization)
            if not (penalty is None or grad is None or self._decays_in_rule(penalty)):
                grad = grad + as_type(penalty(self._updated(param), grad, None), grad.dtype)
            decayed.append((param, grad))
        return decayed

    def _create_optimization_pass(
        self, parameters_and_grads: Any, param_group_idx: int = 0
    ) -> None:
        # Programs lie above this layer, and only such subclasses need one in eager code.
        programs = importlib.import_module("piragua._src.static.program")
        block = programs.default_main_program().global_block()
        group = parameters_and_grads if isinstance(parameters_and_grads, dict) else None
        given = group["params"] if group else parameters_and_grads
        pairs = [(p, grad) for p, grad in given if grad is not None and not p.stop_gradient]
        params = [param for param, _ in pairs]
        self._create_accumulators(block, group | {"params": params} if group else params)
        for pair in () if self._is_skipped() else pairs:
            self._append_optimize_op(block, group | {"params": pair} if group else pair)
        self._finish_update(block, parameters_and_grads)

    def _update_param_group(self, parameters: Group) -> Any:
        """Make the settings of a group this optimizer's own, and return its `params`."""
        for name in self._setting_names:
            setattr(self, f"_{name}", parameters.get(name, self._default_dict[name]))
        return parameters["params"]

    def _ungrouped(self, given: Any) -> Any:
        return self._update_param_group(given) if isinstance(given, dict) else given

    def _create_accumulators(self, block: object, parameters: Any) -> None:
        for param in self._ungrouped(parameters):
            self._add_moments_pows(self._updated(param))

    def _add_moments_pows(self, p: Tensor) -> None:
        self._add_slots(p, self._slots(p, self._group))

    def _create_param_lr(self, param_and_grad: Sequence[Tensor]) -> Tensor:
        param, rate = param_and_grad[0], self._global_learning_rate()
        rate = rate if state.tracer else wrap(rate._array.copy())
        return as_type(rate * self._rate_factor(param), dtypes.widened(param.dtype))

    def _append_optimize_op(self, block: object, param_and_grad: Any) -> None:
        param, grad = pair = self._ungrouped(param_and_grad)
        if not hasattr(self, "_rule"):
            raise NotImplementedError("a subclass of Optimizer needs _append_optimize_op or step")
        targets, penalty = self._targets(param, self._group), self._regularizer(param, self._group)
        update = update_by(
            self._rule,
            targets,
            self._has_master(param),
            grad,
            self._create_param_lr(pair),
            self._settings(param, self._group),
            limit=None,
            grad_factor=self._grad_factor(self._group),
            decay=(penalty.derivative, penalty._coeff) if self._decays_in_rule(penalty) else None,
            rate_factor=self._rate_ratio(param),
        )
        apply_updates([update], math.prod(param.meta.shape) >= work.MIN_REVISITED)

    def _finish_update(self, block: object, parameters_and_grads: Any) -> None:
        """Do nothing. It is called once the parameters of a group have been updated."""


_HOOKS = {
    name: vars(Optimizer)[name]
    for name in (
        "_add_moments_pows",
        "_append_optimize_op",
        "_apply_optimize",
        "_create_accumulators",
        "_create_optimization_pass",
        "_create_param_lr",
        "_finish_update",
        "append_regularization_ops",
    )
}


def _with_grads(params: Iterable[Tensor]) -> Pairs:
    return [(param, param._grad) for param in params if param._grad is not None]


def _check_setting(name: str, value: Any) -> None:
    if isinstance(value, Tensor):
        return
    if name in ("beta1", "beta2"):
        require(value is not None and 0 <= value < 1, name, value, "at least 0 and below 1")
    elif name in ("epsilon", "rho", "momentum", "momentum_decay"):
        require(value is not None and value >= 0, name, value, "0 or more")
