"""The optimizers of `paddle.incubate` that average a parameter's values over steps."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import require, require_count
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import where
from piragua._src.optimizer.base import Optimizer, Pairs, Parameters
from piragua._src.optimizer.state import Accumulator, Group
from piragua._src.static.program import default_main_program
from piragua._src.static.scopes import global_scope

_CARRY_EVERY = 16384  # steps, after which a sum moves to another, so that it loses no digits


def _counter(name: str) -> Accumulator:
    return Accumulator(name, 0, (1,), dtypes.int64)


def _write(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        overwrite(target, reshape(as_type(value, target.dtype), target.meta.shape), is_update=True)


class LookAhead(Optimizer):
    """Every `k` steps of another optimizer, keeps only `alpha` of the way that those came."""

    def __init__(
        self, inner_optimizer: Optimizer, alpha: float = 0.5, k: int = 5, name: str | None = None
    ) -> None:
        require(inner_optimizer is not None, "inner_optimizer", inner_optimizer, "an optimizer")
        require(0 <= alpha <= 1, "alpha", alpha, "from 0 to 1")
        self.inner_optimizer, self.alpha, self.k = inner_optimizer, alpha, require_count("k", k)
        super().__init__(float(alpha), inner_optimizer._parameters(), name=name)

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        return [Accumulator("slow"), _counter("lookahead_step")]

    def _makes_own_accumulators(self) -> bool:
        return True  # so that Paddle's states load, which have no count of steps

    def apply_gradients(self, params_grads: Any) -> list[Any]:
        """Take a step of the inner optimizer, and then go back if it is time."""
        pairs: Pairs = list(params_grads)
        return [*self.inner_optimizer.apply_gradients(pairs), *super().apply_gradients(pairs)]

    def step(self) -> None:
        """Do the same for each parameter that has a gradient."""
        self.inner_optimizer.step()
        super().apply_gradients([(param, param._grad) for param in self._parameters()])

    def _append_optimize_op(self, block: object, param_and_grad: Any) -> None:
        param, inner = param_and_grad[0], self.inner_optimizer
        _, slow, count = self._state_of(param, {})
        # The inner optimizer's next step starts from its master, if it has one.
        fast, step = inner._updated(param), reshape(count, ()) + 1
        start = where(step == 1, as_type(fast, slow.dtype), slow)  # as in Paddle, after one step
        mixed = self.alpha * as_type(fast, slow.dtype) + (1 - self.alpha) * start
        is_time = step % self.k == 0
        value = where(is_time, as_type(mixed, fast.dtype), fast)
        _write([slow, count, fast, param], [where(is_time, mixed, start), step, value, value])

    def state_dict(self) -> dict[str, Any]:
        """Return the slow weights, with the state of the inner optimizer."""
        return {**self.inner_optimizer.state_dict(), **super().state_dict()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume both optimizers."""
        ends = ("_slow_0", "_lookahead_step_0")
        own = {key: value for key, value in state_dict.items() if key.endswith(ends)}
        if inner := {key: value for key, value in state_dict.items() if key not in own}:
            self.inner_optimizer.set_state_dict(inner)
        super().set_state_dict(own)

    load_state_dict = set_state_dict


class ModelAverage(Optimizer):
    """Keeps the mean of each parameter over recent steps, for `apply` to put in its place.

    The window is `average_window_rate` of the steps so far, within the two limits. In static mode
    it adds its ops to the main program, so make it after the optimizer's `minimize`.
    """

    def __init__(
        self,
        average_window_rate: float,
        parameters: Parameters = None,
        min_average_window: int = 10000,
        max_average_window: int = 10000,
        name: str | None = None,
    ) -> None:
        self._is_static = state.tracer is not None
        if self._is_static and not parameters:
            everything = default_main_program().all_parameters()
            parameters = [
                x for x in everything if getattr(x, "do_model_average", None) is not False
            ]
        super().__init__(0.0, parameters, name=name)
        self.average_window = average_window_rate
        self.min_average_window, self.max_average_window = min_average_window, max_average_window
        self._live: dict[Tensor, Tensor] = {}  # the values that `apply` has replaced
        if self._is_static:
            with using(grad_enabled=False):
                for param in self._parameters():
                    self._append_optimize_op(None, (param, None))

    def _slots(self, param: Tensor, group: Group) -> Sequence[Accumulator]:
        sums = [Accumulator(f"sum_{number}") for number in (1, 2, 3)]
        return [*sums, *map(_counter, ("num_accumulates", "old_num_accumulates", "num_updates"))]

    def _append_optimize_op(self, block: object, param_and_grad: Any) -> None:
        param, *held = self._state_of(self._ungrouped(param_and_grad)[0], {})
        recent, carried, earlier = held[:3]
        count, earlier_count, updates = (reshape(x, ()) for x in held[3:])
        count, updates, recent = count + 1, updates + 1, recent + as_type(param, recent.dtype)
        carries = updates % _CARRY_EVERY == 0
        recent, carried = where(carries, 0.0, recent), where(carries, carried + recent, carried)
        window = as_type(as_type(updates, dtypes.float32) * self.average_window, dtypes.int64)
        is_long = (count >= window) | (count >= self.max_average_window)
        ends = is_long & (count >= self.min_average_window)
        sums = [where(ends, 0.0, recent), where(ends, 0.0, carried)]
        sums.append(where(ends, recent + carried, earlier))
        _write(held, [*sums, where(ends, 0, count), where(ends, count, earlier_count), updates])

    def _now(self, tensor: Tensor) -> Tensor:
        return global_scope().tensors.get(tensor.name, tensor) if self._is_static else tensor

    @contextlib.contextmanager
    def apply(self, executor: object = None, need_restore: bool = True) -> Iterator[None]:
        """Give the parameters their means for a block. One that has had no step stays as it is."""
        with using(tracer=None, grad_enabled=False):
            for param in self._parameters():
                target, *held = map(self._now, self._state_of(param, {}))
                self._live[target] = target.clone()
                if count := int(held[3] + held[4]):
                    _write([target], [(held[0] + held[1] + held[2]) / count])
        try:
            yield
        finally:
            if need_restore:
                self.restore()

    def restore(self, executor: object = None) -> None:
        """Give the parameters back the values that they had before `apply`."""
        with using(tracer=None, grad_enabled=False):
            _write([*self._live], [*self._live.values()])
        self._live.clear()
