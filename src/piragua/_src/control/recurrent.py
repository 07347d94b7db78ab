"""Stacks of recurrent cells over a padded batch: `nn.LSTM` and its kin, and Paddle's `rnn` op."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.control.scan import scan
from piragua._src.core.meta import may_match
from piragua._src.dispatch import Tensor
from piragua._src.ops.basic import full, meta_of, reshape
from piragua._src.ops.joining import stack, unbind
from piragua._src.ops.nn.cells import GATE_COUNTS, Cell
from piragua._src.ops.nn.dropout import dropout
from piragua._src.ops.slicing import concat


def run_cells(
    x: Tensor,
    cells: Sequence[Cell],
    directions: int,
    states: Sequence[Tensor] | None,
    lengths: Tensor | None,
    dropout_rate: float,
) -> tuple[Tensor, list[Tensor]]:
    """Return the top layer's outputs for `x` [step, batch, feature], and the last states.

    `cells` goes layer by layer, with a forward cell before a backward one. Each state is
    [cell, batch, width]. Dropout acts between layers.
    """
    firsts = [unbind(state) for state in _checked_states(x, cells, states)]
    finals = []
    for bottom in range(0, len(cells), directions):
        x, outputs = dropout(x, dropout_rate, training=bottom > 0), []
        for place in range(bottom, bottom + directions):
            cell, start = cells[place], [first[place] for first in firsts]
            # With a projection Paddle leaves the padding's outputs in, and models were trained so.
            zeroes = cell.weight_ho is None
            output, last = scan(
                cell.advance, cell.project(x), start, lengths, place > bottom, zeroes
            )
            outputs.append(output)
            finals.append([reshape(a, b.meta.shape) for a, b in zip(last, start, strict=True)])
        x = concat(outputs, -1) if directions > 1 else outputs[0]
    return x, [stack(list(kind)) for kind in zip(*finals, strict=True)]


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
    given = [meta_of(state, "initial_states").shape for state in states]
    if len(given) != len(wanted) or not all(map(may_match, given, wanted)):
        raise ValueError(f"{mode}: the initial states must have the shapes {wanted}, not {given}")
    return [reshape(*pair) for pair in zip(states, wanted, strict=True)]
