"""The sparse tensor, and the ways to make one."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import int64
from piragua._src.core.errors import ArgumentError, DTypeError
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.ops.basic import as_type, assign, check_lengths, detach, full, meta_of, reshape
from piragua._src.ops.checks import within
from piragua._src.ops.creation import to_tensor
from piragua._src.ops.gather import gather_slices, scatter_at, select, summed_at
from piragua._src.ops.joining import stack, unstack
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.reduction import amax, reduce_any, reduce_sum
from piragua._src.ops.repeating import repeated_indices
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import nonzero
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.sorting import equal_slices
from piragua._src.ops.statistics import diff

__all__ = ["sparse_coo_tensor", "sparse_csr_tensor"]


class SparseTensor(Tensor):
    """A tensor that stores only some entries: `[axis, entry]` indices, and a value for each.

    Entries with the same index add up. The CSR form is held in the same way, with its entries in
    the order of their rows. Gradients are those of the values.
    """

    _holds_tensors = True  # so that `to_static` can take and return one

    def __init__(
        self,
        indices: Tensor,
        values: Tensor,
        shape: Sequence[Size],
        is_csr: bool = False,
        is_coalesced: bool = False,
    ) -> None:
        self._indices, self._values = indices, values
        self._is_csr, self._is_coalesced = is_csr, is_coalesced
        self.meta = Meta(tuple(shape), values.dtype)

    @property
    def _array(self) -> NoReturn:  # type: ignore[override]
        raise ArgumentError("a sparse tensor needs a function of paddle.sparse, or to_dense()")

    def _device(self) -> int | None:
        return devices.device_of(self._values)

    def _with_parts(self, change: Callable[[Tensor], Tensor]) -> SparseTensor:
        parts = change(self._indices), change(self._values)
        return SparseTensor(*parts, self.meta.shape, self._is_csr, self._is_coalesced)

    def with_values(self, values: Tensor) -> SparseTensor:
        """Return the tensor that has other values at these indices."""
        shape = (*self.meta.shape[: self.sparse_dim()], *values.meta.shape[1:])
        return SparseTensor(self._indices, values, shape, self._is_csr, self._is_coalesced)

    def coordinates(self) -> list[Tensor]:
        """Return, for each sparse axis, the entries' positions as int64."""
        return unstack(as_type(self._indices, int64))

    def rebuilt(
        self, coordinates: Sequence[Tensor], values: Tensor, shape: Sequence[Size]
    ) -> SparseTensor:
        """Return a tensor of these entries, in this one's form if that can hold it."""
        fits = dtypes.int64 if max_length(shape) >= 2**31 else self._indices.dtype
        indices = as_type(stack(coordinates), dtypes.join(fits, dtypes.int32))
        made = SparseTensor(indices, values, shape, self._is_csr and len(shape) in (2, 3))
        return made.coalesce() if made._is_csr else made

    def _require(self, is_csr: bool, what: str) -> None:
        if self._is_csr != is_csr:
            raise ArgumentError(f"{what} needs a tensor in {'CSR' if is_csr else 'COO'} form")

    def values(self) -> Tensor:
        return self._values

    def indices(self) -> Tensor:
        self._require(False, "indices")
        return self._indices

    def cols(self) -> Tensor:
        self._require(True, "cols")
        return unstack(self._indices)[-1]

    def crows(self) -> Tensor:
        self._require(True, "crows")
        *batch, rows, _ = self.meta.shape
        *matrix, row, _ = self.coordinates()
        counts = summed_at((*batch, rows + 1), [*matrix, row + 1], full((), 1, int64))
        return as_type(reshape(running_sum(counts, len(batch)), (-1,)), self._indices.dtype)

    def nnz(self) -> Any:
        return self._values.meta.shape[0]

    def sparse_dim(self) -> int:
        return self.ndim - self.dense_dim()

    def dense_dim(self) -> int:
        return self._values.ndim - 1

    def is_dense(self) -> bool:
        return False

    def is_sparse(self) -> bool:
        return True

    def is_sparse_coo(self) -> bool:
        return not self._is_csr

    def is_sparse_csr(self) -> bool:
        return self._is_csr

    def is_coalesced(self) -> bool:
        self._require(False, "is_coalesced")
        return self._is_coalesced

    def coalesce(self, name: str | None = None) -> SparseTensor:
        if self._is_coalesced:
            return self
        first, group, _ = equal_slices(self._indices, 1, False)
        values = added_at([group], self._values, first.meta.shape)
        indices = gather_slices(self._indices, first, 1)
        return SparseTensor(indices, values, self.meta.shape, self._is_csr, True)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> SparseTensor:
        """Return `function` of each stored element. The entries keep their number and order."""
        if self._is_coalesced:
            return self.with_values(function(self._values))
        first, group, _ = equal_slices(self._indices, 1, False)
        results = function(added_at([group], self._values, first.meta.shape))
        zeros = full(self._values.meta.shape, 0, results.dtype)
        return self.with_values(scatter_at(zeros, [first], results))

    def to_dense(self) -> Tensor:
        return added_at(self.coordinates(), self._values, self.meta.shape[: self.sparse_dim()])

    def to_sparse_coo(self, sparse_dim: int | None = None) -> SparseTensor:
        if sparse_dim not in (None, self.sparse_dim()):
            raise NotImplementedError(
                "to_sparse_coo: for another sparse_dim, call to_dense() first"
            )
        if not self._is_csr:
            return self
        return SparseTensor(self._indices, self._values, self.meta.shape, False, self._is_coalesced)

    def to_sparse_csr(self) -> SparseTensor:
        if self._is_csr:
            return self
        _check_csr_shape(self.meta.shape)
        whole = self.by_element().coalesce()
        return SparseTensor(whole._indices, whole._values, self.meta.shape, True, True)

    def by_element(self) -> SparseTensor:
        """Return the tensor with every axis sparse."""
        if not self.dense_dim():
            return self
        shape = self._values.meta.shape
        entry, *inner = nonzero(full(shape, True, dtypes.bool_), True)
        outer = [gather_slices(each, entry) for each in self.coordinates()]
        return self.rebuilt([*outer, *inner], reshape(self._values, (-1,)), self.meta.shape)

    @property
    def stop_gradient(self) -> bool:
        return self._values.stop_gradient

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._values.stop_gradient = stop

    @property
    def _grad(self) -> Tensor | None:
        grad = self._values._grad
        return None if grad is None else self.with_values(grad)

    @_grad.setter
    def _grad(self, grad: Tensor | None) -> None:
        self._values._grad = None if grad is None else read_at(grad, self)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        self._values.clear_grad(set_to_zero)

    clear_gradient = clear_grad

    def backward(self, grad_tensor: Any = None, retain_graph: bool = False) -> None:
        seed = None if grad_tensor is None else read_at(grad_tensor, self)
        self._values.backward(seed, retain_graph)

    def detach(self) -> SparseTensor:  # type: ignore[override]
        return self.with_values(detach(self._values))

    def clone(self) -> SparseTensor:  # type: ignore[override]
        return self.with_values(assign(self._values))

    def numpy(self, set_to_1d: bool = False) -> Array:
        return self.to_dense().numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        form = self.meta.shape, self._is_csr, self._is_coalesced
        return SparseTensor, (self._indices, self._values, *form)

    def __copy__(self) -> SparseTensor:
        twin = object.__new__(SparseTensor)
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> SparseTensor:
        return self.with_values(copy.deepcopy(self._values, memo))

    def __repr__(self) -> str:
        lines = [
            f"Tensor(shape={list(self.meta.shape)}, dtype={self.dtype}, "
            f"place={self._values.place}, stop_gradient={self.stop_gradient}"
        ]
        for part in ("crows", "cols", "values") if self._is_csr else ("indices", "values"):
            elements = textwrap.dedent(repr(getattr(self, part)()).split("\n", 1)[-1][:-1])
            label = f"{'':7}{part}="
            lines.append(label + textwrap.indent(elements, " " * len(label)).lstrip())
        return ", \n".join(lines) + ")"


def max_length(shape: Sequence[Size]) -> int:
    """Return the greatest of the known lengths."""
    return max((length for length in shape if isinstance(length, int)), default=0)


def sparse_of(x: Any, what: str = "x") -> SparseTensor:
    """Return `x`, and refuse it under the name `what` unless it is sparse."""
    if not isinstance(x, SparseTensor):
        found = "a dense one" if isinstance(x, Tensor) else type(x).__name__
        raise ArgumentError(f"{what} must be a sparse tensor, not {found}")
    return x


def added_at(coordinates: Sequence[Tensor], values: Tensor, lengths: Sequence[Size]) -> Tensor:
    """Return the dense tensor of some entries, whose coordinates run through `lengths`."""
    return summed_at((*lengths, *values.meta.shape[1:]), coordinates, values)


def flat_places(coordinates: Sequence[Tensor], lengths: Sequence[Size]) -> Tensor:
    """Return the place of each entry in row-major order."""
    place = coordinates[0]
    for coordinate, length in zip(coordinates[1:], lengths[1:], strict=True):
        place = place * length + coordinate
    return place


def check_same_shape(x: Tensor, y: Tensor) -> None:
    """Refuse two tensors of different shapes."""
    if not may_match(meta_of(x).shape, meta_of(y, "y").shape):
        raise ValueError(f"the shapes {list(x.meta.shape)} and {list(y.meta.shape)} must be equal")


def read_at(x: Tensor, mask: SparseTensor) -> Tensor:
    """Return the values of a dense or a sparse tensor at the indices of `mask`."""
    check_same_shape(x, mask)
    if not isinstance(x, SparseTensor):
        return select(x, mask.coordinates(), 0)
    if x.sparse_dim() != mask.sparse_dim():
        raise ValueError("the tensors must have the same number of sparse axes")
    both = concat([as_type(each._indices, int64) for each in (x, mask)], 1)
    first, group, _ = equal_slices(both, 1, False)
    values = added_at([slice_axis(group, 0, 0, x.nnz())], x._values, first.meta.shape)
    return gather_slices(values, slice_axis(group, 0, x.nnz(), group.meta.shape[0]))


def from_dense(x: Tensor, sparse_dim: int | None) -> SparseTensor:
    """Return `x` with entries for those parts, along its first axes, that are not all zero."""
    count = x.ndim if sparse_dim is None else sparse_dim
    if not 1 <= count <= x.ndim:
        raise ValueError(f"sparse_dim must be from 1 to {x.ndim}, not {count}")
    is_stored = as_type(x, dtypes.bool_)
    if count < x.ndim:
        is_stored = reduce_any(is_stored, range(count, x.ndim), False)
    at = nonzero(is_stored, True)
    return SparseTensor(stack(at), select(x, at, 0), x.meta.shape, False, True)


def _check_csr_shape(shape: Sequence[Size]) -> None:
    if len(shape) not in (2, 3):
        raise ValueError(f"the CSR form needs 2 or 3 axes, not the shape {list(shape)}")


def _as_indices(given: Any, rank: int, what: str) -> Tensor:
    indices = given if isinstance(given, Tensor) else to_tensor(given)
    if indices.ndim != rank:
        raise ValueError(f"{what} must have {rank} axes, not the shape {list(indices.meta.shape)}")
    if indices.dtype.kind != "i" and indices.meta.numel != 0:
        raise DTypeError(f"{what} must hold integers, not {indices.dtype.label}")
    return indices if indices.dtype is dtypes.int32 else as_type(indices, int64)


def _lengths_for(indices: Tensor) -> tuple[Size, ...]:
    return as_sizes(amax(pad_axis(indices + 1, indices.ndim - 1, 1, 0), -1))


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    shape: Any = None,
    dtype: Any = None,
    place: Any = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """Return the tensor with `values[n]` at `indices[:, n]`, by default just large enough."""
    values = values if isinstance(values, Tensor) else to_tensor(values, dtype)
    values = values if place is None else devices.moved(values, devices.chosen(place))
    indices = devices.moved(_as_indices(indices, 2, "indices"), devices.device_of(values))
    values = as_type(values, dtypes.as_dtype(dtype or values.dtype))
    (axes, count), parts = indices.meta.shape, values.meta.shape[1:]
    if not may_match(values.meta.shape[:1], (count,)):
        raise ValueError(f"got {count} indices for values of the shape {list(values.meta.shape)}")
    shape = (*_lengths_for(indices), *parts) if shape is None else as_sizes(shape)
    check_lengths(tuple(sizes.minimum(length, 1) for length in shape))
    if axes == 0 or len(shape) != axes + len(parts) or not may_match(shape[axes:], parts):
        found = f"{axes} sparse axes and parts of the shape {list(parts)}"
        raise ValueError(f"the shape {list(shape)} does not have {found}")
    pairs = zip(unstack(indices), shape, strict=False)
    indices = stack([within(each, 0, length - 1, "indices") for each, length in pairs])
    if stop_gradient:
        values = detach(values)
    values.stop_gradient = stop_gradient
    return SparseTensor(indices, values, shape)


def sparse_csr_tensor(
    crows: Any,
    cols: Any,
    values: Any,
    shape: Any = None,
    dtype: Any = None,
    place: Any = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """Return the matrix whose row `r` has the entries from `crows[r]` up to `crows[r + 1]`.

    For a batch of matrices the three lists are joined, and `crows` starts at 0 for each.
    """
    crows, cols = _as_indices(crows, 1, "crows"), _as_indices(cols, 1, "cols")
    (bounds,) = crows.meta.shape
    if shape is None:
        count = 1 + nonzero(diff(crows) < 0).meta.shape[0]
        shape = (*[count] * (count != 1), bounds // count - 1, *_lengths_for(cols))
    _check_csr_shape(shape := as_sizes(shape))
    matrices, rows = sizes.product(shape[:-2]), shape[-2]
    if not sizes.may_equal(bounds, matrices * (rows + 1)):
        raise ValueError(f"crows needs {matrices * (rows + 1)} entries, not {bounds}")
    table = reshape(crows, (matrices, rows + 1))
    within(slice_axis(table, 1, 0, 1), 0, 0, "the first entries of crows")
    counts = within(diff(table), 0, cols.meta.numel, "the steps of crows")
    total = reduce_sum(counts, None, False)
    within(total, cols.meta.numel, cols.meta.numel, "the number of entries in crows")
    row = as_type(repeated_indices(reshape(counts, (-1,)), matrices * rows), cols.dtype)
    indices = stack([row, cols] if len(shape) == 2 else [row // rows, row % rows, cols])
    made = sparse_coo_tensor(indices, values, shape, dtype, place, stop_gradient)
    made._is_csr = True
    return made
