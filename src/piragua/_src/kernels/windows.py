"""Sliding windows over channels-last images, of any number of spatial axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Generic, TypeAlias

from piragua._src.codegen.flow import spans, unravel
from piragua._src.codegen.language import Index, maximum, minimum
from piragua._src.codegen.memory import Pointer
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.views import Length, MemRef


@dataclasses.dataclass(frozen=True)
class Window(Generic[Length]):
    """Along one axis, tap `t` of result `i` reads `i * stride - before + t * dilation`.

    Whatever that puts outside the image is padding, so `before` may also be negative.
    """

    size: Length
    stride: int
    before: Length
    dilation: int = 1

    def is_tiling(self, size: int) -> bool:
        """Tell whether the windows have `size` taps, and follow each other from the start."""
        return (self.size, self.stride, self.before) == (size, size, 0)

    def start(self, position: Length) -> Length:
        """Return where the first tap of a result lies."""
        return position * self.stride - self.before

    def taps_inside(self: KernelWindow, position: Index, length: Index) -> tuple[Index, Index]:
        """Return the range of the taps that lie in the image."""
        start = self.start(position)
        first = ceil_divide(maximum(-start, 0), self.dilation)
        return first, minimum(ceil_divide(maximum(length - start, 0), self.dilation), self.size)


KernelWindow: TypeAlias = Window[Index]


def is_pointwise(windows: Sequence[Window]) -> bool:
    """Tell whether each result reads only its own pixel."""
    return all(window.is_tiling(1) for window in windows)


def is_3x3(windows: Sequence[Window]) -> bool:
    """Tell whether they are 3×3 with a stride of 1."""
    return [(window.size, window.stride) for window in windows] == [(3, 1)] * 2


def covered(
    windows: Sequence[KernelWindow] | None,
    kind: str,
    lengths: Sequence[Index],
    counts: Sequence[Index],
    position: Sequence[Index],
) -> tuple[list[tuple[Index, Index]], Index]:
    """Return the range that a result of pooling reads on each axis, and its average's divisor."""
    ranges: list[tuple[Index, Index]] = []
    divisor: Index = 1
    for axis, (length, count, index) in enumerate(zip(lengths, counts, position, strict=True)):
        if windows is None:
            start, stop = index * length // count, ceil_divide((index + 1) * length, count)
        else:
            start = windows[axis].start(index)
            stop = minimum(start + windows[axis].size, length + windows[axis].before)
        ranges.append((maximum(start, 0), minimum(stop, length)))
        first, last = (start, stop) if kind == "inclusive" else ranges[-1]
        divisor *= maximum(last - first, 1)
    return ranges, divisor


def prefetch_address(
    images: MemRef, windows: Sequence[KernelWindow], results: Sequence[Index], pixel: Index
) -> Pointer:
    """Return where the last tap of a result lies, which may be outside the images."""
    image, *position = unravel(pixel, results)
    ends = (w.start(n) + (w.size - 1) * w.dilation for w, n in zip(windows, position, strict=True))
    return images.at(image, *ends)


def lines(
    first: Index, last: Index, shape: Sequence[Index]
) -> Iterator[tuple[list[Index], Index, Index, Index]]:
    """Generate a loop over the lines that a range of pixels touches. `shape` is (batch, *spatial).

    Yield a line's index, the number of its pixel 0, and the range of its pixels.
    """
    for line, start, stop in spans(first, last, shape[-1]):
        yield unravel(line, shape[:-1]), line * shape[-1], start, stop
