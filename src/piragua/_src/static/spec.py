"""`InputSpec`: an input's shape and dtype, without its data."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from piragua._src.core import sizes
from piragua._src.core.dtypes import as_dtype
from piragua._src.core.errors import ArgumentError, require_type
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor


def declared_shape(shape: Sequence[Any]) -> tuple[int, ...]:
    """Return a shape with -1 for each length that is None or unknown."""
    require_type(shape, (list, tuple), "shape must be a list or a tuple")
    try:
        lengths = [
            -1 if n is None or isinstance(n, sizes.Dim) else operator.index(n) for n in shape
        ]
    except TypeError:
        raise ArgumentError(f"shape must hold integers or None, not {list(shape)}") from None
    if min(lengths, default=0) < -1:
        raise ValueError(f"shape cannot have a length below -1: {lengths}")
    return tuple(lengths)


class InputSpec:
    """Describes an input. A length of None or -1 may differ from call to call."""

    def __init__(
        self,
        shape: Sequence[Any],
        dtype: Any = "float32",
        name: str | None = None,
        stop_gradient: bool = False,
    ) -> None:
        self.shape = declared_shape(shape)
        self.dtype = as_dtype("float32" if dtype is None else dtype)
        self.name = name
        self.stop_gradient = stop_gradient

    @property
    def meta(self) -> Meta:
        """The Meta of the input, with a new unknown for each length that varies."""
        return Meta(tuple(sizes.unknown() if n == -1 else n for n in self.shape), self.dtype)

    @classmethod
    def from_tensor(cls, tensor: Tensor, name: str | None = None) -> InputSpec:
        """Return the description of `tensor`."""
        require_type(tensor, Tensor, "from_tensor: expected a Tensor")
        return cls(tensor.meta.shape, tensor.dtype, name or getattr(tensor, "name", None))

    @classmethod
    def from_numpy(cls, ndarray: Any, name: str | None = None) -> InputSpec:
        """Return the description of a NumPy array."""
        return cls(ndarray.shape, ndarray.dtype, name)

    def batch(self, batch_size: Any) -> InputSpec:
        """Put an axis of `batch_size` in front, and return this spec."""
        lengths = batch_size if isinstance(batch_size, (list, tuple)) else [batch_size]
        if len(lengths) != 1:
            raise ValueError(f"batch: batch_size must be one length, not {len(lengths)}")
        self.shape = declared_shape([*lengths, *self.shape])
        return self

    def unbatch(self) -> InputSpec:
        """Remove the first axis, and return this spec."""
        if not self.shape:
            raise ValueError("unbatch: the shape has no axis to remove")
        self.shape = self.shape[1:]
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InputSpec) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((tuple(self.shape), self.dtype, self.stop_gradient))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"InputSpec({fields})"
