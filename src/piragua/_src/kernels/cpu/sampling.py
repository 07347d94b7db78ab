"""The kernel of pooling, whose every result comes from a few whole rows of the input."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, vectors
from piragua._src.codegen.language import (
    Expr,
    Index,
    as_expr,
    constant,
    maximum,
)
from piragua._src.codegen.memory import Lanes, Local
from piragua._src.core import sizes
from piragua._src.core.sizes import ceil_divide
from piragua._src.kernels.cpu import planes
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, estimate
from piragua._src.kernels.windows import KernelWindow, Window, covered, lines


def _launch(
    schedule: Schedule,
    generator: Callable[..., None],
    images: View,
    epilogue: FusedExpression,
    reads: sizes.Size,
    *args: object,
) -> None:
    results, epilogue = epilogue.shape[:-1], epilogue.as_rows()
    width, units = schedule.target.lanes(images.dtype), sizes.product(results)
    cycles = epilogue.cycles(width) + units * ceil_divide(epilogue.shape[-1], width) * reads
    images = schedule.with_dense_rows(images)
    schedule.launch(generator, images, results, epilogue, *args, units=units, cycles=cycles)


def _channels(images: MemRef) -> Iterator[tuple[Index, Lanes]]:
    return vectors(images.shape[-1], language.current().target.lanes(images.dtype))


def pool(
    schedule: Schedule,
    images: View,
    windows: tuple[Window, ...] | None,
    kind: str,
    epilogue: FusedExpression,
) -> None:
    """Put the windows' "max", "exclusive" or "inclusive" average through `epilogue`.

    Without `windows`, each result covers an equal part of the image.
    """
    if planes.has_wide_windows(images.shape, epilogue.shape, windows) and images.strides[-2] == 1:
        planes.pool(schedule, images, windows, kind, epilogue)
        return
    pixels, results = (sizes.product(x.shape[1:-1]) for x in (images, epilogue))
    reads = sizes.product(x.size for x in windows) if windows else pixels // estimate(results) + 1
    _launch(schedule, _pool, images, epilogue, 2 * reads, windows, kind)


def _pool(
    work: Work,
    images: MemRef,
    results: Sequence[Index],
    epilogue: KernelExpression,
    windows: tuple[KernelWindow, ...] | None,
    kind: str,
) -> None:
    combine, start = (maximum, -math.inf) if kind == "max" else (operator.add, 0)

    def reduce(
        view: MemRef, ranges: list[tuple[Index, Index]], channel: Index, lanes: Lanes
    ) -> Expr:
        """Each axis has a total of its own, so that a large window's sum keeps its digits."""
        if not ranges:
            return (view.base + channel).load(lanes)
        total = Local(constant(start, view.dtype, lanes.width))
        for index in loop(*ranges[0]):
            total.value = combine(total.value, reduce(view.part(index), ranges[1:], channel, lanes))
        return total.value

    for (image, *line), base, first, last in lines(work.start, work.stop, results):
        for number, row in epilogue.rows(base + first, base + last):
            position = [*line, number - base]
            ranges, count = covered(windows, kind, images.shape[1:-1], results[1:], position)
            share = 1 / as_expr(count, images.dtype)
            for channel, lanes in _channels(images):
                total = reduce(images.part(image), ranges, channel, lanes)
                row.store(channel, lanes, total if kind == "max" else total * share)
