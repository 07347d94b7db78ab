"""BFGS and L-BFGS as functions of a vector. They are loops of ops, so a Program can hold them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from piragua._src.autograd.engine import gradients
from piragua._src.control import while_loop
from piragua._src.core import dtypes
from piragua._src.core.errors import require, require_count, require_type
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import assign, detach, filled_like, full, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import eye
from piragua._src.ops.slicing import concat

_DECREASE, _FLATNESS = 1e-4, 0.9  # the constants of Wolfe's two conditions
Memory = list[Tensor]  # what a method knows of the curvature


class _Problem(NamedTuple):
    objective: Callable[[Tensor], Tensor]
    max_iters: int
    tolerance_grad: float
    tolerance_change: float
    max_trials: int
    first_step: float

    def at(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Return the objective and its gradient."""
        x = assign(detach(position))
        x.stop_gradient = False
        with using(grad_enabled=True):
            value = self.objective(x)
        (grad,) = gradients([value], [x], retain_graph=True)
        return reshape(detach(value), ()), filled_like(position, 0) if grad is None else grad

    def search(self, x: Tensor, value: Tensor, grad: Tensor, direction: Tensor) -> list[Tensor]:
        """Return the trials made, then the best step with its value and gradient. It may be 0."""
        slope = grad @ direction

        def trial(*variables: Tensor) -> list[Tensor]:
            _, step, low, high, trials, best_step, best_value, best_grad = variables
            new_value, new_grad = self.at(x + step * direction)
            new_slope = new_grad @ direction
            is_low = new_value <= value + _DECREASE * step * slope  # which NaN is not
            is_found = is_low & (new_slope.abs() <= -_FLATNESS * slope)
            is_short = is_low & (new_slope < 0)
            low, high = where(is_short, step, low), where(is_short, high, step)
            is_best = is_found | (is_low & (new_value < best_value))
            best = zip((step, new_value, new_grad), (best_step, best_value, best_grad), strict=True)
            following = where(high.isinf(), 2 * step, (low + high) / 2)
            return [is_found, following, low, high, trials + 1, *(where(is_best, *x) for x in best)]

        first, zero, far = (full((), n, x.dtype) for n in (self.first_step, 0, math.inf))
        start = [zero != 0, first, zero, far, full((), 0, dtypes.int64), zero, value, grad]
        ends = while_loop(lambda *now: ~now[0] & (now[4] < self.max_trials), trial, start)
        return list(ends[4:])

    def solve(
        self,
        position: Tensor,
        memory: Memory,
        times_inverse: Callable[[Memory, Tensor], Tensor],
        learn: Callable[[Memory, Tensor, Tensor], Memory],
    ) -> list[Tensor]:
        """Return whether it converged, the calls, the position, value and gradient, the memory."""

        def iterate(*variables: Tensor) -> list[Tensor]:
            count, _, _, calls, x, value, grad, *memory = variables
            direction = -times_inverse(memory, grad)
            trials, step, value, new_grad = self.search(x, value, grad, direction)
            move, change = step * direction, new_grad - grad
            is_curved = move @ change > 0  # or the estimate would stop being positive definite
            pairs = zip(learn(memory, move, change), memory, strict=True)
            memory = [where(is_curved, new, old) for new, old in pairs]
            converged = is_flat(new_grad) | (direction.abs().max() < self.tolerance_change)
            progress = [count + 1, converged | (step == 0), converged, calls + trials]
            return [*progress, x + move, value, new_grad, *memory]

        def is_flat(grad: Tensor) -> Tensor:
            return grad.abs().max() < self.tolerance_grad

        with using(grad_enabled=False):
            value, grad = self.at(position)
            count, calls = full((), 0, dtypes.int64), full((), 1, dtypes.int64)
            start = [count, is_flat(grad), is_flat(grad), calls, assign(position), value, grad]
            ends = while_loop(
                lambda count, done, *_: ~done & (count < self.max_iters), iterate, start + memory
            )
            return [reshape(ends[2], (1,)), reshape(ends[3], (1,)), *ends[4:]]


def _check(position: Tensor, estimate: Tensor | None, line_search_fn: str, dtype: str) -> None:
    require(dtype in ("float32", "float64"), "dtype", dtype, "float32 or float64")
    require_type(position, Tensor, "initial_position must be a Tensor")
    require_type(estimate, Tensor | None, "initial_inverse_hessian_estimate must be a Tensor")
    require(position.ndim == 1, "initial_position", position.shape, "a vector")
    if line_search_fn != "strong_wolfe":
        raise NotImplementedError(f"line_search_fn must be strong_wolfe, not {line_search_fn!r}")
    if estimate is not None and state.tracer is None:
        is_fit = estimate.allclose(estimate.T) and estimate.eigvalsh().min() > 0
        require(is_fit, "initial_inverse_hessian_estimate", estimate.shape, "positive definite")


def _bfgs_update(memory: Memory, move: Tensor, change: Tensor) -> Memory:
    (inverse,), weight = memory, 1 / (move @ change)
    bent = inverse @ change
    crossed = move.outer(bent) + bent.outer(move)
    return [inverse + weight * ((1 + weight * (change @ bent)) * move.outer(move) - crossed)]


def minimize_bfgs(
    objective_func: Callable[[Tensor], Tensor],
    initial_position: Tensor,
    max_iters: int = 50,
    tolerance_grad: float = 1e-07,
    tolerance_change: float = 1e-09,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: str = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Minimise a function of a vector by BFGS.

    Return whether it converged, the number of calls, the position, the value, the gradient and the
    estimate of the inverse Hessian.
    """
    x, inverse = initial_position, initial_inverse_hessian_estimate
    _check(x, inverse, line_search_fn, dtype)
    limits = max_iters, tolerance_grad, tolerance_change, max_line_search_iters
    problem = _Problem(objective_func, *limits, initial_step_length)
    inverse = eye(x.meta.shape[0], dtype=x.dtype) if inverse is None else detach(inverse)
    return tuple(problem.solve(x, [inverse], lambda known, grad: known[0] @ grad, _bfgs_update))


def _remember(memory: Memory, move: Tensor, change: Tensor) -> Memory:
    """Put a step first in the history, whose last variable counts the steps that it holds."""
    *history, count = memory
    newest = move, change, 1 / (move @ change)
    rows = [concat([new[None], old[:-1]]) for new, old in zip(newest, history, strict=True)]
    return [*rows, (count + 1).clip(max=history[0].meta.shape[0])]


def _two_loops(memory: Memory, grad: Tensor, first: Tensor | None) -> Tensor:
    moves, changes, weights, count = memory

    def back(index: Tensor, vector: Tensor, shares: Tensor) -> list[Tensor]:
        share = weights[index] * (moves[index] @ vector)
        shares = concat([share[None], shares[:-1]])  # so the oldest step's ends up first
        return [index + 1, vector - share * changes[index], shares]

    def forth(done: Tensor, vector: Tensor) -> list[Tensor]:
        index = count - 1 - done
        share = shares[done] - weights[index] * (changes[index] @ vector)
        return [done + 1, vector + share * moves[index]]

    start: list[Any] = [filled_like(count, 0), grad, filled_like(weights, 0)]
    _, vector, shares = while_loop(lambda index, *_: index < count, back, start)
    start = [filled_like(count, 0), vector if first is None else first @ vector]
    return while_loop(lambda done, _: done < count, forth, start)[1]


def minimize_lbfgs(
    objective_func: Callable[[Tensor], Tensor],
    initial_position: Tensor,
    history_size: int = 100,
    max_iters: int = 50,
    tolerance_grad: float = 1e-08,
    tolerance_change: float = 1e-08,
    initial_inverse_hessian_estimate: Tensor | None = None,
    line_search_fn: str = "strong_wolfe",
    max_line_search_iters: int = 50,
    initial_step_length: float = 1.0,
    dtype: str = "float32",
    name: str | None = None,
) -> tuple[Tensor, ...]:
    """Do what `minimize_bfgs` does from the last `history_size` steps, and with no Hessian."""
    x, first = initial_position, initial_inverse_hessian_estimate
    _check(x, first, line_search_fn, dtype)
    limits = max_iters, tolerance_grad, tolerance_change, max_line_search_iters
    problem = _Problem(objective_func, *limits, initial_step_length)
    rows = min(require_count("history_size", history_size), max(max_iters, 1))
    shapes = (rows, *x.meta.shape), (rows, *x.meta.shape), (rows,)
    memory = [*(full(shape, 0, x.dtype) for shape in shapes), full((), 0, dtypes.int64)]
    found = problem.solve(x, memory, lambda known, grad: _two_loops(known, grad, first), _remember)
    return tuple(found[:5])
