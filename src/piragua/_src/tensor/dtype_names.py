"""The dtypes under the names that users know, and their limits."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes


def get_default_dtype() -> str:
    """Return the name of the dtype that Python floats and new parameters get."""
    return dtypes.default_float().label


def set_default_dtype(d: Any) -> None:
    """Choose the dtype that Python floats and new parameters get."""
    dtypes.set_default_float(dtypes.as_dtype(d))


dtype = dtypes.DType
bool = dtypes.bool_
uint8 = dtypes.uint8
uint32 = dtypes.uint32
uint64 = dtypes.uint64
int8 = dtypes.int8
int16 = short = dtypes.int16
int32 = int = dtypes.int32
int64 = long = dtypes.int64
float8_e4m3fn = dtypes.float8_e4m3fn
float8_e5m2 = dtypes.float8_e5m2
float16 = half = dtypes.float16
bfloat16 = uint16 = dtypes.bfloat16
float32 = float = dtypes.float32
float64 = double = dtypes.float64
complex64 = cfloat = dtypes.complex64
complex128 = cdouble = dtypes.complex128

__all__ = [
    "bfloat16",
    "bool",
    "cdouble",
    "cfloat",
    "complex64",
    "complex128",
    "double",
    "dtype",
    "float",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "get_default_dtype",
    "half",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "long",
    "set_default_dtype",
    "short",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
