"""Ops that make, copy or convert a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.dispatch import Number, Sizes, Tensor, structure, wrap
from piragua._src.dispatch.attributes import as_ints, as_sizes
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.formats.forms import number_in, reads, same, writes, written
from piragua._src.formats.kinds import (
    F64,
    I32,
    F64s,
    Hint,
    I32s,
    I64s,
    IntArray,
    MaybeType,
    Place,
    Type,
)
from piragua._src.formats.records import DTYPE_CODES
from piragua._src.formats.rows import attr, first_filled, legacy, slot, slots
from piragua._src.ir.program import Literal
from piragua._src.ops import basic, complex, creation, shapes

_MAX_EXACT = 2**53  # the file holds the numbers of a literal as float64
_MAX_LITERAL = 256  # a longer constant goes among the weights


def _exact(value: Any, dtype: DType) -> Any:
    """Return a number of a file as `dtype` holds it. The largest int64 is stored rounded up."""
    if dtype.kind in "iu" and isinstance(value, float) and math.isfinite(value):
        return min(int(value), 2**63 - 1)
    return value


def filled(shape: Any, value: Any, dtype: DType) -> Tensor:
    """Return a tensor full of `value`, which is a number or a tensor that holds one."""
    value = number_in(value)
    if isinstance(value, str):  # the exact form of a number that a float32 cannot hold
        value = int(value) if value.lstrip("+-").isdigit() else float(value)
    if isinstance(value, Tensor):
        return basic.expand(basic.as_type(basic.reshape(value, ()), dtype), shape)
    return basic.full(shape, _exact(value, dtype), dtype)


def literal(values: Sequence[Any], shape: Any, dtype: DType) -> Tensor:
    """Return a constant whose elements a file lists."""
    array = np.array([_exact(value, dtype) for value in values])
    return basic.from_data(array.reshape(as_ints(shape)), dtype)


@reads("full")
def _full(*, shape: IntArray, value: F64, dtype: Type, place: Place = None) -> Tensor:
    return filled(shape, value, dtype)


@reads("full_")
def _full_over(
    output: Hint[Tensor], *, shape: IntArray, value: F64, dtype: Type, place: Place = None
) -> Tensor:
    return filled(shape, value, dtype)


@reads("full_with_tensor")
def _full_with_tensor(value: Any, shape: Any, *, dtype: Type) -> Tensor:
    return filled(shape, value, dtype)


@reads("full_like")
def _full_like(x: Tensor, value: Any, *, dtype: MaybeType = None, place: Place = None) -> Tensor:
    return filled(x.meta.shape, value, dtype or x.dtype)


@reads("full_int_array")
def _full_int_array(*, value: I64s, dtype: Type = dtypes.int64, place: Place = None) -> Tensor:
    return basic.full_int_array(value, dtype)


def with_batch_of(x: Tensor, shape: Sequence[int], source: int, target: int) -> list[Any]:
    """Return `shape` with its axis `target` as long as the axis `source` of `x`."""
    lengths: list[Any] = list(shape)
    lengths[target] = x.meta.shape[source]
    return lengths


@reads("full_batch_size_like")
def _full_batch_size_like(
    input: Tensor,
    *,
    shape: I32s,
    dtype: Type = dtypes.float32,
    value: F64 = 0,
    input_dim_idx: I32 = 0,
    output_dim_idx: I32 = 0,
    place: Place = None,
) -> Tensor:
    return filled(with_batch_of(input, shape, input_dim_idx, output_dim_idx), value, dtype)


@reads("empty")
def _empty(shape: Any, *, dtype: Type = dtypes.float32, place: Place = None) -> Tensor:
    return filled(shape, 0, dtype)


@reads("empty_like")
def _empty_like(x: Tensor, *, dtype: MaybeType = None, place: Place = None) -> Tensor:
    return _full_like(x, 0, dtype=dtype)


@reads("assign_value")
def _assign_value(*, shape: I32s, dtype: Type, values: F64s, place: Place = None) -> Tensor:
    return literal(values, shape, dtype)


@reads("assign_value_")
def _assign_value_over(
    output: Hint[Tensor], *, shape: I32s, dtype: Type, values: F64s, place: Place = None
) -> Tensor:
    return literal(values, shape, dtype)


@reads("arange")
def _arange(
    start: Any, end: Any, step: Any, *, dtype: MaybeType = None, place: Place = None
) -> Any:
    return creation.arange(*map(number_in, (start, end, step)), dtype or start.dtype)


@reads("linspace")
def _linspace(
    start: Any, stop: Any, number: Any, *, dtype: MaybeType = None, place: Place = None
) -> Any:
    return creation.linspace(number_in(start), number_in(stop), number, dtype or start.dtype)


@reads("eye")
def _eye(num_rows: Any, num_columns: Any = -1, *, dtype: Type, place: Place = None) -> Any:
    rows, columns = (_exact(number_in(count), dtypes.int64) for count in (num_rows, num_columns))
    return creation.eye(rows, rows if as_sizes(columns) == (-1,) else columns, dtype)


@reads("logspace")
def _logspace(
    start: Any, stop: Any, num: Any, base: Any, *, dtype: Type, place: Place = None
) -> Any:
    return creation.logspace(*map(number_in, (start, stop, num, base)), dtype)


@reads("range_v2")
def _closed_range(
    start: Any, end: Any, step: Any, *, dtype: MaybeType = None, place: Place = None
) -> Any:
    return creation.range(*map(number_in, (start, end, step)), dtype or start.dtype)


@reads("fill")
def _fill(x: Tensor, value: Any = 0) -> Tensor:
    return filled(x.meta.shape, value, x.dtype)


@reads("shape")
def _shape(input: Tensor) -> Tensor:
    return basic.full_int_array(input.meta.shape, dtypes.int32)


@reads("assign", "share_data")
def _assign(x: Tensor) -> Tensor:
    return x  # no step changes a tensor, so a copy is not needed


@reads("depend")
def _depend(x: Tensor, dep: Hint[Any]) -> Tensor:
    return x  # the steps run in the file's order


@reads("npu_identity")
def _in_device_format(x: Tensor, *, format: Hint[I32] = -1) -> Tensor:
    return x


@reads("assign_out_")
def _assign_over(x: Tensor, output: Hint[Tensor]) -> Tensor:
    return x


@reads("memcpy", "memcpy_d2h", "memcpy_h2d")
def _memcpy(x: Tensor, *, dst_place_type: Hint[I32] = 0) -> Tensor:
    return x


same("shape64", shapes.shape, "input")
same("numel", shapes.numel, "x")
same("cast", basic.cast, "x", dtype=Type)
same("share_data_", basic.detach, "x")
same("meshgrid", creation.meshgrid, "inputs")


@writes(basic.assign)
def _(x: Tensor) -> Any:
    return x


@writes(basic.detach)
def _(x: Tensor) -> Any:
    is_cut = x.stop_gradient and current_tracer().scope is None  # a loop's values do not say
    return x if is_cut or x.dtype.kind not in "fc" else written("share_data_", x)


@writes(basic.full)
def _(shape: Sizes, value: Number, dtype: DType) -> Any:
    if dtype.kind == "c" and not isinstance(value, sizes.Dim):
        part = dtypes.float32 if dtype is dtypes.complex64 else dtypes.float64
        return complex.complex(*[basic.full(shape, x, part) for x in (value.real, value.imag)])
    if not isinstance(value, sizes.Dim):
        value = basic.number_as(value, dtype).item()
    if isinstance(value, int) and abs(value) > _MAX_EXACT:
        return basic.expand(basic.reshape(basic.full_int_array([value]), ()), shape)
    if isinstance(value, float) and math.isnan(value):  # Paddle cannot read its own "NaN"
        return basic.full(shape, math.inf, dtype) * 0
    if sizes.is_known((*shape, value)):
        return written("full", shape=shape, value=value, dtype=dtype)
    return written("full_with_tensor", value, shape, dtype=dtype)


@writes(basic.full_int_array)
def _(value: Sizes, dtype: DType) -> Any:
    if sizes.is_known(value) and dtype is dtypes.int64:
        return written("full_int_array", value=value)
    return written("cast", value, dtype=dtype)


@writes(structure.constant)
def _(value: Literal) -> Any:
    array, dtype = value.array, dtypes.as_dtype(value.array.dtype)
    is_plain = dtype in (dtypes.bool_, dtypes.int32, dtypes.int64, dtypes.float32, dtypes.float64)
    if is_plain and 0 < array.size <= _MAX_LITERAL:
        values = array.ravel().tolist()
        if all(abs(number) <= _MAX_EXACT for number in values):
            return written("assign_value", shape=array.shape, dtype=dtype, values=values)
    return wrap(array)


@writes(creation.iota)
def _(length: sizes.Size, dtype: DType) -> Any:
    if dtype is not dtypes.int64:
        return basic.cast(creation.iota(length), dtype)
    return written("arange", 0, length, 1, dtype=dtype)


def _fill_constant(shape: Any, value: Any = 0, *, dtype: Type = dtypes.float32) -> Tensor:
    return filled(() if shape is None else shape, value, dtype)


def _listed(*, value: F64s, shape: I32s, dtype: Type = dtypes.float32) -> Tensor:
    return literal(value, shape, dtype)


SHAPE = first_filled(slot("ShapeTensor"), slots("ShapeTensorList"), attr("shape"))
_LISTS = ("values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values")
LITERAL = first_filled(*map(attr, (*_LISTS, "fp16_values")))

legacy(
    "fill_constant",
    _fill_constant,
    shape=SHAPE,
    value=first_filled(slot("ValueTensor"), attr("str_value"), attr("value")),
)
legacy(
    "fill_constant_batch_size_like",
    "full_batch_size_like",
    value=first_filled(attr("str_value"), attr("value")),
)
legacy("fill_any_like", "full_like")
legacy("fill_zeros_like", "empty_like")
legacy("empty", shape=SHAPE)
legacy("assign_value", values=LITERAL)
legacy("range", "arange")
legacy("linspace", number=slot("Num"))
legacy("eye")
legacy("shape")
legacy("size", "numel", x=slot("Input"))
legacy("memcpy")
legacy("share_data", "assign")
legacy("cast", dtype=attr("out_dtype"), ignore=["in_dtype"])
legacy("meshgrid", inputs=slots("X"), outputs=["Out[]"])
legacy("transfer_dtype", "cast", dtype=attr("out_dtype"), ignore=["in_dtype"])
legacy("memcpy_d2h")
legacy("memcpy_h2d")
legacy("logspace")
legacy("fill_any", "fill")
legacy("fill", _listed)
legacy("fill_zeros_like2", "empty_like")
legacy("depend", dep=slots("Dep"))
legacy("range_v2")
legacy("full_int_array", dtype=attr("dtype", DTYPE_CODES[dtypes.float32]), outputs=["out"])
legacy("shape64", outputs=["out"])
legacy("npu_identity", outputs=["out"])
