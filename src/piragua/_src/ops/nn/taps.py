"""Reference kernels for ops that work on one spatial axis after another: pooling and resizing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.core import gpu
from piragua._src.dispatch import Array
from piragua._src.ops.basic import widened_array


class Taps(NamedTuple):
    """Along one axis, output `n` is the sum over `t` of `weight[t, n] * x[reads[t, n]]`.

    An index of -1 reads nothing.
    """

    reads: Array
    weight: Array

    def transposed(self, length: int) -> Taps:
        """Return the taps that send a gradient back to an input of `length`."""
        tap, output = np.nonzero(self.reads >= 0)
        order = np.argsort(self.reads[tap, output], kind="stable")
        tap, output = tap[order], output[order]
        source = self.reads[tap, output]
        slot = np.arange(len(source)) - np.searchsorted(source, source)
        shape = (int(slot.max(initial=0)) + 1, length)
        index, weight = np.full(shape, -1), np.zeros(shape)
        index[slot, source], weight[slot, source] = output, self.weight[tap, output]
        return Taps(index, weight)


def window_index(starts: Array, ends: Array) -> Array:
    """Return the `Taps.reads` that go from each start up to its end."""
    longest = max(int((ends - starts).max()), 1) if starts.size else 1
    index = starts + np.arange(longest, like=starts)[:, None]
    return np.where(index < ends, index, -1)


def along(table: Array, x: Array, axis: int) -> Array:
    """Return a table [taps, outputs], shaped to broadcast against what `gathered` yields."""
    return table.reshape(*table.shape, *(1,) * (x.ndim - axis - 1))


def gathered(x: Array, index: Array, axis: int, filler: float) -> Iterator[tuple[slice, Array]]:
    """Yield some rows of `index` and what they read, which is never much larger than `x`.

    In what is read, the rows lie on `axis` and the outputs on the next one.
    """
    step = max(x.shape[axis] // max(index.shape[1], 1), 1)
    index = np.asarray(index, like=x)
    for first in range(0, len(index), step):
        rows = slice(first, first + step)
        values = np.take(x, index[rows], axis)
        if gpu.is_on_gpu(x):  # to index by a mask, the host would wait to count it
            values = np.where(along(index[rows] < 0, x, axis), x.dtype.type(filler), values)
        else:
            unread: Any = (*(slice(None),) * axis, index[rows] < 0)
            values[unread] = filler
        yield rows, values


def weighted_sums(x: Array, taps: Sequence[Taps], channels_last: bool) -> Array:
    """Return `x` with taps applied to each spatial axis."""
    x = widened_array(x)
    for axis, (index, weight) in reversed(list(enumerate(taps, 1 if channels_last else 2))):
        total = np.zeros((*x.shape[:axis], index.shape[1], *x.shape[axis + 1 :]), x.dtype, like=x)
        for rows, values in gathered(x, index, axis, 0):
            values *= along(np.asarray(weight[rows], x.dtype, like=x), x, axis)
            total += values.sum(axis) if values.shape[axis] > 1 else values.squeeze(axis)
        x = total
    return x
