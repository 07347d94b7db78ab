"""The enums of `paddle.inference`."""

from __future__ import annotations

import enum

from piragua._src.core import dtypes


class DataType(enum.IntEnum):
    """The type of a handle's elements."""

    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(enum.IntEnum):
    """A kind of device."""

    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class PrecisionType(enum.IntEnum):
    """The precision in which a model may be computed."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    """Return the size of one element."""
    return dtypes.as_dtype(DataType(dtype).name.lower()).itemsize
