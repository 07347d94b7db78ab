"""The rule for a fusion: its block becomes a fused expression, and its kind chooses the kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.codegen.language import Expr
from piragua._src.compiler.fusion.operation import (
    FusionKind,
    Order,
    combine_partials,
    fusion,
    is_elementwise,
    is_fusible,
    reduced_axes,
    split_at_kernel,
)
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import COMMON, CPU
from piragua._src.core import sizes
from piragua._src.core.dtypes import LOW_PRECISION, DType
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import opdef_of
from piragua._src.ir.program import Operation, Value, flatten_operands
from piragua._src.kernels import expression as expressions
from piragua._src.kernels.expression import (
    Apply,
    Fill,
    Functor,
    FusedExpression,
    Given,
    Load,
    Reduce,
    Store,
)
from piragua._src.kernels.views import View
from piragua._src.ops import basic
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction, reduce_sum
from piragua._src.ops.rounding import nextafter

# What can be in a fused expression.


def _converted(x: Expr, dtype: DType) -> Expr:
    return x.astype(dtype)


def functor_of(op: Operation) -> Functor | None:
    """Return the scalar function of an elementwise operation, if generated code can do it."""
    if op.definition is nextafter and op.result.meta.dtype in LOW_PRECISION:
        return None  # a functor gets them as float32, whose neighbours are far nearer
    function = op.definition.functor if isinstance(op.definition, Elementwise) else _converted
    dtypes = [operand.meta.dtype for operand in op.operands]
    return expressions.functor(function, dtypes, tuple(op.attrs.values()), op.result.meta.dtype)


def cost_of(op: Operation) -> int:
    """Return the instructions that an elementwise operation takes for each element."""
    functor = functor_of(op)
    assert functor is not None
    return functor.cost


def is_quick(op: Operation) -> bool:
    """Tell whether an operation is elementwise, and a CPU does it on whole vectors."""
    functor = functor_of(op) if is_elementwise(op) and CPU.supports(op) else None
    return functor is not None and not functor.calls_library


def calls_library(op: Operation) -> bool:
    """Tell whether an operation is elementwise, and a CPU calls the C library for each element."""
    functor = functor_of(op) if is_elementwise(op) else None
    return functor is not None and functor.calls_library


def _keeps_rank(op: Operation) -> bool:
    return bool(op.result.meta.rank == op.operands[0].meta.rank)


CPU.fusible(Elementwise, when=functor_of, cost=cost_of)
COMMON.fusible(basic.cast, when=functor_of, cost=cost_of)
COMMON.fusible(Reduction, basic.sum_to, when=_keeps_rank, cost=lambda op: 0)

# From a block to a fused expression.


class _Translation:
    """The nodes of some operations. Those of a tuned kernel's operands are left to the kernel."""

    def __init__(self, context: LoweringContext, shape: Shape) -> None:
        self._context, self._shape = context, shape
        self.nodes: list[expressions.Node] = []
        self.numbers: dict[Value, int] = {}

    def add(self, op: Operation, averages: bool = True) -> None:
        """Add an operation. Unless it `averages`, a mean is only its sum."""
        if not is_fusible(op):
            number = self._append(Given())
        elif is_elementwise(op):
            functor = functor_of(op)
            assert functor is not None
            number = self._append(Apply(functor, tuple(map(self._number, op.operands))))
        else:
            number = self._append(_reduction(op, self._number(op.operands[0])))
            if averages and (division := _division(op)):
                operands = number, self._append(division.divisor)
                number = self._append(Apply(division.functor, operands))
        self.numbers[op.result] = number

    def expression(self, order: Order, stores: Sequence[tuple[Value, View]]) -> FusedExpression:
        """Return the expression that makes `stores`, with its axes in `order`."""
        made = [Store(view.broadcast_to(self._shape), self.numbers[x]) for x, view in stores]
        return FusedExpression(self._shape, tuple(self.nodes), tuple(made)).transposed(order)

    def _append(self, node: expressions.Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _number(self, value: Value) -> int:
        if value in self._context.fills:  # a node for each use, so that equal layers share code
            return self._append(self._context.fills[value])
        if value not in self.numbers:
            view = self._context.views[value].broadcast_to(self._shape)
            self.numbers[value] = self._append(Load(view))
        return self.numbers[value]


def _reduction(op: Operation, operand: int) -> Reduce | Apply:
    dtype = op.result.meta.dtype
    family = op.definition if isinstance(op.definition, Reduction) else reduce_sum
    if op.definition is basic.sum_to:
        for given, wanted in zip(op.operands[0].meta.shape, op.result.meta.shape, strict=True):
            if wanted != 1:
                sizes.require_equal(given, wanted)
    if not reduced_axes(op):
        return Apply(expressions.unchanged(dtype), (operand,))
    start = _in_range(family.start, dtype)
    return Reduce(expressions.binary(family.combine, dtype), (operand,), start)


def _in_range(start: float, dtype: DType) -> float:
    if dtype.kind == "f" or not math.isinf(start):
        return start
    if dtype.kind == "b":
        return start > 0
    limits = np.iinfo(dtype.numpy)
    return int(limits.max if start > 0 else limits.min)


class _Division(NamedTuple):
    """What turns a sum into a mean."""

    functor: Functor
    divisor: Fill


def _division(op: Operation) -> _Division | None:
    axes = reduced_axes(op)
    if not axes or not (isinstance(op.definition, Reduction) and op.definition.averages):
        return None
    shape, dtype = op.operands[0].meta.shape, op.result.meta.dtype
    count = sizes.product(shape[axis] for axis in axes)
    return _Division(expressions.binary(operator.truediv, dtype), Fill(count, dtype))


def _translated(
    context: LoweringContext, ops: Sequence[Operation], averages: bool = True
) -> _Translation:
    """Return the nodes of `ops`, over the indices of their kernel or their reductions."""
    spanning = next((op.operands[0] for op in ops if reduced_axes(op)), None)
    if spanning is None:
        spanning = ops[-1].result if is_fusible(ops[0]) else ops[0].result
    translation = _Translation(context, spanning.meta.shape)
    for op in ops:
        translation.add(op, averages)
    return translation


class Prologue(NamedTuple):
    """What a tuned kernel computes for itself: the last node of `expression`."""

    head: Operation | None  # the kernel that the expression is the epilogue of
    expression: FusedExpression


def prologue_of(
    context: LoweringContext, op: Operation, operand: Value, order: Order
) -> Prologue | None:
    """Return what gives a tuned kernel's `operand`, in `order`, or None if that is in memory."""
    if operand.block is not op.block:
        return None
    assert operand.producer is not None
    ops = operand.block.ops[: operand.block.ops.index(operand.producer) + 1]
    head = None if is_fusible(ops[0]) else ops[0]
    return Prologue(head, _translated(context, ops).expression(order, []))


# From a fusion to launches.


@COMMON.rule(fusion)
def _fusion(context: LoweringContext, op: Operation) -> None:
    *ops, end = op.blocks[0].ops
    kind, order = FusionKind(op.attrs["kind"]), op.attrs["order"]
    context.schedule.ops = tuple(ops)
    _, main = split_at_kernel(ops)
    translation = _translated(context, main, averages=kind is not FusionKind.COLUMNS)
    stores: list[tuple[Value, View]] = []
    partials: dict[Value, Value] = {}
    for value, result in zip(end.operands[0], op.results, strict=True):
        if kind is FusionKind.COLUMNS and reduced_axes(value.producer):
            partials[result] = value
        else:
            context.views[result] = _donated(context, op, result) or context.allocate(result, order)
            stores.append((value, context.views[result]))
    axes = next(filter(None, map(reduced_axes, main)), ())
    if kind is FusionKind.ROWS:  # the reduced axes are the innermost loops
        order = tuple(sorted(order, key=lambda axis: axis in axes))
    expression = translation.expression(order, stores)
    if kind is FusionKind.LOOP:
        context.schedule.elementwise(expression)
    elif kind is FusionKind.ROWS:
        context.schedule.reduce_rows(expression, len(order) - len(axes))
    elif kind is FusionKind.COLUMNS:
        numbers = [translation.numbers[value] for value in partials.values()]
        finishes = _reduce_columns(context, expression, numbers, list(map(order.index, axes)))
        for (result, value), finish in zip(partials.items(), finishes, strict=True):
            context.partials[result] = _averaging(value, finish)
    else:
        found = context.rule_for(main[0])
        assert found is not None and found.lower_tuned is not None
        context.schedule.flushes_subnormals = _multiplies_by_weights(context, main[0])
        found.lower_tuned(context, main[0], expression)
        context.schedule.flushes_subnormals = False


def _multiplies_by_weights(context: LoweringContext, op: Operation) -> bool:
    """Tell whether it is a matmul or a convolution with the frozen weights of a model.

    Weight decay leaves the weights of dead channels subnormal. Paddle's predictor flushes them too.
    """
    views = (context.views.get(x) for x in op.inputs())
    stores = (view.constant.store for view in views if view is not None and view.is_constant())
    return opdef_of(op).count_flops is not None and any(not x.is_private for x in stores)


_Finish = Callable[[FusedExpression], None]


def _reduce_columns(
    context: LoweringContext, expression: FusedExpression, numbers: list[int], axes: list[int]
) -> list[_Finish]:
    nodes = (expression.nodes[number] for number in numbers)
    reductions = [node for node in nodes if isinstance(node, Reduce)]
    return context.schedule.reduce_columns(expression, reductions, axes)


def _averaging(reduced: Value, finish: _Finish) -> _Finish:
    """Return `finish`, which for a mean divides before its epilogue."""
    assert reduced.producer is not None
    division = _division(reduced.producer)
    if division is None:
        return finish
    return lambda epilogue: finish(epilogue.preceded_by(division.functor, division.divisor))


@COMMON.tuned(combine_partials)
def _combine_partials(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    context.partials.pop(op.operands[0])(epilogue)


def _donated(context: LoweringContext, op: Operation, result: Value) -> View | None:
    """Return the memory of a donor, if each element's last use is where it is overwritten."""
    donor = context.donors.get(result)
    if donor is None or op.attrs["kind"] != FusionKind.LOOP.value or result in context.places:
        return None
    readers = (user for user in donor.users if _reads_data(user, donor))
    is_private = all(user.block is op.blocks[0] for user in readers)
    return context.views[donor] if is_private and donor.meta == result.meta else None


def _reads_data(user: Operation, value: Value) -> bool:
    """An operation that only has the value's sizes in its attributes does not."""
    return value in flatten_operands(user.operands)
