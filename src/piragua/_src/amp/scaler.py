"""`GradScaler`: keeps small float16 gradients from becoming zero."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from piragua._src.amp.casting import takes_effect
from piragua._src.control.flow import cond
from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import require
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.ops import reduction
from piragua._src.ops.basic import as_type, full, meta_of, reshape, widened
from piragua._src.ops.comparison import isfinite, where
from piragua._src.optimizer.base import Optimizer, Pairs

_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "incr_ratio": (lambda ratio: ratio > 1, "above 1"),
    "decr_ratio": (lambda ratio: 0 < ratio < 1, "between 0 and 1"),
    "incr_every_n_steps": (lambda count: count >= 1, "at least 1"),
    "decr_every_n_nan_or_inf": (lambda count: count >= 1, "at least 1"),
}


def _held(name: str, shape: tuple[int, ...], value: float, dtype: dtypes.DType) -> Tensor:
    with using(tracer=None):
        tensor = full(shape, value, dtype)
    tensor.name, tensor.persistable = unique_name(name), True
    return tensor


def _refill(tensor: Tensor, value: Any) -> None:
    with using(tracer=None):
        overwrite(tensor, full(tensor.meta.shape, np.asarray(value).item(), tensor.dtype))


class GradScaler:
    """Multiplies the loss by a scale, and divides the gradients by it before each step.

    A step whose gradients are not finite is skipped. After `decr_every_n_nan_or_inf` such steps in
    a row the scale shrinks, and after `incr_every_n_steps` good ones it grows.
    """

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 2.0**16,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        # Packages read these attributes under Paddle's names.
        self._enable = enable = enable and takes_effect()
        self._use_dynamic_loss_scaling = enable and use_dynamic_loss_scaling
        self._scale = _held("loss_scaling", (1,), 1, dtypes.float32)
        self._incr_count = _held("num_good_steps", (), 0, dtypes.int32)
        self._decr_count = _held("num_bad_steps", (), 0, dtypes.int32)
        self._awaits_device = gpu.loaded is not None  # the first loss shows where the model is
        self._cache_found_inf = False
        self._settings: dict[str, Any] = {}
        self._finite: dict[Optimizer, Tensor] = {}  # those unscaled since the last update
        self._stepped: set[Optimizer] = set()
        self.set_init_loss_scaling(init_loss_scaling if enable else 1.0)
        self.set_incr_ratio(incr_ratio)
        self.set_decr_ratio(decr_ratio)
        self.set_incr_every_n_steps(incr_every_n_steps)
        self.set_decr_every_n_nan_or_inf(decr_every_n_nan_or_inf)

    def scale(self, var: Tensor) -> Tensor:
        """Return `var` times the scale."""
        meta_of(var, "scale: var")
        if self._enable and self._awaits_device and not takes_effect([var]):
            # It was made once a GPU was in use, and only now learns that the model is not on one.
            self._enable = self._use_dynamic_loss_scaling = False
            self.set_init_loss_scaling(1.0)
        self._awaits_device = False
        with using(amp=None):
            return widened(var) * self._scale if self._enable else var

    def _unscaled(self, pairs: Pairs) -> tuple[Pairs, Tensor]:
        """Return the true gradients, and whether they are all finite."""
        unscaled, is_finite = [], full((), True, dtypes.bool_)
        with using(grad_enabled=False, amp=None):
            for param, grad in pairs:
                grad = as_type(widened(grad) / reshape(self._scale, ()), grad.dtype)
                is_finite = is_finite & reduction.all(isfinite(grad))
                unscaled.append((param, grad))
        return unscaled, is_finite

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, for instance to clip them before `step`."""
        if not self._enable:
            return
        if optimizer in self._finite:
            raise RuntimeError("this optimizer's gradients are unscaled already: call update")
        is_finite = full((), True, dtypes.bool_)
        for param in optimizer._parameters():  # one at a time, so that memory does not double
            if param._grad is not None:
                [(_, grad)], is_own_finite = self._unscaled([(param, param._grad)])
                overwrite(param._grad, grad)
                is_finite = is_finite & is_own_finite
        agreed = getattr(optimizer, "holds_everywhere", None)  # all ranks must step, or none
        self._finite[optimizer] = agreed(is_finite) if agreed else is_finite

    def _if_finite(self, optimizer: Optimizer, step: Callable[[], Any]) -> Any:
        if not self._enable:
            return step()
        if optimizer in self._stepped:
            raise RuntimeError("this optimizer has stepped already: call update")
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        self._cache_found_inf = not self._finite[optimizer]
        if self._use_dynamic_loss_scaling:
            self._stepped.add(optimizer)
        else:
            del self._finite[optimizer]
        return None if self._cache_found_inf else step()

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients, and step if they are finite. Call `update` afterwards."""
        self._if_finite(optimizer, optimizer.step)

    def update(self) -> None:
        """Adapt the scale to the steps since the last update."""
        if self._finite:
            self._adapt(functools.reduce(Tensor.__and__, self._finite.values()))
        self._finite.clear()
        self._stepped.clear()

    def _adapt(self, is_finite: Tensor) -> None:
        if not self._use_dynamic_loss_scaling:
            return
        settings, scale = self._settings, self._scale
        good, bad = where(is_finite, self._incr_count + 1, 0), self._decr_count + 1
        bad = where(is_finite, 0, bad)
        grows = good >= settings["incr_every_n_steps"]
        shrinks = bad >= settings["decr_every_n_nan_or_inf"]
        larger, smaller = scale * settings["incr_ratio"], scale * settings["decr_ratio"]
        # A scale that reached infinity or zero could never come back.
        changed = where(grows & isfinite(larger), larger, scale)
        overwrite(scale, where(shrinks & (smaller > 0), smaller, changed))
        overwrite(self._incr_count, where(grows, 0, good))
        overwrite(self._decr_count, where(shrinks, 0, bad))

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Do `step` and `update`, through the optimizer's `minimize`. This works in a Program."""
        loss = args[0] if args else kwargs.get("loss")
        if not (self._enable and isinstance(loss, Symbolic)):
            result = self._if_finite(optimizer, lambda: optimizer.minimize(*args, **kwargs))
            self.update()
            return result or ([], [])
        program = getattr(loss._value.block, "owner", None)
        with using(tracer=program.builder if program else state.tracer):
            pairs, is_finite = self._unscaled(optimizer.backward(*args, **kwargs))
            start = len(current_tracer().block.ops)
            cond(is_finite, lambda: optimizer.apply_gradients(pairs).clear())
            self._adapt(is_finite)
            return current_tracer().block.ops[start:], pairs

    def is_enable(self) -> bool:
        """Tell whether it scales at all."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Tell whether the scale adapts."""
        return self._use_dynamic_loss_scaling

    def get_init_loss_scaling(self) -> float:
        """Return the scale that it started from."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Start again from this scale."""
        require(new_init_loss_scaling > 0, "the scale", new_init_loss_scaling, "above 0")
        self._init_loss_scaling = new_init_loss_scaling
        _refill(self._scale, new_init_loss_scaling)

    def _set(self, name: str, value: Any) -> None:
        holds, expected = _RULES[name]
        require(holds(value) or not self._enable, name, value, expected)
        self._settings[name] = value

    def get_incr_ratio(self) -> float:
        """Return the factor by which the scale grows."""
        return self._settings["incr_ratio"]

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """Set the factor by which the scale grows."""
        self._set("incr_ratio", new_incr_ratio)

    def get_decr_ratio(self) -> float:
        """Return the factor by which the scale shrinks."""
        return self._settings["decr_ratio"]

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """Set the factor by which the scale shrinks."""
        self._set("decr_ratio", new_decr_ratio)

    def get_incr_every_n_steps(self) -> int:
        """Return the number of good steps after which the scale grows."""
        return self._settings["incr_every_n_steps"]

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """Set the number of good steps after which the scale grows."""
        self._set("incr_every_n_steps", new_incr_every_n_steps)

    def get_decr_every_n_nan_or_inf(self) -> int:
        """Return the number of skipped steps after which the scale shrinks."""
        return self._settings["decr_every_n_nan_or_inf"]

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """Set the number of skipped steps after which the scale shrinks."""
        self._set("decr_every_n_nan_or_inf", new_decr_every_n_nan_or_inf)

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume. A scaler that is not enabled has nothing."""
        if not self._enable:
            return {}
        return self._settings | {
            "scale": gpu.to_host(self._scale._array).copy(),
            "incr_count": int(self._incr_count),
            "decr_count": int(self._decr_count),
            "use_dynamic_loss_scaling": self._use_dynamic_loss_scaling,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned."""
        if lacking := [key for key in self.state_dict() if key not in state_dict]:
            raise RuntimeError(f"the state lacks {lacking[0]}; was its scaler enabled?")
        if self._enable:
            for name in _RULES:
                self._set(name, state_dict[name])
            self.set_init_loss_scaling(np.asarray(state_dict["scale"]).item())
            _refill(self._incr_count, state_dict["incr_count"])
            _refill(self._decr_count, state_dict["decr_count"])
            self._use_dynamic_loss_scaling = state_dict["use_dynamic_loss_scaling"]
