"""New tensors from the class itself, or from another tensor: constructors, copies and pickles."""

from __future__ import annotations

import copy
from typing import Any, ClassVar

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import ArgumentError
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import using
from piragua._src.ops import creation
from piragua._src.ops.basic import as_type, assign
from piragua._src.ops.joining import split
from piragua._src.ops.shapes import tile
from piragua._src.tensor.attach import extends_tensor

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
]

# A copy starts without these.
_OF_THE_HANDLE = ("_edge", "_grad", "_version", "_is_pinned", "_origin", "_views")


def _described(args: tuple[Any, ...], dtype: dtypes.DType | None) -> Tensor:
    """Return the tensor that a constructor's arguments mean: sizes, or data."""
    if all(isinstance(size, (int, np.integer)) for size in args):
        return creation.zeros(args or (0,), dtype)
    data, *place = args
    if len(place) > 1 or not isinstance(data, (Tensor, np.ndarray, list, tuple, range)):
        raise ArgumentError("a tensor is made from sizes, or from a list, an array or a Tensor")
    if isinstance(data, Tensor):
        return as_type(creation.placed(data, *place) if any(place) else data, dtype or data.dtype)
    own = None if isinstance(data, np.ndarray) else dtypes.default_float()
    return creation.to_tensor(data, dtype or own, *place)


def _sizes(size: tuple[Any, ...], keyword: Any) -> Any:
    return keyword if keyword is not None else size[0] if len(size) == 1 else size


@extends_tensor
class _Making(Tensor):
    def __init__(
        self,
        *args: Any,
        data: Any = None,
        value: Any = None,
        place: Any = None,
        device: Any = None,
        name: str | None = None,
        persistable: bool = False,
        zero_copy: bool = False,
        stop_gradient: bool = True,
    ) -> None:
        """Copy a list or an array, share a tensor's memory, or make zeros of the given sizes."""
        args = (*(given for given in (data, value) if given is not None), *args)
        with using(tracer=None, grad_enabled=False):
            shares_array = zero_copy and args and not isinstance(args[0], Tensor)
            made = creation.from_numpy(args[0]) if shares_array else _described(args, None)
            made = made if (place or device) is None else creation.placed(made, place or device)
        self._array, self.meta, self._version = made._contiguous(), made.meta, made._counter()
        self._name, self.persistable, self.stop_gradient = name, persistable, stop_gradient

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: x for name, x in vars(self).items() if name not in _OF_THE_HANDLE}
        return kept | {"_array": self._array}

    def __copy__(self) -> Tensor:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if isinstance(self, Symbolic):
            return assign(self)
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        twin._name = self._name and f"{self._name}{unique_name('_deepcopy')}"
        return twin

    def new_full(self, size: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Tensor:
        """Return `full(size, fill_value)`, by default in this tensor's dtype."""
        options["device"] = options.get("device") or self.place
        return creation.full(size, fill_value, dtype or self.dtype, **options)

    def new_zeros(self, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
        """Return zeros, by default in this tensor's dtype."""
        return self.new_full(_sizes(sizes, size), 0, **options)

    def new_ones(self, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
        """Return ones, by default in this tensor's dtype."""
        return self.new_full(_sizes(sizes, size), 1, **options)

    new_empty = new_zeros

    def repeat(self, *counts: Any, repeats: Any = None) -> Tensor:
        """Return the tensor tiled by a count for each axis."""
        return tile(self, _sizes(counts, repeats))

    def split_with_sizes(self, split_sizes: Any, dim: int = 0) -> list[Tensor]:
        """Return pieces of the given lengths along `dim`."""
        if any(isinstance(size, int) and size < 0 for size in split_sizes):
            raise ValueError(f"split_with_sizes: {list(split_sizes)} has a negative size")
        return split(self, list(split_sizes), dim)


class _Typed:
    """Makes a tensor of one dtype from data, or zeros from sizes."""

    dtype: ClassVar[dtypes.DType]

    def __new__(cls, *args: Any, data: Any = None, device: Any = None) -> Any:
        made = _described(args if data is None else (data,), cls.dtype)
        return made if device is None else creation.placed(made, device)


def _typed(name: str, dtype: dtypes.DType) -> Any:
    summary = f"Make a {dtype.label} tensor from data, or zeros from sizes."
    return type(name, (_Typed,), {"dtype": dtype, "__doc__": summary})


BoolTensor = _typed("BoolTensor", dtypes.bool_)
ByteTensor = _typed("ByteTensor", dtypes.uint8)
CharTensor = _typed("CharTensor", dtypes.int8)
ShortTensor = _typed("ShortTensor", dtypes.int16)
IntTensor = _typed("IntTensor", dtypes.int32)
LongTensor = _typed("LongTensor", dtypes.int64)
HalfTensor = _typed("HalfTensor", dtypes.float16)
BFloat16Tensor = _typed("BFloat16Tensor", dtypes.bfloat16)
FloatTensor = _typed("FloatTensor", dtypes.float32)
DoubleTensor = _typed("DoubleTensor", dtypes.float64)
