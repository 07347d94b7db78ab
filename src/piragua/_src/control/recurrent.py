"""Stacks of recurrent cells over a padded batch: `nn.LSTM` and its kin, and Paddle's `rnn` op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.control.recurrence import recurrence
from piragua._src.control.scan import checked_lengths, checked_steps, scan, where_rows
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta, may_match
from piragua._src.dispatch import Tensor, op
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.state import state
from piragua._src.ops.basic import full, meta_of, reshape
from piragua._src.ops.gather import positions
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.nn.cells import GATE_COUNTS, Cell
from piragua._src.ops.nn.dropout import dropout
from piragua._src.ops.rearranging import flip
from piragua._src.ops.slicing import concat, slice_axis


def run_cells(
    x: Tensor,
    cells: Sequence[Cell],
    directions: int,
    states: Sequence[Tensor] | None,
    lengths: Tensor | None,
    dropout_rate: float,
    is_training: bool = False,
) -> tuple[Tensor, list[Tensor]]:
    """Return the top layer's outputs for `x` [step, batch, feature], and the last states.

    `cells` goes layer by layer, with a forward cell before a backward one. Each state is
    [cell, batch, width]. Dropout acts between layers.
    """
    firsts = [unbind(kind) for kind in _checked_states(x, cells, states)]
    finals = []
    for bottom in range(0, len(cells), directions):
        x, outputs = dropout(x, dropout_rate, training=bottom > 0), []
        for place in range(bottom, bottom + directions):
            cell, start = cells[place], [first[place] for first in firsts]
            if is_training and state.grad_enabled and cell.weight_ho is None:
                output, *last = _rnn(x, lengths, place > bottom, *cell[:-1], *start)
            elif cell.weight_ho is None and state.amp is None:  # else each part has its precision
                operands = x, cell[1:3], cell.bias_ih, cell.bias_hh, start, lengths
                output, *last = recurrent_layer(*operands, cell.mode, place > bottom)
            else:
                # With a projection Paddle leaves the padding's outputs in; models were trained so.
                options = lengths, place > bottom, cell.weight_ho is None
                output, last = scan(cell.advance, cell.project(x), start, *options)
            outputs.append(output)
            finals.append([reshape(a, b.meta.shape) for a, b in zip(last, start, strict=True)])
        x = concat(outputs, -1) if directions > 1 else outputs[0]
    return x, [stack(list(kind)) for kind in zip(*finals, strict=True)]


@op(name="piragua.recurrent_layer", accepts=dtypes.FLOATS)
def recurrent_layer(
    x: Meta,
    weights: Sequence[Meta],
    bias_ih: Meta | None,
    bias_hh: Meta | None,
    states: Sequence[Meta],
    lengths: Meta | None,
    mode: str,
    is_reverse: bool,
) -> list[Meta]:
    """Return the outputs of one cell over all steps, and then its last states.

    `weights` are those of the input and of the state. It is one op so that an exporter sees it.
    """
    if x.shape[0] == 0:
        raise ValueError(f"a recurrence needs at least one step of a batch, not {list(x.shape)}")
    return [Meta((*x.shape[:2], weights[1].shape[1]), x.dtype), *states]


@recurrent_layer.decomposition
def _(
    x: Tensor,
    weights: Sequence[Tensor],
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    states: Sequence[Tensor],
    lengths: Tensor | None,
    mode: str,
    is_reverse: bool,
) -> list[Tensor]:
    cell = Cell(mode, weights[0], weights[1], bias_ih, bias_hh)
    output, last = scan(cell.advance, cell.project(x), list(states), lengths, is_reverse)
    return [output, *(reshape(a, b.meta.shape) for a, b in zip(last, states, strict=True))]


@fused("weight_ih", "weight_hh")
def _rnn(
    x: Tensor,
    lengths: Tensor | None,
    is_reverse: bool,
    mode: str,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Tensor | None,
    bias_hh: Tensor | None,
    *states: Tensor,
) -> tuple[Tensor, ...]:
    """Return what `scan` gives for a cell, in the form whose gradient is fast."""
    steps, active = checked_steps(x)[0], None
    if lengths is not None:
        active = positions(steps, 1) < checked_lengths(lengths, x.meta.shape[1])

    def in_order(rows: Any) -> Any:
        return flip(rows, 0) if is_reverse and rows is not None else rows

    projected = Cell(mode, weight_ih, weight_hh, bias_ih, bias_hh).project(x)
    _, *logs = recurrence(in_order(projected), weight_hh, bias_hh, states, in_order(active), mode)
    output = in_order(logs[0]) if active is None else where_rows(active, in_order(logs[0]), 0)
    return output, *(slice_axis(log, 0, steps - 1, steps) for log in logs)


def _checked_states(
    x: Tensor, cells: Sequence[Cell], states: Sequence[Tensor] | None
) -> list[Tensor]:
    mode, shape, features = cells[0].mode, x.meta.shape, cells[0].weight_ih.meta.shape[1]
    if mode not in GATE_COUNTS:
        raise ValueError(f"mode must be one of {list(GATE_COUNTS)}, not {mode!r}")
    if len(shape) != 3 or not may_match(shape[2:], (features,)):
        found = f"{shape[2]} features" if len(shape) == 3 else f"{len(shape)} axes"
        raise ValueError(f"{mode}: inputs need 3 axes, the last of {features}, not {found}")
    rows, width = cells[0].weight_hh.meta.shape
    widths = [width, rows // 4] if mode == "LSTM" else [width]
    wanted = [(len(cells), shape[1], each) for each in widths]
    if states is None:
        return [full(each, 0, x.dtype) for each in wanted]
    given = [meta_of(first, "initial_states").shape for first in states]
    if len(given) != len(wanted) or not all(map(may_match, given, wanted)):
        raise ValueError(f"{mode}: the initial states must have the shapes {wanted}, not {given}")
    return [reshape(*pair) for pair in zip(states, wanted, strict=True)]
