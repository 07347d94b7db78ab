"""The counter-based generator: each random number is a hash of a key and of its position.

The hash is that of the SplitMix64 generator. It is written as functors, so NumPy, a fused kernel
and a GPU draw the same numbers, in any order and on any number of threads. Its ten operations
also keep small draws quick on NumPy, where Philox or Threefry would make forty calls or more.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from piragua._src.codegen import scalar
from piragua._src.codegen.scalar import Scalar
from piragua._src.core.dtypes import DType, float32, float64, int64
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Ints, Sizes, Tag, Tensor, op
from piragua._src.ops.basic import check_lengths, reshape
from piragua._src.ops.elementwise import elementwise
from piragua._src.ops.slicing import strided_slice

_WORD = 1 << 64
# Generated code has no unsigned 64-bit type, so these are the signed numbers with the same bits.
_STEP = 0x9E3779B97F4A7C15 - _WORD
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - _WORD), (27, 0x94D049BB133111EB - _WORD)
_BITS_OF_ONE = 0x3FF << 52  # as a float64

_of_bits = elementwise(accepts={int64})


@op()
def flat_indices(shape: Sizes) -> Meta:
    """Return the number that each element has in C order. Generated code never stores them."""
    check_lengths(shape)
    return Meta(shape, int64)


@flat_indices.reference
def _(shape: Ints, *, xp: Any) -> Array:
    return xp.arange(math.prod(shape), dtype=np.int64).reshape(shape)


def _field(bits: Scalar, lowest: int, count: int) -> Scalar:
    """Return `count` bits, from bit `lowest` up, as a number that is not negative."""
    field = bits >> lowest
    field &= (1 << count) - 1
    return field


def advanced(start: Scalar, count: Scalar) -> Scalar:
    """Return the start of the stream that is left after `count` positions."""
    return count * _STEP + start


@_of_bits
def random_bits(position: Scalar, start: Scalar) -> Scalar:
    """Return the 64 bits at a position of the stream that begins at `start`."""
    bits = advanced(start, position)
    for shift, factor in _ROUNDS:
        bits ^= _field(bits, shift, 64 - shift)
        bits *= factor
    bits ^= _field(bits, 31, 33)
    return bits


@_of_bits
def integer_below(bits: Scalar, count: Scalar) -> Scalar:
    """Return random bits as an integer that is uniform in `[0, count)`, for a count below 2**31."""
    carry = (_field(bits, 0, 32) * count) >> 32
    return (_field(bits, 32, 32) * count + carry) >> 32


def _float32_of(field: Scalar) -> Scalar:
    return field.astype(np.int32).astype(np.float32)  # AVX2 cannot convert vectors of int64


@_of_bits(result=lambda _: float32)
def unit_float32(bits: Scalar) -> Scalar:
    """Return random bits as a float32 that is uniform in `[0, 1)`."""
    return _float32_of(_field(bits, 40, 24)) * 2.0**-24


@_of_bits(result=lambda _: float64)
def unit_float64(bits: Scalar) -> Scalar:
    """Return random bits as a float64 that is uniform in `[0, 1)`."""
    return (_field(bits, 12, 52) | _BITS_OF_ONE).view(np.float64) - 1


@_of_bits(result=lambda _: float32)
def normal_float32(bits: Scalar) -> Scalar:
    """Return random bits as a standard normal float32, by the Box-Muller transform."""
    unit = (_float32_of(_field(bits, 33, 31)) + 0.5) * 2.0**-31
    angle = _float32_of(bits) * (math.pi * 2.0**-32)  # the low word, with its sign
    return scalar.sqrt(-2 * scalar.log(unit)) * scalar.acute_sin(angle)


@_of_bits(result=lambda _: float64)
def normal_float64(bits: Scalar) -> Scalar:
    """Return random bits as a standard normal float64, by the Box-Muller transform."""
    radius = scalar.sqrt(-2 * scalar.log(1 - unit_float64.functor(bits)))
    return radius * scalar.sin(math.tau * unit_float64.functor(random_bits.functor(1, bits)))


UNIT: dict[DType, Any] = {float32: unit_float32, float64: unit_float64}
NORMAL: dict[DType, Any] = {float32: normal_float32, float64: normal_float64}


@op(accepts={int64}, tags=Tag.HOST_KERNEL)
def shuffled_positions(picks: Meta) -> Meta:
    """Return the order that results if each position in turn swaps with its pick.

    A pick is brought between 0 and its own position. Uniform picks give a uniform order.
    """
    if picks.rank != 1:
        raise ValueError(f"picks must be a vector, not of the shape {list(picks.shape)}")
    return picks


@shuffled_positions.reference
def shuffled_positions_array(picks: Array) -> Array:
    """Do what `shuffled_positions` does, in a reference kernel."""
    order = list(range(len(picks)))
    for number, pick in enumerate(picks.clip(0, np.arange(len(picks))).tolist()):
        order[number], order[pick] = order[pick], number
    return np.array(order, np.int64)


def drawn_bits(key: Tensor, shape: Sizes) -> Tensor:
    """Return 64 random bits for each element. Those of different keys are unrelated."""
    seed, offset = (reshape(strided_slice(key, [0], [n], [n + 1], [1]), ()) for n in range(2))
    return random_bits(flat_indices(shape), random_bits(offset, random_bits(1, seed)))


def stream_start(seed: Scalar, offset: Scalar) -> Scalar:
    """Return where the stream of a key begins, in a generator."""
    return random_bits.functor(offset, random_bits.functor(1, seed))


def drawn_bits_array(key: Array, shape: Ints, xp: Any) -> Array:
    """Do what `drawn_bits` does, in a reference kernel."""
    seed, offset = key.tolist()
    start = _wrapped(random_bits.functor(offset, _wrapped(random_bits.functor(1, seed))))
    positions = xp.arange(math.prod(shape), dtype=np.int64)
    return random_bits.functor(positions, start).reshape(shape)


def _wrapped(number: int) -> int:
    """Python's integers grow, but their low 64 bits are those that an int64 would have."""
    return (number + _WORD // 2) % _WORD - _WORD // 2
