"""What is known about a tensor without its data."""

from __future__ import annotations

import enum
import itertools
from typing import Any, NamedTuple

from piragua._src.core import sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import RangeError
from piragua._src.core.sizes import Shape, Size


class Layout(str, enum.Enum):
    """How a value holds its elements."""

    DENSE = "NCHW"  # Paddle's name for a plain tensor of any rank
    ARRAY = "ARRAY"  # a tensor array: a list of tensors, each described by the rest of the Meta


class Meta(NamedTuple):
    """A tensor's shape, dtype, layout and LoD.

    `lod` has one entry for each level of sequences: their offsets, or None while not yet known.
    """

    shape: Shape
    dtype: DType
    layout: Layout = Layout.DENSE
    lod: tuple[tuple[int, ...] | None, ...] = ()

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def numel(self) -> Size:
        """The number of elements."""
        return sizes.product(self.shape)

    def with_dtype(self, dtype: DType) -> Meta:
        """Return the Meta of a result that has these rows and another dtype."""
        return Meta(self.shape, dtype, self.layout, self.lod)

    def with_shape(self, shape: Any) -> Meta:
        """Return the Meta of a result of another shape. The LoD stays if the row count does."""
        shape = tuple(shape)
        return Meta(shape, self.dtype, self.layout, self.lod if shape[:1] == self.shape[:1] else ())


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Return the shape that all of `shapes` broadcast to."""
    result: list[Size] = []
    for lengths in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        length: Size = 1
        for other in lengths:
            both = sizes.broadcast(length, other)
            if both is None:
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise ValueError(f"shapes {listed} do not broadcast")
            length = both
        result.append(length)
    return tuple(reversed(result))


def may_broadcast_to(shape: Shape, target: Shape) -> bool:
    """Tell whether broadcasting can turn `shape` into `target`, judging by the known sizes."""
    pairs = filter(sizes.is_known, zip(reversed(shape), reversed(target), strict=False))
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)


def may_match(a: Shape, b: Shape) -> bool:
    """Tell whether two shapes can be equal. Use it for a requirement, as `sizes.may_equal`."""
    return len(a) == len(b) and all(map(sizes.may_equal, a, b))


def normalize_axis(axis: int, rank: int) -> int:
    """Return `axis` counted from the front. A 0-d tensor has the axes 0 and -1, as in Paddle."""
    count = max(rank, 1)
    if not -count <= axis < count:
        raise RangeError(f"axis {axis} is out of range for a tensor with {rank} axes")
    return axis % count
