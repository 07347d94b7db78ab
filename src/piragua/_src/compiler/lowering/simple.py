"""Rules for constants, views, copies, elementwise ops and reductions."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from piragua._src.compiler.constants import constant_of
from piragua._src.compiler.forms import squeezed
from piragua._src.compiler.lowering.fusion import Fusion, Order
from piragua._src.compiler.lowering.rules import rule, supports
from piragua._src.core import sizes
from piragua._src.core.dtypes import HALVES
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels import expression as expressions
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.expression import Fill, Functor
from piragua._src.kernels.views import View
from piragua._src.ops import basic, slicing
from piragua._src.ops.checks import assuming, provided
from piragua._src.ops.creation import iota
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction, reduce_sum
from piragua._src.ops.rounding import nextafter

# Constants and views.


@rule(structure.constant, computes=False)
def _constant(fusion: Fusion, op: Operation) -> View:
    return View.of_constant(constant_of(op.result))


@rule(basic.full, computes=False)
def _full(fusion: Fusion, op: Operation) -> None:
    value, dtype = op.attrs["value"], op.attrs["dtype"]
    number = value if isinstance(value, sizes.Dim) else basic.number_as(value, dtype).item()
    fusion.fills[op.result] = Fill(number, dtype)


@rule(iota, computes=False)
def _iota(fusion: Fusion, op: Operation) -> View:
    loops.count(fusion.schedule, result := fusion.allocate(op.result, (0,)))
    return result


@rule(basic.reshape, squeezed, assuming, computes=False)
def _reshape(fusion: Fusion, op: Operation) -> View:
    return loops.reshaped(fusion.schedule, fusion.view(op.operands[0]), op.result.meta.shape)


@rule(basic.transpose, computes=False)
def _transpose(fusion: Fusion, op: Operation) -> View:
    return fusion.view(op.operands[0]).transposed(op.attrs["perm"])


@rule(basic.expand, computes=False)
def _expand(fusion: Fusion, op: Operation) -> View:
    return fusion.view(op.operands[0]).broadcast_to(op.result.meta.shape)


def _sliced(view: View, axes: Any, starts: Any, ends: Any, strides: Any) -> View:
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        axis = normalize_axis(axis, view.rank)
        first, count = slicing.resolve_slice(view.shape[axis], start, end, stride)
        if not sizes.may_be_at_most(1, count):
            raise NotImplementedError("a slice is empty")
        view = view.sliced(axis, first, count, stride)
    return view


@rule(slicing.strided_slice, computes=False)
def _slice(fusion: Fusion, op: Operation) -> View:
    return _sliced(fusion.view(op.operands[0]), *op.attrs.values())


@rule(slicing.set_slice, computes=False)
def _set_slice(fusion: Fusion, op: Operation) -> View:
    x, value = op.operands
    order = tuple(range(x.meta.rank)) if x in fusion.fills else fusion.view(x).order()
    result = fusion.allocate(op.result, order)
    fusion.write(x, result)
    fusion.write(value, _sliced(result, *op.attrs.values()))
    return result


def place_parts(fusion: Fusion, op: Operation) -> None:
    """Have the parts of a concatenation computed straight into it."""
    (parts,), axis = op.operands, op.attrs["axis"]
    shape, dtype = op.result.meta[:2]
    whole: list[View] = []

    def joined(order: Order) -> View:
        if not whole:  # the first part to be computed decides the order
            whole.append(View.new(dtype, shape, order))
        return whole[0]

    def part_of(start: sizes.Size, part: Value, order: Order) -> View:
        view = joined(order).sliced(axis, start, part.meta.shape[axis])
        return view._replace(shape=part.meta.shape)

    fusion.places[op.result] = joined
    for start, part in zip(_starts(op), parts, strict=False):
        fusion.places.setdefault(part, functools.partial(part_of, start, part))


def _starts(op: Operation) -> list[sizes.Size]:
    lengths = (part.meta.shape[op.attrs["axis"]] for part in op.operands[0])
    return list(itertools.accumulate(lengths, initial=0))


@rule(slicing.concat, computes=False)
def _concat(fusion: Fusion, op: Operation) -> View:
    (parts,), axis = op.operands, op.attrs["axis"]
    views = [fusion.view(part) for part in parts if part not in fusion.fills]
    result = fusion.allocate(
        op.result, views[0].order() if views else tuple(range(parts[0].meta.rank))
    )
    for start, part in zip(_starts(op), parts, strict=False):
        target = result.sliced(axis, start, part.meta.shape[axis])
        fusion.write(part, target._replace(shape=part.meta.shape))
    return result


# Fused steps.


def _converted(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


def _functor(op: Operation) -> Functor | None:
    if op.definition is nextafter and op.result.meta.dtype in HALVES:
        return None  # a functor gets halves as float32, whose neighbours are far nearer
    function = _converted if op.definition is basic.cast else op.definition.functor
    dtypes = [operand.meta.dtype for operand in op.operands]
    return expressions.functor(function, dtypes, tuple(op.attrs.values()), op.result.meta.dtype)


def is_quick(op: Operation) -> bool:
    """Tell whether an operation is elementwise, and done on whole vectors."""
    is_step = isinstance(op.definition, Elementwise) or op.definition is basic.cast
    functor = _functor(op) if is_step and supports(op) else None
    return functor is not None and not functor.calls_library


@rule(Elementwise, basic.cast, when=_functor)
def apply_functor(fusion: Fusion, op: Operation) -> None:
    """Lower an elementwise operation."""
    functor = _functor(op)
    assert functor is not None
    fusion.apply(op, functor)


@rule(provided, computes=False)
def _check(fusion: Fusion, op: Operation) -> View:
    loops.require(fusion.schedule, fusion.view(op.operands[1]))
    return fusion.view(op.operands[0])


@rule(Reduction, when=lambda op: op.attrs["keepdim"] or not op.attrs["axis"])
def _reduce(fusion: Fusion, op: Operation) -> None:
    family = op.definition
    fusion.reduce(op, op.attrs["axis"], family.combine, family.start, family.averages)


@rule(basic.sum_to, when=lambda op: op.result.meta.rank == op.operands[0].meta.rank)
def _sum_to(fusion: Fusion, op: Operation) -> None:
    pairs = list(zip(op.operands[0].meta.shape, op.result.meta.shape, strict=True))
    for given, wanted in (pair for pair in pairs if pair[1] != 1):
        sizes.require_equal(given, wanted)
    axes = [axis for axis, (_, wanted) in enumerate(pairs) if wanted == 1]
    fusion.reduce(op, axes, reduce_sum.combine, 0, averages=False)
