"""The limited-memory quasi-Newton method of Broyden, Fletcher, Goldfarb and Shanno."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from piragua._src.core.errors import require
from piragua._src.core.trees import tree_map
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import as_type, assign, filled_like, from_data, reshape, widened
from piragua._src.ops.joining import split
from piragua._src.ops.reduction import amax
from piragua._src.ops.reduction import sum as total
from piragua._src.ops.slicing import concat
from piragua._src.optimizer.base import Clip, Decay, Optimizer, Parameters
from piragua._src.optimizer.line_search import Point, strong_wolfe


def _dot(x: Tensor, y: Tensor) -> float:
    return float(total(x * y))


def _largest(x: Tensor) -> float:
    return float(amax(abs(x)))


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    return concat([reshape(widened(x), (x.meta.numel,)) for x in tensors], 0)


class LBFGS(Optimizer):
    """Descent that learns the curvature from its last `history_size` steps. For full batches.

    One `step` makes up to `max_iter` moves. `line_search_fn` is None or "strong_wolfe".
    """

    def __init__(
        self,
        learning_rate: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-07,
        tolerance_change: float = 1e-09,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
    ) -> None:
        if weight_decay or grad_clip:
            raise NotImplementedError(
                "LBFGS needs the true gradient of the loss, so it takes no weight_decay or "
                "grad_clip: add a penalty to the loss"
            )
        is_known = line_search_fn in (None, "strong_wolfe")
        require(is_known, "line_search_fn", line_search_fn, "None or 'strong_wolfe'")
        require(history_size > 0, "history_size", history_size, "1 or more")
        super().__init__(learning_rate, parameters, name=name)
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn
        self.state: dict[str, Any] = {"func_evals": 0, "n_iter": 0}  # under Paddle's keys

    learning_rate = property(Optimizer.get_lr, Optimizer.set_lr)

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Return the loss before the moves. `closure` computes it, and its gradients afresh."""
        params = [param for param in self._parameters() if not param.stop_gradient]

        def evaluate() -> tuple[Tensor, Tensor]:
            with using(grad_enabled=True):
                loss = closure()
            self.state["func_evals"] += 1
            return loss, _joined(filled_like(p, 0) if p._grad is None else p._grad for p in params)

        def move(step: float) -> None:
            pieces = split(origin + step * direction, [param.meta.numel for param in params])
            for param, piece in zip(params, pieces, strict=True):
                overwrite(param, as_type(reshape(piece, param.meta.shape), param.dtype))

        def probe(step: float) -> Point:
            move(step)
            loss, grad = evaluate()
            return Point(step, float(loss), _dot(grad, direction), grad)

        state, most_evaluations = self.state, self.state["func_evals"] + self.max_eval
        with using(grad_enabled=False):
            first_loss, grad = evaluate()
            loss = float(first_loss)
            for left in reversed(range(self.max_iter)):
                if _largest(grad) <= self.tolerance_grad:
                    break
                origin, direction, step = _joined(params), self._direction(grad), self.get_lr()
                state["n_iter"] += 1
                if state["n_iter"] == 1:
                    step *= min(1.0, 1.0 / float(total(abs(grad))))
                state.update(d=direction, alpha=0.0, prev_flat_grad=grad, prev_loss=loss)
                start, reach = Point(0.0, loss, _dot(grad, direction), grad), _largest(direction)
                if start.derivative > -self.tolerance_change:
                    break
                if self.line_search_fn:
                    step, loss, _, grad = strong_wolfe(probe, start, step, reach)
                elif left:
                    _, loss, _, grad = probe(step)
                move(step)
                state["alpha"] = step
                has_stalled = min(step * reach, abs(loss - start.loss)) < self.tolerance_change
                if has_stalled or state["func_evals"] >= most_evaluations:
                    break
        return first_loss

    def _direction(self, grad: Tensor) -> Tensor:
        """Learn from the last move, and return minus the inverse curvature times `grad`."""
        state = self.state
        if "d" not in state:
            state.update(old_yk=[], old_sk=[], ro=[], H_diag=1.0)
            return -grad
        change, move = grad - state["prev_flat_grad"], state["d"] * state["alpha"]
        if (curvature := _dot(change, move)) > 1e-10:
            for key, new in (("old_yk", change), ("old_sk", move), ("ro", 1 / curvature)):
                state[key] = [*state[key], new][-self.history_size :]
            state["H_diag"] = curvature / _dot(change, change)
        history = list(zip(state["old_yk"], state["old_sk"], state["ro"], strict=True))
        direction, shares = -grad, []
        for change, move, weight in reversed(history):
            shares.append(weight * _dot(move, direction))
            direction = direction - shares[-1] * change
        direction = direction * state["H_diag"]
        for change, move, weight in history:
            direction = direction + (shares.pop() - weight * _dot(change, direction)) * move
        return direction

    def minimize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse, since the loss must be computed many times."""
        raise NotImplementedError("LBFGS has no minimize: call step with a closure")

    def state_dict(self) -> dict[str, Any]:
        """Return what is needed to resume."""
        return {"state": dict(self.state)}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from what `state_dict` returned."""
        require("state" in state_dict, "the keys", list(state_dict), "['state']")

        def own(x: Any) -> Any:
            x = from_data(x) if isinstance(x, np.ndarray) else x
            return (assign(x) if x.ndim else float(x)) if isinstance(x, Tensor) else x

        self.state = {"func_evals": 0, "n_iter": 0, **tree_map(own, dict(state_dict["state"]))}

    load_state_dict = set_state_dict
