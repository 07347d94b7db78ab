"""Tells where Winograd's method keeps a result's error within a bound set by its own window.

The method mixes all inputs of a tile, and all taps of a filter. So each result's error follows
the largest of both, and what is not finite reaches every result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, vectors, when
from piragua._src.codegen.language import (
    Expr,
    Index,
    any_lane,
    constant,
    maximum,
    minimum,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer
from piragua._src.core.dtypes import bool_, float32, int32
from piragua._src.dispatch import Array
from piragua._src.kernels.cpu import transforms
from piragua._src.kernels.views import MemRef
from piragua._src.kernels.windows import KernelWindow

_Counts = TypeVar("_Counts", Expr, Array)

_OCTAVES = 4  # by which a tile's largest input may exceed the largest in one of its windows
_HUGE = 2.0**50  # with inputs and weights below this, no transform or product overflows


def is_even(
    image: MemRef,
    corner: Sequence[Index],
    form: transforms.Form,
    windows: Sequence[KernelWindow],
    results: Sequence[Index],
    zeros: Pointer,
    spare: Pointer,
) -> Expr:
    """Generate the test that each window of a tile holds an input near the tile's largest."""
    whole = Lanes.full(language.current().target.lanes(float32))
    first = [window.start(n) for window, n in zip(windows, corner, strict=True)]
    side, taps = form
    # For each line of inputs, the peaks of every `taps` neighbours.
    lines = MemRef(Pointer(spare.name, int32), (form.size, side), (side * whole.width, whole.width))
    top = Local(constant(0, int32, whole.width))
    for i in loop(0, form.size):
        pixels = [transforms.pixel(image, first, (i, j), windows, zeros) for j in range(form.size)]
        peaks = [Local(constant(0, int32, whole.width)) for _ in pixels]
        for channel, lanes in vectors(image.shape[-1], whole.width):
            for pixel, peak in zip(pixels, peaks, strict=True):
                value = transforms.magnitude((pixel + channel).load(lanes))
                peak.value = maximum(peak.value, value)
        for j in range(side):
            lines.at(i, j).store(_largest([peak.value for peak in peaks[j : j + taps]]), whole)
        top.value = _largest([top.value, *(peak.value for peak in peaks)])
    largest = language.across(top.value, maximum)
    floor = maximum(largest - (_OCTAVES << 23), minimum(largest, 1))
    holds = Local(largest.view(float32) < _HUGE)
    for i in loop(0, side):
        with when(corner[0] + i * windows[0].dilation < results[0]):
            for j in range(side):
                window = _largest([lines.at(i + n, j).load(whole) for n in range(taps)])
                is_outside = corner[1] + j * windows[1].dilation >= results[1]
                holds.value &= any_lane(window >= floor) | is_outside
    return holds.value


def _largest(values: Sequence[Expr]) -> Expr:
    return functools.reduce(maximum, values)


# A filter with many zeros, such as a cross or one that picks a channel, has a smaller window than
# its shape says. So the zeros are counted, and a weight that is not finite counts without end.


def zeros_in_array(weight: Array) -> Array:
    """Return the counts [groups, out] of a weight [groups, height, width, in, out]."""
    axes = 1, 2, 3
    is_tame = (weight.max(axes) < _HUGE) & (weight.min(axes) > -_HUGE)
    return np.where(is_tame, (weight == 0).sum(axes), math.inf).astype(np.float32)


def zeros_in(taps: Sequence[Expr]) -> Expr:
    """Generate the count of some taps."""
    count = functools.reduce(Expr.__add__, [(tap == 0).astype(float32) for tap in taps])
    largest = _largest([transforms.magnitude(tap) for tap in taps]).view(float32)
    return where(largest < _HUGE, count, math.inf)


def is_sparse(count: _Counts, length: int) -> _Counts:
    """Tell whether a filter of `length` weights needs the plain sum. One of only zeros is exact."""
    return (9 * count >= length) & (count != length)


def has_sparse_filter(counts: MemRef, length: int) -> Expr:
    """Generate that test for a panel, whose `counts` are [parts, width]."""
    whole = Lanes.full(language.current().target.lanes(float32))
    found = Local(constant(False, bool_))
    for offset in loop(0, counts.shape[1], whole.width):
        total = Local(constant(0, float32, whole.width))
        for part in loop(0, counts.shape[0]):
            total.value += counts.at(part, offset).load(whole)
        found.value |= any_lane(is_sparse(total.value, length))
    return found.value
