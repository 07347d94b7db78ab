"""An optimizer for parameters that are divided among processes, or that each have one owner."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.groups import Group, ReduceOp
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.devices import device_of, moved
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.distributed import functional
from piragua._src.distributed.buckets import byte_count
from piragua._src.distributed.communication import broadcast
from piragua._src.ops.basic import as_type, full, widened
from piragua._src.ops.comparison import maximum
from piragua._src.ops.exponential import sqrt
from piragua._src.optimizer.clip import ClipGradByGlobalNorm, norm_of


def groups_of(optimizer: Any) -> list[dict[str, Any]]:
    """Return the optimizer's groups of parameters, or one of all."""
    given = optimizer._param_groups
    return given if given and isinstance(given[0], dict) else [{"params": given}]


def parameters_of(optimizer: Any) -> list[Tensor]:
    """Return each parameter of an optimizer once."""
    return list(dict.fromkeys(x for group in groups_of(optimizer) for x in group["params"]))


def parameter_for(key: str, by_name: Mapping[str, Tensor]) -> Tensor | None:
    """Return the parameter that a key of an optimizer's state starts with."""
    while key and key not in by_name:
        key = key.rpartition("_")[0]
    return by_name.get(key)


def shared_out(params: Sequence[Tensor], count: int) -> dict[Tensor, int]:
    """Give each parameter to one of `count` members, so that their loads are about equal."""
    owners: dict[Tensor, int] = {}
    for is_frozen in (False, True):  # only trained ones have state, so each kind is balanced
        loads = [0] * count
        for param in sorted(params, key=byte_count, reverse=True):
            if param.stop_gradient == is_frozen:
                owners[param] = loads.index(min(loads))
                loads[owners[param]] += byte_count(param)
    return owners


class DistributedOptimizer:
    """Wraps an optimizer, whose other members it passes on.

    In the group `sharding`, the owner of a parameter keeps its state, updates it, and sends it to
    the others unless it is one of `apart`. `model` is the group that divides layers, and `data`
    the one over which a Program averages its gradients.
    """

    def __init__(
        self,
        optimizer: Any,
        sharding: Group | None = None,
        owners: Mapping[Tensor, int] | None = None,
        *,
        apart: Collection[Any] = (),
        model: Group | None = None,
        data: Group | None = None,
    ) -> None:
        self._inner_opt = self._optim = optimizer  # packages look for it under both names
        self._sharding, self._owners, self._apart = sharding, owners or {}, apart
        self._model, self._data = model, data
        self._spans = [group for group in (sharding, model) if group and group.nranks > 1]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner_opt"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        inner = vars(self).get("_inner_opt")
        object.__setattr__(inner if inner and name in vars(inner) else self, name, value)

    def owns(self, param: Tensor | None) -> bool:
        """Tell whether this process updates `param`."""
        rank = self._sharding.rank if self._sharding else 0
        return param is None or self._owners.get(param, rank) == rank

    def holds_everywhere(self, condition: Tensor) -> Tensor:
        """Tell whether a condition holds on all who share the model. `GradScaler` asks this."""
        return self._combined(condition, ReduceOp.MIN)

    def _combined(self, x: Tensor, op: ReduceOp) -> Tensor:
        x = moved(x, device_of(parameters_of(self._inner_opt)[0]))  # all must use one library
        for group in self._spans:
            x = functional.all_reduce(x, op, group)
        return x

    def step(self) -> None:
        """Update the parameters, as one process would that had all of them."""
        with contextlib.ExitStack() as undo, using(grad_enabled=False, amp=None):
            for param in parameters_of(self._inner_opt):
                undo.callback(setattr, param, "_grad", param._grad)
                if not self.owns(param):
                    param._grad = None
            if self._spans:
                undo.enter_context(self._clipped())
            self._inner_opt.step()
        for param in self._apart:
            param.release()
        shared = [x for x in self._owners if not (x.stop_gradient or x in self._apart)]
        members = self._sharding.ranks if self._sharding else []
        for param in shared:
            broadcast(param, members[self._owners[param]], self._sharding)

    @contextlib.contextmanager
    def _clipped(self) -> Iterator[None]:
        """Clip by the norm over all processes, and keep the optimizer from doing so by its own."""
        inner, groups = self._inner_opt, groups_of(self._inner_opt)
        usual, before = inner._grad_clip, [dict(group) for group in groups]
        try:
            for group in groups:
                if isinstance(clip := group.get("grad_clip", usual), ClipGradByGlobalNorm):
                    self._clip(list(dict.fromkeys(group["params"])), clip.clip_norm)
                    group["grad_clip"] = None
            inner._grad_clip = None if isinstance(usual, ClipGradByGlobalNorm) else usual
            yield
        finally:
            inner._grad_clip = usual
            for group, settings in zip(groups, before, strict=True):
                group.clear()
                group.update(settings)

    def _clip(self, params: Sequence[Any], limit: float) -> None:
        params = [x for x in params if x._grad is not None and not x.stop_gradient]
        params = [x for x in params if getattr(x, "need_clip", True)]
        is_first = not (self._model and self._model.rank)  # what all members have counts once
        counted = [x._grad for x in params if is_first or x.is_distributed]
        square = full((), 0, dtypes.float64)
        if counted:
            square = as_type(norm_of(*counted), dtypes.float64) ** 2
        factor = limit / maximum(sqrt(self._combined(square, ReduceOp.SUM)), limit)
        for param in params:
            grad = widened(param._grad)
            param._grad = as_type(grad * as_type(factor, grad.dtype), param._grad.dtype)

    def minimize(self, loss: Tensor, *args: Any, **kwargs: Any) -> tuple[list[Any], Any]:
        """Do `step` or, in a Program, add the ops that average the gradients and update."""
        if not isinstance(loss, Symbolic):
            self.step()
            return [], self._inner_opt.backward(loss, *args, **kwargs)
        if self._spans:
            raise NotImplementedError("minimize: a Program can only be trained data-parallel")
        program = getattr(loss._value.block, "owner", None)
        with using(tracer=program.builder if program else state.tracer):
            for tensor in current_tracer().program.parameters.values():
                if initializer := getattr(tensor, "_initializer", None):
                    tensor._initializer = functools.partial(self._initialize, initializer)
            pairs = self._inner_opt.backward(loss, *args, **kwargs)
            with using(grad_enabled=False):
                pairs = [(x, functional.all_reduce(g, ReduceOp.AVG, self._data)) for x, g in pairs]
            return self._inner_opt.apply_gradients(pairs), pairs

    def _initialize(self, initializer: Any, tensor: Tensor, block: Any) -> None:
        initializer(tensor, block)
        broadcast(tensor, self._data.ranks[0] if self._data else 0, self._data)

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from a state, of which the part for other owners' parameters is left out."""
        by_name = {self._inner_opt._name_of(param): param for param in self._owners}

        def own(entries: Mapping[str, Any]) -> dict[str, Any]:
            return {k: x for k, x in entries.items() if self.owns(parameter_for(k, by_name))}

        masters = own(state_dict.get("master_weights", {}))
        self._inner_opt.set_state_dict(own(state_dict) | {"master_weights": masters})

    load_state_dict = set_state_dict
