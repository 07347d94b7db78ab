"""Matrices of first and second derivatives, computed a row at a time as they are read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.autograd.engine import gradients
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_int
from piragua._src.dispatch.operators import OPERATORS
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import filled_like, full, meta_of, reshape
from piragua._src.ops.slicing import concat, slice_axis


def _derivative(y: Tensor, x: Tensor) -> Tensor:
    (found,) = gradients([y], [x], create_graph=True)
    return filled_like(x, 0) if found is None else found


class Jacobian:
    """The derivatives of `ys` by `xs`. Index it, or use it as the tensor that `[...]` gives."""

    def __init__(self, ys: Tensor, xs: Tensor, is_batched: bool) -> None:
        for name, tensor in (("ys", ys), ("xs", xs)):
            if meta_of(tensor, name).rank - is_batched not in (0, 1):
                ranks = "1 or 2 axes with" if is_batched else "0 or 1 axes without"
                raise ValueError(f"{name} must have {ranks} batch_axis, not {tensor.ndim}")
        self._ys, self._xs, self._axis = ys, xs, int(is_batched)
        self._rows: dict[int, Tensor] = {}

    @property
    def shape(self) -> list[Any]:
        """The batch, the length of `ys` and that of `xs`, where each has one."""
        return [*self._ys.meta.shape, *self._xs.meta.shape[self._axis :]]

    def _stacked(self, rows: Sequence[int]) -> Tensor:
        axis, lengths = self._axis, self._xs.meta.shape
        if not rows:
            return full((*lengths[:axis], 0, *lengths[axis:]), 0, self._xs.dtype)
        with using(grad_enabled=True):
            for row in rows:
                if row not in self._rows:
                    found = _derivative(slice_axis(self._ys, axis, row, row + 1), self._xs)
                    self._rows[row] = reshape(found, (*lengths[:axis], 1, *lengths[axis:]))
            return concat([self._rows[row] for row in rows], axis)

    def __getitem__(self, index: Any) -> Tensor:
        axis, whole = self._axis, slice(None)
        parts = index if isinstance(index, tuple) else (index,)
        matrix: Any
        if self._ys.ndim == axis:
            matrix = _derivative(self._ys, self._xs)
            return matrix if not matrix.ndim and index == whole else matrix[index]
        rows = range(as_int(self._ys.meta.shape[axis]))
        if len(parts) > axis and all(type(part) in (int, slice) for part in parts):
            chosen: Any = rows[parts[axis]]
            rows, kept = (range(chosen, chosen + 1), 0) if type(chosen) is int else (chosen, whole)
            parts = (*parts[:axis], kept, *parts[axis + 1 :])
        matrix = self._stacked(rows)
        return matrix[parts]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[...], name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.numpy().astype(dtype) if dtype else self.numpy()

    __hash__ = object.__hash__


def _on_values(operator: Callable[..., Any], *operands: Any) -> Any:
    return operator(*(x[...] if isinstance(x, Jacobian) else x for x in operands))


for _name, _operator in OPERATORS.items():
    setattr(Jacobian, _name, functools.partialmethod(functools.partial(_on_values, _operator)))


def _for_each(function: Callable[[Tensor], Any], tensors: Any) -> Any:
    return (
        tuple(map(function, tensors)) if isinstance(tensors, (list, tuple)) else function(tensors)
    )


def _is_batched(batch_axis: int | None) -> bool:
    if batch_axis not in (None, 0):
        raise ValueError(f"batch_axis must be None or 0, not {batch_axis!r}")
    return batch_axis == 0


def jacobian(
    ys: Tensor | Sequence[Tensor], xs: Tensor | Sequence[Tensor], batch_axis: int | None = None
) -> Any:
    """Return the derivatives of `ys` by `xs`. Sequences give tuples, indexed by `ys` first.

    With `batch_axis=0`, each row of `ys` must depend on the same row of `xs` alone.
    """
    is_batched = _is_batched(batch_axis)
    return _for_each(lambda y: _for_each(lambda x: Jacobian(y, x, is_batched), xs), ys)


def hessian(ys: Tensor, xs: Tensor | Sequence[Tensor], batch_axis: int | None = None) -> Any:
    """Return the second derivatives by `xs` of one number, or of one for each row of a batch."""
    per_sample = meta_of(ys, "hessian: ys").shape[_is_batched(batch_axis) :]
    if any(length != 1 for length in per_sample):
        raise ValueError(f"hessian: ys must be one number for each sample, not {list(per_sample)}")
    return jacobian(_for_each(lambda x: _derivative(ys, x), xs), xs, batch_axis)
