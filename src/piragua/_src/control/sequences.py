"""Recurrences over rows and offsets: Paddle 1's GRU and LSTM, and the decoding of a CRF.

Each is a loop over the steps of a padded batch, which gives its gradient too. A back end may claim
the op as a whole.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.autograd.engine import gradients
from piragua._src.control.scan import scan
from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta, may_match
from piragua._src.core.sizes import Shape, Size
from piragua._src.core.trees import as_list
from piragua._src.dispatch import OpDef, Tensor, op
from piragua._src.dispatch.state import state as thread_state
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import assign, detach, full, reshape, transpose
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices, positions, take_along
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import sequence_cells as cells
from piragua._src.ops.nn.cells import gates
from piragua._src.ops.ragged import Spans, count_of, row_count
from piragua._src.ops.reduction import amax
from piragua._src.ops.search import argmax
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import slice_axis


def _check(x: Meta, **operands: tuple[Meta | None, Shape]) -> None:
    """Refuse an operand that has not the dtype of `x`, or not the shape beside it."""
    for name, (meta, shape) in operands.items():
        if meta is not None and meta.dtype is not x.dtype:
            raise DTypeError(f"{name} is {meta.dtype.label}, but must be {x.dtype.label}")
        if meta is not None and not may_match(meta.shape, shape):
            raise ValueError(f"{name} must have the shape {list(shape)}, not {list(meta.shape)}")


def _matrix(meta: Meta, name: str) -> Shape:
    if meta.rank != 2:
        raise ValueError(f"{name} must be a matrix, not of the shape {list(meta.shape)}")
    return meta.shape


def _as_steps(x: Tensor, spans: Spans) -> Tensor:
    """Return the rows with the axes step, sequence and column. There is at least one step."""
    return transpose(spans.padded(x, sizes.maximum(spans.longest(), 1), 0), (1, 0, 2))


def _as_rows(steps: Tensor, spans: Spans) -> Tensor:
    count, batch, columns = steps.meta.shape
    flat = reshape(steps, (count * batch, columns))
    return gather_slices(flat, spans.steps * batch + spans.owners)


def _over_sequences(
    cell: Callable[..., list[Tensor]],
    x: Tensor,
    offsets: Tensor,
    firsts: Sequence[tuple[Tensor | None, Size]],
    is_reverse: bool,
) -> tuple[Tensor, ...]:
    """Return each state after each row. `firsts` has their first values, if any, and widths."""
    spans = Spans(offsets, row_count(x))
    states = [full((spans.count, n), 0, x.dtype) if first is None else first for first, n in firsts]

    def advance(step: Tensor, old: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = cell(step, *old)
        return new, new

    outputs, _ = scan(advance, _as_steps(x, spans), states, spans.lengths, is_reverse, False)
    return tuple(_as_rows(output, spans) for output in outputs)


def _pulled(
    recurrence: OpDef[Any],
    grads: Sequence[Tensor],
    operands: Sequence[Tensor | None],
    options: Sequence[Any],
) -> list[Tensor | None]:
    """Return the gradients of all operands but the offsets, by running the loop again.

    An op without a rule of its own would be taken apart wherever its weights can be trained.
    """
    assert recurrence.decompose is not None
    create_graph = thread_state.grad_enabled
    x, offsets, *others = operands
    sources = [None if y is None else _source(y, create_graph) for y in (x, *others)]
    with using(grad_enabled=True):
        results = as_list(recurrence.decompose(sources[0], offsets, *sources[1:], *options))
    found = iter(gradients(results, [y for y in sources if y is not None], grads, create_graph))
    return [None if y is None else next(found) for y in sources]


def _source(x: Tensor, create_graph: bool) -> Tensor:
    """Give an operand a place of its own on the tape, which leads on only for a higher order."""
    source = assign(x) if create_graph else detach(x)
    source.stop_gradient = False
    return source


def gru_step(
    x: Tensor,
    state: Tensor,
    weights: tuple[Tensor, Tensor],
    activation: str,
    gate_activation: str,
    origin_mode: bool,
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Return the next state, the old one after the reset gate, and the gates and the candidate."""
    (for_gates, for_candidate), width = weights, weights[1].meta.shape[1]
    both = slice_axis(x, 1, 0, 2 * width) + matmul(state, for_gates)
    update, reset = gates(cells.activated(both, gate_activation), 2)
    kept = reset * state
    total = slice_axis(x, 1, 2 * width, 3 * width) + matmul(kept, for_candidate)
    candidate = cells.activated(total, activation)
    return cells.gru_state(update, candidate, state, origin_mode), kept, [update, reset, candidate]


@op(accepts=dtypes.FLOATS)
def ragged_gru(
    x: Meta,
    offsets: Meta,
    first: Meta | None,
    gate_weight: Meta,
    candidate_weight: Meta,
    activation: str,
    gate_activation: str,
    is_reverse: bool,
    origin_mode: bool,
) -> Meta:
    """Return the state after each row of `x`, which holds the input's share of the gates."""
    rows, width = _matrix(x, "x")[0], _matrix(candidate_weight, "candidate_weight")[0]
    for name in (activation, gate_activation):
        cells.check_activation(name)
    _check(
        x,
        input=(x, (rows, 3 * width)),
        first=(first, (count_of(offsets), width)),
        gate_weight=(gate_weight, (width, 2 * width)),
        candidate_weight=(candidate_weight, (width, width)),
    )
    return Meta((rows, width), x.dtype)


@ragged_gru.decomposition
def _(
    x: Tensor,
    offsets: Tensor,
    first: Tensor | None,
    gate_weight: Tensor,
    candidate_weight: Tensor,
    activation: str,
    gate_activation: str,
    is_reverse: bool,
    origin_mode: bool,
) -> Tensor:
    def cell(step: Tensor, state: Tensor) -> list[Tensor]:
        weights = gate_weight, candidate_weight
        return [gru_step(step, state, weights, activation, gate_activation, origin_mode)[0]]

    return _over_sequences(cell, x, offsets, [(first, row_count(gate_weight))], is_reverse)[0]


@ragged_gru.vjp("x", "first", "gate_weight", "candidate_weight")
def _(
    grad: Tensor,
    x: Tensor,
    offsets: Tensor,
    first: Tensor | None,
    gate_weight: Tensor,
    candidate_weight: Tensor,
    *options: Any,
) -> list[Tensor | None]:
    return _pulled(ragged_gru, [grad], [x, offsets, first, gate_weight, candidate_weight], options)


@op(accepts=dtypes.FLOATS)
def ragged_lstm(
    x: Meta,
    offsets: Meta,
    first: Meta | None,
    first_memory: Meta | None,
    weight: Meta,
    peepholes: Meta | None,
    projection: Meta | None,
    gate_activation: str,
    candidate_activation: str,
    cell_activation: str,
    projection_activation: str,
    cell_clip: float,
    projection_clip: float,
    is_reverse: bool,
) -> tuple[Meta, Meta]:
    """Return the state and the memory after each row of `x`, which holds its share of the gates.

    Those are the candidate, and the gates that admit, forget and release. The last three also see
    the memory, times their rows of `peepholes`. A clip of 0 is none.
    """
    (rows, _), (state_width, columns) = _matrix(x, "x"), _matrix(weight, "weight")
    count, width = count_of(offsets), columns // 4
    for name in (gate_activation, candidate_activation, cell_activation, projection_activation):
        cells.check_activation(name)
    _check(
        x,
        input=(x, (rows, 4 * width)),
        first=(first, (count, state_width)),
        first_memory=(first_memory, (count, width)),
        weight=(weight, (width if projection is None else state_width, 4 * width)),
        peepholes=(peepholes, (3, width)),
        projection=(projection, (width, state_width)),
    )
    return Meta((rows, state_width), x.dtype), Meta((rows, width), x.dtype)


@ragged_lstm.decomposition
def _(
    x: Tensor,
    offsets: Tensor,
    first: Tensor | None,
    first_memory: Tensor | None,
    weight: Tensor,
    peepholes: Tensor | None,
    projection: Tensor | None,
    gate_activation: str,
    candidate_activation: str,
    cell_activation: str,
    projection_activation: str,
    cell_clip: float,
    projection_clip: float,
    is_reverse: bool,
) -> tuple[Tensor, ...]:
    def seeing(gate: Tensor, number: int, memory: Tensor) -> Tensor:
        if peepholes is None:
            return gate
        return gate + memory * slice_axis(peepholes, 0, number, number + 1)

    def cell(step: Tensor, state: Tensor, memory: Tensor) -> list[Tensor]:
        candidate, admit, forget, release = gates(step + matmul(state, weight), 4)
        parts = candidate, seeing(admit, 0, memory), seeing(forget, 1, memory), memory
        memory = cells.lstm_memory(*parts, gate_activation, candidate_activation, cell_clip)
        release = seeing(release, 2, memory)
        state = cells.lstm_output(release, memory, gate_activation, cell_activation)
        if projection is not None:
            product = matmul(state, projection)
            state = cells.lstm_projection(product, projection_activation, projection_clip)
        return [state, memory]

    state_width, columns = weight.meta.shape
    firsts = (first, state_width), (first_memory, columns // 4)
    return _over_sequences(cell, x, offsets, firsts, is_reverse)


@ragged_lstm.vjp("x", "first", "first_memory", "weight", "peepholes", "projection")
def _(
    grad: Sequence[Tensor],
    x: Tensor,
    offsets: Tensor,
    first: Tensor | None,
    first_memory: Tensor | None,
    weight: Tensor,
    peepholes: Tensor | None,
    projection: Tensor | None,
    *options: Any,
) -> list[Tensor | None]:
    operands = x, offsets, first, first_memory, weight, peepholes, projection
    return _pulled(ragged_lstm, grad, operands, options)


def best_tags(emission: Tensor, transition: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Return the Viterbi path and its score. Rows 0 and 1 of `transition` are its start and end."""
    count, batch, tags = emission.meta.shape
    start, end = slice_axis(transition, 0, 0, 1), slice_axis(transition, 0, 1, 2)
    between = slice_axis(transition, 0, 2, tags + 2)

    def forward(now: list[Tensor], totals: Tensor) -> Any:
        (score, is_first), ways = now, unsqueeze(totals, 2) + between
        return argmax(ways, 1), where(is_first, start, amax(ways, 1)) + score

    def backward(origins: Tensor, tag: Tensor) -> Any:
        return tag, take_along(origins, tag, 1)

    inputs, zeros = [emission, positions(count) == 0], full((batch, tags), 0, emission.dtype)
    origins, totals = scan(forward, inputs, zeros, lengths)
    totals = totals + end
    return scan(backward, origins, argmax(totals, 1, True), lengths, True)[0], amax(totals, 1)


@op(accepts=dtypes.FLOATS)
def ragged_viterbi(emission: Meta, offsets: Meta, transition: Meta) -> Meta:
    """Return each row's tag on the path that `best_tags` finds for its sequence."""
    rows, tags = _matrix(emission, "emission")
    count_of(offsets)
    _check(emission, transition=(transition, (tags + 2, tags)))
    return Meta((rows, 1), dtypes.int64)


@ragged_viterbi.decomposition
def _(emission: Tensor, offsets: Tensor, transition: Tensor) -> Tensor:
    spans = Spans(offsets, row_count(emission))
    path, _ = best_tags(_as_steps(emission, spans), transition, spans.lengths)
    return _as_rows(path, spans)
