"""Tensor records: the form of a `.pdiparams` file, which is just records back to back."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from piragua._src.core import dtypes, gpu
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, wrap
from piragua._src.formats import schema

DTYPE_CODES = {
    dtypes.bool_: 0,
    dtypes.int16: 1,
    dtypes.int32: 2,
    dtypes.int64: 3,
    dtypes.float16: 4,
    dtypes.float32: 5,
    dtypes.float64: 6,
    dtypes.uint8: 20,
    dtypes.int8: 21,
    dtypes.bfloat16: 22,
    dtypes.complex64: 23,
    dtypes.complex128: 24,
    dtypes.float8_e4m3fn: 32,
    dtypes.float8_e5m2: 33,
    dtypes.uint32: 37,
    dtypes.uint64: 38,
}
_DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}
_MAX_LEVELS, _MAX_AXES, _MAX_DESCRIPTOR_BYTES = 32, 32, 1024


def dtype_of_code(code: int) -> DType:
    """Return the dtype that a record or a legacy attribute means by `code`."""
    if code not in _DTYPES:
        raise ValueError(f"the data type {code} is not supported")
    return _DTYPES[code]


class RecordReader:
    """Reads from a stream, and allocates only what the stream can fill."""

    def __init__(self, stream: BinaryIO) -> None:
        start = stream.tell()
        self.left = stream.seek(0, os.SEEK_END) - start
        self._stream = stream
        stream.seek(start)

    def array(self, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> np.ndarray:
        """Return the next bytes as an array."""
        size = math.prod(shape) * dtype.itemsize
        if size > self.left:
            raise ValueError(f"it is cut short: a tensor lacks {size - self.left} bytes")
        data = np.empty(size, np.uint8)
        if self._stream.readinto(data) != size:  # type: ignore[attr-defined]
            raise ValueError("it changed while it was being read")
        self.left -= size
        if dtype.kind == "b":
            np.minimum(data, 1, out=data)  # generated code takes a bool to be 0 or 1
        return data.view(dtype).reshape(shape)

    def number(self, code: str, limit: int) -> int:
        """Return the next number, whose NumPy dtype is `code`."""
        value = int(self.array((), np.dtype(code)))
        if value > limit:
            raise ValueError("it does not hold tensor records, as a .pdiparams file does")
        return value

    def record(self) -> Tensor:
        """Return the next tensor record."""
        self.number("<u4", limit=0)  # the version
        lod = tuple(
            tuple(self.array((self.number("<u8", self.left) // 8,), np.dtype("<u8")).tolist())
            for _ in range(self.number("<u8", _MAX_LEVELS))
        )
        self.number("<u4", limit=0)  # the tensor's version
        descriptor = self.array((self.number("<u4", _MAX_DESCRIPTOR_BYTES),), np.dtype("u1"))
        described = schema.parse("TensorDesc", descriptor.tobytes())
        shape, dtype = tuple(described.dims), dtype_of_code(described.data_type)
        if len(shape) > _MAX_AXES or min(shape, default=0) < 0:
            raise ValueError(f"it is damaged: a tensor has the shape {list(shape)!s:.80}")
        return wrap(self.array(shape, dtype.numpy), Meta(shape, dtype, lod=lod))


def read_records(stream: BinaryIO) -> Iterator[Tensor]:
    """Yield the tensors in the rest of `stream`. Each is read straight into its own array."""
    reader = RecordReader(stream)
    while reader.left:
        yield reader.record()


def write_record(stream: BinaryIO, tensor: Tensor) -> None:
    """Append an eager tensor to `stream`."""
    meta = tensor.meta
    stream.write(struct.pack("<IQ", 0, len(meta.lod)))
    for offsets in meta.lod:
        level = np.array(offsets, "<u8")
        stream.write(struct.pack("<Q", level.nbytes) + level.tobytes())
    described = schema.message_class("TensorDesc")(
        data_type=DTYPE_CODES[meta.dtype], dims=meta.shape
    ).SerializeToString()
    stream.write(struct.pack("<Ii", 0, len(described)) + described)
    stream.write(np.ravel(gpu.to_host(tensor._array)).view(np.uint8).data)
