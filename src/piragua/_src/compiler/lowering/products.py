"""Rules for matrix products and convolutions."""

from __future__ import annotations

import functools
import math
from typing import Any

from piragua._src.compiler.forms import DECODERS
from piragua._src.compiler.lowering.fusion import Fusion, Order
from piragua._src.compiler.lowering.images import channels_last, images_of, start, windows_of
from piragua._src.compiler.lowering.rules import rule, supports
from piragua._src.compiler.lowering.simple import apply_functor
from piragua._src.core import sizes
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.cpu import convolution, gemm, loops, weights
from piragua._src.kernels.cpu.sources import LONGEST_WINDOW, Computed, Source
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.views import View
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES, convolution_weight_grad


def _is_read_narrow(decoder: Operation) -> bool:
    """Tell whether only products use a decoder's result. They read its operand instead."""
    return all(
        user.definition in (matmul, *CONVOLUTIONS.values())
        and supports(user)
        and user.block is decoder.block
        for user in decoder.result.users
    )


@rule(*DECODERS)
def _decode(fusion: Fusion, op: Operation) -> None:
    if not _is_read_narrow(op):
        apply_functor(fusion, op)


def _left(op: Operation) -> Value:
    maker = op.operands[0].producer
    is_narrow = maker is not None and maker.definition in DECODERS and _is_read_narrow(maker)
    return maker.operands[0] if is_narrow else op.operands[0]


@rule(matmul, when=lambda op: op.result.meta.dtype.kind == "f")
def _matmul(fusion: Fusion, op: Operation) -> None:
    x, y = fusion.view(_left(op)), fusion.view(op.operands[1])
    if x.dtype is not y.dtype:
        x = loops.with_dense_rows(fusion.schedule, x)

    def as_matrix(view: View, is_transposed: bool, missing_axis: int) -> View:
        if view.rank == 1:
            return view.unsqueezed(missing_axis)
        return view.moved(-1, -2) if is_transposed else view

    def as_matrices(view: View) -> View:
        view = view.unsqueezed(-1) if y.rank == 1 else view
        return view.unsqueezed(-2) if x.rank == 1 else view

    def kernel(epilogue: FusedExpression) -> None:
        left, right = (
            as_matrix(x, op.attrs["transpose_x"], -2),
            as_matrix(y, op.attrs["transpose_y"], -1),
        )
        gemm.matmul(fusion.schedule, left, right, epilogue.map(as_matrices))

    start(fusion, op, tuple(range(op.result.meta.rank)), kernel)


def _has_known_weight(op: Operation) -> bool:
    shape, dtype = op.operands[1].meta[:2]
    inputs = shape[0] // op.attrs["groups"] if op.definition in TRANSPOSES.values() else shape[1]
    return (
        sizes.is_known(shape) and inputs * math.prod(shape[2:]) * dtype.itemsize <= LONGEST_WINDOW
    )


def _grouped_weight(fusion: Fusion, op: Operation) -> View:
    """Return the weight as [groups, *kernel, its axis 0 within a group, its axis 1]."""
    weight, groups = fusion.view(op.operands[1]), op.attrs["groups"]
    return weight.split(0, groups, weight.shape[0] // groups).moved(1, -1).moved(1, -1)


@rule(*CONVOLUTIONS.values(), when=_has_known_weight)
def _convolution(fusion: Fusion, op: Operation) -> None:
    weight, order = _grouped_weight(fusion, op).moved(-1, -2), channels_last(op)
    windows = windows_of(op, weight.shape[1:-2])
    is_unpadded = all(padding == 0 for padding in op.attrs["paddings"])
    is_product = weight.shape[0] == 1 and is_unpadded and convolution.is_pointwise(windows)
    if is_product and (source := _as_source(fusion, op, order)):
        start(fusion, op, order, functools.partial(gemm.gemm, fusion.schedule, source, weight, 0))
    else:
        images = fusion.view(_left(op)).transposed(order)
        start(fusion, op, order, convolution.Convolution(fusion.schedule, images, weight, windows))


def _as_source(fusion: Fusion, op: Operation, order: Order) -> Source | None:
    """Return the first operand as rows that a product computes for itself, if it can be."""

    def can_lead(head: Any) -> bool:
        return head is None or (isinstance(head, convolution.Convolution) and head.is_depthwise)

    x = _left(op)
    is_own = len(op.operands[0].users) == 1 and isinstance(x.meta.shape[order[-1]], int)
    found = fusion.take(x, order, can_lead) if is_own else None
    if found is None:
        return None
    head, epilogue = found
    return head.as_depthwise(epilogue) if head else Computed(epilogue.as_rows(), x.meta.dtype)


def _has_phases(op: Operation) -> bool:
    if not _has_known_weight(op) or not sizes.is_known(op.attrs["paddings"]):
        return False
    pairs = zip(op.attrs["strides"], op.attrs["dilations"], strict=True)
    return all(1 in pair for pair in pairs) and math.prod(op.attrs["strides"]) <= 256


@rule(*TRANSPOSES.values(), when=_has_phases)
def _transposed_convolution(fusion: Fusion, op: Operation) -> None:
    weight = _grouped_weight(fusion, op)
    args = fusion.schedule, images_of(fusion, op), weight, windows_of(op, weight.shape[1:-2])
    start(fusion, op, channels_last(op), functools.partial(convolution.transposed, *args))


@rule(
    convolution_weight_grad,
    when=lambda op: sizes.is_known(
        (*op.attrs["shape"], *(x.meta.shape[channels_last(op)[-1]] for x in op.operands))
    ),
)
def _weight_gradient(fusion: Fusion, op: Operation) -> View:
    shape = op.attrs["shape"]
    args = images_of(fusion, op), images_of(fusion, op, 1), windows_of(op, shape[2:])
    grouped = weights.gradient(fusion.schedule, *args, op.attrs["groups"]).moved(-1, 1).moved(-1, 1)
    if not grouped.is_dense():  # an optimizer reads it beside the weight
        grouped = loops.dense(fusion.schedule, grouped)
    return loops.reshaped(fusion.schedule, grouped, shape)
