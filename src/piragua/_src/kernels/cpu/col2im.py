"""Convolutions as a matmul of each pixel with every tap, followed by col2im, which adds them up.

The matmul's columns are taps times output channels, so its vectors are full even where there are
few channels. It multiplies no padding, and serves any stride and dilation of a transpose. Images
are [batch, *spatial, channels], and a weight is [groups, *kernel, in, out].
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, vectors, when
from piragua._src.codegen.language import Index, constant, known, maximum, minimum
from piragua._src.codegen.memory import Local
from piragua._src.codegen.target import Target
from piragua._src.core import sizes
from piragua._src.core.sizes import Shape, ceil_divide
from piragua._src.kernels.cpu import gemm
from piragua._src.kernels.cpu.sources import Matrices
from piragua._src.kernels.expression import FusedExpression, KernelExpression
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import MemRef, View, estimate
from piragua._src.kernels.windows import KernelWindow, Window, lines

# Costs, in multiply-adds of one vector.
_STORE_COST, _TAP_COST, _RESULT_COST = 8, 6, 24
_MIN_GAIN = 1.5  # the costs are rough, and this method takes more memory
_MAX_GROWTH = 4  # times the larger of the images and the results; all products are stored at once


def pays(target: Target, images: View, weight: View, results: Shape, terms: int) -> bool:
    """Tell whether it beats a kernel that multiplies `terms` taps for each of `results`."""
    *kernel, inputs, outputs = map(known, weight.shape[1:])
    taps, lanes = math.prod(kernel), target.lanes(weight.dtype)
    pixels = estimate(sizes.product(images.shape[:-1]))
    result_vectors = estimate(sizes.product(results)) * ceil_divide(outputs, lanes)
    largest = max(pixels * inputs, estimate(sizes.product(results)) * outputs)
    if pixels * taps * outputs > _MAX_GROWTH * largest:
        return False
    matmul = pixels * ceil_divide(taps * outputs, lanes) * (inputs + _STORE_COST)
    added = min(result_vectors * terms, pixels * taps * ceil_divide(outputs, lanes))
    col2im = added * _TAP_COST + result_vectors * _RESULT_COST
    return _MIN_GAIN * (matmul + col2im) < result_vectors * terms * inputs


def convolution(
    schedule: Schedule,
    images: View,
    weight: View,
    windows: Sequence[Window],
    epilogue: FusedExpression,
    is_transposed: bool,
) -> None:
    """Put a convolution, or its transpose, through `epilogue`."""
    groups, *kernel, inputs, outputs = weight.shape
    pixels, columns = sizes.product(images.shape[:-1]), sizes.product(kernel) * outputs
    left = schedule.reshaped(schedule.with_dense_rows(images), (pixels, groups, inputs))
    right = schedule.reshaped(weight.moved(-2, 1), (groups, inputs, columns))
    products = View.new(images.dtype, (groups, pixels, columns))
    gemm.gemm(schedule, Matrices(left.moved(1, 0), 1), right, 1, FusedExpression.writing(products))

    products = schedule.reshaped(products, (groups, *images.shape[:-1], *kernel, outputs))
    epilogue = epilogue.map(lambda view: view.split(-1, groups, outputs).moved(-2, 0))
    results = epilogue.shape[:-1]
    lanes = schedule.target.lanes(images.dtype)
    cycles = epilogue.cycles(lanes) + 3 * groups * pixels * sizes.product(kernel)
    args = products, tuple(windows), is_transposed, results, epilogue.as_rows()
    schedule.launch(_col2im, *args, units=sizes.product(results), cycles=cycles)


def _col2im(
    work: Work,
    products: MemRef,
    windows: tuple[KernelWindow, ...],
    is_transposed: bool,
    results: Sequence[Index],
    epilogue: KernelExpression,
) -> None:
    """`products` is [groups, batch, *spatial, *kernel, out]. Each result is a unit of work."""
    width = language.current().target.lanes(products.dtype)
    terms_on_axis = _spread_terms if is_transposed else _window_terms

    def terms(
        position: Sequence[Index], axis: int = 0
    ) -> Iterator[tuple[list[Index], list[Index]]]:
        """Generate a loop over the pixel and the tap of each product that a result adds."""
        if axis == len(windows):
            yield [], []
            return
        for pixel, tap in terms_on_axis(windows[axis], position[axis], products.shape[2 + axis]):
            for pixels, taps in terms(position, axis + 1):
                yield [pixel, *pixels], [tap, *taps]

    for (group, image, *line), base, first, last in lines(work.start, work.stop, results):
        source = products.part(group, image)
        for number, row in epilogue.rows(base + first, base + last):
            for channel, lanes in vectors(products.shape[-1], width):
                total = Local(constant(0, products.dtype, width))
                for pixel, tap in terms([*line, number - base]):
                    total.value += source.at(*pixel, *tap, channel).load(lanes)
                row.store(channel, lanes, total.value)


def _window_terms(
    window: KernelWindow, position: Index, length: Index
) -> Iterator[tuple[Index, Index]]:
    for tap in loop(*window.taps_inside(position, length)):
        yield window.start(position) + tap * window.dilation, tap


def _spread_terms(
    window: KernelWindow, position: Index, length: Index
) -> Iterator[tuple[Index, Index]]:
    """Yield each pixel whose window, placed in the result, has a tap at `position`."""
    place = position + window.before
    reach = (window.size - 1) * window.dilation
    first = ceil_divide(maximum(place - reach, 0), window.stride)
    for pixel in loop(first, minimum(place // window.stride + 1, length)):
        offset = place - pixel * window.stride
        if window.dilation == 1:
            yield pixel, offset
            continue
        with when(offset % window.dilation == 0):
            yield pixel, offset // window.dilation
