"""A recurrent cell over all steps as one op, whose gradient is a second loop.

Differentiating the first loop would keep every value of every iteration, and add to the weight's
gradient in each. This keeps the gates and the states, and makes that gradient in one product.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.autograd.engine import gradients
from piragua._src.control.scan import scan, where_rows
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Tensor, op
from piragua._src.dispatch.state import state, using
from piragua._src.ops.basic import assign, detach, filled_like, reshape
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.cells import GATE_COUNTS, Cell, gates, next_states
from piragua._src.ops.slicing import concat, slice_axis


@op(name="piragua.recurrence", accepts=dtypes.FLOATS)
def recurrence(
    projected: Meta,
    weight: Meta,
    bias: Meta | None,
    states: Sequence[Meta],
    active: Meta | None,
    mode: str,
) -> list[Meta]:
    """Return `Cell.gated` and then the states, for each [step, batch] of `projected`.

    Where `active` is false, the states stay as they are.
    """
    if mode not in GATE_COUNTS or len(states) != 1 + (mode == "LSTM"):
        raise ValueError(f"there is no cell {mode!r} with {len(states)} states")
    (*steps, columns), width = projected.shape, weight.shape[-1]
    wanted = [(weight, (columns, width)), *((x, (*steps[1:], width)) for x in states)]
    if len(steps) != 2 or not all(may_match(x.shape, shape) for x, shape in wanted):
        raise ValueError(f"the weight and the states do not fit gates of {list(projected.shape)}")
    return [projected, *[projected.with_shape((*steps, width))] * len(states)]


def _kept_unless(active: Sequence[Tensor], new: Sequence[Tensor], old: Sequence[Tensor]) -> Any:
    return [
        where_rows(active[0], *pair) if active else pair[0] for pair in zip(new, old, strict=True)
    ]


@recurrence.decomposition
def _(projected: Tensor, weight: Tensor, bias: Any, states: Any, active: Any, mode: str) -> Any:
    cell = Cell(mode, weight, weight, None, bias)

    def step(inputs: list[Tensor], old: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        gated = cell.gated(inputs[0], old[0])
        given = gates(inputs[0], 3) if mode == "GRU" else ()
        new = next_states(mode, gates(gated, GATE_COUNTS[mode]), given, old)
        new = _kept_unless(inputs[1:], new, old)
        return [gated, *new], new

    return scan(step, [projected] if active is None else [projected, active], list(states))[0]


def _leaf(x: Tensor) -> Tensor:
    leaf = detach(x)
    leaf.stop_gradient = False
    return leaf


@recurrence.vjp("projected", "weight", "bias", "states")
def _(
    grad: list[Tensor],
    out: list[Tensor],
    projected: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    states: Sequence[Tensor],
    active: Tensor | None,
    mode: str,
) -> tuple[Any, ...]:
    if state.grad_enabled:  # it is to be differentiated again, which the plain loop's can be
        x, w, *rest = sources = [
            assign(x) for x in (projected, weight, *states, bias) if x is not None
        ]
        b = None if bias is None else rest.pop()
        found = gradients(recurrence.decompose(x, w, b, rest, active, mode), sources, grad, True)  # type: ignore[misc]
        return *found[:2], found[-1], found[2 : 2 + len(states)]
    steps, count, is_gru = projected.meta.shape[0], GATE_COUNTS[mode], mode == "GRU"
    befores = [
        slice_axis(concat([reshape(first, (1, *x.meta.shape[1:])), x], 0), 0, 0, steps)
        for first, x in zip(states, out[1:], strict=True)
    ]

    def step(inputs: dict[str, Any], later: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        gated = [*map(_leaf, gates(inputs["gated"], count))]
        given = [_leaf(x) for whole in inputs["projected"] for x in gates(whole, count)]
        old, seeds = [*map(_leaf, inputs["old"])], [*map(Tensor.__add__, later, inputs["grad"][1:])]
        with using(grad_enabled=True):
            new = _kept_unless(inputs["active"], next_states(mode, gated, given, old), old)
        found = gradients(new, [*gated, *given, *old], seeds)
        slopes: list[Any] = [concat(found[:count], -1) + inputs["grad"][0]]
        slopes += [concat(found[count : 2 * count], -1)] if is_gru else []
        direct, *others = found[-len(old) :]
        through = matmul(slopes[0], weight)
        return slopes, [through if direct is None else through + direct, *others]  # type: ignore[list-item]

    inputs = {"gated": out[0], "old": befores, "grad": list(grad)}
    inputs |= {"projected": [projected] * is_gru, "active": [] if active is None else [active]}
    slopes, firsts = scan(step, inputs, [filled_like(x, 0) for x in states], is_reverse=True)
    rows = [reshape(x, (-1, x.meta.shape[-1])) for x in (slopes[0], befores[0])]
    return slopes[-1], matmul(*rows, True, False), slopes[0], firsts
