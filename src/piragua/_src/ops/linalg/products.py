"""Products of vectors, matrices and tensors, made of `matmul` and elementwise ops."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import may_broadcast_to, may_match
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.attributes import as_int, as_ints
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import as_type, full, meta_of, reshape, transpose
from piragua._src.ops.checks import are_equal, provided
from piragua._src.ops.comparison import where
from piragua._src.ops.elementwise import conj_if_complex
from piragua._src.ops.joining import unbind
from piragua._src.ops.linalg.einsum import TYPICAL_LENGTH
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.activation import gelu, relu
from piragua._src.ops.reduction import sum
from piragua._src.ops.shapes import axis_of, flatten, tensor_list, unsqueeze
from piragua._src.ops.slicing import OPEN, concat, slice_axis

__all__ = [
    "addmm",
    "baddbmm",
    "bmm",
    "cross",
    "dot",
    "ger",
    "inner",
    "kron",
    "mm",
    "mv",
    "outer",
    "tensordot",
    "vecdot",
]

_FIRST_OF_LENGTH_3 = 9  # Paddle's default for the axis of `cross`


def _check_rank(user: str, rank: int, **operands: Tensor) -> None:
    for name, x in operands.items():
        if meta_of(x, f"{user}: {name}").rank != rank:
            raise ValueError(f"{user}: {name} must have {rank} axes, not {x.ndim}")


@public
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Return `matmul(input, mat2)`."""
    return matmul(input, mat2)


@public
def bmm(x: Tensor, y: Tensor) -> Tensor:
    """Return the products of two equally long batches of matrices."""
    _check_rank("bmm", 3, x=x, y=y)
    if not sizes.may_equal(x.meta.shape[0], y.meta.shape[0]):
        raise ValueError(f"bmm: x has {x.meta.shape[0]} matrices, but y has {y.meta.shape[0]}")
    return matmul(x, y)


@public
def mv(x: Tensor, vec: Tensor) -> Tensor:
    """Return the product of a matrix and a vector."""
    _check_rank("mv", 2, x=x)
    _check_rank("mv", 1, vec=vec)
    return matmul(x, vec)


def _added(user: str, input: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    given, wanted = meta_of(input, f"{user}: input").shape, product.meta.shape
    if not may_broadcast_to(given, wanted):
        raise ValueError(f"{user}: input {list(given)} does not broadcast to {list(wanted)}")
    if alpha == 0:  # a factor of 0 hides even a NaN, as in BLAS
        product = where(False, product, 0)
    result = product if alpha == 1 else product * alpha
    if beta != 0:
        result = result + (input if beta == 1 else input * beta)
    elif not input.stop_gradient:  # its gradient is 0, and not absent
        result = result + where(False, input, 0)
    return as_type(result, product.dtype)


@public_with(mat1="x")
def addmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """Return `beta * input + alpha * (x @ y)` for two matrices."""
    _check_rank("addmm", 2, x=x, y=y)
    return _added("addmm", input, matmul(x, y), beta, alpha)


@public_with(batch1="x", batch2="y")
def baddbmm(input: Tensor, x: Tensor, y: Tensor, beta: float = 1.0, alpha: float = 1.0) -> Tensor:
    """Return `beta * input + alpha * bmm(x, y)`. A matrix `input` has a row for each product."""
    input = unsqueeze(input, 1) if meta_of(input, "input").rank == 2 else input
    return _added("baddbmm", input, bmm(x, y), beta, alpha)


@public_with(tensor="y")
def dot(x: Tensor, y: Tensor) -> Tensor:
    """Return the dot product of two vectors, or of each pair of rows. Nothing is conjugated."""
    left, right = meta_of(x).shape, meta_of(y, "y").shape
    if len(left) not in (1, 2) or not may_match(left, right):
        shapes = f"{list(left)} and {list(right)}"
        raise ValueError(f"dot: needs vectors or matrices of one shape, not {shapes}")
    if x.ndim == 1:
        return matmul(x, y)
    product = x * y
    return sum(product, -1, product.dtype)


@public
def vecdot(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    """Return the sum of `conj(x) * y` along `axis`."""
    meta_of(x)
    return sum(conj_if_complex(x) * y, axis)


@public
def inner(x: Tensor, y: Tensor) -> Tensor:
    """Return the products summed over the last axis of both. A single element just multiplies."""
    if 1 in (meta_of(x).numel, meta_of(y, "y").numel):
        return x * y
    for count in (x.meta.numel, y.meta.numel):
        x, is_single = are_equal(x, count, 1, False, "the rank of inner's result")
        if is_single:
            return x * y
    if not sizes.may_equal(x.meta.shape[-1], y.meta.shape[-1]):
        shapes = f"{list(x.meta.shape)} and {list(y.meta.shape)}"
        raise ValueError(f"inner: shapes {shapes} differ on the last axis")
    return tensordot(x, y, [-1])


@public_with(vec2="y")
def outer(x: Tensor, y: Tensor) -> Tensor:
    """Return the matrix of the products of each element of `x` with each of `y`."""
    return unsqueeze(flatten(x), 1) * flatten(y)


ger = outer


@public
def kron(x: Tensor, y: Tensor) -> Tensor:
    """Return the Kronecker product: a block for each element of `x`, which is it times `y`."""
    missing = meta_of(y, "y").rank - meta_of(x).rank
    pairs = list(zip((1,) * missing + x.meta.shape, (1,) * -missing + y.meta.shape, strict=True))
    blocks = reshape(x, [size for count, _ in pairs for size in (count, 1)])
    within = reshape(y, [size for _, length in pairs for size in (1, length)])
    return reshape(blocks * within, [count * length for count, length in pairs])


@public
def cross(x: Tensor, y: Tensor, axis: int | None = _FIRST_OF_LENGTH_3) -> Tensor:
    """Return the cross product along `axis`, which by default is the first of length 3."""
    shape = meta_of(x).shape
    if not may_match(shape, meta_of(y, "y").shape):
        raise ValueError(f"cross: shapes {list(shape)} and {list(y.meta.shape)} differ")
    shape = tuple(map(sizes.better_known, shape, y.meta.shape))
    if axis is None or axis == _FIRST_OF_LENGTH_3:
        axes = range(shape.index(3) + 1 if 3 in shape else len(shape))
    else:
        axes = range(axis := axis_of(x, axis), axis + 1)
    possible = [n for n in axes if sizes.may_equal(shape[n], 3)]
    if not possible:
        raise ValueError(f"cross: needs an axis of length 3, but the shape is {list(shape)}")
    x, y = reshape(x, shape), reshape(y, shape)
    result = _crossed(x, y, possible[-1])
    fits = full((), shape[possible[-1]], dtypes.int64) == 3
    for n in reversed(possible[:-1]):  # an unknown size may turn out to be the first 3
        is_three = full((), shape[n], dtypes.int64) == 3
        result, fits = where(is_three, _crossed(x, y, n), result), fits | is_three
    return provided(result, fits, "cross: needs an axis of length 3")


def _crossed(x: Tensor, y: Tensor, axis: int) -> Tensor:
    def turned(v: Tensor) -> Tensor:
        return concat([slice_axis(v, axis, 1, OPEN), slice_axis(v, axis, 0, 1)], axis)

    return turned(x * turned(y) - turned(x) * y)


def _paired_axes(axes: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if isinstance(axes, Tensor) and axes.ndim == 2:
        axes = unbind(axes)
    if not isinstance(axes, (list, tuple, range, Tensor)):
        if as_int(axes) < 0:
            raise ValueError(f"tensordot: cannot contract {axes} axes")
        return tuple(range(-axes, 0)), tuple(range(axes))
    if isinstance(axes, Tensor) or not any(isinstance(n, (list, tuple, Tensor)) for n in axes):
        return as_ints(axes), as_ints(axes)
    left, right = as_ints(axes[0]), as_ints(axes[1:2])
    return left + right[len(left) :], right + left[len(right) :]


@public
def tensordot(x: Tensor, y: Tensor, axes: Any = 2) -> Tensor:
    """Return the products summed over pairs of axes, where a length of 1 broadcasts.

    `axes` is a count (the last of `x` with the first of `y`), a list for both, or a list for each.
    """
    given = _paired_axes(axes)
    left, right = [axis_of(x, n) for n in given[0]], [axis_of(y, n) for n in given[1]]
    if len(set(left)) < len(left) or len(set(right)) < len(right):
        raise ValueError("tensordot: axes names an axis twice")
    for i, j in zip(left, right, strict=True):
        a, b = x.meta.shape[i], y.meta.shape[j]
        if a != b and 1 in (a, b):
            x, y = sum(x, i, x.dtype, True), sum(y, j, y.dtype, True)
        elif not sizes.may_equal(a, b):
            raise ValueError(f"tensordot: cannot contract a length of {a} with one of {b}")
    rows = [n for n in range(meta_of(x).rank) if n not in left]
    columns = [n for n in range(meta_of(y, "y").rank) if n not in right]
    product = matmul(_as_matrix(x, rows, left), _as_matrix(y, right, columns))
    return reshape(product, [x.meta.shape[n] for n in rows] + [y.meta.shape[n] for n in columns])


def _as_matrix(x: Tensor, rows: list[int], columns: list[int]) -> Tensor:
    shape = [sizes.product(x.meta.shape[n] for n in axes) for axes in (rows, columns)]
    return reshape(transpose(x, rows + columns), shape)


@public
def multi_dot(x: Any) -> Tensor:
    """Return the product of matrices, in the cheapest order. The ends may be vectors."""
    chain = tensor_list(x)
    ends, middle = (chain[0], chain[-1]), chain[1:-1]
    if len(chain) < 2 or any(m.ndim != 2 for m in middle) or {v.ndim for v in ends} - {1, 2}:
        raise ValueError("multi_dot: needs at least 2 matrices; only the ends may be vectors")
    edges = [(1, *ends[0].meta.shape)[-2], *(m.meta.shape[0] for m in chain[1:])]
    edges.append((*ends[1].meta.shape, 1)[1])
    lengths = [n if isinstance(n, int) else TYPICAL_LENGTH for n in edges]
    best: dict[tuple[int, int], tuple[int, int]] = {}  # for a range: its cost, and where to cut
    for i, j in sorted(itertools.combinations(range(len(edges)), 2), key=lambda r: r[1] - r[0]):
        costs = (
            (best[i, k][0] + best[k, j][0] + lengths[i] * lengths[k] * lengths[j], k)
            for k in range(i + 1, j)
        )
        best[i, j] = min(costs, default=(0, i))

    def product(start: int, end: int) -> Tensor:
        cut = best[start, end][1]
        return chain[start] if cut == start else matmul(product(start, cut), product(cut, end))

    return product(0, len(chain))


@public
def fp8_fp8_half_gemm_fused(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    bias: Tensor | None = None,
    scale: float = 1.0,
    output_dtype: Any = "float16",
    act: str = "identity",
) -> Tensor:
    """Return `act(scale * (x @ y) + bias)` of float8 matrices, as float16 or bfloat16."""
    activations: dict[str, Any] = {"identity": lambda value: value, "relu": relu, "gelu": gelu}
    if act not in activations:
        raise ValueError(f"act must be one of {', '.join(activations)}, not {act!r}")
    if dtypes.as_dtype(output_dtype) not in dtypes.LOW_PRECISION:
        raise DTypeError(f"output_dtype must be float16 or bfloat16, not {output_dtype}")
    widen = functools.partial(as_type, dtype=dtypes.float32)
    result = matmul(widen(x), widen(y), transpose_x, transpose_y) * scale
    result = result if bias is None else result + widen(bias)
    return as_type(activations[act](result), dtypes.as_dtype(output_dtype))
