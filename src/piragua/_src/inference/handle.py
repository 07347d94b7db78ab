"""The handles through which arrays enter and leave a predictor."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.dtypes import as_dtype
from piragua._src.core.errors import require_type
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.inference.kinds import DataType


class Handle:
    """One input or output of a predictor. It stays valid from run to run."""

    def __init__(self, name: str, declared: Meta) -> None:
        self._name = name
        self._array: Array | None = None
        self._meta = Meta((), declared.dtype)

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce the shape of the next array. Copying one sets the shape in any case."""
        self._meta = self._meta._replace(shape=tuple(map(operator.index, shape)))

    def copy_from_cpu(self, data: Array) -> None:
        """Take a copy of a NumPy array."""
        require_type(data, (np.ndarray, np.generic), "copy_from_cpu takes a NumPy array")
        self._hold(np.array(data, data.dtype.newbyteorder("="), order="C"))

    def share_external_data(self, data: Tensor) -> None:
        """Use the memory of a Tensor, without copying it."""
        require_type(data, Tensor, "share_external_data takes a Tensor")
        self._hold(data._array)
        self._meta = self._meta._replace(lod=data.meta.lod or self._meta.lod)

    def _hold(self, array: Array) -> None:
        dtype = as_dtype(array.dtype)
        self._array = array.view(dtype.numpy)
        self._meta = Meta(array.shape, dtype, lod=self._meta.lod)

    def copy_to_cpu(self) -> Array:
        """Return the data as a new NumPy array."""
        if self._array is None:
            raise RuntimeError(f"{self._name!r} holds no data yet; run the predictor first")
        array = np.array(gpu.to_host(self._array), order="C")
        return array.view(np.uint16) if self._meta.dtype.label == "bfloat16" else array

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Give the offsets at which sequences start, for each level."""
        self._meta = self._meta._replace(lod=tuple(tuple(map(operator.index, x)) for x in lod))

    def lod(self) -> list[list[int]]:
        """Return the offsets at which sequences start, for each level."""
        return [list(level or ()) for level in self._meta.lod]

    def shape(self) -> list[int]:
        """Return the shape of the data."""
        return list(map(operator.index, self._meta.shape))

    def type(self) -> DataType:
        """Return the type of the elements."""
        return DataType[self._meta.dtype.label.upper()]

    def _get(self) -> Tensor:
        if self._array is None:
            raise ValueError(f"the input {self._name!r} has no data; call copy_from_cpu first")
        rows = len(self._array) if self._array.ndim else 0
        for level in reversed(self.lod()):
            is_sorted = all(a <= b for a, b in itertools.pairwise(level))
            if not (level and is_sorted and (level[0], level[-1]) == (0, rows)):
                raise ValueError(f"the LoD of {self._name!r} must rise from 0 to {rows}")
            rows = len(level) - 1
        return wrap(self._array, self._meta._replace(shape=self._array.shape))

    def _set(self, tensor: Tensor) -> None:
        self._array, self._meta = tensor._array, tensor.meta
