"""Rules for linear systems, inverses, determinants and Cholesky factors, on a CPU."""

from __future__ import annotations

import dataclasses

from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32, float64
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import factoring
from piragua._src.kernels.cpu.factoring import Systems, Triangle
from piragua._src.kernels.views import View
from piragua._src.ops.linalg.factoring import cholesky
from piragua._src.ops.linalg.matrices import MAX_NATIVE_SIDE
from piragua._src.ops.linalg.solving import (
    cofactors,
    det,
    inverse,
    slogdet,
    solve_columns,
    triangular_solve,
)


def _is_real(op: Operation) -> bool:
    return op.result.meta.dtype in (float32, float64)


def _can_factor(op: Operation) -> bool:
    side = op.operands[0].meta.shape[-1]
    return _is_real(op) and not (isinstance(side, int) and side > MAX_NATIVE_SIDE)


def _allocate(context: LoweringContext, op: Operation) -> View:
    return context.allocate(op.result, c_order(op.result))


def _to_factor(context: LoweringContext, op: Operation) -> View:
    x = context.view(op.operands[0])
    if not sizes.may_be_at_most(x.shape[-1], MAX_NATIVE_SIDE):
        raise NotImplementedError("a matrix is too large for one thread")
    return x


def _right_sides(context: LoweringContext, op: Operation) -> View:
    given = context.schedule.with_dense_rows(context.view(op.operands[1]))
    return given.broadcast_to(op.result.meta.shape)


@CPU.rule(cholesky, when=_can_factor)
def _cholesky(context: LoweringContext, op: Operation) -> View:
    x, result = _to_factor(context, op), _allocate(context, op)
    source, target = (view if op.attrs["upper"] else view.moved(-1, -2) for view in (x, result))
    context.schedule.copy(factoring.cholesky(context.schedule, source), target)
    return result


@CPU.rule(det, slogdet, when=_can_factor)
def _determinants(context: LoweringContext, op: Operation) -> View:
    factored = factoring.lu(context.schedule, _to_factor(context, op), needs_regular=False)
    result = _allocate(context, op)
    factoring.determinants(context.schedule, factored, result, op.definition is slogdet)
    return result


@CPU.rule(inverse, solve_columns, when=_can_factor)
def _solve(context: LoweringContext, op: Operation) -> View:
    factored = factoring.lu(context.schedule, _to_factor(context, op), needs_regular=True)
    given = None if op.definition is inverse else _right_sides(context, op)
    result = _allocate(context, op)
    systems = factoring.factored_systems(factored, given, result.shape[:-2])
    factoring.solve(context.schedule, systems, result)
    return result


@CPU.rule(cofactors, when=_can_factor)
def _cofactors(context: LoweringContext, op: Operation) -> View:
    """They are the inverse of the transpose, times the determinant."""
    schedule, result = context.schedule, _allocate(context, op)
    factored = factoring.lu(schedule, _to_factor(context, op).moved(-1, -2), needs_regular=True)
    scales = View.new(result.dtype, result.shape[:-2])
    factoring.determinants(schedule, factored, scales, as_logarithm=False)
    systems = factoring.factored_systems(factored, None, scales.shape)
    factoring.solve(schedule, dataclasses.replace(systems, scales=scales), result)
    return result


@CPU.rule(triangular_solve, when=_is_real)
def _triangular_solve(context: LoweringContext, op: Operation) -> View:
    (upper, transpose, unitriangular), result = op.attrs.values(), _allocate(context, op)
    x = context.view(op.operands[0]).broadcast_to((*result.shape[:-1], result.shape[-2]))
    triangle = Triangle(x.moved(-1, -2) if transpose else x, upper != transpose, unitriangular)
    factoring.solve(context.schedule, Systems((triangle,), _right_sides(context, op)), result)
    return result
