"""What every optimizer does around its rule: groups, clipping, decay, accumulators and state."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from piragua._src.autograd.leaves import as_tensors, clear_grad
from piragua._src.autograd.versions import gradients
from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import SettingError, require
from piragua._src.core.meta import Meta
from piragua._src.core.names import unique_name
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Array, Symbolic, Tensor, devices, wrap
from piragua._src.dispatch.mutation import overwrite, update_rows
from piragua._src.dispatch.state import profiled, state, using
from piragua._src.dispatch.updates import Update, apply_updates
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, cast, from_data, full, meta_of, widened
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
from piragua._src.optimizer.stepping import update_by

Rate: TypeAlias = "float | LRScheduler"
Parameters: TypeAlias = "Iterable[Any] | None"  # tensors, or groups of them as dicts
Decay: TypeAlias = "float | WeightDecayRegularizer | None"
Clip: TypeAlias = "ClipGradBase | None"
Pairs: TypeAlias = "list[tuple[Tensor, Tensor]]"  # parameters with their gradients
Group: TypeAlias = "Mapping[str, Any]"
_PLAIN_PENALTIES = {type(None), L1Decay, L2Decay}


class Accumulator(NamedTuple):
    """An accumulator that each parameter has. None means the shape or dtype of the update."""

    name: str
    start: Any = 0.0
    shape: Shape | None = None
    dtype: dtypes.DType | None = None


class _LiveRate(Tensor):
    """The learning rate as a parameter of a Program: each run reads its present value."""

    def __init__(self, read: Callable[[], float]) -> None:
        self.meta, self._name = Meta((), dtypes.float64), unique_name("learning_rate")
        self._read, self._cell = read, np.zeros(())

    @property
    def _array(self) -> Array:  # type: ignore[override]
        self._cell[()] = self._read()
        return self._cell


class Optimizer:
    """Updates parameters from their gradients.

    `parameters` holds tensors, or dicts with `params` and settings of their own. A group's
    `learning_rate` multiplies the optimizer's. Without `parameters`, `minimize` trains every
    parameter of the Program. A subclass gives its `_rule` and the `_slots` that it takes.
    """

    _rule: Callable[..., tuple[Tensor, ...]]
    _multi_precision = False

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
        if hasattr(self, "_append_optimize_op") or not hasattr(self, "_rule"):
            self._rule = _unsupported_rule  # such a subclass works only if it has its own `step`
        if parameters is None and state.tracer is None:
            raise AttributeError("an optimizer needs parameters, except in static mode")
        require(not isinstance(parameters, (Tensor, dict)), "parameters", parameters, "a list")
        is_clip = grad_clip is None or isinstance(grad_clip, ClipGradBase)
        require(is_clip, "grad_clip", grad_clip, "such as nn.ClipGradByGlobalNorm")
        # Packages read these attributes under Paddle's names.
        self._learning_rate, self._grad_clip, self._name = learning_rate, grad_clip, name
        self.regularization = as_regularizer(weight_decay)
        self._parameter_list: Any = None if parameters is None else list(parameters)
        self._param_groups: list[Any] = []
        self._accumulators: dict[str, dict[str, Tensor]] = collections.defaultdict(dict)
        self._master_weights: dict[str, Tensor] = {}
        self._default_dict: dict[str, Any] = {}  # the settings of the rule
        self._unclaimed: list[str] = []  # keys of a loaded state that fit no parameter
        self._live_rate: Tensor | None = None
        if any(isinstance(item, dict) for item in self._parameter_list or ()):
            for group in self._parameter_list or ():
                self._add_param_group(group)
        else:
            self._param_groups = as_tensors(self._parameter_list or [], "parameters")

    def _configure(self, multi_precision: bool = False, **settings: Any) -> None:
        """Check and keep the settings of the rule. A group may have its own for each."""
        self._multi_precision, self._default_dict = multi_precision, settings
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

    def _has_groups(self) -> bool:
        return bool(self._param_groups) and isinstance(self._param_groups[0], dict)

    def _groups(self) -> Sequence[Group]:
        return self._param_groups if self._has_groups() else [{"params": self._param_groups}]

    def _parameters(self) -> list[Tensor]:
        """Return each parameter once, even if layers share it."""
        return list(dict.fromkeys(param for group in self._groups() for param in group["params"]))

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

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return ()

    def _settings(self, param: Tensor, group: Group) -> dict[str, Any]:
        return {name: group.get(name, default) for name, default in self._default_dict.items()}

    def _rate_factor(self, param: Tensor) -> Any:
        return (getattr(param, "optimize_attr", None) or {}).get("learning_rate", 1.0)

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
        is_large = sum([math.prod(param.meta.shape) for param in grads]) >= work.MIN_REVISITED
        with using(grad_enabled=False, amp=None):
            rate = self._global_learning_rate()
            rate = rate if state.tracer else wrap(rate._array.copy())
            updates: list[Update] = []
            for group in groups:
                pairs = [(param, grads[param]) for param in group["params"] if param in grads]
                updates += self._updates(pairs, group, rate, is_large)
            apply_updates(updates, is_large)
        return list(ops)[start:]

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
            targets = self._state_of(param, group)
            if targets[0] is not param:
                targets.append(param)
            if is_compact(grad) and self._changes_only_rows(param, group):
                self._update_rows(param, grad, targets, group, rate, is_large)
            else:
                own_limit = limit if limit and needs_clip(param) else None
                updates.append(self._update(param, grad, targets, group, rate, own_limit))
        return updates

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
            rate_factor=self._rate_factor(param),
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

    # State. Its keys are those of Paddle's files.

    def _has_master(self, param: Tensor) -> bool:
        return self._multi_precision and param.dtype in dtypes.LOW_PRECISION

    def _key(self, param: Tensor, slot: Accumulator) -> str:
        owner = f"{param.name}_fp32_master_0" if self._has_master(param) else param.name
        return "_".join(filter(None, (owner, self._name, slot.name, "0")))

    def _state_of(self, param: Tensor, group: Group) -> list[Tensor]:
        """Return the parameter or its float32 master, then its accumulators, made on first use."""
        found = [self._master_weights.get(param.name) if self._has_master(param) else param]
        found += [self._accumulators[x.name].get(param.name) for x in self._slots(param, group)]
        if not (gpu.loaded or any([x is None for x in found])):
            return found  # type: ignore[return-value]
        return self._new_state(param, group)

    def _new_state(self, param: Tensor, group: Group) -> list[Tensor]:
        found = [param]
        with using(tracer=None, grad_enabled=False):
            if self._has_master(param):
                if param.name not in self._master_weights:
                    master = self._master_weights[param.name] = cast(param, dtypes.float32)
                    master.name, master.persistable = f"{param.name}_fp32_master_0", True
                found = [self._master_weights[param.name]]
            for slot in self._slots(param, group):
                owners = self._accumulators[slot.name]
                if param.name not in owners:
                    owners[param.name] = self._new_accumulator(param, slot)
                found.append(owners[param.name])
        for kept in found if gpu.loaded else ():  # the state follows its parameter
            devices.move(devices.fixed(kept), devices.device_of(param))
        return found

    def _new_accumulator(self, param: Tensor, slot: Accumulator) -> Tensor:
        key = self._key(param, slot)
        if self._unclaimed:
            raise SettingError(
                f"the loaded state lacks {key}, and has {self._unclaimed[0]}, which fits no "
                "parameter: build the same optimizer and layers, in the order they had when saved"
            )
        shape = param.meta.shape if slot.shape is None else slot.shape
        accumulator = full(shape, slot.start, slot.dtype or dtypes.widened(param.dtype))
        accumulator.name, accumulator.persistable = key, True
        return accumulator

    def get_opti_var_name_list(self) -> list[str]:
        """Return the names of the accumulators."""
        return [x.name for owners in self._accumulators.values() for x in owners.values()]

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume: accumulators, master weights and the schedule."""
        held: dict[str, Any] = {
            x.name: x for owners in self._accumulators.values() for x in owners.values()
        }
        if self._master_weights:
            held["master_weights"] = dict(self._master_weights)
        if isinstance(self._learning_rate, LRScheduler):
            held["LR_Scheduler"] = self._learning_rate.state_dict()
        return held

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned. If that does not fit, nothing changes."""
        # Paddle numbers the accumulators of a second optimizer over the same parameters from 1.
        saved = {
            re.sub(r"(?:(?<=_master_)\d+|(?<=_)\d+$)", "0", k): v for k, v in state_dict.items()
        }
        schedule, masters = saved.pop("LR_Scheduler", None), saved.pop("master_weights", {})
        loaded: list[tuple[Tensor, Group, list[Tensor | None]]] = []
        for group in self._groups():
            for param in dict.fromkeys(group["params"]):
                master = masters.get(param.name) if self._has_master(param) else None
                values = [_fitted(master, param.meta.shape, f"the master of {param.name}")]
                for slot in self._slots(param, group):
                    key = self._key(param, slot)
                    shape = param.meta.shape if slot.shape is None else slot.shape
                    values.append(_fitted(saved.pop(key, None), shape, key))
                if any(value is not None for value in values):
                    loaded.append((param, group, values))
                is_partial = len({value is None for value in values[1:]}) > 1
                if is_partial:
                    raise SettingError(f"the state lacks some accumulators of {param.name}")
        if isinstance(self._learning_rate, LRScheduler):
            if schedule is None:
                raise SettingError("the state lacks LR_Scheduler, but the optimizer has a schedule")
            self._learning_rate.set_state_dict(schedule)
        # A parameter that is not in the state had no gradient yet, so it starts afresh.
        self._unclaimed = []
        old = {x.name: x for owners in self._accumulators.values() for x in owners.values()}
        with using(tracer=None, grad_enabled=False):
            for param, group, values in loaded:
                for target, value in zip(self._state_of(param, group), values, strict=True):
                    if value is not None:
                        overwrite(target, cast(value, target.dtype))
                        old.pop(target.name, None)
        for owners in self._accumulators.values():
            for owner in [owner for owner, x in owners.items() if x.name in old]:
                del owners[owner]
        self._unclaimed = [key for key, x in saved.items() if isinstance(x, (Tensor, np.ndarray))]

    load_state_dict = set_state_dict


def _unsupported_rule(*_: Any, **__: Any) -> NoReturn:
    raise NotImplementedError(
        "a subclass of Optimizer must define step; _append_optimize_op is not supported"
    )


def _with_grads(params: Iterable[Tensor]) -> Pairs:
    return [(param, param._grad) for param in params if param._grad is not None]


def _fitted(value: Any, shape: Shape, what: str) -> Tensor | None:
    if value is None:
        return None
    tensor = value if isinstance(value, Tensor) else from_data(value)
    if tensor.meta.shape != shape:
        raise SettingError(f"{what} has the shape {list(tensor.meta.shape)}, not {list(shape)}")
    return tensor


def _check_setting(name: str, value: Any) -> None:
    if isinstance(value, Tensor):
        return
    if name in ("beta1", "beta2"):
        require(value is not None and 0 <= value < 1, name, value, "at least 0 and below 1")
    elif name in ("epsilon", "rho", "momentum", "momentum_decay"):
        require(value is not None and value >= 0, name, value, "0 or more")
