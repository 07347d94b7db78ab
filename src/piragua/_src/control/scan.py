"""Loops that collect what each iteration puts out, as recurrent layers and decoders need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.control.flow import leaves_like, while_loop
from piragua._src.control.regions import loop
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.trees import leaves, tree_map, with_leaves
from piragua._src.dispatch import Array, Tensor, op
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer, unlink
from piragua._src.ops import arrays
from piragua._src.ops.basic import as_type, full, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import check_index_dtype, gather_slices
from piragua._src.ops.rearranging import flip


@op()
def rows_of(x: Meta) -> Meta:
    """Return a tensor array of the slices of `x` along its first axis."""
    return Meta(x.shape[1:], x.dtype, Layout.ARRAY)


@rows_of.reference
def _(x: Array) -> arrays.Elements:
    own = x.copy()
    return arrays.Elements({index: own[index, ...] for index in range(len(x))}, len(x))


@rows_of.vjp("x")
def _(grad: Tensor, x_meta: Meta) -> Tensor:
    without_gaps = arrays.array_add(grad, rows_of(arrays.zeros_for(x_meta)))
    return reshape(arrays.array_to_tensor(without_gaps, 0, True)[0], x_meta.shape)


@rows_of.decomposition
def _(x: Tensor) -> Tensor:
    count, start = x.meta.shape[0], full((), 0, dtypes.int64)

    def iteration(index: Tensor, rows: Tensor) -> list[Tensor]:
        longer = arrays.array_write(rows, gather_slices(x, index), index)
        return [index + 1 < count, index + 1, longer]

    return loop(start < count, [start, arrays.create_array(x.dtype)], iteration)[1]


def unfold(step: Callable[[Tensor, Any], tuple[Any, Any, Any]], carried: Any) -> tuple[Any, Any]:
    """Return the outputs of one or more iterations, stacked, and what the last one carries.

    `step(index, carried)` gives whether to go on, its outputs, and what to carry. The last two are
    tensors in any lists, tuples and dicts.
    """

    def iteration(_: Any, index: Tensor, carried: Any, logs: Any) -> list[Any]:
        again, outputs, carried = step(index, carried)
        logs = tree_map(lambda x: arrays.create_array(x.dtype), outputs) if logs is None else logs
        logs = zip_map(lambda log, x: arrays.array_write(log, x, index), logs, outputs)
        return [again, index + 1, carried, logs]

    start, logs = [full((), True, dtypes.bool_), full((), 0, dtypes.int64), carried], None
    if state.tracer is not None:
        tracer = current_tracer()
        # A Program needs the arrays first, so try an iteration and take it back.
        roll_back = tracer.checkpoint()
        with tracer.nested() as block:
            kinds = iteration(start[0], start[1], carried, None)[-1]
        unlink(block.ops)
        roll_back()
        logs = tree_map(lambda kind: arrays.create_array(kind.dtype), kinds)
    *_, carried, logs = while_loop(lambda again, *_: again, iteration, [*start, logs])
    return tree_map(lambda log: arrays.array_to_tensor(log, 0, True)[0], logs), carried


def scan(
    cell: Callable[[Any, Any], tuple[Any, Any]],
    inputs: Any,
    states: Any,
    lengths: Tensor | None = None,
    is_reverse: bool = False,
    zeroes_padding: bool = True,
) -> tuple[Any, Any]:
    """Return the outputs of `cell(step of inputs, states)` over time, and its last states.

    Inputs and outputs start with the axes step and batch. Past `lengths`, the states stay as they
    are and, with `zeroes_padding`, the outputs are zero.
    """
    count, batch = checked_steps(leaves(inputs)[0])
    lengths = None if lengths is None else checked_lengths(lengths, batch)
    readers = tree_map(_reader, inputs)

    def step(index: Tensor, old: Any) -> tuple[Tensor, Any, Any]:
        time = count - 1 - index if is_reverse else index
        outputs, new = cell(tree_map(lambda read: read(time), readers), old)
        if lengths is not None:
            is_inside = time < lengths
            new = zip_map(lambda kept, x: where_rows(is_inside, x, kept), old, new)
            if zeroes_padding:
                outputs = tree_map(lambda x: where_rows(is_inside, x, 0), outputs)
        return index + 1 < count, outputs, new

    def in_order(x: Tensor) -> Tensor:
        rows = [sizes.better_known(batch, length) for length in x.meta.shape[1:2]]
        x = reshape(x, (count, *rows, *x.meta.shape[2:]))
        return flip(x, 0) if is_reverse else x

    outputs, finals = unfold(step, states)
    return tree_map(in_order, outputs), finals


def checked_steps(x: Tensor) -> sizes.Shape:
    """Return the number of steps and the size of the batch."""
    shape = meta_of(x, "inputs").shape
    if len(shape) < 2 or shape[0] == 0:
        raise ValueError(f"a recurrence needs at least one step of a batch, not {list(shape)}")
    return shape[:2]


def checked_lengths(lengths: Tensor, batch: sizes.Size) -> Tensor:
    """Return the sequences' lengths as a vector of int64."""
    check_index_dtype(meta_of(lengths, "sequence_length").dtype, "sequence_length")
    if not sizes.may_equal(lengths.meta.numel, batch):
        found = list(lengths.meta.shape)
        raise ValueError(f"sequence_length must have the shape [{batch}], not {found}")
    return as_type(reshape(lengths, (batch,)), dtypes.int64)


def _reader(x: Tensor) -> Callable[[Tensor], Tensor]:
    if x.stop_gradient or not state.grad_enabled:
        return lambda time: gather_slices(x, time)
    # The gradient of a gather is as large as `x`, which would take quadratic time over all steps.
    rows = rows_of(x)
    return lambda time: arrays.array_read(rows, time)


def where_rows(condition: Tensor, x: Tensor, y: Any) -> Tensor:
    """Return `where`, for a condition on the leading axes of `x`."""
    shape = (*condition.meta.shape, *[1] * (x.ndim - condition.ndim))
    return where(reshape(condition, shape), x, y)


def zip_map(function: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    """Return `first` with `function` applied to each leaf and to its counterpart in `second`."""
    others = leaves_like(first, second, "the results of two steps")
    return with_leaves(first, map(function, leaves(first), others))
