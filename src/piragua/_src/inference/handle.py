"""The handles through which arrays enter and leave a predictor.

A model may have hundreds of small inputs, so what is done for each in every run is kept short.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np

from piragua._src.core import gpu
from piragua._src.core.dtypes import as_dtype, bfloat16
from piragua._src.core.errors import require_type, reworded
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.inference.kinds import DataType
from piragua._src.ops.lod import check_lod

_INT64 = np.dtype(np.int64)


class Handle:
    """One input or output of a predictor. It stays valid from run to run."""

    def __init__(self, name: str, declared: Meta) -> None:
        self._name = name
        self._array: Array | None = None
        self._dtype = declared.dtype
        self._shape: tuple[int, ...] = ()
        self._offsets: list[Array] = []  # for each level of the LoD
        self._rows: tuple[int] | None = None  # how many rows those are known to be good for
        self._is_plain = False  # whether the array is on the host, and in C order

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce the shape of the next array. Copying one sets the shape in any case."""
        self._shape = tuple(map(operator.index, shape))

    def copy_from_cpu(self, data: Array) -> None:
        """Take a copy of a NumPy array."""
        if type(data) is np.ndarray and data.dtype is self._dtype.numpy:
            self._array, self._shape, self._is_plain = data.copy(), data.shape, True
            return
        require_type(data, (np.ndarray, np.generic), "copy_from_cpu takes a NumPy array")
        self._hold(np.array(data, data.dtype.newbyteorder("="), order="C"))

    def share_external_data(self, data: Tensor) -> None:
        """Use the memory of a Tensor, without copying it."""
        require_type(data, Tensor, "share_external_data takes a Tensor")
        self._hold(data._array)
        if data.meta.lod:
            self.set_lod([level or () for level in data.meta.lod])

    def _hold(self, array: Array) -> None:
        self._dtype, self._shape = as_dtype(array.dtype), array.shape
        self._array = array.view(self._dtype.numpy)
        self._is_plain = isinstance(array, np.ndarray) and array.flags.c_contiguous

    def copy_to_cpu(self) -> Array:
        """Return the data as a new NumPy array."""
        if self._array is None:
            raise RuntimeError(f"{self._name!r} holds no data yet; run the predictor first")
        array = np.array(gpu.to_host(self._array), order="C")
        return array.view(np.uint16) if self._dtype is bfloat16 else array

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Give the offsets at which sequences start, for each level."""
        offsets, count, is_good = [], None, True
        for given in lod:
            level = [*map(operator.index, given)]
            offsets.append(np.array(level, _INT64))
            is_good = is_good and level[:1] == [0] and count in (None, len(level) - 1)
            is_good = is_good and level == sorted(level)
            count = level[-1] if is_good else None
        self._offsets, self._rows = offsets, None if count is None else (count,)

    def lod(self) -> list[list[int]]:
        """Return the offsets at which sequences start, for each level."""
        return [level.tolist() for level in self._offsets]

    def shape(self) -> list[int]:
        """Return the shape of the data."""
        return list(self._shape)

    def type(self) -> DataType:
        """Return the type of the elements."""
        return DataType[self._dtype.label.upper()]

    def _kind(self) -> tuple[object, int, int] | None:
        """Return the dtype, the rank and the number of levels, if a plan can take the arrays."""
        array = self._array
        if array is None or not self._is_plain:
            return None
        if self._offsets and array.shape[:1] != self._rows:
            return None
        return self._dtype, array.ndim, len(self._offsets)

    def _get(self) -> Tensor:
        if self._array is None:
            raise ValueError(f"the input {self._name!r} has no data; call copy_from_cpu first")
        lod = tuple(map(tuple, self.lod()))
        return wrap(self._array, Meta(self._array.shape, self._dtype, lod=lod))

    def _checked(self) -> Tensor:
        tensor = self._get()
        try:
            check_lod(tensor.meta)
        except ValueError as error:
            raise reworded(error, f"input {self._name!r}: ") from None
        return tensor

    def _set(self, tensor: Tensor) -> None:
        meta, self._array = tensor.meta, tensor._array
        self._dtype = meta.dtype
        self._shape = self._array.shape if meta.layout is Layout.DENSE else ()
        self._offsets = [np.array(level or (), _INT64) for level in meta.lod]
