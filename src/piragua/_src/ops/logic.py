"""Logical and bitwise ops."""

from __future__ import annotations

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import BOOL, INTEGERS, bool_
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.traits import InPlace
from piragua._src.ops.basic import as_type
from piragua._src.ops.elementwise import Elementwise, elementwise

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]

_bitwise = elementwise(accepts=INTEGERS | BOOL)


@_bitwise
def bitwise_and(x: Scalar, y: Scalar) -> Scalar:
    """Return the bits that are set in both."""
    return x & y


@_bitwise
def bitwise_or(x: Scalar, y: Scalar) -> Scalar:
    """Return the bits that are set in either."""
    return x | y


@_bitwise
def bitwise_xor(x: Scalar, y: Scalar) -> Scalar:
    """Return the bits that are set in just one of the two."""
    return x ^ y


@_bitwise
def bitwise_not(x: Scalar) -> Scalar:
    """Return `x` with every bit flipped."""
    return ~x


bitwise_invert = bitwise_not


def _places(x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """Return where a shift by `y` keeps any bit of `x`, and a distance that is always defined."""
    width = 8 * x.dtype.itemsize
    keeps = (y >= 0) & (y < width)
    return keeps, scalar.where(keeps, y, width - 1)


@elementwise(accepts=INTEGERS)
@InPlace(takes_out=True)
def bitwise_left_shift(x: Scalar, y: Scalar, is_arithmetic: bool = True) -> Scalar:
    """Return `x` shifted left by `y` bits. Both kinds of shift fill with zeros."""
    keeps, distance = _places(x, y)
    return scalar.where(keeps, x << distance, 0)


@elementwise(accepts=INTEGERS)
@InPlace(takes_out=True)
def bitwise_right_shift(x: Scalar, y: Scalar, is_arithmetic: bool = True) -> Scalar:
    """Return `x` shifted right by `y` bits. An arithmetic shift fills with the sign bit."""
    keeps, distance = _places(x, y)
    shifted = x >> distance
    if x.dtype.kind == "i":
        if is_arithmetic:
            return shifted
        sign_bit = scalar.full_like(x, -1 << (8 * x.dtype.itemsize - 1))
        shifted = shifted & ~((sign_bit >> distance) << 1)
    return scalar.where(keeps, shifted, 0)


# Unlike other ops, these take `out` by position.


def _written(result: Tensor, out: Tensor | None) -> Tensor:
    return result if out is None else overwrite(out, result)


@bitwise_not.by_keyword
def _(x: Tensor, out: Tensor | None = None) -> Tensor:
    return _written(bitwise_not(x), out)


def _declare_pair(op: Elementwise) -> None:
    @op.by_keyword
    def _(x: Tensor, y: Tensor, out: Tensor | None = None) -> Tensor:
        return _written(op(x, y), out)


def _declare_shift(op: Elementwise) -> None:
    @op.by_keyword
    def _(
        x: Tensor,
        y: Tensor,
        is_arithmetic: bool = True,
        out: Tensor | None = None,
        name: str | None = None,
    ) -> Tensor:
        return _written(op(x, y, is_arithmetic), out)


for _op in (bitwise_and, bitwise_or, bitwise_xor):
    _declare_pair(_op)
for _op in (bitwise_left_shift, bitwise_right_shift):
    _declare_shift(_op)


def _truth(x: Tensor) -> Tensor | bool:
    return bool(x) if isinstance(x, (int, float)) else as_type(x, bool_)


@public
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    """Return where neither `x` nor `y` is zero."""
    return bitwise_and(_truth(x), _truth(y))


@public
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    """Return where `x` or `y` is not zero."""
    return bitwise_or(_truth(x), _truth(y))


@public
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    """Return where just one of `x` and `y` is zero."""
    return bitwise_xor(_truth(x), _truth(y))


@public
def logical_not(x: Tensor) -> Tensor:
    """Return where `x` is zero."""
    return bitwise_not(_truth(x))
