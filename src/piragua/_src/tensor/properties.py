"""What a tensor says about itself."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from piragua._src.core import assumptions, dtypes, sizes
from piragua._src.core.meta import Layout
from piragua._src.core.names import unique_name
from piragua._src.core.places import CUDAPinnedPlace, Place, place_of
from piragua._src.core.readings import Reading
from piragua._src.dispatch import Symbolic, Tensor, devices
from piragua._src.dispatch.attributes import as_ints, as_sizes
from piragua._src.dispatch.state import state
from piragua._src.ops.basic import full, transpose
from piragua._src.tensor.attach import extends_tensor

_DENSE = Layout.DENSE  # an enum is slow to look up


class Size(list[Any]):
    """The shape of a tensor: a list, which also equals the tuple of the same lengths."""

    __slots__ = ()

    def __init__(self, iterable: Any = (), *more: Any) -> None:
        lengths = as_sizes((iterable, *more))
        may_be_open = state.tracer is not None and state.tracer.sizes_as_tensors
        super().__init__(map(shown_size, lengths) if may_be_open else as_ints(lengths))

    def numel(self) -> int:
        """Return the number of elements in a tensor of this shape."""
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        found = list.__getitem__(self, index)
        return _size_of(found) if type(index) is slice else found

    def __add__(self, other: Any) -> Any:
        return _size_of([*self, *other]) if isinstance(other, (list, tuple)) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return _size_of([*other, *self]) if isinstance(other, (list, tuple)) else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return _size_of(list(self) * count)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return super().__eq__(list(other) if isinstance(other, tuple) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return f"paddle.Size({list(self)})"


def _size_of(lengths: Iterable[Any]) -> Size:
    size = list.__new__(Size)
    size.extend(lengths)
    return size


class ElementCount(int):
    """What `Tensor.size` is. Calling it gives the shape, or one length, as in PyTorch."""

    _shape: Size

    def __call__(self, dim: int | None = None) -> Any:
        """Return the shape, or the length of the axis `dim`."""
        return self._shape if dim is None else self._shape[dim]

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def shown_size(size: sizes.Size) -> Any:
    """Return a size as users get it: an unknown one is -1, or a 0-d tensor under `to_static`."""
    if not isinstance(size, sizes.Dim):
        return size
    if (assumed := assumptions.current()) is not None and assumed.is_freed(size):
        return Reading(size, assumed)
    if state.tracer is not None and state.tracer.sizes_as_tensors:
        return full((), size, dtypes.int64)
    return -1


@extends_tensor
class _Properties(Tensor):
    @property
    def shape(self) -> Size:
        """The length of each axis."""
        meta, size = self.meta, list.__new__(Size)
        is_known = meta.layout is _DENSE and not isinstance(self, Symbolic)
        size.extend(meta.shape if is_known else map(shown_size, meta.shape))
        return size

    @property
    def size(self) -> Any:
        """The number of elements. `size()` and `size(dim)` give the shape and one length."""
        count = shown_size(self.meta.numel)
        if type(count) is int:
            count = ElementCount(count)
            count._shape = self.shape
        return count

    @property
    def itemsize(self) -> int:
        """The number of bytes in one element."""
        return self.dtype.itemsize

    def element_size(self) -> int:
        """Return the number of bytes in one element."""
        return self.dtype.itemsize

    def dim(self) -> int:
        """Return the number of axes."""
        return self.ndim

    ndimension = dim

    @property
    def name(self) -> str:
        """The tensor's name. It gets an automatic one when first asked."""
        if self._name is None:
            self._name = unique_name("generated_tensor")
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def place(self) -> Place:
        """Where the data lives."""
        return CUDAPinnedPlace() if self._is_pinned else place_of(devices.device_of(self))

    @property
    def T(self) -> Tensor:
        """A view with the axes in reverse order."""
        return transpose(self, range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"mT: the tensor must have at least 2 axes, not {self.ndim}")
        return transpose(self, (*range(self.ndim - 2), -1, -2))

    def __len__(self) -> int:
        if not self.meta.shape:
            raise TypeError("a 0-d tensor has no len()")
        return range(self.meta.shape[0]).stop
