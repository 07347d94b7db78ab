"""Moves constant factors and terms into the weights and the bias of the linear op before them.

That is how batch norm disappears. A linear op, such as a matmul or a convolution, rounds in its own
way anyhow. Nothing moves where that would change more: an exact sum, the sign of a zero, or what
overflows or underflows.
"""

from __future__ import annotations

import numpy as np

from piragua._src.compiler.constants import (
    constant_of,
    inverse_of,
    is_constant,
    is_ours,
    scaled_by,
    tensor_of,
)
from piragua._src.compiler.forms import from_code, multiply_add
from piragua._src.core import dtypes
from piragua._src.core.sizes import Shape
from piragua._src.dispatch import Array, opdef_of, structure
from piragua._src.ir.program import Operation, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.ops.arithmetic import add, divide, multiply, neg, subtract
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import ALL_CONVOLUTIONS, CONVOLUTIONS

_MAX_BIAS = 1 << 14  # adding a larger one rounds digits away, which may be its purpose


def _sole_producer(value: Value) -> Operation | None:
    op = value.producer
    return op if op is not None and len(value.users) == 1 and is_ours(op) else None


def _is_linear(value: Value) -> bool:
    """Tell whether it is made with a constant second operand that can take more factors."""
    op = _sole_producer(value)
    linear_ops = (multiply, matmul, *ALL_CONVOLUTIONS)
    if op is None or op.definition not in linear_ops or not is_constant(op.operands[1]):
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
        fits = x.meta == op.result.meta and x.meta.dtype in dtypes.NATIVE_FLOATS and is_constant(c)
        if fits and sum(length != 1 for length in c.meta.shape) <= 1:
            return (x, c) if np.isfinite(tensor_of(c)._array).all() else None
    return None


def _biased_linear(value: Value) -> tuple[Value, Value] | None:
    op = _sole_producer(value)
    pair = _with_constant(op) if op is not None and op.definition is add else None
    if pair is None or (np.abs(tensor_of(pair[1])._array) > _MAX_BIAS).any():
        return None
    return pair if _is_linear(pair[0]) else None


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


def _weight_factors(linear: Operation, factors: Value) -> Shape | None:
    """Return the shape in which `factors` scale the weight, if they vary only by channel."""
    weight, rank = linear.operands[1].meta, linear.result.meta.rank
    if linear.definition is multiply:
        return factors.meta.shape
    count = factors.meta.numel
    assert isinstance(count, int)
    if linear.definition is matmul:
        channel, axis = rank - 1, weight.rank - (2 if linear.attrs["transpose_y"] else 1)
    else:
        channel = rank - 1 if linear.attrs["channels_last"] else 1
        axis = 0 if linear.definition in CONVOLUTIONS.values() else 1
    shape = (1,) * (rank - factors.meta.rank) + factors.meta.shape
    if count != 1 and not (weight.rank > 1 and count == shape[channel] == weight.shape[axis]):
        return None
    return tuple(count if n == axis else 1 for n in range(weight.rank))


@pattern(subtract, divide)
def invert_constant(op: Operation, build: Builder) -> Value | None:
    """After a linear op, `- c` is `+ (-c)` and `/ c` is `* (1 / c)`."""
    pair = _with_constant(op)
    if pair is None or not (_is_linear(pair[0]) or _biased_linear(pair[0])):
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
    x, bias = _biased_linear(pair[0]) or (pair[0], None)
    linear, c = x.producer, pair[1]
    shape = _weight_factors(linear, c) if linear and _is_linear(x) else None
    if linear is None or shape is None:
        return None
    if len(linear.operands[1].users) > 1:  # each user would get a copy of the weight
        return None
    factors = tensor_of(c)._array
    if (factors <= 0).any() and not _hides_sign_of_zero(op.result):
        return None
    weights = scaled_by(constant_of(linear.operands[1]), constant_of(c), shape)
    terms = None if bias is None else scaled_by(constant_of(bias), constant_of(c), c.meta.shape)
    if weights is None or (bias is not None and terms is None):
        return None
    weight = build(structure.constant, weights)
    scaled = build(opdef_of(linear), linear.operands[0], weight, *linear.attrs.values())
    return scaled if terms is None else build(add, scaled, build(structure.constant, terms))


@pattern(add)
def merge_biases(op: Operation, build: Builder) -> Value | None:
    """`x @ w + b + c` has one bias."""
    pair = _with_constant(op)
    inner = _biased_linear(pair[0]) if pair else None
    if pair is None or inner is None:
        return None
    return build(add, inner[0], build(add, inner[1], pair[1]))


@pattern(add)
def fuse_multiply_add(op: Operation, build: Builder) -> Value | None:
    """`x * a + b` with constants is one step. It comes last, since it hides both from the rest."""
    pair = _with_constant(op)
    scaling = _sole_producer(pair[0]) if pair else None
    inner = _with_constant(scaling) if scaling and scaling.definition is multiply else None
    return build(multiply_add, *inner, pair[1]) if pair and inner else None


PATTERNS = [invert_constant, scale_weights, merge_biases]
