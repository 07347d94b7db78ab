"""The ways in which a panel holds a weight's codes. A new format is a class here.

An encoding packs a matrix once, and generates the code that turns what it stored into float32.
"""

from __future__ import annotations

import dataclasses
import math
from typing import ClassVar, Protocol

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.language import Expr, call, constant
from piragua._src.codegen.pool import aligned_bytes
from piragua._src.core.dtypes import float32, int8
from piragua._src.dispatch import Array
from piragua._src.kernels.cpu.packing import as_panels, from_panels
from piragua._src.kernels.views import View


class Encoding(Protocol):
    """It is a frozen dataclass, so that a generator can take it."""

    steps: ClassVar[int]  # how many neighbours along K share a stored element

    def pack(self, codes: View, batch_rank: int, width: int) -> View:
        """Return a constant [*batch, *K, columns] as [*batch, panels, K / steps, width]."""

    def decode(self, stored: Expr) -> list[Expr]:
        """Generate the codes of each step in a vector of stored elements, in float32."""


@dataclasses.dataclass(frozen=True)
class Plain:
    """Each code is an element of its own dtype."""

    steps: ClassVar[int] = 1

    def pack(self, codes: View, batch_rank: int, width: int) -> View:
        """See `Encoding`."""
        return codes.derived(as_panels, batch_rank, width, unpack=from_panels)

    def decode(self, stored: Expr) -> list[Expr]:
        """See `Encoding`."""
        return [stored.astype(float32)]


@dataclasses.dataclass(frozen=True)
class Nibbles:
    """Eight codes from -8 to 7 fill an int32, from its lowest bits on."""

    steps: ClassVar[int] = 8

    def pack(self, codes: View, batch_rank: int, width: int) -> View:
        """See `Encoding`."""
        return codes.derived(_as_nibbles, batch_rank, width, unpack=_from_nibbles)

    def decode(self, stored: Expr) -> list[Expr]:
        """See `Encoding`."""
        return [nibble(stored, number) for number in range(self.steps)]


def encoding_for(codes: View, group: int) -> Encoding:
    """Return the smallest encoding of a constant in which `group` steps share a scale."""
    if codes.dtype is int8 and codes.rank == 2 and group % Nibbles.steps == 0:
        lowest, highest = codes.derived(_extremes).array()
        if lowest >= -8 and highest <= 7:
            return Nibbles()
    return Plain()


def nibble(words: Expr, number: int) -> Expr:
    """Generate one of the signed 4-bit integers of each int32, in float32."""
    if language.current().target.name != "avx512" or words.lanes != 16:
        return ((words << 28 - 4 * number) >> 28).astype(float32)
    # A permutation reads only four bits of its index, so it masks and converts in one step.
    table = language.vector([constant((n ^ 8) - 8, float32) for n in range(16)], 16)
    indices = words >> 4 * number if number else words
    return Expr(call("llvm.x86.avx512.permvar.sf.512", table.type, table, indices), float32, 16)


def _extremes(codes: Array) -> Array:
    return np.array([codes.min(), codes.max()])


def _as_nibbles(codes: Array, batch_rank: int, width: int) -> Array:
    panels = as_panels(codes, batch_rank, width)
    pairs = panels[..., 0::2, :] & 15 | panels[..., 1::2, :] << 4
    shape = (*pairs.shape[:-2], pairs.shape[-2] // 4, width, 4)
    words = aligned_bytes(math.prod(shape)).view(np.int8).reshape(shape)
    words[...] = pairs.reshape(words.swapaxes(-1, -2).shape).swapaxes(-1, -2)
    return words.view("<i4")[..., 0]


def _from_nibbles(words: Array, codes: Array) -> None:
    *outer, _, width = words.shape
    pairs = np.ascontiguousarray(words).view(np.int8).reshape(*words.shape, 4).swapaxes(-1, -2)
    steps = np.stack([pairs << 4 >> 4, pairs >> 4], -2)
    from_panels(steps.reshape(*outer, -1, width), codes)
