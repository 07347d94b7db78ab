"""From a tensor to arrays, numbers and other dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Array, Tensor
from piragua._src.ops.basic import as_type, meta_of
from piragua._src.tensor.attach import extends_tensor

# The dtypes that NumPy lacks leave as their bits, as in Paddle.
_BITS = {dtypes.bfloat16: np.uint16, dtypes.float8_e4m3fn: np.int8, dtypes.float8_e5m2: np.int8}


def to_numpy(x: Tensor, set_to_1d: bool = False) -> Array:
    """Return a copy of the data. bfloat16 comes as its bits, in uint16.

    `set_to_1d` is from Paddle 2.5. As in Paddle 3, a 0-d tensor gives a 0-d array whatever it is.
    """
    array = gpu.to_host(x._array) if gpu.is_on_gpu(x._array) else x._array.copy()
    return array.view(_BITS[x.dtype]) if x.dtype in _BITS else array


def values_of(x: Tensor) -> Array:
    """Return the elements on the host in a dtype of NumPy's own, copied only if need be."""
    array = gpu.to_host(x._array)
    return array.astype(np.float32) if x.dtype in _BITS else array


def tolist(x: Tensor) -> Any:
    """Return the elements as nested lists of Python numbers."""
    meta_of(x, "tolist: x")
    return values_of(x).tolist()


def _only_element(x: Tensor, user: str) -> Any:
    array = values_of(x)
    if array.size != 1:
        raise ArgumentError(f"{user} needs a tensor of one element, not of {array.size}")
    return array.item()


@extends_tensor
class _Conversions(Tensor):
    numpy, tolist = to_numpy, tolist

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if dtype is None and copy is not False:
            return to_numpy(self)
        if copy is False and gpu.is_on_gpu(self._array):
            raise ValueError("a tensor on a GPU must be copied to become a NumPy array")
        return np.array(gpu.to_host(self._contiguous()), dtype, copy=copy is not False)

    def item(self, *position: int) -> Any:
        """Return one element as a Python number: the only one, or that at a flat or full index."""
        return values_of(self).item(*position) if position else _only_element(self, "item()")

    def __bool__(self) -> bool:
        return bool(_only_element(self, "bool()"))

    def __int__(self) -> int:
        return int(_only_element(self, "int()"))

    def __float__(self) -> float:
        return float(_only_element(self, "float()"))

    def __complex__(self) -> complex:
        return complex(_only_element(self, "complex()"))

    def __index__(self) -> int:
        if self.dtype.kind not in "biu":
            raise TypeError(f"only an integer tensor can be an index, not {self.dtype.label}")
        return int(_only_element(self, "an index"))

    def astype(self, dtype: Any) -> Tensor:
        """Return the tensor converted to `dtype`, or the tensor itself if it has that dtype."""
        return as_type(self, dtypes.as_dtype(dtype))
