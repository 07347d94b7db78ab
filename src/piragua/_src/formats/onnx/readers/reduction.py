"""Reductions and running sums."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from piragua._src.control import branch
from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor
from piragua._src.formats.onnx.operands import Setting, along, axis_in, known
from piragua._src.formats.onnx.readers.shapes import named_axes, without_axes
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ops import reduction, scans, search
from piragua._src.ops.basic import as_type, full, widened
from piragua._src.ops.complex import abs as absolute
from piragua._src.ops.exponential import log, sqrt
from piragua._src.ops.rearranging import flip

reads = ONNX.reads
Reduce: TypeAlias = Callable[[Tensor, Sequence[int], bool], Tensor]
Map: TypeAlias = Callable[[Tensor], Tensor]


def _same(x: Tensor) -> Tensor:
    return x


def _inexact(x: Tensor) -> Tensor:
    return widened(x) if x.dtype.kind == "f" else as_type(x, dtypes.float64)


def _reads_reduction(name: str, reduce: Reduce, before: Map = _same, after: Map = _same) -> None:
    """Declare a reduction. `reduce` must give the same if it takes one axis at a time."""

    @reads(name)
    def _(x: Tensor, axes: Setting, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        listed, terms = [] if axes is None else known(axes), before(x)
        if listed is None and axes.meta.numel == 0:
            listed = []
        if listed is None:
            terms = _over_computed_axes(reduce, terms, axes)
            terms = terms if keepdims else without_axes(terms, axes)
        elif x.ndim and (listed or not noop_with_empty_axes):
            chosen = sorted({axis_in(axis, x.ndim) for axis in listed}) or range(x.ndim)
            terms = reduce(terms, tuple(chosen), bool(keepdims))
        return as_type(after(terms), x.dtype)


def _over_computed_axes(reduce: Reduce, x: Tensor, axes: Tensor) -> Tensor:
    is_named = named_axes(axes, x.ndim)
    for axis in range(x.ndim):
        reduced = functools.partial(reduce, x, (axis,), True)
        (x,) = branch(is_named[axis], lambda reduced=reduced: [reduced()], lambda x=x: [x])
    return x


def _extreme(x: Tensor, axes: Sequence[int], keepdim: bool, is_max: bool) -> Tensor:
    if x.dtype is dtypes.bool_:
        return (reduction.reduce_any if is_max else reduction.reduce_all)(x, axes, keepdim)
    is_float = x.dtype.kind == "f"
    limits: Any = None if is_float else np.iinfo(x.dtype.numpy)
    low, high = (-math.inf, math.inf) if is_float else (limits.min, limits.max)
    reduce = reduction.amax if is_max else reduction.amin
    return _unless_empty(reduce, x, axes, keepdim, low if is_max else high)


def _unless_empty(
    reduce: Reduce, x: Tensor, axes: Sequence[int], keepdim: bool, neutral: float
) -> Tensor:
    """Return a reduction that ours refuses for no elements, where ONNX's gives `neutral`."""
    count = sizes.product(x.meta.shape[axis] for axis in axes)
    shape = reduction.reduced_shape(x.meta.shape, tuple(axes), keepdim)
    has_any = count > 0 if isinstance(count, int) else full((), count, dtypes.int64) > 0
    sides = lambda: [reduce(x, axes, keepdim)], lambda: [full(shape, neutral, x.dtype)]
    return branch(has_any, *sides)[0]


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    return _unless_empty(reduction.logsumexp, x, axes, keepdim, -math.inf)


def _squares(x: Tensor) -> Tensor:
    wide = widened(x)
    return wide * wide


_reads_reduction("ReduceSum", reduction.reduce_sum)
_reads_reduction("ReduceProd", reduction.reduce_prod)
_reads_reduction("ReduceMean", reduction.reduce_mean, _inexact)
_reads_reduction("ReduceMax", functools.partial(_extreme, is_max=True))
_reads_reduction("ReduceMin", functools.partial(_extreme, is_max=False))
_reads_reduction("ReduceL1", reduction.reduce_sum, absolute)
_reads_reduction("ReduceL2", reduction.reduce_sum, lambda x: _squares(_inexact(x)), sqrt)
_reads_reduction("ReduceSumSquare", reduction.reduce_sum, _squares)
_reads_reduction("ReduceLogSum", reduction.reduce_sum, _inexact, log)
_reads_reduction("ReduceLogSumExp", _log_sum_exp, _inexact)


def _reads_place(name: str, find: Callable[..., Tensor]) -> None:
    @reads(name)
    def _(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        axis = axis_in(axis, x.ndim)
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        return (x.meta.shape[axis] - 1) - find(flip(x, axis), axis, bool(keepdims))


_reads_place("ArgMax", search.argmax)
_reads_place("ArgMin", search.argmin)


def _reads_running(name: str, run: Callable[[Tensor, int], Tensor], neutral: int) -> None:
    @reads(name)
    def _(x: Tensor, axis: Setting, *, exclusive: int, reverse: int) -> Tensor:
        def running(axis: int) -> Tensor:
            terms = flip(x, axis) if reverse else x
            totals = run(scans.delayed(terms, axis, neutral) if exclusive else terms, axis)
            return flip(totals, axis) if reverse else totals

        return along(axis, x.ndim, running)


_reads_running("CumSum", scans.running_sum, 0)
_reads_running("CumProd", scans.running_product, 1)
