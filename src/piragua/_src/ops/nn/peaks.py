"""Where windows have their maxima, and moving values to and from such places."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tensor, op
from piragua._src.dispatch.primitive import Payoff
from piragua._src.ops import work
from piragua._src.ops.basic import full, reshape, widened_array
from piragua._src.ops.gather import grid, scatter_at, take_along
from piragua._src.ops.nn import spatial, taps


@op(
    accepts=dtypes.FLOATS, payoff=Payoff(work.revisits_on_host, lambda call: call.result.shape[1:2])
)
def window_argmax(x: Meta, starts: Sequence[Meta], ends: Sequence[Meta]) -> Meta:
    """Return the flat place in its channel of each window's first maximum, or -1 if it is empty.

    Each spatial axis has a vector of starts and one of ends, which may lie outside it.
    """
    batch, channels, lengths = spatial.split_shape(x, len(starts), False)
    spatial.check_option("the size of a channel", (sizes.product(lengths),), 1)
    for first, last in zip(starts, ends, strict=True):
        if first.rank != 1 or not may_match(first.shape, last.shape):
            raise ValueError("starts and ends must be vectors of the same length")
    return Meta((batch, channels, *(first.shape[0] for first in starts)), dtypes.int32)


def _first_peaks(x: Array, index: Array, axis: int) -> tuple[Array, Array]:
    """Return the maximum of what each column of `index` reads on `axis`, and its row."""
    best = best_row = np.zeros((), np.int32)
    for rows, values in taps.gathered(x, index, axis, -np.inf):
        peak = values.max(axis)
        row = rows.start + values.argmax(axis).astype(np.int32)
        if rows.start:
            wins = ~(peak <= best) & (best == best)  # NaN beats all
            peak, row = np.where(wins, peak, best), np.where(wins, row, best_row)
        best, best_row = peak, row
    return best, best_row


@window_argmax.reference
def _(x: Array, starts: Sequence[Array], ends: Sequence[Array]) -> Array:
    lengths, x = x.shape[2:], widened_array(x)
    places = np.arange(math.prod(lengths), dtype=np.int32, like=x).reshape(1, 1, *lengths)
    for axis in reversed(range(2, x.ndim)):  # so that the first of equals is first in memory
        length = lengths[axis - 2]
        first, last = (bound[axis - 2].clip(0, length) for bound in (starts, ends))
        index = taps.window_index(first, last)
        x, row = _first_peaks(x, index, axis)
        first = taps.along(index, x, axis)[0]
        places = np.where(first < 0, -1, np.take_along_axis(places, first + row, axis))
    return places


def _flat_channels(x: Tensor) -> Tensor:
    return reshape(x, (*x.meta.shape[:2], sizes.product(x.meta.shape[2:])))


def picked(x: Tensor, places: Tensor) -> Tensor:
    """Return the elements at flat `places` in each channel of `x`."""
    return reshape(take_along(_flat_channels(x), _flat_channels(places), 2), places.meta.shape)


def placed(values: Tensor, places: Tensor, size: Size, reduce: str) -> Tensor:
    """Return flat channels of `size` zeros, into which `values` are put at `places`."""
    shape = (*values.meta.shape[:2], size)
    index = grid(shape, _flat_channels(places), 2)
    return scatter_at(full(shape, 0, values.dtype), index, _flat_channels(values), 0, reduce)
