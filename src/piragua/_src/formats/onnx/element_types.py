"""ONNX's numbers for our dtypes."""

from onnx import TensorProto

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType

ELEMENT_TYPES: dict[DType, int] = {
    dtypes.bool_: TensorProto.BOOL,
    dtypes.uint8: TensorProto.UINT8,
    dtypes.uint32: TensorProto.UINT32,
    dtypes.uint64: TensorProto.UINT64,
    dtypes.int8: TensorProto.INT8,
    dtypes.int16: TensorProto.INT16,
    dtypes.int32: TensorProto.INT32,
    dtypes.int64: TensorProto.INT64,
    dtypes.float8_e4m3fn: TensorProto.FLOAT8E4M3FN,
    dtypes.float8_e5m2: TensorProto.FLOAT8E5M2,
    dtypes.float16: TensorProto.FLOAT16,
    dtypes.bfloat16: TensorProto.BFLOAT16,
    dtypes.float32: TensorProto.FLOAT,
    dtypes.float64: TensorProto.DOUBLE,
    dtypes.complex64: TensorProto.COMPLEX64,
    dtypes.complex128: TensorProto.COMPLEX128,
}
DTYPES = {number: dtype for dtype, number in ELEMENT_TYPES.items()}
