"""Elementwise functions, sums and changes of shape of sparse tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import normalize_axis
from piragua._src.dispatch import Amp, OpDef, Tensor, public
from piragua._src.dispatch.attributes import as_axes, as_ints, as_sizes
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops import (
    arithmetic,
    basic,
    comparison,
    complex,
    exponential,
    reduction,
    shapes,
    trigonometry,
)
from piragua._src.ops.basic import as_type, filled_like, full, meta_of
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.search import nonzero
from piragua._src.ops.slicing import concat, resolve_slice, slice_axis
from piragua._src.sparse.tensor import (
    SparseTensor,
    check_same_shape,
    flat_places,
    from_dense,
    max_length,
    read_at,
    sparse_of,
)

__all__ = [
    "abs",
    "add",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cast",
    "coalesce",
    "deg2rad",
    "divide",
    "expm1",
    "is_same_shape",
    "isnan",
    "log1p",
    "mask_as",
    "multiply",
    "neg",
    "pow",
    "rad2deg",
    "reshape",
    "sin",
    "sinh",
    "slice",
    "sqrt",
    "square",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "transpose",
]


def _on_values(dense: Any) -> Callable[..., SparseTensor]:
    def apply(x: Tensor) -> SparseTensor:
        return sparse_of(x).mapped(dense)

    apply.__name__ = apply.__qualname__ = dense.__name__
    apply.__doc__ = f"Return `{dense.__name__}` of each stored element."
    amp = dense.amp.precision if isinstance(dense, OpDef) else Amp.DEFAULT
    return public_with(amp)(apply)


abs = _on_values(complex.abs)
asin = _on_values(trigonometry.asin)
asinh = _on_values(trigonometry.asinh)
atan = _on_values(trigonometry.atan)
atanh = _on_values(trigonometry.atanh)
deg2rad = _on_values(arithmetic.deg2rad)
expm1 = _on_values(exponential.expm1)
isnan = _on_values(comparison.isnan)
log1p = _on_values(exponential.log1p)
neg = _on_values(arithmetic.neg)
rad2deg = _on_values(arithmetic.rad2deg)
sin = _on_values(trigonometry.sin)
sinh = _on_values(trigonometry.sinh)
sqrt = _on_values(exponential.sqrt)
square = _on_values(arithmetic.square)
tan = _on_values(trigonometry.tan)
tanh = _on_values(trigonometry.tanh)


@public_with(amp=Amp.FLOAT32)
def pow(x: Tensor, factor: float) -> SparseTensor:
    """Return each stored element raised to `factor`."""
    return sparse_of(x).mapped(lambda values: values**factor)


@public_with(amp=Amp.MIXED)
def cast(x: Tensor, index_dtype: Any = None, value_dtype: Any = None) -> SparseTensor:
    """Return `x` with other dtypes for its indices and its values."""
    x = sparse_of(x)
    wanted = dtypes.as_dtype(index_dtype or x._indices.dtype)
    if wanted.kind != "i" or max_length(x.meta.shape) > 2 ** (8 * wanted.itemsize - 1):
        raise DTypeError(f"{wanted.label} cannot index the shape {list(x.meta.shape)}")
    result = x.mapped(lambda values: basic.cast(values, value_dtype or x.dtype))
    result._indices = as_type(x._indices, wanted)
    return result


@public
def coalesce(x: Tensor) -> SparseTensor:
    """Return `x` with its entries sorted, and those that share an index added up."""
    return sparse_of(x).coalesce()


def is_same_shape(x: Tensor, y: Tensor) -> bool:
    """Tell whether two tensors, sparse or dense, have the same shape."""
    return meta_of(x).shape == meta_of(y, "y").shape


@public
def mask_as(x: Tensor, mask: Tensor) -> SparseTensor:
    """Return the elements of `x` at the indices of `mask`, in its form."""
    mask = sparse_of(mask, "mask")
    return mask.with_values(read_at(x, mask))


def _merged(x: Tensor, y: Tensor, function: Callable[[Tensor, Tensor], Tensor]) -> SparseTensor:
    """Return `function` of two tensors' elements wherever either has an entry."""
    x, y = sparse_of(x), sparse_of(y, "y")
    check_same_shape(x, y)
    if x.dense_dim() != y.dense_dim():
        x, y = x.by_element(), y.by_element()
    both = [concat(pair) for pair in zip(x.coordinates(), y.coordinates(), strict=True)]
    own, other = x.values(), y.values()
    left = x.rebuilt(both, concat([own, full(other.meta.shape, 0, x.dtype)]), x.meta.shape)
    left = left.coalesce()
    return left.with_values(function(left.values(), read_at(y, left)))


@public
def add(x: Tensor, y: Tensor) -> Tensor:
    """Return the sum of two sparse tensors of one shape. With a dense `y` it is dense.

    A dense vector is a bias, which is added to the values along their last axis.
    """
    if isinstance(y, SparseTensor):
        return _merged(x, y, arithmetic.add)
    if meta_of(y, "y").rank == sparse_of(x).dense_dim() == 1:
        return sparse_of(x).mapped(lambda values: values + y)
    check_same_shape(x, y)
    return sparse_of(x).to_dense() + y


@public
def subtract(x: Tensor, y: Tensor) -> SparseTensor:
    """Return the difference of two sparse tensors of one shape."""
    return _merged(x, y, arithmetic.subtract)


@public
def multiply(x: Tensor, y: Any) -> SparseTensor:
    """Return a sparse tensor times a number, or times another of its shape."""
    if isinstance(y, Tensor):
        return _merged(x, y, arithmetic.multiply)
    return sparse_of(x).with_values(x.values() * y)


@public
def divide(x: Tensor, y: Any) -> SparseTensor:
    """Return a sparse tensor over a number, or over another of its shape.

    The quotient of two tensors stores every element, since it is NaN where neither has an entry.
    """
    x = sparse_of(x)
    if not isinstance(y, Tensor):
        return x.with_values(x.values() / y)
    check_same_shape(x, y)
    everywhere = from_dense(full(x.meta.shape, True, dtypes.bool_), x.sparse_dim())
    quotient = read_at(x.to_dense() / sparse_of(y, "y").to_dense(), everywhere)
    return x.rebuilt(everywhere.coordinates(), quotient, x.meta.shape)


@public_with(amp=Amp.FLOAT32)
def sum(x: Tensor, axis: Any = None, dtype: Any = None, keepdim: bool = False) -> SparseTensor:
    """Return the sum over `axis`. At least one sparse axis stays, or two in the CSR form."""
    x = sparse_of(x)
    axes, count = as_axes(axis, x.ndim), x.sparse_dim()
    inner = [each - count + 1 for each in axes if each >= count]
    values = x.values() if inner else shapes.unsqueeze(x.values(), -1)
    values = reduction.sum(values, inner or -1, dtype, keepdim and bool(inner))
    zero = filled_like(x.coordinates()[0], 0)
    kept = [
        (zero, 1) if each in axes else (coordinate, x.meta.shape[each])
        for each, coordinate in enumerate(x.coordinates())
        if keepdim or each not in axes
    ]
    kept += [(zero, 1)] * ((2 if x.is_sparse_csr() else 1) - len(kept))
    coordinates, lengths = zip(*kept, strict=True)
    return x.rebuilt(coordinates, values, (*lengths, *values.meta.shape[1:])).coalesce()


@public
def transpose(x: Tensor, perm: Any) -> SparseTensor:
    """Return `x` with its axes in the order of `perm`."""
    x = sparse_of(x).by_element()
    order = [normalize_axis(axis, x.ndim) for axis in as_ints(perm)]
    if sorted(order) != list(range(x.ndim)):
        raise ValueError(f"perm must name each of {x.ndim} axes once, not {perm}")
    coordinates = x.coordinates()
    return x.rebuilt([coordinates[n] for n in order], x.values(), [x.meta.shape[n] for n in order])


@public
def reshape(x: Tensor, shape: Any) -> SparseTensor:
    """Return `x` in another shape, in which 0 keeps a length and -1 is what remains."""
    x = sparse_of(x).by_element()
    old, total = x.meta.shape, x.meta.numel
    new = [old[n] if size == 0 and n < x.ndim else size for n, size in enumerate(as_sizes(shape))]
    if new.count(-1) == 1 and 0 not in new:
        new[new.index(-1)] = total // sizes.product(size for size in new if size != -1)
    is_sound = new and all(sizes.may_be_at_most(0, size) for size in new)
    if not (is_sound and sizes.may_equal(total, sizes.product(new))):
        raise ValueError(f"cannot reshape {list(old)} to {shape}")
    if not sizes.may_be_at_most(total, 2**63 - 1):
        raise ValueError(f"cannot reshape {list(old)}: int64 cannot number its elements")
    place, coordinates = flat_places(x.coordinates(), old), []
    for length in reversed(new):
        coordinates.append(place % length)
        place = place // length
    return x.rebuilt(coordinates[::-1], x.values(), new)


@public
def slice(x: Tensor, axes: Any, starts: Any, ends: Any) -> SparseTensor:
    """Return the part of `x` from `starts` up to `ends` along `axes`."""
    x = sparse_of(x)
    coordinates, values, shape = x.coordinates(), x.values(), list(x.meta.shape)
    is_inside = full((x.nnz(),), True, dtypes.bool_)
    for axis, start, end in zip(as_ints(axes), as_sizes(starts), as_sizes(ends), strict=True):
        axis = normalize_axis(axis, x.ndim)
        first, shape[axis] = resolve_slice(shape[axis], start, end, 1)
        if axis < len(coordinates):
            coordinates[axis] = moved = coordinates[axis] - first
            is_inside = is_inside & (moved >= 0) & (moved < shape[axis])
        else:
            values = slice_axis(values, axis - len(coordinates) + 1, start, end)
    (kept,) = nonzero(is_inside, True)
    coordinates = [gather_slices(each, kept) for each in coordinates]
    return x.rebuilt(coordinates, gather_slices(values, kept), shape)
