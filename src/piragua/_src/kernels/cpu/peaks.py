"""Where windows of channels-last images have their maxima."""

from __future__ import annotations

import math
from collections.abc import Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, nested, unravel, vectors
from piragua._src.codegen.language import Expr, Index, as_expr, clamp, constant, where
from piragua._src.codegen.memory import Local
from piragua._src.core import sizes
from piragua._src.core.dtypes import int32, int64
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View


def window_argmax(
    schedule: Schedule, images: View, bounds: tuple[tuple[View, View], ...], result: View
) -> None:
    """Write the flat place of each window's first maximum. Each axis has starts and ends."""
    args = schedule.with_dense_rows(images), bounds, result
    units, cycles = sizes.product(result.shape[:-1]), sizes.product(images.shape)
    schedule.launch(_window_argmax, *args, units=units, cycles=cycles)


def replaces(value: Expr, best: Expr) -> Expr:
    """Generate whether a later `value` replaces the `best` so far. The first NaN beats all."""
    return ~(value <= best) & (best == best)


def _window_argmax(
    work: Work, images: MemRef, bounds: Sequence[tuple[MemRef, MemRef]], result: MemRef
) -> None:
    width, (_, *lengths, channels) = language.current().target.lanes(images.dtype), images.shape

    def flat(index: Sequence[Index]) -> Expr:
        place: Index = 0
        for position, length in zip(index, lengths, strict=True):
            place = place * length + position
        return as_expr(place, int32, width)

    for number in loop(work.start, work.stop):
        image, *position = unravel(number, result.shape[:-1])
        ranges: list[tuple[Index, Index]] = []
        for pair, index, length in zip(bounds, position, lengths, strict=True):
            low, high = (clamp(x.at(index).load().astype(int64), 0, length) for x in pair)
            ranges.append((low, high))
        first = flat([start for start, _ in ranges])
        for start, end in ranges:
            first = where(as_expr(start, int64) < end, first, constant(-1, int32))
        for channel, lanes in vectors(channels, width):
            best, chosen = Local(constant(-math.inf, images.dtype, width)), Local(first)
            for pixel in nested(ranges):
                value = (images.at(image, *pixel) + channel).load(lanes)
                wins = replaces(value, best.value)
                best.value = where(wins, value, best.value)
                chosen.value = where(wins, flat(pixel), chosen.value)
            (result.at(image, *position) + channel).store(chosen.value, lanes)
