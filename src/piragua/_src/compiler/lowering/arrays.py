"""Tensor arrays in a plan: one that is only appended to is a tensor with a row for each element.

No array reaches lowering. A segment is traced again for each plan, and `RowsRun` then puts ops on
tensors in the place of these. The segment keeps the originals, for any other use of an array.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from piragua._src.compiler.forms import regrouped
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.control.regions import while_
from piragua._src.core import sizes
from piragua._src.core.dtypes import int32, int64
from piragua._src.core.meta import Layout, normalize_axis
from piragua._src.core.sizes import Shape, Size
from piragua._src.dispatch import Tensor
from piragua._src.ir.program import UNWRITTEN, Operation, Value
from piragua._src.ops import arrays
from piragua._src.ops.basic import full, transpose
from piragua._src.ops.checks import assuming
from piragua._src.ops.slicing import concat, from_front, slice_axis
from piragua._src.runtime.interpreter import Run


def _provided(x: Tensor, *slacks: Size) -> Tensor:
    """Return `x`, in a plan that stops if any of some sizes is negative."""
    for slack in slacks:
        if not sizes.is_non_negative(slack):
            x = assuming(x, slack, "an array is used otherwise than a plan can")
    return x


def _length(rows: Tensor) -> list[Tensor]:
    return [full((), rows.meta.shape[0], int64)]


def _write(rows: Tensor, x: Tensor, i: Size) -> list[Tensor]:
    count = rows.meta.shape[0]
    row = regrouped(_provided(x, i - count, count - i), (1, *x.meta.shape))
    return [row if count == 0 else concat([rows, row])]


def _read(rows: Tensor, i: Size, shape: None) -> list[Tensor]:
    count, *element = rows.meta.shape
    position = from_front(i, count)
    row = slice_axis(_provided(rows, position, count - 1 - position), 0, position, position + 1)
    return [regrouped(row, tuple(element))]


def _join(rows: Tensor, axis: int, use_stack: bool) -> list[Tensor]:
    count, *element = rows.meta.shape
    length = element[axis] if -len(element) <= axis < len(element) else 1
    axis = normalize_axis(axis, len(element) + use_stack)
    order = [*range(1, axis + 1), 0, *range(axis + 1, rows.ndim)]
    joined = transpose(_provided(rows, count - 1), order)
    if not use_stack:
        joined = regrouped(joined, (*element[:axis], count * length, *element[axis + 1 :]))
    return [joined, full((count,), length, int32)]


_ON_ROWS: dict[Hashable, Callable[..., list[Tensor]]] = {
    arrays.array_length: _length,
    arrays.array_write: _write,
    arrays.array_read: _read,
    arrays.array_to_tensor: _join,
}


def _is_plain_use(op: Operation) -> bool:
    """Gradients read gaps as zeros, and keep arrays of arrays."""
    if op.definition is arrays.array_write:
        return op.operands[1].meta.layout is Layout.DENSE
    return op.definition is not arrays.array_read or op.attrs["shape"] is None


CPU.on_arrays(arrays.create_array, *_ON_ROWS, when=_is_plain_use)


class RowsRun(Run):
    """Traces operations with a tensor in the place of each array."""

    def operation(self, op: Operation, operands: tuple[Any, ...]) -> Sequence[Tensor]:
        """Return the results of one operation."""
        if op.definition is arrays.create_array:
            return [full((0, *self._element_shape(op.result)), 0, _written(op.result).meta.dtype)]
        if op.definition not in _ON_ROWS:
            return super().operation(op, operands)
        attrs = sizes.Evaluator(self.size)(tuple(op.attrs.values()))
        return _ON_ROWS[op.definition](*operands, *attrs)

    def _element_shape(self, array: Value) -> Shape:
        """Return the shape of what a new array will hold, from the tensors that there are."""
        pairs = (zip(x.meta.shape, y.meta.shape, strict=False) for x, y in self._dense())
        lengths = dict(pair for each in pairs for pair in each)

        def size(symbol: sizes.Symbol) -> Size:
            if (found := lengths.get(sizes.of_symbol(symbol))) is not None:
                return found
            if symbol.origin not in self.tensors:
                raise NotImplementedError("an array is older than the shape of its elements")
            return self.size(symbol)

        evaluate = sizes.Evaluator(size)
        return tuple(
            lengths[n] if n in lengths else evaluate(n) for n in _written(array).meta.shape
        )

    def _dense(self) -> list[tuple[Value, Tensor]]:
        return [pair for pair in self.tensors.items() if pair[0].meta.layout is Layout.DENSE]


def _written(array: Value) -> Value:
    """Return the first later version of an array that tells what its elements are."""
    pending = [array]
    while pending:
        if (version := pending.pop()).meta.shape != UNWRITTEN:
            return version
        for user in version.users:
            if user.definition is while_:
                pending.append(user.results[user.operands[1].index(version)])
            elif user.definition is arrays.array_write:
                pending.append(user.result)
    raise NotImplementedError("nothing is written to an array")
