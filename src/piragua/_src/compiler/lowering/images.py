"""Rules for pooling, resizing and gathering, and what the rules of all image ops share."""

from __future__ import annotations

from piragua._src.codegen.target import Target
from piragua._src.compiler.fusion.groups import KernelTraits
from piragua._src.compiler.fusion.operation import Order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU, tuned_traits
from piragua._src.core.dtypes import float32
from piragua._src.core.sizes import Shape
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import backward, resizing, sampling
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.views import View
from piragua._src.kernels.windows import Window
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS, avg_pool_grad, max_pool_grad
from piragua._src.ops.nn.resize import resize, resize_grad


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


def _is_float32(op: Operation) -> bool:
    return op.result.meta.dtype is float32


def _method_of(op: Operation) -> resizing.Method:
    mode = op.attrs["mode"]
    is_centred = mode == "cubic" or (mode == "linear" and op.attrs["align_mode"] == 0)
    alignment = "corners" if op.attrs["align_corners"] else "edges" if is_centred else "starts"
    return resizing.Method(mode, alignment, op.attrs["scales"])


@CPU.tuned(resize, when=_is_float32, traits=image_traits)
def _resize(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
    resizing.resize(context.schedule, images_of(context, op), _method_of(op), epilogue)


@CPU.rule(resize_grad, when=_is_float32, order=channels_last)
def _resize_gradient(context: LoweringContext, op: Operation) -> View:
    result = View.new(float32, op.result.meta.shape, channels_last(op))
    target = result.transposed(channels_last(op))
    resizing.resize_gradient(context.schedule, images_of(context, op), _method_of(op), target)
    return result
