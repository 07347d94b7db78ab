"""Rules for matmuls and convolutions."""

from __future__ import annotations

from piragua._src.codegen.target import Target
from piragua._src.compiler.forms import DECODERS, mixed_matmul
from piragua._src.compiler.fusion.groups import KernelTraits
from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.fused import Prologue, prologue_of
from piragua._src.compiler.lowering.images import (
    channels_last,
    cpu_traits,
    image_traits,
    images_of,
    windows_of,
)
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.core import sizes
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.constants import Widened
from piragua._src.kernels.cpu import (
    convolution,
    depthwise,
    few_rows,
    gemm,
    long_sums,
    tiled_codes,
    weights,
)
from piragua._src.kernels.cpu.sources import MAX_WINDOW_BYTES, ComputedRows, RowSource
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.views import View
from piragua._src.kernels.windows import is_pointwise
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES, convolution_weight_grad
from piragua._src.ops.weight_only import ROW_MAJOR, weight_only_matmul


def _left(op: Operation) -> Value:
    """Return the first operand or, if its decoder is fused with the kernel, what that decodes."""
    x: Value = op.operands[0]
    maker = x.producer
    if maker is not None and maker.block is op.block and maker.definition in DECODERS:
        x = maker.operands[0]
    return x


def _matmul_traits(op: Operation, target: Target) -> KernelTraits:
    return cpu_traits(op, c_order(op.result))._replace(reads_low_precision=True)


def as_matrix(view: View, is_transposed: bool, missing_axis: int) -> View:
    """Return an operand of a matmul with its rows and columns as the last two axes."""
    if view.rank == 1:
        return view.unsqueezed(missing_axis)
    return view.moved(-1, -2) if is_transposed else view


@CPU.tuned(
    matmul, mixed_matmul, when=lambda op: op.result.meta.dtype.kind == "f", traits=_matmul_traits
)
def _matmul(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    x, y = context.view(_left(op)), context.view(op.operands[1])
    if x.dtype is not op.operands[0].meta.dtype:
        x = context.schedule.with_dense_rows(x)
    elif x.dtype is not y.dtype and y.is_constant():
        y = y.based_at(View.of_constant(Widened(y.constant)).base + y.base.offset)
    if y.rank == 1:
        epilogue = epilogue.map(lambda view: view.unsqueezed(-1))
    if x.rank == 1:
        epilogue = epilogue.map(lambda view: view.unsqueezed(-2))
    left = as_matrix(x, op.attrs["transpose_x"], -2)
    right = as_matrix(y, op.attrs["transpose_y"], -1)
    kernel = long_sums if long_sums.suits(left, right) else few_rows
    kernel.matmul(context.schedule, left, right, epilogue)


def reads_tiles(op: Operation) -> bool:
    """Tell whether the kernel of a `weight_only_matmul` takes its weight."""
    shapes = (x.meta.shape for x in op.operands[1:])
    return op.attrs["arch"] != ROW_MAJOR and all(map(sizes.is_known, shapes))


@CPU.tuned(
    weight_only_matmul, when=reads_tiles, traits=lambda op, _: cpu_traits(op, c_order(op.result))
)
def _weight_only(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    x, stored, scales = map(context.view, op.operands)
    tiled_codes.matmul(context.schedule, x, stored, scales, op.attrs["group_size"], epilogue)


def _has_known_weight(op: Operation) -> bool:
    return sizes.is_known(op.operands[1].meta.shape)


def _has_short_window(op: Operation) -> bool:
    weight = op.operands[1].meta
    length = sizes.product(weight.shape[1:])
    return _has_known_weight(op) and bool(length * weight.dtype.itemsize <= MAX_WINDOW_BYTES)


def grouped(weight: View, op: Operation) -> View:
    """Return a convolution's weight as [groups, *kernel, in, out]."""
    groups = op.attrs["groups"]
    weight = weight.split(0, groups, weight.shape[0] // groups)  # [groups, axis 0, axis 1, *kernel]
    channels = (1, 2) if op.definition in TRANSPOSES.values() else (2, 1)
    return weight.transposed((0, *range(3, weight.rank), *channels))


def _convolution_traits(op: Operation, target: Target) -> KernelTraits:
    x, weight = (operand.meta for operand in op.operands)
    is_grouped = op.attrs["groups"] > 1
    is_depthwise = is_grouped and depthwise.fits(
        target, grouped(View.new(weight.dtype, weight.shape), op)
    )
    is_unpadded = all(padding == 0 for padding in op.attrs["paddings"])
    is_matmul = is_unpadded and is_pointwise(windows_of(op, weight.shape[2:]))
    has_known_channels = isinstance(x.shape[channels_last(op)[-1]], int)
    return image_traits(op, target)._replace(
        takes_prologue=is_matmul and not is_grouped and has_known_channels,
        can_be_prologue=is_depthwise,
        reads_low_precision=True,
    )


def _convolution_of(context: LoweringContext, op: Operation) -> convolution.Convolution:
    weight = grouped(context.view(op.operands[1]), op)
    images = context.view(_left(op)).transposed(channels_last(op))
    windows = windows_of(op, weight.shape[1:-2])
    return convolution.Convolution(context.schedule, images, weight, windows)


def _as_source(context: LoweringContext, prologue: Prologue, x: Value) -> RowSource:
    """Return the rows of `x`, which a matmul computes for itself."""
    if prologue.head is None:
        return ComputedRows(prologue.expression.as_rows(), x.meta.dtype)
    return _convolution_of(context, prologue.head).as_depthwise(prologue.expression)


@CPU.tuned(*CONVOLUTIONS.values(), when=_has_short_window, traits=_convolution_traits)
def _convolution(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    prologue = prologue_of(context, op, _left(op), channels_last(op))
    if prologue is None:
        _convolution_of(context, op)(epilogue)
        return
    weight = grouped(context.view(op.operands[1]), op)
    gemm.gemm(context.schedule, _as_source(context, prologue, _left(op)), weight, 0, epilogue)


@CPU.tuned(*TRANSPOSES.values(), when=_has_known_weight, traits=image_traits)
def _transposed(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    weight = grouped(context.view(op.operands[1]), op)
    windows = windows_of(op, weight.shape[1:-2])
    convolution.transposed(context.schedule, images_of(context, op), weight, windows, epilogue)


def _has_known_channels(op: Operation) -> bool:
    channels = (x.meta.shape[channels_last(op)[-1]] for x in op.operands)
    return sizes.is_known(op.attrs["shape"]) and sizes.is_known(channels)


@CPU.rule(convolution_weight_grad, when=_has_known_channels)
def _weight_gradient(context: LoweringContext, op: Operation) -> View:
    shape = op.attrs["shape"]
    images, grads = images_of(context, op), images_of(context, op, 1)
    windows = windows_of(op, shape[2:])
    result = weights.gradient(context.schedule, images, grads, windows, op.attrs["groups"])
    result = result.moved(-1, 1).moved(-1, 1)  # [groups, out, in, *kernel]
    if not result.is_dense():  # an optimizer reads it beside the weight
        result = context.schedule.dense(result)
    return context.schedule.reshaped(result, shape)
