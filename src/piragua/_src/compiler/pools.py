"""The pattern for pools whose one window is the whole image."""

from __future__ import annotations

from piragua._src.core import sizes
from piragua._src.ir.program import Operation, Value
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.kernels.views import estimate
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS
from piragua._src.ops.reduction import amax, reduce_mean


def reducing_whole_images(min_pixels: int) -> Pattern:
    """Return the pattern for images that are expected to have at least so many pixels."""

    @pattern(*ADAPTIVE_POOLS.values())
    def pool_whole_images(op: Operation, build: Builder) -> Value | None:
        """As a reduction, one result is the work of many threads."""
        (x,) = op.operands
        first = 1 if op.attrs["channels_last"] else 2
        axes = tuple(range(first, first + x.meta.rank - 2))
        if x.meta.lod or any(op.result.meta.shape[axis] != 1 for axis in axes):
            return None
        if estimate(sizes.product(x.meta.shape[axis] for axis in axes)) < min_pixels:
            return None
        return build(amax if op.attrs["pooling_type"] == "max" else reduce_mean, x, axes, True)

    return pool_whole_images
