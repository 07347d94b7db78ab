"""Rules for pooling, resizing and gathering, and what the rules of all image ops share."""

from __future__ import annotations

from piragua._src.codegen.target import Target
from piragua._src.compiler.fusion.groups import KernelTraits
from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.fusion.operation import Order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU, tuned_traits
from piragua._src.core.dtypes import NATIVE_FLOATS, float32
from piragua._src.core.sizes import Shape, require_equal
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import backward, peaks, planes, resizing, resizing_planes, sampling
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.views import View, estimate
from piragua._src.kernels.windows import Window
from piragua._src.ops.nn.peaks import window_argmax
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS, avg_pool_grad, max_pool_grad
from piragua._src.ops.nn.resize import resize, resize_grad

_MAX_PLANES = 4
_MIN_PLANE_WIDTH = 32  # to transpose narrower planes costs less than the loops over their rows


def cpu_traits(op: Operation, order: Order) -> KernelTraits:
    """Return the traits of a kernel whose vectors lie along the innermost axis of `order`."""
    has_one_lane = bool(order) and op.result.meta.shape[order[-1]] == 1
    return tuned_traits(op, order)._replace(takes_epilogue=not has_one_lane)


def image_traits(op: Operation, target: Target) -> KernelTraits:
    """Return the traits of a CPU's kernel that gives channels-last images."""
    return cpu_traits(op, channels_last(op))


def channels_last(op: Operation) -> Order:
    """Return the order of the axes that makes an op's images channels-last."""
    rank = op.operands[0].meta.rank
    return tuple(range(rank)) if op.attrs["channels_last"] else (0, *range(2, rank), 1)


def images_of(context: LoweringContext, op: Operation, position: int = 0) -> View:
    """Return an operand as channels-last."""
    return context.view(op.operands[position]).transposed(channels_last(op))


def windows_of(op: Operation, kernel_size: Shape) -> tuple[Window, ...]:
    """Return the windows that an op's attributes describe."""
    dilations = op.attrs.get("dilations", [1] * len(kernel_size))
    befores = op.attrs["paddings"][::2]
    return tuple(map(Window, kernel_size, op.attrs["strides"], befores, dilations))


def pooling_of(op: Operation, is_max: bool) -> tuple[tuple[Window, ...] | None, str]:
    """Return a pooling op's windows, and its kind."""
    size = op.attrs.get("kernel_size")
    average = "exclusive" if op.attrs.get("exclusive", True) else "inclusive"
    return windows_of(op, size) if size else None, "max" if is_max else average


@CPU.tuned(*POOLS.values(), *ADAPTIVE_POOLS.values(), traits=image_traits)
def _pool(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    windows, kind = pooling_of(op, op.attrs["pooling_type"] == "max")
    sampling.pool(context.schedule, images_of(context, op), windows, kind, epilogue)


def _has_few_planes(op: Operation) -> bool:
    """Tell whether images have so few channels that vectors had better lie along their rows."""
    channels = op.operands[-1].meta.shape[1]
    return isinstance(channels, int) and channels <= _MAX_PLANES and not op.attrs["channels_last"]


def _has_wide_windows(op: Operation) -> bool:
    order, shapes = channels_last(op), (op.result.meta.shape, op.operands[-1].meta.shape)
    images, pooled = (tuple(shape[axis] for axis in order) for shape in shapes)
    return planes.has_wide_windows(images, pooled, pooling_of(op, False)[0])


def _pool_gradient_order(op: Operation) -> Order:
    is_planar = _has_few_planes(op) and _has_wide_windows(op)
    return c_order(op.result) if is_planar else channels_last(op)


@CPU.rule(avg_pool_grad, max_pool_grad, order=_pool_gradient_order)
def _pool_gradient(context: LoweringContext, op: Operation) -> View:
    shape, dtype = op.result.meta.shape, op.result.meta.dtype
    is_max = op.definition is max_pool_grad
    images = images_of(context, op) if is_max else None
    has_planes = _has_few_planes(op) or (images is not None and images.strides[-2] == 1)
    is_planar = has_planes and _has_wide_windows(op) and not op.attrs["channels_last"]
    result = View.new(dtype, shape, None if is_planar else channels_last(op))
    grads, target = images_of(context, op, -1), result.transposed(channels_last(op))
    kernel = planes.pool_gradient if is_planar else backward.pool_gradient
    kernel(context.schedule, images, grads, *pooling_of(op, is_max), target)
    return result


def _channels_innermost(op: Operation) -> Order:
    return 0, *range(2, op.result.meta.rank), 1


def _has_native_images(op: Operation) -> bool:
    x, starts, ends = op.operands
    return x.meta.dtype in NATIVE_FLOATS and all(v.meta.dtype.kind == "i" for v in starts + ends)


@CPU.rule(window_argmax, when=_has_native_images, order=_channels_innermost)
def _window_argmax(context: LoweringContext, op: Operation) -> View:
    (x, starts, ends), order = op.operands, _channels_innermost(op)
    for start, end in zip(starts, ends, strict=True):
        require_equal(start.meta.shape[0], end.meta.shape[0])
    bounds = tuple(zip(map(context.view, starts), map(context.view, ends), strict=True))
    result = View.new(op.result.meta.dtype, op.result.meta.shape, order)
    images, target = context.view(x).transposed(order), result.transposed(order)
    peaks.window_argmax(context.schedule, images, bounds, target)
    return result


def _is_float32(op: Operation) -> bool:
    return op.result.meta.dtype is float32


def _method_of(op: Operation) -> resizing.Resampling:
    mode = op.attrs["mode"]
    is_centred = mode == "cubic" or (mode == "linear" and op.attrs["align_mode"] == 0)
    alignment = "corners" if op.attrs["align_corners"] else "edges" if is_centred else "starts"
    return resizing.Resampling(mode, alignment, op.attrs["scales"])


def _is_planar(op: Operation) -> bool:
    return op.result.meta.rank == 4 and _has_few_planes(op)


def _resized_order(op: Operation) -> Order:
    return (0, 1, 2, 3) if _is_planar(op) else channels_last(op)


@CPU.tuned(resize, when=_is_float32, traits=lambda op, _: cpu_traits(op, _resized_order(op)))
def _resize(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    images = context.view(op.operands[0]).transposed(_resized_order(op))
    kernel = resizing_planes.resize if _is_planar(op) else resizing.resize
    kernel(context.schedule, images, _method_of(op), epilogue)


@CPU.rule(resize_grad, when=_is_float32, order=_resized_order)
def _resize_gradient(context: LoweringContext, op: Operation) -> View:
    grads, method = context.view(op.operands[0]), _method_of(op)
    has_long_rows = grads.strides[-1] == 1 and estimate(grads.shape[-1]) >= _MIN_PLANE_WIDTH
    if _is_planar(op) or (grads.rank == 4 and has_long_rows and not op.attrs["channels_last"]):
        result = View.new(float32, op.result.meta.shape)
        resizing_planes.resize_gradient(context.schedule, grads, method, result)
        return result
    result = View.new(float32, op.result.meta.shape, order := channels_last(op))
    target = result.transposed(order)
    resizing.resize_gradient(context.schedule, grads.transposed(order), method, target)
    return result
