"""The kernels that walk along an axis and carry a state: scans, and the place of an extreme.

Each takes its elements in order, as the reference kernel does. Where the axis is not the innermost
in memory, the lanes of a vector walk side by side.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.codegen import language, scalar
from piragua._src.codegen.flow import loop, spans, unravel, vectors
from piragua._src.codegen.language import Expr, Index, as_expr, constant, minimum, where
from piragua._src.codegen.memory import SCALAR, Lanes, Local, is_exactly
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType, float32, float64, int32, int64
from piragua._src.kernels.cpu.ordering import integer_like, require_int32
from piragua._src.kernels.cpu.units import column_share, indices_of
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, coalesced, estimate, estimate_stride

_PIECE = 1024  # columns whose states stay in the nearest cache
_MIN_GATHERED_ROWS = 4


class _Scan(NamedTuple):
    """The state before the first element, and the step to the next state and a result."""

    start: Sequence[Expr]
    step: Callable[..., tuple[Sequence[Expr], Expr]]  # of the position, the state and the operands


def _sum(dtype: DType) -> _Scan:
    def step(position: Index, total: Expr, x: Expr) -> tuple[Sequence[Expr], Expr]:
        total += x
        return [total], total

    return _Scan([constant(-0.0, float64) if dtype.kind == "f" else constant(0, dtype)], step)


def _product(dtype: DType) -> _Scan:
    def step(position: Index, total: Expr, x: Expr) -> tuple[Sequence[Expr], Expr]:
        total *= x
        return [total], total

    return _Scan([constant(1, dtype)], step)


def _recurrence(dtype: DType) -> _Scan:
    def step(position: Index, last: Expr, factor: Expr, term: Expr) -> tuple[Sequence[Expr], Expr]:
        value = term + where(as_expr(position, int64) == 0, 0, factor) * last
        return [value], value

    return _Scan([constant(0, float64)], step)


def _logsumexp(dtype: DType) -> _Scan:
    """The sum is `exp(level) * (1 + rest)`.

    The level only rises by more than 1 at a time, so that the errors of rescaling die away.
    """

    def step(position: Index, level: Expr, rest: Expr, x: Expr) -> tuple[Sequence[Expr], Expr]:
        rises, gap = x > level + 1, where(x == level, 0, x - level)
        ratio = scalar.exp(where(rises, -gap, gap))
        level, rest = where(rises, x, level), where(rises, (1 + rest) * ratio, rest + ratio)
        return [level, rest], level + scalar.log1p(rest.astype(dtype))

    return _Scan([constant(-math.inf, dtype), constant(0, float64)], step)


def _worst(dtype: DType, largest: bool) -> Expr:
    if dtype.kind == "f":
        return constant(-math.inf if largest else math.inf, dtype)
    limits = np.iinfo(dtype.numpy)
    return constant(limits.min if largest else limits.max, dtype)


def _extreme(largest: bool, dtype: DType) -> _Scan:
    """The first of equals counts, and NaN is passed over."""

    def step(position: Index, best: Expr, place: Expr, x: Expr) -> tuple[Sequence[Expr], Expr]:
        wins = x > best if largest else x < best
        place = where(wins, as_expr(position, place.dtype), place)
        return [where(wins, x, best), place], place

    return _Scan([_worst(dtype, largest), constant(0, integer_like(dtype))], step)


def _running_extreme(largest: bool, dtype: DType) -> _Scan:
    """The last of equals counts, and NaN beats all. It is kept apart, so that steps can overlap."""

    def step(
        position: Index, best: Expr, place: Expr, last_nan: Expr, x: Expr
    ) -> tuple[Sequence[Expr], Expr]:
        here = as_expr(position, place.dtype)
        place = where(x >= best if largest else x <= best, here, place)
        best = where(x > best if largest else x < best, x, best)
        last_nan = where(x != x, here, last_nan)
        return [best, place, last_nan], where(last_nan < 0, place, last_nan)

    places = (constant(number, integer_like(dtype)) for number in (0, -1))
    return _Scan([_worst(dtype, largest), *places], step)


_SCANS: dict[str, Callable[[DType], _Scan]] = {
    "sum": _sum,
    "product": _product,
    "recurrence": _recurrence,
    "logsumexp": _logsumexp,
    "running max": functools.partial(_running_extreme, True),
    "running min": functools.partial(_running_extreme, False),
    "max": functools.partial(_extreme, True),
    "min": functools.partial(_extreme, False),
}


def _computed_in(dtype: DType) -> DType:
    return dtype if dtype.itemsize >= 4 else float32 if dtype.kind == "f" else int32


def _load(view: MemRef, index: Sequence[Index], lanes: Lanes = SCALAR) -> Expr:
    return view.at(*index).load(lanes, view.strides[-1]).astype(_computed_in(view.dtype))


def scan(schedule: Schedule, kind: str, operands: Sequence[View], axis: int, result: View) -> None:
    """Write a running "sum", "product", "recurrence", "logsumexp", "running max" or "running min".

    The last two are positions. So are "max" and "min", whose result has the length 1 on `axis`.
    """
    whole, length = [*operands, result], operands[0].shape[axis]
    others = coalesced([view.sliced(axis, 0, 1) for view in whole])
    shape, is_final = others[0].shape, kind in ("max", "min")
    if result.dtype in dtypes.INTEGERS and kind not in ("sum", "product"):
        require_int32(length)
    *sources, result = (
        View(other.base, (*shape, length), (*other.strides, view.strides[axis]))
        for other, view in zip(others, whole, strict=True)
    )
    across, along = (abs(estimate_stride(stride)) for stride in sources[0].strides[-2:])
    cycles = sizes.product(shape) * length * (16 if kind == "logsumexp" else 2)
    # Its exponentials cost more than gathering the lanes from several rows does.
    is_costly = kind == "logsumexp" and estimate(shape[-1]) >= _MIN_GATHERED_ROWS
    if shape[-1] == 1 or (along < across and not is_costly):
        generator = _row_extremes if is_final else _scan_rows
        cycles = cycles // 8 + 30 * sizes.product(shape) if is_final else cycles
        args = kind, tuple(sources), result
        schedule.launch(generator, *args, units=sizes.product(shape), cycles=cycles)
    else:
        *sources, result = (view.moved(-1, -2) for view in (*sources, result))
        units = sizes.product(shape[:-1]) * schedule.threads
        options = is_final, schedule.threads
        schedule.launch(
            _scan_columns, kind, tuple(sources), result, *options, units=units, cycles=cycles // 4
        )


def _scan_rows(work: Work, kind: str, sources: Sequence[MemRef], result: MemRef) -> None:
    start, step = _SCANS[kind](_computed_in(sources[0].dtype))
    for index in indices_of(work.start, work.stop, result.shape[:-1]):
        rows, target = [view.part(*index) for view in sources], result.part(*index)
        state = list(map(Local, start))
        for position in loop(0, result.shape[-1]):
            elements = (_load(row, [position]) for row in rows)
            following, value = step(position, *(part.value for part in state), *elements)
            for part, new in zip(state, following, strict=True):
                part.value = new
            target.at(position).store(value)


def _row_extremes(work: Work, kind: str, sources: Sequence[MemRef], result: MemRef) -> None:
    """Each lane finds its own extreme. Of the lanes that tie, the one with the first place wins."""
    (x,), dtype = sources, _computed_in(sources[0].dtype)
    (worst, nowhere), step = _SCANS[kind](dtype)
    width, length = language.current().target.lanes(dtype), x.shape[-1]

    def better(a: Expr, b: Expr) -> Expr:
        return where(a > b if kind == "max" else a < b, a, b)

    for index in indices_of(work.start, work.stop, x.shape[:-1]):
        row, best, place = (
            x.part(*index),
            Local(worst.repeated(width)),
            Local(nowhere.repeated(width)),
        )
        for column, lanes in vectors(length, width):
            elements = _load(row, [column], lanes)
            if not is_exactly(lanes.count, width):
                elements = where(lanes.mask(), elements, worst)
            (best.value, place.value), _ = step(column, best.value, place.value, elements)
        places = place.value + Lanes.full(width).numbers().astype(nowhere.dtype)
        is_best = best.value == language.across(best.value, better)
        first = language.across(where(is_best, places, as_expr(length, places.dtype)), minimum)
        result.at(*index).store(first)


def _scan_columns(
    work: Work, kind: str, sources: Sequence[MemRef], result: MemRef, is_final: bool, parts: int
) -> None:
    *outer, length, columns = result.shape
    dtype = _computed_in(sources[0].dtype)
    (start, step), width = _SCANS[kind](dtype), language.current().target.lanes(dtype)
    states, whole = [work.scratch(part.dtype, _PIECE) for part in start], Lanes.full(width)
    piece = _PIECE if sources[0].has_dense_rows() else 2 * width  # each lane has a cache line
    for number, first, last in spans(work.start, work.stop, parts):
        index = unravel(number, outer)
        planes, target = [view.part(*index) for view in sources], result.part(*index)
        own_left, own_count = column_share(first, last, parts, columns)
        for done in loop(0, own_count, piece):
            left, count = own_left + done, minimum(own_count - done, piece)
            for column in loop(0, count, width):
                for state, part in zip(states, start, strict=True):
                    (state + column).store(part, whole)
            for position in loop(0, length):
                for column, lanes in vectors(count, width, columns % width):
                    at = position, left + column
                    before = [(state + column).load(whole) for state in states]
                    following, value = step(
                        position, *before, *(_load(x, at, lanes) for x in planes)
                    )
                    for state, new in zip(states, following, strict=True):
                        (state + column).store(new, whole)
                    if not is_final:
                        target.at(*at).store(value, lanes, target.strides[-1])
            for column, lanes in vectors(count, width, columns % width) if is_final else ():
                places = (states[-1] + column).load(whole)
                target.at(0, left + column).store(places, lanes, target.strides[-1])
