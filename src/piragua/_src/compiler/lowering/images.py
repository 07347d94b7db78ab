"""Rules for pooling, resizing and gathering, and what the rules of all image ops share."""

from __future__ import annotations

from piragua._src.codegen.target import Target
from piragua._src.compiler.fusion.groups import KernelTraits
from piragua._src.compiler.fusion.operation import Order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU, tuned_traits
from piragua._src.core.dtypes import NATIVE_FLOATS, float32
from piragua._src.core.sizes import Shape, require_equal
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import backward, peaks, resizing, sampling
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.views import View
from piragua._src.kernels.windows import Window
from piragua._src.ops.nn.peaks import window_argmax
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS, avg_pool_grad, max_pool_grad
from piragua._src.ops.nn.resize import resize, resize_grad

_MAX_PLANES = 4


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


@CPU.rule(avg_pool_grad, max_pool_grad, order=channels_last)
def _pool_gradient(context: LoweringContext, op: Operation) -> View:
    shape, dtype = op.result.meta.shape, op.result.meta.dtype
    is_max = op.definition is max_pool_grad
    images = images_of(context, op) if is_max else None
    grads = images_of(context, op, -1)
    result = View.new(dtype, shape, channels_last(op))
    target = result.transposed(channels_last(op))
    backward.pool_gradient(context.schedule, images, grads, *pooling_of(op, is_max), target)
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
    """Tell whether images have so few channels that vectors had better lie along their rows."""
    shape = op.result.meta.shape
    has_few = len(shape) == 4 and isinstance(shape[1], int) and shape[1] <= _MAX_PLANES
    return has_few and not op.attrs["channels_last"]


def _resized_order(op: Operation) -> Order:
    return (0, 1, 2, 3) if _is_planar(op) else channels_last(op)


@CPU.tuned(resize, when=_is_float32, traits=lambda op, _: cpu_traits(op, _resized_order(op)))
def _resize(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    images = context.view(op.operands[0]).transposed(_resized_order(op))
    kernel = resizing.resize_planes if _is_planar(op) else resizing.resize
    kernel(context.schedule, images, _method_of(op), epilogue)


@CPU.rule(resize_grad, when=_is_float32, order=_resized_order)
def _resize_gradient(context: LoweringContext, op: Operation) -> View:
    result = View.new(float32, op.result.meta.shape, order := _resized_order(op))
    grads, target = context.view(op.operands[0]).transposed(order), result.transposed(order)
    kernel = resizing.resize_planes_gradient if _is_planar(op) else resizing.resize_gradient
    kernel(context.schedule, grads, _method_of(op), target)
    return result
