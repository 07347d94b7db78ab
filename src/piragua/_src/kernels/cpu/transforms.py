"""The transforms of Winograd's method, and the squares that it cuts images into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, unravel, vectors
from piragua._src.codegen.language import Expr, Index, fma
from piragua._src.codegen.memory import Lanes, Pointer, either
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.cpu.windows import Window
from piragua._src.kernels.views import View

_LARGEST = 6  # points on a side
SPARE = _LARGEST**2  # vectors that `both_ways` needs between its halves
# For each side of a square, its positive points. Those near 1 keep the transforms accurate.
POINTS = {2: (1.0,), 4: (0.625, 1.5)}


def at_points(side: int) -> np.ndarray[Any, Any]:
    """Return the matrix that takes three taps to their values at the points."""
    finite = [0.0, *(sign * p for p in POINTS[side] for sign in (1, -1))]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in finite if q != p]) for p in finite]
    return np.array([*rows, [0, 0, 1]])


def counts(results: Shape, windows: Sequence[Window], side: int) -> Shape:
    """With dilation, a square's results lie that far apart, and squares interleave."""
    pairs = zip(results[1:], windows, strict=True)
    return results[0], *(ceil_divide(n, side * w.dilation) * w.dilation for n, w in pairs)


def corner(number: Index, counts: Shape, side: int, windows: Sequence[Window]) -> list[Index]:
    """Return the image and the first result of a square."""
    image, *index = unravel(number, counts)
    pairs = zip(index, (window.dilation for window in windows), strict=True)
    return [image, *(n // step * step * side + n % step for n, step in pairs)]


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
    points = POINTS[len(data) - 2]

    def vanishing(roots: Sequence[float]) -> Any:
        return np.polynomial.polynomial.polyfromroots([p * p for p in roots]).tolist()

    results = [dot(vanishing(points), data[::2])]
    for p in points:
        factors = vanishing([q for q in points if q != p])
        even, odd = dot(factors, data[2::2]), dot(factors, data[1:-1:2])
        results += [dot((1, p), (even, odd)), dot((1, -p), (even, odd))]
    return [*results, dot(vanishing(points), data[1::2])]


def backward(data: Sequence[Expr]) -> list[Expr]:
    """Return a line of results, from its products at the points."""
    side, pairs = len(data) - 2, list(zip(data[1:-1:2], data[2:-1:2], strict=True))
    halves = [a + b for a, b in pairs], [a - b for a, b in pairs]
    results = []
    for n in range(side):
        end = {0: [data[0]], side - 1: [data[-1]]}.get(n, [])
        results.append(dot([p**n for p in POINTS[side]] + [1] * len(end), halves[n % 2] + end))
    return results


def _spread(data: Sequence[Expr]) -> list[Expr]:
    """Return the transpose of `backward`."""
    results = [data[0]]
    for p in POINTS[len(data)]:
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
    """Generate a transform of the rows of a square, and then of its columns."""
    for i in loop(0, size):
        row = transform([load(i, j) for j in range(size)])
        for j, value in enumerate(row):
            (between + (i * _LARGEST + j) * lanes.width).store(value, lanes)
    for j in loop(0, len(row)):
        column = [(between + (i * _LARGEST + j) * lanes.width).load(lanes) for i in range(size)]
        for i, value in enumerate(transform(column)):
            store(i, j, value)


def read(
    image: View,
    first: list[Index],
    windows: Sequence[Window],
    data: View,
    zeros: Pointer,
    spare: Pointer,
    as_results: bool = False,
) -> None:
    """Generate the transform of one square of inputs or, `as_results`, of their gradients."""
    size = round(data.shape[0] ** 0.5)
    whole = Lanes.full(language.current().target.lanes(image.dtype))
    (top, down), (left, across) = (
        (n if as_results else w.start(n), w.dilation) for w, n in zip(windows, first, strict=True)
    )
    for channel, lanes in vectors(image.shape[-1], whole.width):

        def load(i: Index, j: int, channel: Index = channel, lanes: Lanes = lanes) -> Expr:
            y, x = top + i * down, left + j * across
            is_data = (y >= 0) & (y < image.shape[0]) & ((x >= 0) & (x < image.shape[1]))
            return (either(is_data, image.at(y, x), zeros) + channel).load(lanes)

        def store(i: int, j: Index, value: Expr, channel: Index = channel) -> None:
            data.at(i * size + j, channel).store(value, whole)

        transform, count = (_spread, size - 2) if as_results else (forward, size)
        both_ways(transform, count, load, store, spare, whole)
