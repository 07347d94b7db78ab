"""Rules for constants, views and copies, which every back end has."""

from __future__ import annotations

import functools
import itertools

from piragua._src.compiler.constants import constant_of
from piragua._src.compiler.forms import regrouped, squeezed
from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.fusion.operation import Order
from piragua._src.compiler.lowering import late, placeholders
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import COMMON
from piragua._src.core import sizes
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.constants import Constant, MemoryLayout
from piragua._src.kernels.expression import Fill
from piragua._src.kernels.views import View
from piragua._src.ops import basic, slicing
from piragua._src.ops.checks import assuming, provided, requiring
from piragua._src.ops.counting import flat_indices
from piragua._src.ops.creation import iota

_moving = functools.partial(COMMON.rule, computes=False, takes_empty=True)


def _order_of_constant(op: Operation) -> Order:
    literal = op.attrs["value"]
    layout = literal.layout if isinstance(literal, Constant) else MemoryLayout.of(literal.array)
    return layout.order


@_moving(structure.constant, order=_order_of_constant)
def _constant(context: LoweringContext, op: Operation) -> View:
    return View.of_constant(constant_of(op.result))


@_moving(basic.full)
def _full(context: LoweringContext, op: Operation) -> None:
    value, dtype = op.attrs["value"], op.attrs["dtype"]
    number = value if isinstance(value, sizes.Dim) else basic.number_as(value, dtype).item()
    context.fills[op.result] = Fill(number, dtype)


@COMMON.rule(iota, computes=False)
def _iota(context: LoweringContext, op: Operation) -> View:
    result = context.allocate(op.result, (0,))
    context.schedule.count(result)
    return result


@_moving(flat_indices)
def _flat_indices(context: LoweringContext, op: Operation) -> View:
    return View.of_flat_indices(op.result.meta.shape)


@_moving(basic.reshape, lengths=placeholders.reshaped)
@_moving(regrouped, squeezed, assuming, requiring)
def _reshape(context: LoweringContext, op: Operation) -> View:
    return context.schedule.reshaped(context.view(op.operands[0]), op.result.meta.shape)


@_moving(basic.transpose)
def _transpose(context: LoweringContext, op: Operation) -> View:
    return context.view(op.operands[0]).transposed(op.attrs["perm"])


@_moving(basic.expand, lengths=placeholders.expanded)
def _expand(context: LoweringContext, op: Operation) -> View:
    return context.view(op.operands[0]).broadcast_to(op.result.meta.shape)


def _sliced(context: LoweringContext, view: View, op: Operation) -> View:
    axes, starts, ends, strides = op.attrs.values()
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        axis = normalize_axis(axis, view.rank)
        first, count = slicing.resolve_slice(view.shape[axis], start, end, stride)
        if not (context.schedule.is_late(count) or sizes.may_be_at_most(1, count)):
            raise NotImplementedError("a slice is empty")
        view = view.sliced(axis, first, count, stride)
    return view


@_moving(slicing.strided_slice)
def _slice(context: LoweringContext, op: Operation) -> View:
    return _sliced(context, context.view(op.operands[0]), op)


@_moving(slicing.set_slice)
def _set_slice(context: LoweringContext, op: Operation) -> View:
    x, value = op.operands
    if x is not value and context.may_overwrite(x, op):
        result = context.view(x)
        context.overwritable[op.result] = op.block
    else:
        order = c_order(x) if x in context.fills else context.view(x).order()
        result = context.allocate(op.result, order)
        context.write(x, result)
    context.write(value, _sliced(context, result, op))
    return result


def place_parts(context: LoweringContext, op: Operation) -> None:
    """Have the parts of a concatenation computed straight into it."""
    (parts,), axis = op.operands, op.attrs["axis"]
    shape, dtype = op.result.meta.shape, op.result.meta.dtype
    whole: list[View] = []
    if op.result in context.extended and parts[0].producer is not None:
        return  # only the first step of a growth may set the variable's length before its turn
    if context.schedule.is_late(tuple(x.meta.shape for x in parts)):
        late.check_operands(context, op)
    if op.result in context.extended:
        whole.append(_extend(context, op.result))
    elif op.result in context.appended:
        whole.append(View.new(dtype, shape, (axis, *(n for n in range(len(shape)) if n != axis))))

    def joined(order: Order) -> View:
        if not whole:  # the first part to be computed decides the order
            whole.append(View.new(dtype, shape, order))
        return whole[0]

    def part_of(start: sizes.Size, part: Value, order: Order) -> View:
        view = joined(order).sliced(axis, start, part.meta.shape[axis])
        return view.with_shape(part.meta.shape)

    context.places[op.result] = joined
    for start, part in zip(_starts(op), parts, strict=False):
        if part.block is op.block:  # a fill from outside may get its memory after this block
            context.places.setdefault(part, functools.partial(part_of, start, part))


def _extend(context: LoweringContext, value: Value) -> View:
    """Make a loop's variable as long as a step of its growth, and return that step's memory."""
    late.define_lengths(context, context.extended[value], value.meta.shape)
    return context.grown(value)


def _starts(op: Operation) -> list[sizes.Size]:
    lengths = (part.meta.shape[op.attrs["axis"]] for part in op.operands[0])
    return list(itertools.accumulate(lengths, initial=0))


@_moving(slicing.concat)
def _concat(context: LoweringContext, op: Operation) -> View:
    (parts,), axis = op.operands, op.attrs["axis"]
    views = [context.view(part) for part in parts if part not in context.fills]
    order = views[0].order() if views else c_order(op.result)
    pieces = list(zip(_starts(op), parts, strict=False))
    if op.result in context.extended:
        result, pieces = _extend(context, op.result), pieces[1:]
    else:
        result = context.allocate(op.result, order)
    if op.result in context.appended:
        context.schedule.starts[result.base.storage] = context.view(parts[0]).base.storage
        pieces = pieces[1:]
    for start, part in pieces:
        target = result.sliced(axis, start, part.meta.shape[axis])
        context.write(part, target.with_shape(part.meta.shape))
    return result


@_moving(provided)
def _check(context: LoweringContext, op: Operation) -> View:
    context.schedule.require(context.view(op.operands[1]))
    return context.view(op.operands[0])
