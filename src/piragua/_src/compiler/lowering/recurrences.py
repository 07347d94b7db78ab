"""The CPU's rules for recurrences over rows and offsets."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.control.sequences import ragged_gru, ragged_lstm, ragged_viterbi
from piragua._src.core import sizes
from piragua._src.core.dtypes import NATIVE_FLOATS
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.cpu import recurrences
from piragua._src.kernels.cpu.recurrences import Gru, Lstm, RecurrentState, Sequences, Weight
from piragua._src.kernels.expression import Functor, ScalarFunction, functor
from piragua._src.kernels.views import View
from piragua._src.ops.nn import sequence_cells as cells


def _is_on_floats(op: Operation) -> bool:
    return op.operands[0].meta.dtype in NATIVE_FLOATS


def _has_known_widths(op: Operation) -> bool:
    return _is_on_floats(op) and sizes.is_known(x.meta.shape[1] for x in op.results)


def _functor(op: Operation, function: ScalarFunction, arity: int, *names: str) -> Functor:
    """Return `function` of `arity` operands and of the attributes that are named."""
    dtype = op.operands[0].meta.dtype
    found = functor(function, [dtype] * arity, [op.attrs[name] for name in names], dtype)
    if found is None:
        raise NotImplementedError(function.__name__)
    return found


def _view(context: LoweringContext, value: Value | None) -> View | None:
    return None if value is None else context.view(value)


def _sequences(
    context: LoweringContext, op: Operation, firsts: Sequence[Value | None], gates: int
) -> Sequences:
    """Give the results memory, and return what the recurrence goes over."""
    x, offsets = map(context.view, op.operands[:2])
    x = context.schedule.with_dense_rows(x)
    x = x.with_shape((x.shape[0], gates * op.results[-1].meta.shape[1]))
    states = []
    for first, result in zip(firsts, op.results, strict=True):
        context.views[result] = context.allocate(result, (0, 1))
        states.append(RecurrentState(_view(context, first), context.views[result]))
    return Sequences(x, offsets, op.attrs["is_reverse"], tuple(states))


@CPU.rule(ragged_gru, when=_has_known_widths)
def _gru(context: LoweringContext, op: Operation) -> None:
    _, _, first, gate_weight, candidate_weight = op.operands
    cell = Gru(
        Weight.of(context.schedule, context.view(gate_weight)),
        Weight.of(context.schedule, context.view(candidate_weight)),
        gate=_functor(op, cells.activated, 1, "gate_activation"),
        candidate=_functor(op, cells.activated, 1, "activation"),
        state=_functor(op, cells.gru_state, 3, "origin_mode"),
    )
    recurrences.recur(context.schedule, _sequences(context, op, [first], 3), cell)


@CPU.rule(ragged_lstm, when=_has_known_widths)
def _lstm(context: LoweringContext, op: Operation) -> None:
    _, _, first, first_memory, weight, peepholes, projection = op.operands
    for_memory = "gate_activation", "candidate_activation", "cell_clip"
    for_projection = "projection_activation", "projection_clip"
    cell = Lstm(
        Weight.of(context.schedule, context.view(weight)),
        _view(context, peepholes),
        None if projection is None else Weight.of(context.schedule, context.view(projection)),
        memory=_functor(op, cells.lstm_memory, 4, *for_memory),
        output=_functor(op, cells.lstm_output, 2, "gate_activation", "cell_activation"),
        projection=_functor(op, cells.lstm_projection, 1, *for_projection),
    )
    recurrences.recur(context.schedule, _sequences(context, op, [first, first_memory], 4), cell)


@CPU.rule(ragged_viterbi, when=_is_on_floats)
def _viterbi(context: LoweringContext, op: Operation) -> View:
    emission, offsets, transition = map(context.view, op.operands)
    path = context.allocate(op.result, (0, 1))
    recurrences.viterbi(context.schedule, emission, offsets, transition, path)
    return path
