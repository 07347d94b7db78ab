"""The tensors that an ONNX file holds: their Metas, their elements, and where their bytes lie."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array
from piragua._src.formats.onnx.element_types import DTYPES
from piragua._src.formats.weights import Extent

MAX_RANK = 32
_MAX_DENSE = 1 << 26  # elements of a sparse tensor, whose size the file's does not bound
_MIN_IN_PLACE = 1 << 10  # bytes; fewer are kept in the Model
_MAX_SEARCHES = 64  # through the whole file
# The integers that we lack, by name, and a dtype that holds them. They serve as quantized weights.
WIDER = {
    TensorProto.DataType.Value(name): dtype
    for name, dtype in {
        "INT2": dtypes.int8,
        "UINT2": dtypes.int8,
        "INT4": dtypes.int8,
        "UINT4": dtypes.int8,
        "UINT16": dtypes.int32,
    }.items()
    if name in TensorProto.DataType.keys()  # noqa: SIM118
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
    dtype = WIDER.get(tensor.data_type) or dtype_of(tensor.data_type)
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
    if tensor.data_type in WIDER and meta.numel > 4 * tensor.ByteSize():
        raise ValueError(f"it is damaged: {tensor.name!r:.120} lacks elements")
    try:
        array = numpy_helper.to_array(tensor)
    except ValueError:
        raise ValueError(f"it is damaged: {tensor.name!r:.120} does not fit its shape") from None
    if meta.dtype is dtypes.bool_:
        return np.asarray(array.view(np.uint8) != 0)  # generated code takes a bool to be 0 or 1
    return array.astype(meta.dtype.numpy)


def densified(sparse: SparseTensorProto) -> TensorProto:
    """Return a sparse tensor as a plain one."""
    values, places = array_of(sparse.values), array_of(sparse.indices)
    shape = _checked(sparse.dims, sparse.values.name)
    if math.prod(shape) > _MAX_DENSE:
        raise ValueError(f"a sparse tensor has more than {_MAX_DENSE} elements")
    dense = np.zeros(shape, values.dtype)
    dense.reshape(-1)[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = (
        values
    )
    return numpy_helper.from_array(dense, sparse.values.name)


class Locator:
    """Finds the bytes of weights in a file, so that they can be read without parsing it."""

    def __init__(self, file: bytes) -> None:
        self._file, self._position, self._searches = file, 0, 0

    def extent_of(self, tensor: TensorProto) -> Extent:
        """Return where a tensor's elements are. It is quickest for tensors in the file's order."""
        meta = meta_of(tensor)
        length = math.prod(tensor.dims) * meta.dtype.itemsize
        if is_external(tensor) and tensor.data_type not in WIDER:
            return _external_extent(tensor, length)
        content = tensor.raw_data
        if len(content) != length or tensor.data_type in WIDER or is_external(tensor):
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
