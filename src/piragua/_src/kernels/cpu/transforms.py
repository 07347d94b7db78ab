"""The transforms of Winograd's method, and the tiles that it cuts images into."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, unravel, vectors, when
from piragua._src.codegen.language import (
    Expr,
    Index,
    constant,
    fma,
    known,
    maximum,
)
from piragua._src.codegen.memory import Lanes, Local, Pointer, either
from piragua._src.core.dtypes import int32
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.dispatch import Array
from piragua._src.kernels.views import MemRef
from piragua._src.kernels.windows import KernelWindow, Window

_MAX_POINTS = 6  # points on a side
SPARE = _MAX_POINTS**2  # vectors that `both_ways` needs between its halves
# For each number of inputs on a side of a tile, its positive points. Those near 1 keep the
# transforms accurate.
_POINTS = {4: (1.0,), 6: (0.625, 1.5)}


class Form(NamedTuple):
    """Square tiles of results, and square filters."""

    side: int
    taps: int

    @classmethod
    def all_for(cls, taps: int) -> list[Form]:
        """Return the forms that there are for a side of a filter."""
        return [cls(size - taps + 1, taps) for size in _POINTS if size > taps]

    @property
    def size(self) -> int:
        """The number of inputs, and of points, on a side of a tile."""
        return self.side + self.taps - 1

    @property
    def points(self) -> int:
        """The number of pairs of points."""
        return self.size**2

    @property
    def area(self) -> int:
        """The number of a filter's taps."""
        return self.taps**2


def at_points(form: Form) -> Array:
    """Return the matrix that takes a line of taps to their values at the points."""
    finite = [0.0, *(sign * p for p in _POINTS[form.size] for sign in (1, -1))]
    powers = np.arange(form.taps)
    rows = [p**powers / np.prod([p - q for q in finite if q != p]) for p in finite]
    return np.array([*rows, powers == form.taps - 1])


def counts(shape: Shape, windows: Sequence[Window], side: int) -> Shape:
    """With dilation, a tile's results lie that far apart, and tiles interleave."""
    pairs = zip(shape[1:], windows, strict=True)
    return shape[0], *(ceil_divide(n, side * w.dilation) * w.dilation for n, w in pairs)


def corner(
    number: Index, counts: Sequence[Index], side: int, windows: Sequence[KernelWindow]
) -> list[Index]:
    """Return the image and the first result of a tile."""
    image, *index = unravel(number, counts)
    pairs = zip(index, (window.dilation for window in windows), strict=True)
    return [image, *(n // step * step * side + n % step for n, step in pairs)]


def results(
    first: Sequence[Index], side: int, windows: Sequence[KernelWindow], lengths: Sequence[Index]
) -> Iterator[tuple[tuple[Index, ...], list[Index]]]:
    """Generate a loop over those results of a tile that exist. Yield its index, and theirs."""
    for index in nested([(0, side)] * 2):
        y, x = (n + step * w.dilation for n, step, w in zip(first, index, windows, strict=True))
        with when((y < lengths[0]) & (x < lengths[1])):
            yield index, [y, x]


def dot(factors: Sequence[float], values: Sequence[Expr]) -> Expr:
    """Return a sum of values times known factors."""
    pairs = (pair for pair in zip(factors, values, strict=True) if pair[0])
    terms = sorted(pairs, key=lambda term: term[0] != 1)
    (factor, value), *rest = terms
    total = value if factor == 1 else value * factor
    for factor, value in rest:
        total = total + value if factor == 1 else fma(value, factor, total)
    return total


def forward(data: Sequence[Expr]) -> list[Expr]:
    """Return a line of inputs at the points."""
    points = _POINTS[len(data)]

    def vanishing(roots: Sequence[float]) -> list[float]:
        return np.polynomial.polynomial.polyfromroots([p * p for p in roots]).tolist()

    results = [dot(vanishing(points), data[::2])]
    for p in points:
        factors = vanishing([q for q in points if q != p])
        even, odd = dot(factors, data[2::2]), dot(factors, data[1:-1:2])
        results += [dot((1, p), (even, odd)), dot((1, -p), (even, odd))]
    return [*results, dot(vanishing(points), data[1::2])]


def filter_at_points(taps: Sequence[Expr], form: Form) -> Iterator[Expr]:
    """Yield a filter at each pair of points. Both are in C order."""
    columns = [_taps_at_points(taps[n :: form.taps], form) for n in range(form.taps)]
    for row in zip(*columns, strict=True):
        yield from _taps_at_points(row, form)


def _taps_at_points(taps: Sequence[Expr], form: Form) -> list[Expr]:
    matrix = at_points(form)
    results = [dot(matrix[0].tolist(), taps)]
    for factors in matrix[1:-1:2]:  # -p differs from p in the signs of its odd powers
        terms = dot(factors[::2].tolist(), taps[::2]), *taps[1::2]
        results += [dot([1, *(sign * factors[1::2]).tolist()], terms) for sign in (1, -1)]
    return [*results, taps[-1]]


def backward(side: int, data: Sequence[Expr]) -> list[Expr]:
    """Return a line of `side` results, from its products at the points."""
    points, pairs = _POINTS[len(data)], list(zip(data[1:-1:2], data[2:-1:2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    results = []
    for n in range(side):
        end = {0: [data[0]], side - 1: [data[-1]]}.get(n, [])
        results.append(dot([p**n for p in points] + [1] * len(end), halves[n % 2] + end))
    return results


def _spread(data: Sequence[Expr]) -> list[Expr]:
    """Return the transpose of `backward`, for three taps."""
    results = [data[0]]
    for p in _POINTS[len(data) + 2]:
        powers = [p**n for n in range(len(data))]
        even, odd = dot(powers[::2], data[::2]), dot(powers[1::2], data[1::2])
        results += [even + odd, even - odd]
    return [*results, data[-1]]


def both_ways(
    transform: Callable[[Sequence[Expr]], list[Expr]],
    size: int,
    load: Callable[[Index, int], Expr],
    store: Callable[[int, Index, Expr], None],
    between: Pointer,
    lanes: Lanes,
) -> None:
    """Generate a transform of the rows of a tile, and then of its columns."""
    for i in loop(0, size):
        row = transform([load(i, j) for j in range(size)])
        for n, value in enumerate(row):
            (between + (i * _MAX_POINTS + n) * lanes.width).store(value, lanes)
    for j in loop(0, len(row)):
        column = [(between + (n * _MAX_POINTS + j) * lanes.width).load(lanes) for n in range(size)]
        for n, value in enumerate(transform(column)):
            store(n, j, value)


def pixel(
    image: MemRef,
    first: Sequence[Index],
    steps: Sequence[Index],
    windows: Sequence[KernelWindow],
    zeros: Pointer,
) -> Pointer:
    """Return the channels that lie some taps from `first`, or `zeros` if those are padding."""
    y, x = (n + step * w.dilation for n, step, w in zip(first, steps, windows, strict=True))
    is_data = (y >= 0) & (y < image.shape[0]) & ((x >= 0) & (x < image.shape[1]))
    return either(is_data, image.at(y, x), zeros)


def copy(source: Pointer, target: Pointer, count: Index) -> None:
    """Generate the copy of a pixel's channels. Whole vectors are stored."""
    whole = Lanes.full(language.current().target.lanes(source.dtype))
    for channel, lanes in vectors(count, whole.width):
        (target + channel).store((source + channel).load(lanes), whole)


def magnitude(value: Expr) -> Expr:
    """Return the bits of `abs(value)`. They are in the same order, and a NaN's are the largest."""
    return value.view(int32) & 0x7FFFFFFF


def read(
    image: MemRef,
    first: list[Index],
    windows: Sequence[KernelWindow],
    data: MemRef,
    zeros: Pointer,
    spare: Pointer,
    as_results: bool = False,
    peaks: Pointer | None = None,
) -> None:
    """Generate the transform of one tile of inputs or, `as_results`, of their gradients.

    `peaks` gets the largest magnitude in each channel.
    """
    size = math.isqrt(known(data.shape[0]))
    whole = Lanes.full(language.current().target.lanes(image.dtype))
    first = [n if as_results else w.start(n) for w, n in zip(windows, first, strict=True)]
    peak = Local(constant(0, int32, whole.width))
    for channel, lanes in vectors(image.shape[-1], whole.width):

        def load(i: Index, j: int, channel: Index = channel, lanes: Lanes = lanes) -> Expr:
            value = (pixel(image, first, (i, j), windows, zeros) + channel).load(lanes)
            if peaks is not None:
                peak.value = maximum(peak.value, magnitude(value))
            return value

        def store(i: int, j: Index, value: Expr, channel: Index = channel) -> None:
            data.at(i * size + j, channel).store(value, whole)

        transform, count = (_spread, size - 2) if as_results else (forward, size)
        both_ways(transform, count, load, store, spare, whole)
        if peaks is not None:
            (peaks + channel).store(peak.value.view(image.dtype), whole)
            peak.value = 0
