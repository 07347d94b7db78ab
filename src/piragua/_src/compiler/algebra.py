"""Patterns that remove work, or bring it into the forms that fuse."""

from __future__ import annotations

import math

import numpy as np

from piragua._src.compiler.constants import (
    constant_of,
    inverse_of,
    is_constant,
    is_ours,
    scaled_by,
    tensor_of,
)
from piragua._src.compiler.forms import from_code, multiply_add, peak, squeezed
from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Array, Tensor, structure
from piragua._src.ir.program import Operation, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.kernels.cpu.sources import LONGEST_WINDOW
from piragua._src.ops.arithmetic import add, divide, multiply, neg, subtract
from piragua._src.ops.basic import assign, cast, detach, expand, reshape, sum_to, transpose
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.exponential import exp, log
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES
from piragua._src.ops.nn.softmax import log_softmax_op, softmax_op
from piragua._src.ops.reduction import Reduction, reduce_sum
from piragua._src.ops.slicing import slice_axis

_NATIVE_FLOATS = (dtypes.float32, dtypes.float64)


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


@pattern(softmax_op, log_softmax_op)
def expand_softmax(op: Operation, build: Builder) -> Value | None:
    """As reductions and elementwise ops, it fuses with what is before and after it."""
    (x,), axis = op.operands, op.attrs["axis"]
    if x.meta.dtype not in _NATIVE_FLOATS or not x.meta.rank:
        return None

    def expanded(x: Tensor) -> Tensor:
        shifted = x - peak(x, axis, True)
        total = reduce_sum(powers := exp(shifted), axis, True)
        return powers * (1 / total) if op.definition is softmax_op else shifted - log(total)

    return build(expanded, x)


@pattern()
def keep_reduced_axes(op: Operation, build: Builder) -> Value | None:
    """A reduction that keeps its axes can be in one kernel with what uses it."""
    if not isinstance(op.definition, Reduction) or op.attrs["keepdim"]:
        return None
    (x,), axis = op.operands, op.attrs["axis"]
    if not axis:
        return None
    return build(squeezed, build(op.definition, x, axis, True), axis)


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
        squeezed, build(op.definition, *operands, *op.attrs.values()), sources[0].attrs["axes"]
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
                return build(op.definition, *operands, *op.attrs.values())
    return None


@pattern(*CONVOLUTIONS.values(), *TRANSPOSES.values())
def halve_channels(op: Operation, build: Builder) -> Value | None:
    """A convolution whose window is too long for a kernel is the sum of two."""
    x, weight = op.operands
    shape, dtype = weight.meta[:2]
    if op.attrs["groups"] != 1 or dtype not in _NATIVE_FLOATS or not sizes.is_known(shape):
        return None
    x_axis = x.meta.rank - 1 if op.attrs["channels_last"] else 1
    weight_axis = 1 if op.definition in CONVOLUTIONS.values() else 0
    channels, channel_bytes = shape[weight_axis], math.prod(shape[2:]) * dtype.itemsize
    is_too_long = channel_bytes <= LONGEST_WINDOW < channels * channel_bytes
    if not is_too_long or x.meta.shape[x_axis] != channels:
        return None

    def part(start: int, stop: int) -> Value:
        images = build(slice_axis, x, x_axis, start, stop)
        filters = build(slice_axis, weight, weight_axis, start, stop)
        return build(op.definition, images, filters, *op.attrs.values())

    return build(add, part(0, channels // 2), part(channels // 2, channels))


# Constant factors and terms after a product move into its weights and into one bias. That is how
# batch norm disappears. Products are rounded in their own way anyhow, but nothing moves where that
# would change more: an exact sum, the sign of a zero, or what overflows or underflows.

_LARGEST_BIAS = 1 << 14  # adding a larger one rounds digits away, which may be its purpose


def _sole_producer(value: Value) -> Operation | None:
    op = value.producer
    return op if op is not None and len(value.users) == 1 and is_ours(op) else None


def _is_product(value: Value) -> bool:
    """Tell whether it is made with a constant second operand that can take more factors."""
    op = _sole_producer(value)
    products = (multiply, matmul, *CONVOLUTIONS.values(), *TRANSPOSES.values())
    if op is None or op.definition not in products or not is_constant(op.operands[1]):
        return False
    if op.definition is multiply:  # quantized weights cannot, but their scale can
        return _is_of_integers(op.operands[0].producer)
    return not (_is_of_integers(op) or _is_whole(tensor_of(op.operands[1])._array))


def _is_whole(weights: Array) -> bool:
    """Such weights count things, as ones do under a mask, and then their sums are exact."""
    return all((part == np.rint(part)).all() for part in (weights.flat[:64], weights))


def _is_of_integers(op: Operation | None) -> bool:
    maker = op.operands[0].producer if op and op.definition in (matmul, CONVOLUTIONS[2]) else None
    return maker is not None and maker.definition is from_code


def _with_constant(op: Operation) -> tuple[Value, Value] | None:
    """Return the other operand and the finite constant, if that one adds nothing to the shape."""
    for x, c in (op.operands, op.operands[::-1])[: 2 if op.definition in (add, multiply) else 1]:
        fits = x.meta == op.result.meta and x.meta.dtype in _NATIVE_FLOATS and is_constant(c)
        if fits and sum(length != 1 for length in c.meta.shape) <= 1:
            return (x, c) if np.isfinite(tensor_of(c)._array).all() else None
    return None


def _biased_product(value: Value) -> tuple[Value, Value] | None:
    op = _sole_producer(value)
    pair = _with_constant(op) if op is not None and op.definition is add else None
    if pair is None or (np.abs(tensor_of(pair[1])._array) > _LARGEST_BIAS).any():
        return None
    return pair if _is_product(pair[0]) else None


def _hides_sign_of_zero(value: Value) -> bool:
    """Tell whether its only use is to be added to a constant, after which -0 and 0 are alike."""
    if len(value.users) != 1:
        return False
    (user,) = value.users
    pair = _with_constant(user) if user.definition in (add, subtract) else None
    if pair is None:
        return False
    term = tensor_of(pair[1])._array
    return not (np.signbit(term if user.definition is add else -term) & (term == 0)).any()


def _weight_factors(product: Operation, factors: Value) -> Shape | None:
    """Return the shape in which `factors` scale the weight, if they vary only by channel."""
    weight, rank = product.operands[1].meta, product.result.meta.rank
    if product.definition is multiply:
        return factors.meta.shape
    count = factors.meta.numel
    assert isinstance(count, int)
    if product.definition is matmul:
        channel, axis = rank - 1, weight.rank - (2 if product.attrs["transpose_y"] else 1)
    else:
        channel = rank - 1 if product.attrs["channels_last"] else 1
        axis = 0 if product.definition in CONVOLUTIONS.values() else 1
    shape = (1,) * (rank - factors.meta.rank) + factors.meta.shape
    if count != 1 and not (weight.rank > 1 and count == shape[channel] == weight.shape[axis]):
        return None
    return tuple(count if n == axis else 1 for n in range(weight.rank))


@pattern(subtract, divide)
def invert_constant(op: Operation, build: Builder) -> Value | None:
    """After a product, `- c` is `+ (-c)` and `/ c` is `* (1 / c)`."""
    pair = _with_constant(op)
    if pair is None or not (_is_product(pair[0]) or _biased_product(pair[0])):
        return None
    x, c = pair
    if op.definition is subtract:
        return build(add, x, build(neg, c))
    inverse = inverse_of(constant_of(c))
    return None if inverse is None else build(multiply, x, build(structure.constant, inverse))


@pattern(multiply)
def scale_weights(op: Operation, build: Builder) -> Value | None:
    """`(x @ w + b) * c` is `x @ (w * c) + b * c`."""
    if (pair := _with_constant(op)) is None:
        return None
    x, bias = _biased_product(pair[0]) or (pair[0], None)
    product, c = x.producer, pair[1]
    shape = _weight_factors(product, c) if product and _is_product(x) else None
    if product is None or shape is None:
        return None
    if len(product.operands[1].users) > 1:  # each user would get a copy of the weight
        return None
    factors = tensor_of(c)._array
    if (factors <= 0).any() and not _hides_sign_of_zero(op.result):
        return None
    weights = scaled_by(constant_of(product.operands[1]), constant_of(c), shape)
    terms = None if bias is None else scaled_by(constant_of(bias), constant_of(c), c.meta.shape)
    if weights is None or (bias is not None and terms is None):
        return None
    weight = build(structure.constant, weights)
    scaled = build(product.definition, product.operands[0], weight, *product.attrs.values())
    return scaled if terms is None else build(add, scaled, build(structure.constant, terms))


@pattern(add)
def merge_biases(op: Operation, build: Builder) -> Value | None:
    """`x @ w + b + c` has one bias."""
    pair = _with_constant(op)
    inner = _biased_product(pair[0]) if pair else None
    if pair is None or inner is None:
        return None
    return build(add, inner[0], build(add, inner[1], pair[1]))


@pattern(add)
def fuse_multiply_add(op: Operation, build: Builder) -> Value | None:
    """`x * a + b` with constants is one step. It comes last, since it hides both from the rest."""
    pair = _with_constant(op)
    product = _sole_producer(pair[0]) if pair else None
    inner = _with_constant(product) if product and product.definition is multiply else None
    return build(multiply_add, *inner, pair[1]) if pair and inner else None


PATTERNS = [
    drop_copy,
    merge_transposes,
    expand_softmax,
    keep_reduced_axes,
    keep_summed_axes,
    delay_squeeze,
    drop_expand,
    halve_channels,
    invert_constant,
    scale_weights,
    merge_biases,
]
