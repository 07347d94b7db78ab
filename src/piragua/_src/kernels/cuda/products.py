"""Matmuls, which cuBLAS does, and convolutions of images [batch, *spatial, channels].

A convolution is a matmul of its unfolded windows (im2col), unless it is depthwise. Its weight is
[groups, *kernel, in, out] here.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import Generic

from piragua._src.codegen.flow import nested, when
from piragua._src.codegen.language import Condition, Index, constant, fma
from piragua._src.codegen.memory import Local, Pointer
from piragua._src.core import dtypes, sizes
from piragua._src.core.sizes import Shape
from piragua._src.kernels.cuda import grid
from piragua._src.kernels.cuda.grid import Results, read
from piragua._src.kernels.expression import (
    Apply,
    FusedExpression,
    Load,
    Reduce,
    functor,
)
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import Length, MemRef, View
from piragua._src.kernels.windows import Window, is_pointwise

_MAX_SIZE = 2**31 - 1  # cuBLAS takes its sizes as ints


def cublas(left: View, right: View, result: View) -> None:
    """Stands for the matmul of two stacks of matrices, which a plan hands to cuBLAS."""


def is_row_major(view: View) -> bool:
    """Tell whether the matrices of a stack certainly have dense rows that do not overlap."""
    (_, rows, columns), pitch = view.shape, view.strides[1]
    return view.has_dense_rows() and (rows == 1 or sizes.is_non_negative(pitch - columns))


def _multiply(schedule: Schedule, left: View, right: View, result: View) -> None:
    def readable(view: View) -> View:
        fits = is_row_major(view) or is_row_major(view.moved(1, 2))
        return view if fits and sizes.is_non_negative(view.strides[0]) else schedule.dense(view)

    views = readable(left), readable(right), result
    if not all(sizes.may_be_at_most(n, _MAX_SIZE) for x in views for n in x.shape + x.strides[1:]):
        raise NotImplementedError("a matrix is too large for cuBLAS")
    grid.run(schedule, cublas, *views, threads=0)


def matmul(schedule: Schedule, left: View, right: View, batch: Shape) -> View:
    """Return the matmuls of matrices whose other axes broadcast to `batch`, as one stack."""
    count, (rows, steps), columns = sizes.product(batch), left.shape[-2:], right.shape[-1]
    if all(length == 1 for length in right.shape[:-2]):  # the whole batch is just more rows
        count, rows = 1, count * rows
    else:
        left, right = (x.broadcast_to((*batch, *x.shape[-2:])) for x in (left, right))
    left = schedule.reshaped(left, (count, rows, steps))
    right = schedule.reshaped(right, (count, right.shape[-2], columns))
    _multiply(schedule, left, right, result := View.new(left.dtype, (count, rows, columns)))
    return result


@dataclasses.dataclass(frozen=True)
class WindowReads(Generic[Length]):
    """What a convolution reads. The windows of a transposed one lie in its result instead."""

    windows: tuple[Window[Length], ...]
    is_transposed: bool = False

    @property
    def kernel(self) -> tuple[Length, ...]:
        """The lengths of a window."""
        return tuple(window.size for window in self.windows)

    def find(
        self: WindowReads[Index], images: MemRef, position: Sequence[Index], tap: Sequence[Index]
    ) -> tuple[list[Index], Condition]:
        """Generate the pixel that a tap of a result reads, and whether there is one."""
        pixel: list[Index] = []
        exists: Condition = True
        for window, at, n, length in zip(
            self.windows, position, tap, images.shape[1:], strict=False
        ):
            if self.is_transposed:
                at = at + window.before - n * window.dilation
                exists &= (at >= 0) & (at % window.stride == 0)
                at = at // window.stride
            else:
                at = window.start(at) + n * window.dilation
            pixel.append(at)
            exists &= (at >= 0) & (at < length)
        return pixel, exists


def _im2col(
    schedule: Schedule, images: View, taps: WindowReads, pixels: Shape, groups: sizes.Size
) -> View:
    """Return the unfolded windows as [groups, pixels, taps * in]."""
    inputs, count = images.shape[-1] // groups, sizes.product(pixels)
    im2col = images
    if not (is_pointwise(taps.windows) and images.shape[:-1] == pixels):
        images = schedule.with_dense_rows(images).split(-1, groups, inputs)
        im2col = View.new(images.dtype, (*pixels, groups, *taps.kernel, inputs))
        grid.run_for_each(schedule, _unfold, FusedExpression.writing(im2col), [images], taps)
    shape = count, groups, sizes.product(taps.kernel) * inputs
    return schedule.reshaped(im2col, shape).moved(1, 0)


def _unfold(results: Results[Pointer, Index], images: MemRef, taps: WindowReads[Index]) -> None:
    rank = len(taps.windows)
    for (image, *index), channel, lanes, row in results.each():
        pixel, exists = taps.find(images, index[:rank], index[rank + 1 :])
        value = Local(constant(0, images.dtype, lanes.width))
        with when(exists):
            source = images.at(image, *pixel, index[rank], channel)
            value.value = source.load(lanes, images.strides[-1])
        row.store(channel, lanes, value.value)


def convolution(
    schedule: Schedule, images: View, weight: View, taps: WindowReads, shape: Shape
) -> View:
    """Return the results, which have `shape`."""
    groups, outputs = weight.shape[0], weight.shape[-1]
    # A transpose's unfolded windows hold zeros for terms that do not exist. Only a constant is
    # checked, since the answer for any other weight would make the host wait for the GPU.
    if taps.is_transposed and weight.is_constant():
        weight.check_finite()
    left = _im2col(schedule, images, taps, shape[:-1], groups)
    right = schedule.reshaped(weight, (groups, left.shape[-1], outputs))
    result = View.new(images.dtype, (left.shape[1], groups, outputs))
    _multiply(schedule, left, right, result.moved(1, 0))
    return schedule.reshaped(result, shape)


def depthwise(
    schedule: Schedule, images: View, weight: View, taps: WindowReads, epilogue: FusedExpression
) -> None:
    """Put a convolution whose groups have one channel through an epilogue."""
    channels, *kernel, _, _ = weight.shape  # each group has one input and one output
    by_channel = schedule.reshaped(weight, (channels, *kernel))
    weight = by_channel.moved(0, -1)
    reads = [schedule.with_dense_rows(view) for view in (images, weight)]
    grid.run_for_each(schedule, _depthwise, epilogue, reads, taps)


def _depthwise(
    results: Results[Pointer, Index], images: MemRef, weight: MemRef, taps: WindowReads[Index]
) -> None:
    for (image, *position), channel, lanes, row in results.each():
        total = Local(constant(0, dtypes.widened(images.dtype), lanes.width))
        for tap in nested([(0, length) for length in taps.kernel]):
            pixel, exists = taps.find(images, position, tap)
            value = Local(constant(0, total.value.dtype, lanes.width))
            with when(exists):
                value.value = read(images, (image, *pixel), channel, lanes)
            # Padding times a tap that is not finite is NaN, but a transpose has no such terms.
            with when(exists if taps.is_transposed else True):
                total.value = fma(value.value, read(weight, tap, channel, lanes), total.value)
        row.store(channel, lanes, total.value.astype(images.dtype))


def weight_gradient(
    schedule: Schedule, images: View, grads: View, taps: WindowReads, groups: int
) -> View:
    """Return the gradient of a convolution's weight, as [groups, out, taps, in]."""
    inputs, outputs = images.shape[-1] // groups, grads.shape[-1] // groups
    pixels, count = grads.shape[:-1], sizes.product(taps.kernel)
    rows = schedule.reshaped(grads, (sizes.product(pixels), groups, outputs))
    if inputs == outputs == 1:  # matmuls of single columns would waste cuBLAS
        im2col = _im2col(schedule, images, taps, pixels, 1).part(0).split(1, count, groups)
        sums = _sum_products(schedule, im2col, schedule.with_dense_rows(rows.moved(1, 2)))
        return sums.transposed((2, 0, 1)).unsqueezed(-1)
    im2col = _im2col(schedule, images, taps, pixels, groups)
    result = View.new(images.dtype, (groups, outputs, count * inputs))
    _multiply(schedule, rows.moved(0, 2), im2col, result)
    return result.split(2, count, inputs)


def _sum_products(schedule: Schedule, a: View, b: View) -> View:
    """Return the sum of `a * b` over the first axis."""
    wide, result = dtypes.widened(a.dtype), View.new(a.dtype, (1, *a.shape[1:]))
    times = functor(operator.mul, (a.dtype, a.dtype), (), wide)
    plus = functor(operator.add, (wide, wide), (), wide)
    assert times and plus
    nodes = Load(a), Load(b.broadcast_to(a.shape)), Apply(times, (0, 1))
    (finish,) = schedule.reduce_columns(
        FusedExpression(a.shape, nodes, ()), [Reduce(plus, (2,), 0)], [0]
    )
    finish(FusedExpression.writing(result))
    return result
