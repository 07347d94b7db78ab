"""Rules for the ops that read or write at indices. A GPU shares those of `declare`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from piragua._src.compiler.constants import constant_of
from piragua._src.compiler.forms import scatter_gathered
from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.fusion.operation import fusion
from piragua._src.compiler.lowering import late
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU, LoweringRules
from piragua._src.core import sizes
from piragua._src.core.dtypes import LOW_PRECISION, float32
from piragua._src.core.meta import broadcast_shapes
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation, Value, flatten_operands
from piragua._src.kernels.cpu import indexed, listing, scatter
from piragua._src.kernels.expression import Fill, FusedExpression
from piragua._src.kernels.indexed import Indexed, Lookup
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View
from piragua._src.ops.basic import reshape
from piragua._src.ops.creation import iota
from piragua._src.ops.gather import (
    fold_at,
    gather_at,
    gather_slices,
    scatter_at,
    selected_shape,
    take_along,
)
from piragua._src.ops.nn.embedding import indicator_rows
from piragua._src.ops.repeating import repeated_indices
from piragua._src.ops.search import nonzero_rows

_SCATTERS = scatter_at, fold_at, scatter_gathered


def _single(context: LoweringContext, fill: Fill) -> View:
    view = View.new(fill.dtype, ())
    context.schedule.elementwise(FusedExpression.writing(view, fill))
    return view


def source_of(context: LoweringContext, value: Value) -> View:
    """Return a value in memory. A fill, as the gradient of an unused result is, is one element."""
    if value in context.fills:
        return _single(context, context.fills[value]).broadcast_to(value.meta.shape)
    return context.view(value)


def _counted_axis(index: Value) -> int | None:
    """Return the only long axis of an index that holds 0, 1, 2 and so on, as a grid's does."""
    long_axes = [axis for axis, length in enumerate(index.meta.shape) if length != 1]
    maker = index.producer
    while maker is not None and maker.definition is reshape:
        maker = maker.operands[0].producer
    if len(long_axes) != 1 or maker is None:
        return None
    if maker.definition is structure.constant:
        numbers = constant_of(maker.result).array.ravel()
        return long_axes[0] if np.array_equal(numbers, np.arange(numbers.size)) else None
    is_counted = maker.definition is iota and maker.result.meta.dtype is index.meta.dtype
    return long_axes[0] if is_counted else None


def selection(
    context: LoweringContext, whole: View, indices: Sequence[Value], axis: int
) -> Indexed:
    """Return what `gather_at` selects. An index that counts becomes a stride."""
    shape = selected_shape(whole.shape, [index.meta.shape for index in indices], axis)
    after = whole.strides[axis + len(indices) :]
    end = len(shape) - len(after)
    strides: list[Size] = [*whole.strides[:axis], *[0] * (end - axis), *after]
    lookups = []
    axes = zip(indices, whole.shape[axis:], whole.strides[axis:], strict=False)
    for index, length, stride in axes:
        counted = _counted_axis(index)
        view = source_of(context, index).broadcast_to(shape[axis:end])
        if counted is not None and sizes.may_be_at_most(index.meta.shape[counted], length):
            strides[end - index.meta.rank + counted] += stride
        else:
            steps = (0,) * axis + view.strides + (0,) * len(after)
            lookups.append(Lookup(View(view.base, shape, steps), length, stride))
    return Indexed(View(whole.base, shape, tuple(strides)), tuple(lookups))


def _has_axes(op: Operation) -> bool:
    return bool(op.operands[0].meta.rank)


def _along(whole: View, index: View, axis: int, shape: Shape, wraps: bool = True) -> Indexed:
    """Return what `take_along` selects, which has `shape`."""
    lookup = Lookup(index.broadcast_to(shape), whole.shape[axis], whole.strides[axis], wraps)
    return Indexed(whole.sliced(axis, 0, 1).broadcast_to(shape), (lookup,))


def declare(
    rules: LoweringRules,
    gather: Callable[[Schedule, Indexed, FusedExpression], None],
    write: Callable[[Schedule, Indexed, Indexed, str], None],
) -> None:
    """Add the rules that differ between back ends only in their kernels."""

    @rules.tuned(gather_slices, gather_at, when=_has_axes)
    def _gather(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
        x, *indices = flatten_operands(op.operands)
        table, axis = source_of(context, x), op.attrs["axis"]
        if table.is_constant() and axis + len(indices) < table.rank:
            table = context.schedule.with_dense_rows(table)
        gather(context.schedule, selection(context, table, indices, axis), epilogue)

    @rules.tuned(take_along)
    def _take_along(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
        table, index = (source_of(context, x) for x in op.operands)
        elements = _along(table, index, op.attrs["axis"], op.result.meta.shape)
        gather(context.schedule, elements, epilogue)

    @rules.rule(indicator_rows)
    def _one_hot(context: LoweringContext, op: Operation) -> View:
        labels = source_of(context, op.operands[0]).unsqueezed(-1)
        result = context.allocate(op.result, c_order(op.result))
        context.schedule.elementwise(FusedExpression.writing(result, Fill(0, float32)))
        target = _along(result, labels, result.rank - 1, labels.shape, wraps=False)
        ones = Indexed(_single(context, Fill(1, float32)).broadcast_to(labels.shape))
        write(context.schedule, target, ones, "assign")
        return result


declare(CPU, indexed.gather, scatter.scatter)


def _writable_copy(context: LoweringContext, op: Operation) -> View:
    """Return the first operand in the result's memory. That is its own, if nothing else uses it."""
    x, *others = flatten_operands(op.operands)
    is_fresh = x.producer is not None and x.producer.definition in (fusion, *_SCATTERS)
    is_private = x.block is op.block and len(x.users) == 1
    is_spare = x not in others and ((is_fresh and is_private) or context.may_overwrite(x, op))
    if is_spare and op.result not in context.places and context.view(x).is_dense():
        return context.view(x)
    result = context.allocate(op.result, c_order(op.result))
    context.write(x, result)
    return result


def _can_scatter(op: Operation) -> bool:
    is_exact = op.attrs["reduce"] == "assign" or op.result.meta.dtype not in LOW_PRECISION
    return is_exact and _has_axes(op)


@CPU.rule(*_SCATTERS, when=_can_scatter, takes_empty=True)
def _scatter(context: LoweringContext, op: Operation) -> View:
    (_, indices, value, *sources), axis = op.operands, op.attrs["axis"]
    result, given = _writable_copy(context, op), source_of(context, value)
    target = selection(context, result, indices, axis)
    values = selection(context, given, sources, axis) if sources else Indexed(given)
    values = values.with_views([view.broadcast_to(target.view.shape) for view in values.views()])
    listed = sizes.product(broadcast_shapes(*(index.meta.shape for index in indices)))
    # A bad index is taken for 0, and only the kernel finds it. So it must run, and on elements.
    for length in (*result.shape, *(given.shape if sources else ())):
        sizes.may_be_at_most(1, length)
    with late.skipping_empty(context, listed if context.schedule.is_late(listed) else 1):
        scatter.scatter(context.schedule, target, values, op.attrs["reduce"])
    return result


def _counted(context: LoweringContext, op: Operation, starts: View) -> View:
    """Return the memory for a result that has as many rows as the last of `starts` says."""
    (length,) = op.result.own_lengths()
    context.schedule.define(length, starts.at(starts.shape[0] - 1))
    return View.new(op.result.meta.dtype, op.result.meta.shape)


@CPU.rule(nonzero_rows, takes_empty=True, counts=True)
def _nonzero(context: LoweringContext, op: Operation) -> View:
    schedule, x = context.schedule, context.view(op.operands[0])
    flat = schedule.with_dense_rows(schedule.reshaped(x, (sizes.product(x.shape),)))
    starts = listing.count_nonzero(schedule, flat)
    listing.list_nonzero(schedule, flat, x.shape, starts, result := _counted(context, op, starts))
    return result


@CPU.rule(repeated_indices, takes_empty=True, counts=True)
def _repeated_indices(context: LoweringContext, op: Operation) -> View:
    counts = source_of(context, op.operands[0]).broadcast_to((op.attrs["length"],))
    starts = listing.run_starts(context.schedule, counts)
    listing.list_runs(context.schedule, starts, result := _counted(context, op, starts))
    return result
