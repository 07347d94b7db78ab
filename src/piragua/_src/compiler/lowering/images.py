"""Rules for pooling, resizing and gathering, and what the rules of all image ops share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from piragua._src.compiler.lowering.fusion import Fusion, Order
from piragua._src.compiler.lowering.rules import rule
from piragua._src.core.dtypes import float32
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import backward, loops, sampling
from piragua._src.kernels.cpu.windows import Window
from piragua._src.kernels.expression import Fill, FusedExpression
from piragua._src.kernels.views import View
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS, avg_pool_grad, max_pool_grad
from piragua._src.ops.nn.resize import resize


def start(fusion: Fusion, op: Operation, order: Order, kernel: Callable[..., None]) -> None:
    """Open a group whose kernel sees the result with its axes in `order`."""
    fusion.start(op, order, kernel)
    if order and op.result.meta.shape[order[-1]] == 1:  # what follows would use one lane
        fusion.view(op.result)


def channels_last(op: Operation) -> Order:
    """Return the order of the axes that makes an op's images channels-last."""
    rank = op.operands[0].meta.rank
    return tuple(range(rank)) if op.attrs["channels_last"] else (0, *range(2, rank), 1)


def images_of(fusion: Fusion, op: Operation, position: int = 0) -> View:
    """Return an operand as channels-last."""
    return fusion.view(op.operands[position]).transposed(channels_last(op))


def windows_of(op: Operation, kernel_size: Any) -> tuple[Window, ...]:
    """Return the windows that an op's attributes describe."""
    dilations = op.attrs.get("dilations", [1] * len(kernel_size))
    befores = op.attrs["paddings"][::2]
    return tuple(map(Window, kernel_size, op.attrs["strides"], befores, dilations))


def pooling_of(op: Operation, is_max: bool) -> tuple[tuple[Window, ...] | None, str]:
    """Return a pooling op's windows, and its kind."""
    size = op.attrs.get("kernel_size")
    average = "exclusive" if op.attrs.get("exclusive", True) else "inclusive"
    return windows_of(op, size) if size else None, "max" if is_max else average


@rule(*POOLS.values(), *ADAPTIVE_POOLS.values())
def _pool(fusion: Fusion, op: Operation) -> None:
    args = images_of(fusion, op), *pooling_of(op, op.attrs["pooling_type"] == "max")
    start(fusion, op, channels_last(op), functools.partial(sampling.pool, fusion.schedule, *args))


@rule(avg_pool_grad, max_pool_grad)
def _pool_gradient(fusion: Fusion, op: Operation) -> View:
    is_max, (shape, dtype) = op.definition is max_pool_grad, op.result.meta[:2]
    images, grads = images_of(fusion, op) if is_max else None, images_of(fusion, op, -1)
    result = View.new(dtype, shape, channels_last(op))
    target = result.transposed(channels_last(op))
    loops.elementwise(fusion.schedule, FusedExpression.writing(target, Fill(0, dtype)))
    backward.pool_gradient(fusion.schedule, images, grads, *pooling_of(op, is_max), target)
    return result


@rule(resize, when=lambda op: op.result.meta.dtype is float32 and op.attrs["mode"] != "cubic")
def _resize(fusion: Fusion, op: Operation) -> None:
    mode = op.attrs["mode"]
    alignment = "edges" if mode == "linear" and op.attrs["align_mode"] == 0 else "starts"
    alignment = "corners" if op.attrs["align_corners"] else alignment
    args = fusion.schedule, images_of(fusion, op), mode, alignment, op.attrs["scales"]
    start(fusion, op, channels_last(op), functools.partial(sampling.resize, *args))


@rule(gather_slices, when=lambda op: op.operands[0].meta.rank)
def _gather(fusion: Fusion, op: Operation) -> None:
    (source, index), axis = (op.operands[0], fusion.view(op.operands[1])), op.attrs["axis"]
    if source in fusion.fills:  # as the gradient of an unused result is, of which loops read rows
        fusion.write(source, row := View.new(source.meta.dtype, source.meta.shape[-1:]))
        table = row.broadcast_to(source.meta.shape)
    else:
        table = fusion.view(source)

    def kernel(epilogue: FusedExpression) -> None:
        if axis < table.rank - 1:
            sampling.gather(fusion.schedule, table, axis, index, epilogue)
        else:  # each element is a row of one
            sampling.gather(
                fusion.schedule, table.unsqueezed(-1), axis, index, epilogue.map(_as_column)
            )

    fusion.start(op, tuple(range(op.result.meta.rank)), kernel)
    if axis == table.rank - 1:
        fusion.view(op.result)


def _as_column(view: View) -> View:
    return view.unsqueezed(-1)
