"""Patterns that remove work, or bring it into the forms that fuse."""

from __future__ import annotations

import itertools
import math

from piragua._src.compiler.constants import (
    is_constant,
)
from piragua._src.compiler.forms import peak, squeezed
from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor, opdef_of
from piragua._src.ir.program import Operation, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.kernels.cpu.sources import MAX_WINDOW_BYTES
from piragua._src.ops.arithmetic import add
from piragua._src.ops.basic import (
    as_type,
    assign,
    cast,
    detach,
    expand,
    full,
    reshape,
    sum_to,
    transpose,
)
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.exponential import exp, log, sqrt
from piragua._src.ops.linalg.vector_norms import p_norm
from piragua._src.ops.nn.convolution import ALL_CONVOLUTIONS, CONVOLUTIONS
from piragua._src.ops.nn.softmax import log_softmax_op, softmax_op
from piragua._src.ops.reduction import Reduction, reduce_sum
from piragua._src.ops.slicing import OPEN, concat, resolve_slice, set_slice, slice_axis

_MAX_EXPONENT = 60  # of 2; a sum of powers this far from 1 neither overflows nor loses digits


@pattern(assign, detach, cast, reshape, expand, sum_to)
def drop_copy(op: Operation, build: Builder) -> Value | None:
    """Values never change, so a plain copy is the value itself."""
    return op.operands[0] if op.operands[0].meta == op.result.meta else None


@pattern(transpose)
def merge_transposes(op: Operation, build: Builder) -> Value | None:
    """Two permutations in a row are one permutation, or none."""
    (x,), perm = op.operands, op.attrs["perm"]
    if perm == tuple(range(len(perm))):
        return x
    if x.producer is None or x.producer.definition is not transpose or x.meta.lod:
        return None
    (source,), inner = x.producer.operands, x.producer.attrs["perm"]
    return None if source.meta.lod else build(transpose, source, [inner[axis] for axis in perm])


@pattern(transpose)
def convolve_channels_last(op: Operation, build: Builder) -> Value | None:
    """Files hold a channels-last convolution between two transposes, which hide it from folding."""
    (y,), last = op.operands, op.result.meta.rank - 1
    conv = y.producer
    if conv is None or conv.definition not in ALL_CONVOLUTIONS or len(y.users) > 1:
        return None
    inner = conv.operands[0].producer
    if conv.attrs["channels_last"] or inner is None or inner.definition is not transpose:
        return None
    to_first, to_last = (0, last, *range(1, last)), (0, *range(2, last + 1), 1)
    if (inner.attrs["perm"], op.attrs["perm"]) != (to_first, to_last):
        return None
    attrs = conv.attrs | {"channels_last": True}
    return build(opdef_of(conv), inner.operands[0], conv.operands[1], *attrs.values())


@pattern(softmax_op, log_softmax_op)
def expand_softmax(op: Operation, build: Builder) -> Value | None:
    """As reductions and elementwise ops, it fuses with what is before and after it."""
    (x,), axis = op.operands, op.attrs["axis"]
    if x.meta.dtype not in dtypes.NATIVE_FLOATS or not x.meta.rank:
        return None

    def expanded(x: Tensor) -> Tensor:
        shifted = x - peak(x, axis, True)
        total = reduce_sum(powers := exp(shifted), axis, True)
        return powers * (1 / total) if op.definition is softmax_op else shifted - log(total)

    return build(expanded, x)


@pattern(p_norm)
def expand_norm(op: Operation, build: Builder) -> Value | None:
    """A norm is a sum of powers. Where those would leave the dtype's range, it rescales."""
    (x,), order, axis = op.operands, op.attrs["porder"], op.attrs["axis"]
    if x.meta.dtype not in dtypes.NATIVE_FLOATS or not x.meta.rank:
        return None

    def extreme(x: Tensor) -> Tensor:
        if order > 0:
            largest = peak(abs(x), axis, True)
            return where(largest < 0, 0, largest)  # of no elements
        return -peak(-abs(x), axis, True)

    def kept(x: Tensor) -> Tensor:
        if math.isinf(order):
            return extreme(x)
        if order in (0, 1):
            return reduce_sum(abs(x) if order else as_type(x != 0, x.dtype), axis, True)
        if order == 2 and x.dtype is dtypes.float32:  # whose squares a float64 always holds
            wide = as_type(x, dtypes.float64)
            return as_type(sqrt(reduce_sum(wide * wide, axis, True)), x.dtype)
        unit = extreme(x)
        is_far = abs(log(unit) * (order / math.log(2))) > _MAX_EXPONENT
        unit = where(is_far & (unit > 0) & (unit < math.inf), unit, 1)
        share = x / unit
        if order == 2:
            return sqrt(reduce_sum(share * share, axis, True)) * unit
        return reduce_sum(abs(share) ** order, axis, True) ** (1 / order) * unit

    result = build(kept, x)
    return result if op.attrs["keepdim"] else build(squeezed, result, axis)


@pattern()
def keep_reduced_axes(op: Operation, build: Builder) -> Value | None:
    """A reduction that keeps its axes can be in one kernel with what uses it."""
    if not isinstance(op.definition, Reduction) or op.attrs["keepdim"]:
        return None
    (x,), axis = op.operands, op.attrs["axis"]
    if not axis:
        return None
    return build(squeezed, build(opdef_of(op), x, axis, True), axis)


@pattern(sum_to)
def keep_summed_axes(op: Operation, build: Builder) -> Value | None:
    """As `keep_reduced_axes`."""
    (x,), shape = op.operands, op.attrs["shape"]
    extra = x.meta.rank - len(shape)
    if not extra or op.result.meta.lod:
        return None
    return build(squeezed, build(sum_to, x, (1,) * extra + shape), tuple(range(extra)))


@pattern()
def delay_squeeze(op: Operation, build: Builder) -> Value | None:
    """Elementwise ops on the results of reductions go before the axes are dropped."""
    if not isinstance(op.definition, Elementwise):
        return None
    sources = [x.producer for x in op.operands if not (is_constant(x) and x.meta.rank == 0)]
    if not sources or any(x is None or x.definition is not squeezed for x in sources):
        return None
    if len({(x.attrs["axes"], x.result.meta.rank) for x in sources}) > 1:
        return None
    operands = [x.producer.operands[0] if x.producer in sources else x for x in op.operands]
    return build(
        squeezed, build(opdef_of(op), *operands, *op.attrs.values()), sources[0].attrs["axes"]
    )


@pattern()
def drop_expand(op: Operation, build: Builder) -> Value | None:
    """An elementwise op broadcasts by itself, if another operand has the whole shape."""
    if not isinstance(op.definition, Elementwise):
        return None
    shape, operands = op.result.meta.shape, list(op.operands)
    for position, x in enumerate(operands):
        is_expanded = x.producer is not None and x.producer.definition is expand
        others = operands[:position] + operands[position + 1 :]
        if is_expanded and x.meta.shape == shape and any(y.meta.shape == shape for y in others):
            source = x.producer.operands[0]
            pairs = zip(reversed(source.meta.shape), reversed(shape), strict=False)
            if all(length in (1, wanted) for length, wanted in pairs):
                operands[position] = source
                return build(opdef_of(op), *operands, *op.attrs.values())
    return None


@pattern(add)
def join_padded_parts(op: Operation, build: Builder) -> Value | None:
    """The gradients of a tensor's parts, each among zeros, add up to their concatenation."""
    if [user.definition for user in op.result.users] == [add]:
        return None  # the last sum of a chain looks at all of it
    terms, parts = list(op.operands), {}
    while terms:
        maker = (term := terms.pop()).producer
        if maker is None or len(term.users) > 1 or term.meta != op.result.meta:
            return None
        if maker.definition is add:
            terms += maker.operands
        elif (start := _start_among_zeros(maker)) and start not in parts:
            parts[start] = maker
        else:
            return None
    (axis, _), ordered = next(iter(parts)), []
    edges: list[sizes.Size] = [0]
    while part := parts.pop((axis, edges[-1]), None):
        ordered.append(part.operands[1])
        edges += part.attrs["ends"]
    cuts = itertools.pairwise(edges[:-1])
    are_in_order = len(ordered) == 2 or all(sizes.is_non_negative(b - a) for a, b in cuts)
    is_whole = resolve_slice(op.result.meta.shape[axis], edges[-1], OPEN, 1)[1] == 0
    return build(concat, ordered, axis) if are_in_order and is_whole and not parts else None


def _start_among_zeros(op: Operation) -> tuple[int, sizes.Size] | None:
    """Return the axis and the start, if it writes a value to a range of one axis of zeros."""
    if op.definition is not set_slice or op.attrs["strides"] != (1,):
        return None
    (zeros, value), ((axis,), (start,), (end,), _) = op.operands, op.attrs.values()
    maker, shape = zeros.producer, list(op.result.meta.shape)
    if maker is None or maker.definition is not full or maker.attrs["value"] != 0:
        return None
    shape[axis] = resolve_slice(shape[axis], start, end, 1)[1]
    return (axis % len(shape), start) if value.meta.shape == tuple(shape) else None


@pattern(*CONVOLUTIONS.values())
def halve_channels(op: Operation, build: Builder) -> Value | None:
    """A convolution whose window is too long for a kernel is the sum of two."""
    x, weight = op.operands
    shape, dtype = weight.meta[:2]
    if op.attrs["groups"] != 1 or dtype not in dtypes.NATIVE_FLOATS or not sizes.is_known(shape):
        return None
    x_axis = x.meta.rank - 1 if op.attrs["channels_last"] else 1
    channels, channel_bytes = shape[1], math.prod(shape[2:]) * dtype.itemsize
    is_too_long = channel_bytes <= MAX_WINDOW_BYTES < channels * channel_bytes
    if not is_too_long or x.meta.shape[x_axis] != channels:
        return None

    def part(start: int, stop: int) -> Value:
        images = build(slice_axis, x, x_axis, start, stop)
        filters = build(slice_axis, weight, 1, start, stop)
        return build(opdef_of(op), images, filters, *op.attrs.values())

    return build(add, part(0, channels // 2), part(channels // 2, channels))


PATTERNS = [
    drop_copy,
    merge_transposes,
    convolve_channels_last,
    expand_softmax,
    expand_norm,
    keep_reduced_axes,
    keep_summed_axes,
    delay_squeeze,
    drop_expand,
    join_padded_parts,
    halve_channels,
]
