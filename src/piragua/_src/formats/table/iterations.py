"""Primitives that Paddle lacks and that take a loop or several passes to spell out."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.control import loop
from piragua._src.core import dtypes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import writes
from piragua._src.ops import repeating, rounding, scans
from piragua._src.ops.basic import as_type, expand, full, reshape
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.exponential import exp, log2
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.linalg import factoring, solving
from piragua._src.ops.linalg.matrices import identity_like
from piragua._src.ops.nn import alignment
from piragua._src.ops.reduction import amax, logsumexp, reduce_any, reduce_sum
from piragua._src.ops.search import nonzero_rows
from piragua._src.ops.slicing import concat, slice_axis

_TAYLOR_TERMS = 18  # 1 / 19! is below the precision of float64


def _counted(count: Any, first: list[Tensor], iteration: Any) -> list[Tensor]:
    """Return the values after `iteration(number, *values)` for each number below `count`."""

    def step(number: Tensor, *values: Tensor) -> list[Tensor]:
        return [number + 1 < count, number + 1, *iteration(number, *values)]

    zero = full((), 0, dtypes.int64)
    return loop(zero < count, [zero, *first], step)[1:]


@writes(rounding.gcd)
def _(x: Tensor, y: Tensor) -> Any:
    def step(a: Tensor, b: Tensor) -> list[Tensor]:
        rest = a % maximum(b, 1)
        return [reduce_any(rest != 0), where(b == 0, a, b), rest]

    a, b = (abs(as_type(each, dtypes.int64)) for each in (x, y))
    return as_type(loop(reduce_any(b != 0), [a + 0 * b, b + 0 * a], step)[0], x.dtype)


@writes(rounding.lcm)
def _(x: Tensor, y: Tensor) -> Any:
    a, b = (abs(as_type(each, dtypes.int64)) for each in (x, y))
    return as_type(a // maximum(rounding.gcd(a, b), 1) * b, x.dtype)


@writes(rounding.binary_exponent)
def _(x: Tensor) -> Any:
    size = abs(as_type(x, dtypes.float64))
    guess = rounding.floor(log2(size)) + 1
    mantissa = rounding.times_power_of_two(size, -guess)  # the logarithm may have been rounded
    exponent = where(mantissa >= 1, guess + 1, where(mantissa < 0.5, guess - 1, guess))
    return as_type(where((size > 0) & (size < math.inf), exponent, 0), x.dtype)


@writes(scans.recurrence)
def _(factors: Tensor, terms: Tensor, axis: int) -> Any:
    length = terms.meta.shape[axis]

    def doubled(reach: Tensor, factors: Tensor, terms: Tensor) -> list[Tensor]:
        earlier = maximum(positions(length) - reach, 0)
        has_earlier = positions(length, terms.ndim - 1 - axis) >= reach
        terms = where(has_earlier, terms + factors * gather_slices(terms, earlier, axis), terms)
        factors = factors * gather_slices(factors, earlier, axis)
        return [reach * 2 < length, reach * 2, factors, terms]

    one, wide = full((), 1, dtypes.int64), _widest(terms)
    first = [one, as_type(reshape(factors, terms.meta.shape), wide), as_type(terms, wide)]
    return as_type(loop(one < length, first, doubled)[2], terms.dtype)


def _widest(x: Tensor) -> dtypes.DType:
    return dtypes.complex128 if x.dtype.kind == "c" else dtypes.float64


@writes(solving.expm)
def _(x: Tensor) -> Any:
    wide = as_type(x, _widest(x))
    norm = reduce_sum(abs(wide), (-2, -1), True)
    halvings = maximum(rounding.binary_exponent(norm), 0)
    small, result = wide * as_type(0.5**halvings, wide.dtype), identity_like(wide)
    for term in range(_TAYLOR_TERMS, 0, -1):
        result = identity_like(wide) + small @ result / term
    counts = as_type(halvings, dtypes.int64)
    most = amax(concat([reshape(counts, (counts.meta.numel,)), full((1,), 0, counts.dtype)]))
    (result,) = _counted(most, [result], lambda n, y: [where(n < counts, y @ y, y)])
    return as_type(result, x.dtype)


@writes(factoring.row_order)
def _(pivots: Tensor, rows: Size) -> Any:
    places, last = positions(rows), pivots.ndim - 1

    def swapped(row: Tensor, order: Tensor) -> list[Tensor]:
        other = gather_slices(as_type(pivots, dtypes.int64), reshape(row, (1,)), last) - 1
        sources = where(places == row, other, where(places == other, row, places))
        return [take_along(order, sources, last)]

    *batch, count = pivots.meta.shape
    return _counted(count, [expand(places, (*batch, rows))], swapped)


@writes(repeating.index_combinations)
def _(length: Size, r: int, with_replacement: bool) -> Any:
    choices, gap = positions(length), int(not with_replacement)
    rows = nonzero_rows(choices < length - gap * (r - 1))
    for column in range(1, r):
        last = slice_axis(rows, 1, column - 1, column)
        pairs = nonzero_rows((choices >= last + gap) & (choices < length - gap * (r - 1 - column)))
        parents = reshape(slice_axis(pairs, 1, 0, 1), pairs.meta.shape[:1])
        rows = concat([gather_slices(rows, parents), slice_axis(pairs, 1, 1, 2)], 1)
    if not isinstance(length, int):
        return rows
    return reshape(rows, repeating.index_combinations.meta_rule(length, r, with_replacement).shape)


# The sums over paths that the CTC and RNN-T losses are made of.


def _moved(x: Tensor, jumps: Size, sign: int) -> Tensor:
    """Return [jump, sample, state]: what `x` has `jump` states below (-1) or above (1) each."""
    states = x.meta.shape[-1]
    sources = reshape(positions(states) + sign * positions(jumps, 1), (jumps, 1, states))
    is_inside = (sources >= 0) & (sources < states)
    moved = take_along(reshape(x, (1, 1, *x.meta.shape)[-3:]), where(is_inside, sources, 0), 2)
    return where(is_inside, moved, -math.inf)


def _reached(scores: Tensor, steps: Tensor, ends: Tensor, *history: Tensor) -> list[Tensor]:
    """Return the total of whole paths. A `history` gets that of each state before each step."""
    jumps, length, samples, states = scores.meta.shape

    def advanced(step: Tensor, reached: Tensor, *history: Tensor) -> list[Tensor]:
        after = logsumexp(_moved(reached, jumps, -1) + gather_slices(scores, step, 1), 0)
        is_running = step < reshape(steps, (samples, 1))
        return [where(is_running, after, reached), *(_noted(x, step, reached) for x in history)]

    first = where(positions(states) == 0, full((samples, states), 0, scores.dtype), -math.inf)
    last, *filled = _counted(length, [first, *history], advanced)
    return [logsumexp(where(ends, last, -math.inf), 1), *filled]


def _noted(history: Tensor, step: Tensor, x: Tensor) -> Tensor:
    return where(positions(history.meta.shape[0], 2) == step, x, history)


writes(alignment.path_total)(_reached)


@writes(alignment.path_shares)
def _(scores: Tensor, steps: Tensor, ends: Tensor) -> Any:
    jumps, length, samples, states = scores.meta.shape
    total, history = _reached(scores, steps, ends, full(scores.meta.shape[1:], 0, scores.dtype))
    total, steps = reshape(total, (samples, 1)), reshape(steps, (samples, 1))
    final = where(ends & (total != -math.inf), -total, -math.inf)

    def retreated(number: Tensor, ahead: Tensor, future: Tensor) -> list[Tensor]:
        step = length - 1 - number
        after = where(steps == step + 1, final, ahead)
        onwards = _moved(after + gather_slices(scores, step, 1), jumps, 1)
        return [logsumexp(onwards, 0), _noted(future, step, after)]

    future = _counted(length, [final, history], retreated)[1]
    before = _moved(reshape(history, (length * samples, states)), jumps, -1)
    shares = exp(reshape(before, scores.meta.shape) + scores + future)
    return where(positions(length, 2) < steps, shares, 0)
