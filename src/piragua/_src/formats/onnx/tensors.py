"""The tensors that an ONNX file holds: their Metas, their elements, and where their bytes lie."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array
from piragua._src.formats.onnx.element_types import DTYPES
from piragua._src.formats.weights import Extent

MAX_RANK = 32
_MIN_IN_PLACE = 1 << 10  # bytes; fewer are kept in the Model
_MAX_SEARCHES = 64  # through the whole file


class Narrow(NamedTuple):
    """An integer type that we lack. It serves for quantized values, which `dtype` holds."""

    dtype: DType
    lowest: int
    highest: int


_NARROW_BY_NAME = {
    "INT2": Narrow(dtypes.int8, -2, 1),
    "UINT2": Narrow(dtypes.int8, 0, 3),
    "INT4": Narrow(dtypes.int8, -8, 7),
    "UINT4": Narrow(dtypes.int8, 0, 15),
    "UINT16": Narrow(dtypes.int32, 0, 65535),
}
NARROW = {  # an older `onnx` lacks some
    number: _NARROW_BY_NAME[name]
    for name, number in TensorProto.DataType.items()
    if name in _NARROW_BY_NAME
}


def type_name(number: int) -> str:
    """Return ONNX's name for an element type."""
    is_named = number in TensorProto.DataType.values()
    return TensorProto.DataType.Name(number).lower() if is_named else f"number {number}"


def dtype_of(number: int) -> DType:
    """Return our dtype for an element type."""
    if number not in DTYPES:
        raise NotImplementedError(f"no support for the element type {type_name(number)}")
    return DTYPES[number]


def meta_of(tensor: TensorProto) -> Meta:
    """Return what a tensor declares."""
    number = tensor.data_type
    dtype = NARROW[number].dtype if number in NARROW else dtype_of(number)
    return Meta(_checked(tensor.dims, tensor.name), dtype)


def _checked(dims: Sequence[int], name: str) -> tuple[int, ...]:
    if len(dims) > MAX_RANK or min(dims, default=0) < 0 or math.prod(filter(None, dims)) >= 1 << 56:
        raise ValueError(f"it is damaged: {name!r:.120} has the shape {list(dims)!s:.200}")
    return tuple(dims)


def is_external(tensor: TensorProto) -> bool:
    """Tell whether a tensor's bytes are in another file."""
    return tensor.data_location == TensorProto.EXTERNAL


def array_of(tensor: TensorProto) -> Array:
    """Return the elements of a tensor that the file itself holds."""
    meta = meta_of(tensor)
    if is_external(tensor):  # `onnx` would look for it in the working directory
        raise NotImplementedError(f"no support for external data in {tensor.name!r:.120}")
    if tensor.data_type in NARROW and meta.numel > 4 * tensor.ByteSize():
        raise ValueError(f"it is damaged: {tensor.name!r:.120} lacks elements")
    try:
        array = numpy_helper.to_array(tensor)
    except ValueError:
        raise ValueError(f"it is damaged: {tensor.name!r:.120} does not fit its shape") from None
    if meta.dtype is dtypes.bool_:
        return np.asarray(array.view(np.uint8) != 0)  # generated code takes a bool to be 0 or 1
    return array.astype(meta.dtype.numpy)


def tensor_of_numbers(attribute: AttributeProto) -> TensorProto:
    """Return the numbers of a `Constant` as a tensor. Strings keep only their type."""
    match attribute.type:
        case AttributeProto.FLOAT | AttributeProto.FLOATS:
            number = TensorProto.FLOAT
        case AttributeProto.INT | AttributeProto.INTS:
            number = TensorProto.INT64
        case _:
            return TensorProto(data_type=TensorProto.STRING)
    value = helper.get_attribute_value(attribute)
    shape, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
    return helper.make_tensor("", number, shape, values)


def dense_bytes(sparse: SparseTensorProto) -> int:
    """Return the size of what `densified` would make."""
    count = math.prod(_checked(sparse.dims, sparse.values.name))
    return count * meta_of(sparse.values).dtype.itemsize


def densified(sparse: SparseTensorProto) -> TensorProto:
    """Return a sparse tensor as a plain one."""
    values, places = array_of(sparse.values), array_of(sparse.indices)
    shape = _checked(sparse.dims, sparse.values.name)
    flat = places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[flat] = values
    return numpy_helper.from_array(dense, sparse.values.name)


class Locator:
    """Finds the bytes of weights in a file, so that they can be read without parsing it."""

    def __init__(self, file: bytes) -> None:
        self._file, self._position, self._searches = file, 0, 0

    def extent_of(self, tensor: TensorProto) -> Extent:
        """Return where a tensor's elements are. It is quickest for tensors in the file's order."""
        meta = meta_of(tensor)
        length = math.prod(tensor.dims) * meta.dtype.itemsize
        if is_external(tensor) and tensor.data_type not in NARROW:
            return _external_extent(tensor, length)
        content = tensor.raw_data
        if len(content) != length or tensor.data_type in NARROW or is_external(tensor):
            content = array_of(tensor).tobytes()
        start = self._find(content)
        if start < 0:
            return Extent(None, 0, length, content=content)
        return Extent(None, start, length, zlib.crc32(content))

    def _find(self, content: bytes) -> int:
        """The parser tells no offsets, but any place that has the same bytes will do."""
        if len(content) < _MIN_IN_PLACE or self._searches >= _MAX_SEARCHES:
            return -1
        start = self._file.find(content, self._position)
        if start < 0:
            self._searches += 1
            start = self._file.find(content, 0, self._position + len(content))
        if start >= 0:
            self._position = start + len(content)
        return start


def _external_extent(tensor: TensorProto, length: int) -> Extent:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    start, stated = entries.get("offset", "0"), entries.get("length", str(length))
    is_whole = start.isdecimal() and stated.isdecimal() and int(stated) == length
    if not (is_whole and isinstance(entries.get("location"), str) and entries["location"]):
        raise ValueError(f"it is damaged: the external data of {tensor.name!r:.120} does not fit")
    return Extent(entries["location"], int(start), length)
