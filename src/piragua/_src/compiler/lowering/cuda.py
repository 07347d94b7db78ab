"""The rules for a GPU. It has the common ones too, whose kernels it replaces.

cuBLAS takes no epilogue, so a matmul ends in memory. What follows it can then join a reduction:
a bias, a residual and a norm are one kernel, and so are attention's scale, mask and softmax.
"""

from __future__ import annotations

from piragua._src.codegen.target import Target
from piragua._src.compiler.fusion.groups import KernelTraits
from piragua._src.compiler.lowering import fused, images, indexing, ragged
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.images import channels_last, images_of, windows_of
from piragua._src.compiler.lowering.matmuls import as_matrix, grouped
from piragua._src.compiler.lowering.rules import COMMON, LoweringRules, tuned_traits
from piragua._src.core.dtypes import NATIVE_FLOATS
from piragua._src.ir.program import Operation
from piragua._src.kernels.cuda import indexed, products, sampling
from piragua._src.kernels.cuda import ragged as ragged_kernels
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.indexed import Indexed
from piragua._src.kernels.views import View
from piragua._src.ops import basic
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.gather import scatter_at
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import (
    ALL_CONVOLUTIONS,
    TRANSPOSES,
    convolution_weight_grad,
)
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS, avg_pool_grad, max_pool_grad

GPU = LoweringRules(COMMON)
ragged.declare(GPU, ragged_kernels)
indexing.declare(GPU, indexed.gather, indexed.scatter)


def _image_traits(op: Operation, target: Target) -> KernelTraits:
    return tuned_traits(op, channels_last(op))


def _has_functor(op: Operation) -> bool:
    functor = fused.functor_of(op)
    return functor is not None and not functor.needs_cpu


GPU.fusible(Elementwise, when=_has_functor, cost=fused.cost_of)


@GPU.rule(matmul, when=lambda op: op.result.meta.dtype.kind == "f")
def _matmul(context: LoweringContext, op: Operation) -> View:
    x, y = map(context.view, op.operands)
    shape = op.result.meta.shape
    batch = shape[: max(x.rank, y.rank, 2) - 2]
    x = as_matrix(x, op.attrs["transpose_x"], -2)
    y = as_matrix(y, op.attrs["transpose_y"], -1)
    return context.schedule.reshaped(products.matmul(context.schedule, x, y, batch), shape)


def _taps_of(op: Operation) -> products.WindowReads:
    windows = windows_of(op, op.operands[1].meta.shape[2:])
    return products.WindowReads(windows, op.definition in TRANSPOSES.values())


@GPU.rule(*ALL_CONVOLUTIONS, order=channels_last)
def _convolution(context: LoweringContext, op: Operation) -> View:
    weight, order = grouped(context.view(op.operands[1]), op), channels_last(op)
    shape = tuple(op.result.meta.shape[axis] for axis in order)
    source = images_of(context, op)
    result = products.convolution(context.schedule, source, weight, _taps_of(op), shape)
    return result.transposed(basic.inverse_permutation(order))


def _is_depthwise(op: Operation) -> bool:
    return bool(op.operands[1].meta.shape[:2] == (op.attrs["groups"], 1))


@GPU.tuned(*ALL_CONVOLUTIONS, when=_is_depthwise, traits=_image_traits)
def _depthwise(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    weight = grouped(context.view(op.operands[1]), op)
    products.depthwise(context.schedule, images_of(context, op), weight, _taps_of(op), epilogue)


@GPU.rule(convolution_weight_grad, order=lambda op: (0, *range(2, op.result.meta.rank), 1))
def _weight_gradient(context: LoweringContext, op: Operation) -> View:
    shape = op.attrs["shape"]
    source, grads = images_of(context, op), images_of(context, op, 1)
    taps = products.WindowReads(windows_of(op, shape[2:]))
    result = products.weight_gradient(context.schedule, source, grads, taps, op.attrs["groups"])
    return context.schedule.reshaped(result.moved(3, 2), shape)


@GPU.tuned(*POOLS.values(), *ADAPTIVE_POOLS.values(), traits=_image_traits)
def _pool(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    windows, kind = images.pooling_of(op, op.attrs["pooling_type"] == "max")
    sampling.pool(context.schedule, images_of(context, op), windows, kind, epilogue)


@GPU.tuned(avg_pool_grad, max_pool_grad, traits=_image_traits)
def _pool_gradient(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    operands = [images_of(context, op, n) for n in range(len(op.operands))]
    windows, kind = images.pooling_of(op, op.definition is max_pool_grad)
    sampling.pool_gradient(context.schedule, operands, windows, kind, epilogue)


def _adds_floats(op: Operation) -> bool:
    """Of two assignments to one element the last must stay, and a GPU's threads have no order."""
    x = op.operands[0]
    return x.meta.dtype in NATIVE_FLOATS and x.meta.rank > 0 and op.attrs["reduce"] == "add"


@GPU.rule(scatter_at, when=_adds_floats)
def _scatter(context: LoweringContext, op: Operation) -> View:
    x, indices, value = op.operands
    context.write(x, result := View.new(x.meta.dtype, x.meta.shape))
    target = indexing.selection(context, result, indices, op.attrs["axis"])
    values = indexing.source_of(context, value).broadcast_to(target.view.shape)
    indexed.scatter(context.schedule, target, Indexed(values), "add")
    return result
