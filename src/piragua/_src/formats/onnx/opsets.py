"""Which ops each operator set has, and the dtypes that runtimes compute them in."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from onnx import defs

from piragua._src.core.dtypes import (
    DType,
    bool_,
    float16,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
)

OLDEST = 14  # the first that can reshape an empty tensor, and pass a sequence through a loop
DEFAULT = 20  # the first with Gelu

# The standard allows more than these, but ONNX Runtime would refuse to load such a node.
_SINGLE = (float16, float32)
_FLOATS = (*_SINGLE, float64)
_NUMBERS = (*_FLOATS, int32, int64)
_KINDS = {
    _SINGLE: """
        Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Elu Erf GRU Gelu
        GlobalAveragePool GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization LSTM
        LeakyRelu MaxRoiPool Mish RNN Resize Selu Sinh Softplus Softsign Tan""",
    (float32,): "Celu NonMaxSuppression",
    _FLOATS: """
        BatchNormalization Cos Exp Gemm LayerNormalization Log LogSoftmax MaxPool
        RMSNormalization Reciprocal Relu RoiAlign Round Sigmoid Sin Softmax Sqrt Tanh Ceil Floor""",
    (float32, float64): "DFT IsInf IsNaN",
    (float32, float64, int64): "Unique",
    (bool_, uint8, float32, int32, int64): "NonZero",
    (*_NUMBERS, bool_): "Equal",
    (*_NUMBERS, bool_, int8, uint8): "Expand Pad",
    _NUMBERS: """
        Abs Add ArgMax ArgMin Clip CumSum Div Greater GreaterOrEqual Less LessOrEqual MatMul Max
        Min Mod Mul Neg Pow ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Sign Sub TopK
        Where""",
}
_COMPUTED_IN = {kind: served for served, kinds in _KINDS.items() for kind in kinds.split()}


def newest() -> int:
    """Return the last operator set that the installed `onnx` knows."""
    return defs.onnx_opset_version()


@functools.cache
def first_schema(kind: str, opset: int) -> defs.OpSchema:
    """Return an op as `opset` has it, or else as the first later set does."""
    version = next(n for n in range(opset, newest() + 1) if defs.has(kind, n))
    return defs.get_schema(kind, version)


def main_places(schema: defs.OpSchema, inputs: int, outputs: int) -> tuple[list[int], list[int]]:
    """Return the positions of the inputs, and of the outputs, that have the type of its data."""
    if not inputs:
        return [], []
    main = schema.inputs[schema.name == "Where"].type_str

    def places(formals: Sequence[defs.OpSchema.FormalParameter], count: int) -> list[int]:
        last = len(formals) - 1  # it may be variadic
        return [n for n in range(count) if formals[min(n, last)].type_str == main]

    return places(schema.inputs, inputs), places(schema.outputs, outputs)


def computed_in(kind: str, dtype: DType) -> DType:
    """Return the dtype in which a node of this kind is given data of `dtype`."""
    served = _COMPUTED_IN.get(kind, (dtype,))
    if dtype in served:
        return dtype
    if dtype.kind == "f":
        return float32
    integers = (int32, int64) if dtype.itemsize < 4 else (int64,)
    return next(wider for wider in (*integers, float64, float32) if wider in served)
