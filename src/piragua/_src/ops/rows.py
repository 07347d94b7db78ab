"""The gradient of a table of which few rows were read, at the cost of those rows alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, Tensor, devices
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tape import Node, edge_of
from piragua._src.ops.basic import as_type, full, reshape
from piragua._src.ops.gather import scatter_at
from piragua._src.ops.slicing import concat
from piragua._src.ops.sorting import unique


def _added_up(shape: Any, ids: Tensor, values: Tensor) -> Tensor:
    return scatter_at(devices.beside(values, full, shape, 0, values.dtype), [ids], values, 0, "add")


class RowGradient(Tensor):
    """A matrix that is zero but for `_values` in the distinct rows `_ids`.

    Any op can take it: the first to read its data makes it dense for good.
    """

    def __init__(self, meta: Meta, ids: Tensor, values: Tensor) -> None:
        self.meta, self._ids, self._values = meta.with_dtype(values.dtype), ids, values

    @classmethod
    def summed(cls, meta: Meta, ids: Tensor, values: Tensor) -> RowGradient:
        """Return the gradient that has the sum of the values of each id."""
        distinct, places = unique(ids, return_inverse=True)
        shape = *distinct.meta.shape, meta.shape[1]
        return cls(meta, distinct, _added_up(shape, reshape(places, ids.meta.shape), values))

    @classmethod
    def empty(cls, meta: Meta) -> RowGradient:
        """Return zeros."""
        return cls(meta, full((0,), 0, dtypes.int64), full((0, meta.shape[1]), 0, meta.dtype))

    @functools.cached_property
    def _array(self) -> Array:  # type: ignore[override]
        with using(tracer=None, amp=None):
            return _added_up(self.meta.shape, self._ids, self._values)._array

    def _device(self) -> int | None:
        return self._values._device() if is_compact(self) else super()._device()

    def _with_parts(self, change: Callable[[Tensor], Tensor]) -> Tensor:
        if is_compact(self):
            return RowGradient(self.meta, change(self._ids), change(self._values))
        return change(self._alias())

    def __add__(self, other: Any) -> Tensor:
        if not (is_compact(self) and is_compact(other) and self.meta == other.meta):
            return super().__add__(other)
        ids, values = concat([self._ids, other._ids]), concat([self._values, other._values])
        return self.summed(self.meta, ids, values)


def is_compact(grad: Any) -> TypeGuard[RowGradient]:
    """Tell whether `grad` is still held as its rows."""
    return isinstance(grad, RowGradient) and "_array" not in vars(grad)


def stored(grad: Tensor) -> Tensor:
    """Return the elements that `grad` holds."""
    return grad._values if is_compact(grad) else grad


def storing(grad: Tensor, values: Tensor) -> Tensor:
    """Return a gradient of the form of `grad`, with `values` in the place of `stored(grad)`."""
    return RowGradient(grad.meta, grad._ids, values) if is_compact(grad) else values


class _LookUp(Node):
    __slots__ = ("ids", "table")

    def __init__(self, table: Tensor, ids: Tensor, vectors: Tensor) -> None:
        super().__init__([edge_of(table)], [vectors.meta])
        self.table, self.ids = table.meta, ids

    def pull(self, grads: Sequence[Tensor], wanted: Sequence[bool]) -> Sequence[Tensor | None]:
        if state.grad_enabled:  # a higher order needs this step on the tape
            return [_added_up(self.table.shape, self.ids, grads[0])]
        return [RowGradient.summed(self.table, self.ids, grads[0])]


def send_rows_back(table: Tensor, ids: Tensor, vectors: Tensor) -> None:
    """Let `vectors`, the rows `ids` of `table`, give it a RowGradient. A Program has none."""
    if state.tracer is None and not vectors.stop_gradient:
        own_ids = as_type(ids, dtypes.int64) + 0  # the caller may refill its tensor
        _LookUp(table, own_ids, vectors).attach([vectors])
