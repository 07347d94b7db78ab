"""`nn.quant`: matmuls with integer weights, in the layouts that Paddle stores for its GPUs.

A code has 128 added, or 8 if it is one of two in a byte, of which the low half comes first. For
`arch` 70 the codes lie by rows. For all others, each 64 codes of a column are a tile, the tiles of
2 or 4 neighbouring columns lie together in 128 bytes, and `tile_axes` gives the order within one.
"""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import float32, int8
from piragua._src.core.errors import DTypeError, require
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Shape, Size, ceil_divide
from piragua._src.dispatch import Tensor, op, public
from piragua._src.dispatch.fusing import fused
from piragua._src.ops import complex
from piragua._src.ops.basic import as_type, cast, detach, meta_of, reshape, transpose, widened
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.joining import stack
from piragua._src.ops.logic import bitwise_left_shift, bitwise_right_shift
from piragua._src.ops.matmul import matmul
from piragua._src.ops.reduction import amax, reduce_sum
from piragua._src.ops.rounding import round
from piragua._src.ops.slicing import concat, slice_axis

__all__ = ["llm_int8_linear", "weight_dequantize", "weight_only_linear", "weight_quantize"]

TILE = 64
ROW_MAJOR, TILED = 70, 80  # values of `arch`
_ARCHS = 0, 70, 75, 80, 86, 89, 90, 92, 100  # 0 is what Paddle finds without a GPU
_ALGORITHMS = {"weight_only_int8": 8, "weight_only_int4": 4, "llm.int8": 8}
_FLOATS = dtypes.LOW_PRECISION | {float32}


def tile_axes(bits: int) -> tuple[int, ...]:
    """Return a tile's 64 steps as four axes. They are stored with the second one innermost."""
    return bits // 2, 16 // bits, 4, 2


def _arrangement(
    k_size: Size, columns: Size, bits: int, arch: int
) -> tuple[Shape, tuple[int, ...]]:
    """Return the axes that a matrix [K, columns] is cut into, and the order they are stored in."""
    together = 16 // bits
    if arch == ROW_MAJOR:
        return (k_size * columns // (2 * together), together, 2), (0, 2, 1)
    axes = k_size // TILE, *tile_axes(bits), columns // together, together
    return axes, (5, 0, 6, 1, 3, 4, 2)


def _flipped(stored: Tensor, bits: int) -> Tensor:
    """Add the offset to signed codes, or take it away."""
    return stored ^ (-0x80 if bits == 8 else -0x78)


def _stored(codes: Tensor, bits: int, arch: int) -> Tensor:
    k_size, columns = codes.meta.shape
    axes, order = _arrangement(k_size, columns, bits, arch)
    stored = transpose(reshape(codes, axes), order)
    if bits == 4:
        pairs = reshape(stored, (-1, 2))
        stored = slice_axis(pairs, 1, 0, 1) & 15 | bitwise_left_shift(slice_axis(pairs, 1, 1, 2), 4)
    return _flipped(reshape(stored, (columns * bits // 8, k_size)), bits)


def _codes(stored: Tensor, bits: int, arch: int) -> Tensor:
    """Undo `_stored`."""
    k_size, columns = stored.meta.shape[1], stored.meta.shape[0] * 8 // bits
    axes, order = _arrangement(k_size, columns, bits, arch)
    codes = _flipped(stored, bits)
    if bits == 4:
        low = bitwise_right_shift(bitwise_left_shift(codes, 4), 4)
        codes = stack([low, bitwise_right_shift(codes, 4)], -1)
    codes = reshape(codes, tuple(axes[axis] for axis in order))
    return reshape(transpose(codes, tuple(map(order.index, range(len(order))))), (k_size, columns))


def _grouped(matrix: Tensor, scale: Tensor, group_size: int) -> tuple[Tensor, Tensor]:
    """Return a matrix as [groups, K, columns], and float32 scales that broadcast to that."""
    k_size, columns = matrix.meta.shape
    scale = reshape(scale, (-1, 1, columns))
    if group_size > 0 and k_size % group_size != 0:  # the last group is one tile
        scale = reshape(concat([scale, scale], 1), (-1, 1, columns))
        scale = slice_axis(scale, 0, 0, k_size // TILE)
    return reshape(matrix, (scale.meta.shape[0], -1, columns)), widened(scale)


def _scaled(codes: Tensor, scale: Tensor, group_size: int) -> Tensor:
    groups, scales = _grouped(codes, scale, group_size)
    return reshape(cast(groups, float32) * scales, codes.meta.shape)


def _check_matrix(k_size: Size, columns: Size, group_size: int) -> None:
    require(group_size in (-1, 64, 128), "group_size", group_size, "-1, 64 or 128")
    if not (sizes.may_equal(k_size % TILE, 0) and sizes.may_equal(columns % 16, 0)):
        found = f"{k_size} inputs and {columns} outputs"
        raise ValueError(f"the weight has {found}, but needs multiples of {TILE} and of 16")


def _check_stored(weight: Meta, scale: Meta, bits: int, group_size: int) -> tuple[Size, Size]:
    """Return the shape of the matrix that they stand for."""
    if weight.dtype is not int8 or scale.dtype not in _FLOATS:
        found = f"{weight.dtype.label} and {scale.dtype.label}"
        raise DTypeError(f"the weight must be int8 and its scales floats, not {found}")
    if weight.rank != 2:
        raise ValueError(f"the weight must have 2 axes, but its shape is {list(weight.shape)}")
    k_size, columns = weight.shape[1], weight.shape[0] * 8 // bits
    _check_matrix(k_size, columns, group_size)
    wanted = (columns,) if group_size < 0 else (ceil_divide(k_size, group_size), columns)
    if not may_match(scale.shape, wanted):
        raise ValueError(f"the scales must have the shape {list(wanted)}, not {list(scale.shape)}")
    return k_size, columns


@op(name="piragua.weight_only_matmul")
def weight_only_matmul(
    x: Meta, weight: Meta, scale: Meta, bits: int, arch: int, group_size: int
) -> Meta:
    """Return `x` times the matrix that `weight` and `scale` stand for."""
    if x.dtype not in _FLOATS:
        raise DTypeError(f"x must be float16, bfloat16 or float32, not {x.dtype.label}")
    return matmul.meta_rule(x, Meta(_check_stored(weight, scale, bits, group_size), x.dtype))


@weight_only_matmul.decomposition
def _(x: Tensor, weight: Tensor, scale: Tensor, bits: int, arch: int, group_size: int) -> Tensor:
    matrix = _scaled(_codes(weight, bits, arch), scale, group_size)
    return as_type(matmul(widened(x), matrix), x.dtype)


@weight_only_matmul.flops
def _(out: Meta, x: Meta, *others: object) -> Size:
    return 2 * out.numel * x.shape[-1]


@weight_only_matmul.vjp("x")
def _(grad: Tensor, weight: Tensor, scale: Tensor, bits: int, arch: int, group_size: int) -> Tensor:
    matrix = _scaled(_codes(weight, bits, arch), detach(scale), group_size)
    return as_type(matmul(widened(grad), matrix, False, True), grad.dtype)


weight_only_matmul.vjp("scale")(lambda grad: None)  # scales are measured, not learned


def _checked_arch(arch: int | None) -> int:
    require(arch is None or arch in _ARCHS, "arch", arch, f"None or one of {list(_ARCHS[1:])}")
    return arch or TILED


def _bits_of(algo: str) -> int:
    require(algo in _ALGORITHMS, "algo", algo, f"one of {list(_ALGORITHMS)}")
    return _ALGORITHMS[algo]


def _in_steps(x: Tensor, steps: Tensor) -> Tensor:
    """Return the nearest whole numbers of steps. As in Paddle, a half goes away from zero."""
    exact = x / where(steps == 0, 1, steps)
    nearest = round(exact)
    return where(complex.abs(exact - nearest) == 0.5, exact + complex.sign(exact) / 2, nearest)


def default_arch() -> int:
    """Return the `arch` whose layout serves where none is named."""
    return TILED


@public
def weight_quantize(
    x: Tensor, algo: str = "weight_only_int8", arch: int | None = None, group_size: int = -1
) -> tuple[Tensor, Tensor]:
    """Return the codes of a weight [in, out], and a scale for each column or each group in one.

    The codes are int8 [out, in], or [out / 2, in] for "weight_only_int4". They are in the layout
    of `arch`, by default 80, but for "llm.int8", where they are plain.
    """
    bits, arch, meta = _bits_of(algo), _checked_arch(arch), meta_of(x)
    if meta.dtype not in _FLOATS:
        raise DTypeError(f"x must be float16, bfloat16 or float32, not {meta.dtype.label}")
    if meta.rank != 2:
        raise ValueError(f"x must have 2 axes, but its shape is {list(meta.shape)}")
    k_size, columns = meta.shape
    _check_matrix(k_size, columns, group_size)
    top, x = 2 ** (bits - 1) - 1, widened(detach(x))
    magnitudes = complex.abs(x)
    if group_size > 0:
        if (missing := -k_size % group_size) != 0:
            magnitudes = concat([magnitudes, slice_axis(magnitudes, 0, k_size - missing, k_size)])
        magnitudes = reshape(magnitudes, (-1, group_size, columns))
    scale = as_type(amax(magnitudes, -2) / top, float32 if algo == "llm.int8" else meta.dtype)
    groups, steps = _grouped(x, scale, group_size)
    codes = reshape(cast(clip(_in_steps(groups, steps), -top, top), int8), meta.shape)
    return transpose(codes, (1, 0)) if algo == "llm.int8" else _stored(codes, bits, arch), scale


@public
def weight_dequantize(
    x: Tensor,
    scale: Tensor,
    algo: str = "weight_only_int8",
    out_dtype: Any = "float16",
    group_size: int = -1,
) -> Tensor:
    """Undo `weight_quantize` for any `arch` but 70.

    As in Paddle, the result has the dtype of `scale`, and `out_dtype` is a relic.
    """
    bits = _bits_of(algo)
    _check_stored(meta_of(x), meta_of(scale, "scale"), bits, group_size)
    codes = transpose(x, (1, 0)) if algo == "llm.int8" else _codes(x, bits, TILED)
    return as_type(_scaled(codes, detach(scale), group_size), scale.dtype)


@fused("weight", "scale")
def _linear(
    x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None, *settings: int
) -> Tensor:
    product = weight_only_matmul(x, weight, scale, *settings)
    return product if bias is None else product + bias


@public
def weight_only_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    weight_scale: Tensor | None = None,
    weight_dtype: str = "int8",
    arch: int | None = None,
    group_size: int = -1,
) -> Tensor:
    """Return `x @ w + bias`, where `weight_quantize` made `weight` and `weight_scale` of `w`."""
    require(weight_dtype in ("int8", "int4"), "weight_dtype", weight_dtype, '"int8" or "int4"')
    bits, arch = int(weight_dtype[3:]), _checked_arch(arch)
    return _linear(x, weight, _checked_scale(weight_scale, bias), bias, bits, arch, group_size)


def _checked_scale(scale: Tensor | None, bias: Tensor | None) -> Tensor:
    if scale is None:
        raise ValueError("weight_scale is needed, although Paddle's signature has a default for it")
    columns = meta_of(scale, "weight_scale").shape[-1:]
    if bias is not None and not may_match(meta_of(bias, "bias").shape, columns):
        raise ValueError(f"bias must have the shape {list(columns)}, not {list(bias.meta.shape)}")
    return scale


@public
def llm_int8_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    weight_scale: Tensor | None = None,
    threshold: float = 6.0,
) -> Tensor:
    """Return `x @ w + bias` as LLM.int8 does, for what `weight_quantize(w, "llm.int8")` gave.

    Each row of `x` is rounded to 8 bits, but for the columns that have a magnitude over
    `threshold` in any row. As in Paddle, `x` and the weight get no gradient.
    """
    scale, meta = _checked_scale(weight_scale, bias), meta_of(x)
    weight_only_matmul.meta_rule(meta, meta_of(weight, "weight"), scale.meta, 8, TILED, -1)
    rows = reshape(widened(detach(x)), (sizes.product(meta.shape[:-1]), meta.shape[-1]))
    is_large = complex.abs(rows) > threshold
    steps = amax(where(is_large, 0.0, complex.abs(rows)), 1, True) / 127
    is_outlier = reduce_sum(cast(is_large, float32), (0,), True) > 0
    rows = where(is_outlier, rows, _in_steps(rows, steps) * steps)
    product = matmul(rows, cast(weight, float32), False, True) * widened(detach(scale))
    product = as_type(reshape(product, (*meta.shape[:-1], weight.meta.shape[0])), meta.dtype)
    return product if bias is None else product + bias
