"""Random choices made of ops, so that a Program chooses anew on each run."""

from __future__ import annotations

import math
from collections.abc import Sequence

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.ops import reduction
from piragua._src.ops.basic import as_type
from piragua._src.ops.comparison import minimum, where
from piragua._src.ops.exponential import exp, sqrt
from piragua._src.ops.random import rand
from piragua._src.ops.rounding import round
from piragua._src.ops.search import argmax

ATTEMPTS = 10


def uniform(low: float, high: float, shape: Sequence[int] = ()) -> Tensor:
    """Return numbers between `low` and `high`."""
    return low + rand(shape) * (high - low)


def up_to(most: Tensor) -> Tensor:
    """Return an integer from 0 to `most`."""
    return minimum(as_type(rand([]) * as_type(most + 1, dtypes.float32), dtypes.int64), most)


def rectangle(
    size: tuple[int, int],
    scale: Sequence[float],
    ratio: Sequence[float],
    margin: int,
    fallback: tuple[int, int],
) -> list[Tensor]:
    """Return two sides, at least `margin` shorter than `size`, or else `fallback`.

    `scale` bounds their share of the area, and `ratio` the first over the second.
    """
    areas = uniform(scale[0], scale[1], [ATTEMPTS]) * math.prod(size)
    aspects = exp(uniform(math.log(ratio[0]), math.log(ratio[1]), [ATTEMPTS]))
    first, second = (round(sqrt(x)) for x in (areas * aspects, areas / aspects))
    fits = (first > 0) & (first <= size[0] - margin) & (second > 0) & (second <= size[1] - margin)
    chosen = argmax(as_type(fits, dtypes.int32))
    return [
        where(reduction.any(fits), as_type(sides[chosen], dtypes.int64), other)
        for sides, other in zip((first, second), fallback, strict=True)
    ]
