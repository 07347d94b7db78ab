"""The handles through which arrays enter and leave a predictor.

A model may have hundreds of small inputs, so what is done for each in every run is kept short.
"""

from __future__ import annotations

import abc
import operator
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from piragua._src.core import appending, gpu
from piragua._src.core.dtypes import as_dtype, bfloat16
from piragua._src.core.errors import require_type, reworded
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Array, Tensor, wrap
from piragua._src.dispatch.tensor import is_frozen
from piragua._src.inference.exchange import Exchange, Output
from piragua._src.inference.kinds import DataType
from piragua._src.ops.lod import check_lod
from piragua._src.runtime.transfers import MIN_SHARED_BYTES

_INT64 = np.dtype(np.int64)


class Levels(NamedTuple):
    """The LoD of an input."""

    offsets: list[Array]  # for each level
    rows: tuple[int] | None  # how many rows those are known to be good for


class Handle(abc.ABC):
    """One input or output of a predictor. It stays valid from run to run."""

    def __init__(self, name: str, declared: Meta, exchange: Exchange, number: int) -> None:
        self._name, self._declared = name, declared.dtype
        self._exchange, self._number = exchange, number

    @abc.abstractmethod
    def _held(self) -> Output | None:
        """Return its data for this thread, if it has any."""

    def _refuse(self, method: str) -> NoReturn:
        raise ValueError(f"{method} is for inputs, and {self._name!r} is an output")

    def reshape(self, shape: Sequence[int]) -> None:
        """Announce the shape of the next array. Copying one sets the shape in any case."""
        self._refuse("reshape")

    def copy_from_cpu(self, data: Array) -> None:
        """Take a copy of a NumPy array."""
        self._refuse("copy_from_cpu")

    def share_external_data(self, data: Tensor) -> None:
        """Use the memory of a Tensor, without copying it."""
        self._refuse("share_external_data")

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """Give the offsets at which sequences start, for each level."""
        self._refuse("set_lod")

    def copy_to_cpu(self) -> Array:
        """Return the data as a new NumPy array."""
        return self._copied(self._held())

    def _copied(self, held: Output | None) -> Array:
        if held is None:
            raise RuntimeError(f"{self._name!r} holds no data yet; run the predictor first")
        array = self._exchange.copy(np.asarray(gpu.to_host(held.array)))
        return array.view(np.uint16) if as_dtype(array.dtype) is bfloat16 else array

    def lod(self) -> list[list[int]]:
        """Return the offsets at which sequences start, for each level."""
        held = self._held()
        return [level.tolist() for level in held.offsets] if held else []

    def shape(self) -> list[int]:
        """Return the shape of the data."""
        held = self._held()
        return list(held.array.shape) if held and held.is_dense else []

    def type(self) -> DataType:
        """Return the type of the elements."""
        held = self._held()
        dtype = as_dtype(held.array.dtype) if held and held.is_dense else self._declared
        return DataType[dtype.label.upper()]


class InputHandle(Handle):
    """Its array and its LoD each have a slot in the exchange, since either may be set alone."""

    def __init__(
        self, name: str, declared: Meta, exchange: Exchange, number: int, lod_slot: int
    ) -> None:
        super().__init__(name, declared, exchange, number)
        self._lod_slot, self._usual_dtype = lod_slot, declared.dtype.numpy
        self._announced: tuple[int, ...] | None = None

    def _held(self) -> Output | None:
        array = self._exchange.fed(self._number)
        return None if array is None else Output(array, ())

    def reshape(self, shape: Sequence[int]) -> None:
        """See `Handle`."""
        self._announced = tuple(map(operator.index, shape))

    def copy_from_cpu(self, data: Array) -> None:
        """See `Handle`."""
        if type(data) is np.ndarray and data.dtype is self._usual_dtype:
            array = data.copy() if data.nbytes < MIN_SHARED_BYTES else self._exchange.copy(data)
            self._exchange.feed(self._number, array)
            self._announced = None
            return
        require_type(data, (np.ndarray, np.generic), "copy_from_cpu takes a NumPy array")
        native = np.asarray(data, data.dtype.newbyteorder("="))
        self._hold(self._exchange.copy(native))  # an unpickled array comes this way too

    def share_external_data(self, data: Tensor) -> None:
        """See `Handle`."""
        require_type(data, Tensor, "share_external_data takes a Tensor")
        if is_frozen(data):
            data._contiguous()  # or a later write would move it to other memory
        self._share(data)

    def _share(self, data: Tensor) -> None:
        if appending.is_appended(data._array):  # a view of it could not be appended to
            self._exchange.feed(self._number, data._array)
            self._announced = None
        else:
            self._hold(data._array)
        if data.meta.lod:
            self.set_lod([level or () for level in data.meta.lod])

    def _hold(self, array: Array) -> None:
        self._exchange.feed(self._number, array.view(as_dtype(array.dtype).numpy))
        self._announced = None

    def set_lod(self, lod: Sequence[Sequence[int]]) -> None:
        """See `Handle`."""
        offsets, count, is_good = [], None, True
        for given in lod:
            level = [*map(operator.index, given)]
            offsets.append(np.array(level, _INT64))
            is_good = is_good and level[:1] == [0] and count in (None, len(level) - 1)
            is_good = is_good and level == sorted(level)
            count = level[-1] if is_good else None
        levels = Levels(offsets, None if count is None else (count,))
        self._exchange.feed(self._lod_slot, levels if offsets else None)

    def lod(self) -> list[list[int]]:
        """See `Handle`."""
        levels = self._exchange.fed(self._lod_slot)
        return [level.tolist() for level in levels.offsets] if levels else []

    def shape(self) -> list[int]:
        """See `Handle`."""
        announced = self._announced
        return super().shape() if announced is None else list(announced)

    def _checked(self, array: Array | None, levels: Levels | None) -> Tensor:
        """Return what was in its slots as a tensor."""
        if array is None:
            raise ValueError(f"the input {self._name!r} has no data; call copy_from_cpu first")
        tensor = tensor_of(Output(array, levels.offsets if levels else ()))
        try:
            check_lod(tensor.meta)
        except ValueError as error:
            raise reworded(error, f"input {self._name!r}: ") from None
        return tensor


class OutputHandle(Handle):
    """Each run fills it."""

    def _held(self) -> Output | None:
        return self._exchange.output(self._number)

    def copy_to_cpu(self) -> Array:
        """See `Handle`."""
        return self._copied(self._exchange.fetch(self._number))


def tensor_of(held: Output) -> Tensor:
    """Return a dense array and its offsets as a tensor."""
    lod = tuple([tuple(level.tolist()) for level in held.offsets]) if held.offsets else ()
    return wrap(held.array, Meta(held.array.shape, as_dtype(held.array.dtype), lod=lod))


def output_of(tensor: Tensor) -> Output:
    """Return a tensor as a handle holds it."""
    offsets = [np.array(level or (), _INT64) for level in tensor.meta.lod]
    return Output(tensor._array, offsets, tensor.meta.layout is Layout.DENSE)
