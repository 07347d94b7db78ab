"""Complex tensors, which runtimes lack. Inside a model, each is written as its two parts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Ints, OpDef, Sizes, Tensor
from piragua._src.formats.forms import Table
from piragua._src.formats.onnx.nodes import array_of, constant, inputs_of, missing, node, opset
from piragua._src.formats.table.indexing import shape_with
from piragua._src.ir.program import map_operands
from piragua._src.ops import arithmetic, basic, comparison, fourier, gather, reduction, slicing
from piragua._src.ops import complex as complex_ops
from piragua._src.ops.basic import as_type, expand, filled_like, full
from piragua._src.ops.elementwise import conj
from piragua._src.ops.exponential import exp, hypot
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.matmul import matmul
from piragua._src.ops.trigonometry import atan2, cos, sin

COMPLEX = Table()  # for ops that take or give complex tensors
writes = COMPLEX.writes
_PAIR = "a complex tensor as an input, an output or a variable of a loop or a branch"


@writes(complex_ops.complex)
def _joined(real: Tensor, imag: Tensor) -> Tensor:
    if real.meta.shape != imag.meta.shape:
        shape = (real + imag).meta.shape
        real, imag = expand(real, shape), expand(imag, shape)
    return missing(_PAIR, real.meta.with_dtype(dtypes.complex_of(real.dtype)), real, imag)


def _parts(x: Tensor) -> Sequence[Tensor]:
    if x.dtype.kind != "c":
        return x, filled_like(x, 0)
    if (data := array_of(x)) is not None:
        return constant(data.real), constant(data.imag)
    meta = x.meta.with_dtype(dtypes.real_of(x.dtype))
    return inputs_of(x, _PAIR) or [missing(_PAIR, meta, x)] * 2


def _part_by_part(op: OpDef[Any], *args: Any) -> Tensor:
    count = len(op.operand_names)

    def applied(side: int) -> Tensor:
        operands = map_operands(
            lambda x: _parts(x)[side] if x.dtype.kind == "c" else x, args[:count]
        )
        return op(*operands, *args[count:])

    return _joined(applied(0), applied(1))


for _op in (
    *(arithmetic.add, arithmetic.subtract, arithmetic.neg, comparison.where),
    *(basic.assign, basic.detach, basic.reshape, basic.transpose, basic.expand),
    *(slicing.strided_slice, slicing.set_slice, slicing.concat),
    *(gather.gather_slices, gather.gather_at, gather.take_along, gather.scatter_at),
    *(reduction.reduce_sum, reduction.reduce_mean),
):
    writes(_op)(functools.partial(_part_by_part, _op))

writes(complex_ops.real)(lambda x: _parts(x)[0])
writes(complex_ops.imag)(lambda x: _parts(x)[1])
writes(complex_ops.abs)(lambda x: hypot(*_parts(x)))
writes(complex_ops.angle)(lambda x: atan2(*reversed(_parts(x))))
writes(complex_ops.as_real)(lambda x: stack(list(_parts(x)), -1))
writes(complex_ops.as_complex)(lambda x: _joined(*unbind(x, -1)))
writes(conj)(lambda x: _joined(_parts(x)[0], -_parts(x)[1]))


@writes(basic.full)
def _(shape: Sizes, value: Any, dtype: DType) -> Tensor:
    numbers = (value, 0) if isinstance(value, sizes.Dim) else (value.real, value.imag)
    return _joined(*(full(shape, number, dtypes.real_of(dtype)) for number in numbers))


@writes(basic.cast)
def _(x: Tensor, dtype: DType) -> Tensor:
    real, imag = _parts(x)
    if dtype.kind == "c":
        return _joined(*(as_type(part, dtypes.real_of(dtype)) for part in (real, imag)))
    return (real != 0) | (imag != 0) if dtype.kind == "b" else as_type(real, dtype)


def _product(op: OpDef[Any], x: Tensor, y: Tensor, *attrs: Any) -> Tensor:
    (a, b), (c, d) = _parts(x), _parts(y)
    return _joined(op(a, c, *attrs) - op(b, d, *attrs), op(a, d, *attrs) + op(b, c, *attrs))


writes(arithmetic.multiply)(functools.partial(_product, arithmetic.multiply))
writes(matmul)(functools.partial(_product, matmul))


@writes(arithmetic.divide)
def _(x: Tensor, y: Tensor) -> Tensor:
    c, d = _parts(y)
    return _joined(*(part / (c * c + d * d) for part in _parts(x * conj(y))))


@writes(exp)
def _(x: Tensor) -> Tensor:
    real, imag = _parts(x)
    return _joined(exp(real) * cos(imag), exp(real) * sin(imag))


@writes(fourier.fft_c2c)
def _transformed(x: Tensor, axes: Ints, normalization: str, forward: bool) -> Tensor:
    """ONNX's DFT wants an axis of the batch first, and scales only its inverse."""
    pairs = stack(list(_parts(x)), -1)
    pairs = basic.reshape(pairs, (1, *pairs.meta.shape))
    for axis in (axis % x.ndim + 1 for axis in axes):
        if opset() >= 20:
            pairs = node("DFT", pairs, None, axis, out=pairs.meta, inverse=int(not forward))
        else:
            pairs = node("DFT", pairs, out=pairs.meta, inverse=int(not forward), axis=axis)
    if normalization != "backward":
        count = full((), sizes.product(x.meta.shape[axis] for axis in axes), pairs.dtype)
        factor = count**0.5 if normalization == "ortho" else count
        pairs = pairs / factor if forward else pairs * factor
    return _joined(*unbind(basic.reshape(pairs, pairs.meta.shape[1:]), -1))


@writes(fourier.fft_r2c)
def _(x: Tensor, axes: Ints, normalization: str, forward: bool) -> Tensor:
    whole = _transformed(x, axes, normalization, forward)
    return slicing.slice_axis(whole, axes[-1], 0, x.meta.shape[axes[-1]] // 2 + 1)


@writes(fourier.fft_c2r)
def _(x: Tensor, axes: Ints, normalization: str, forward: bool, length: Size) -> Tensor:
    """The half that is left out is the conjugate of the rest, so that counts twice."""
    axis = axes[-1] % x.ndim
    count = x.meta.shape[axis]
    terms = gather.positions(count, x.ndim - 1 - axis)
    is_paired = (terms > 0) & (2 * terms < length)
    zeros = full(shape_with(x.meta.shape, axis, length - count), 0, x.dtype)
    whole = slicing.concat([comparison.where(is_paired, x + x, x), zeros], axis)
    return _parts(_transformed(whole, axes, normalization, forward))[0]
