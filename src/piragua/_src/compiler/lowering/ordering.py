"""Rules for the ops that sort, search and scan along an axis, on a CPU."""

from __future__ import annotations

from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import membership, ordering, scans, shuffling
from piragua._src.kernels.views import View, estimate_stride
from piragua._src.ops.counting import shuffled_positions
from piragua._src.ops.scans import recurrence, running_logsumexp, running_product, running_sum
from piragua._src.ops.search import (
    insertion_points,
    is_among,
    place_of_max,
    place_of_min,
    running_place,
)
from piragua._src.ops.sorting import leading_order, place_of_rank, sorted_order


def _allocate(context: LoweringContext, op: Operation) -> View:
    return context.allocate(op.result, c_order(op.result))


@CPU.rule(sorted_order, leading_order)
def _sort(context: LoweringContext, op: Operation) -> View:
    schedule, axis, result = context.schedule, op.attrs["axis"], _allocate(context, op)
    rows = schedule.with_dense_rows(context.view(op.operands[0]).moved(axis, -1))
    target = result.moved(axis, -1)
    found = target if target.has_dense_rows() else View.new(target.dtype, target.shape)
    ordering.leading_order(schedule, rows, op.attrs["descending"], found)
    if found is not target:
        schedule.copy(found, target)
    return result


@CPU.rule(place_of_rank)
def _select(context: LoweringContext, op: Operation) -> View:
    (x, ranks), result = map(context.view, op.operands), _allocate(context, op)
    rows = context.schedule.with_dense_rows(x).broadcast_to((*result.shape[:-1], x.shape[-1]))
    ordering.select(context.schedule, rows, ranks.broadcast_to(result.shape), result)
    return result


@CPU.rule(shuffled_positions)
def _shuffle(context: LoweringContext, op: Operation) -> View:
    picks, result = context.view(op.operands[0]), _allocate(context, op)
    shuffling.shuffle(context.schedule, picks, result)
    return result


@CPU.rule(insertion_points)
def _search(context: LoweringContext, op: Operation) -> View:
    (sequence, values), result = map(context.view, op.operands), _allocate(context, op)
    ordering.search(context.schedule, sequence, values, op.attrs["right"], result)
    return result


@CPU.rule(is_among, when=lambda op: op.operands[0].meta.dtype is op.operands[1].meta.dtype)
def _is_among(context: LoweringContext, op: Operation) -> View:
    (x, listed), result = map(context.view, op.operands), _allocate(context, op)
    vector = context.schedule.reshaped(listed, (op.operands[1].meta.numel,))
    membership.is_among(context.schedule, x, vector, result)
    return result


@CPU.rule(place_of_max, place_of_min)
def _place_of_extreme(context: LoweringContext, op: Operation) -> View:
    axis, result = op.attrs["axis"], _allocate(context, op)
    target = result if op.attrs["keepdim"] else result.unsqueezed(axis)
    kind = "max" if op.definition is place_of_max else "min"
    scans.scan(context.schedule, kind, [context.view(op.operands[0])], axis, target)
    return result


def _scan(context: LoweringContext, op: Operation, kind: str) -> View:
    """A scan of a reversed axis, as in a gradient, is written backwards, to be reversed again."""
    operands, axis = list(map(context.view, op.operands)), op.attrs["axis"]
    result, length = _allocate(context, op), op.result.meta.shape[axis]
    if estimate_stride(operands[-1].strides[axis]) < 0 and op.result not in context.places:
        result = result.sliced(axis, length - 1, length, -1)
    scans.scan(context.schedule, kind, operands, axis, result)
    return result


@CPU.rule(running_sum)
def _running_sum(context: LoweringContext, op: Operation) -> View:
    return _scan(context, op, "sum")


@CPU.rule(running_product)
def _running_product(context: LoweringContext, op: Operation) -> View:
    return _scan(context, op, "product")


@CPU.rule(running_logsumexp)
def _running_logsumexp(context: LoweringContext, op: Operation) -> View:
    return _scan(context, op, "logsumexp")


@CPU.rule(recurrence)
def _recurrence(context: LoweringContext, op: Operation) -> View:
    return _scan(context, op, "recurrence")


@CPU.rule(running_place)
def _running_place(context: LoweringContext, op: Operation) -> View:
    return _scan(context, op, "running max" if op.attrs["largest"] else "running min")
