"""Paddle 1's GRU and LSTM, and Viterbi's algorithm, on sequences that are not padded.

A thread keeps the states of some of its sequences in *slots*, and takes a step in all of them with
one matmul. When a sequence ends, the next takes its slot. So no step is wasted, whatever the
lengths, and a row's result does not depend on which others it is computed with.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Generic

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, vectors, when, while_
from piragua._src.codegen.language import Expr, Index, constant, known, maximum, minimum, where
from piragua._src.codegen.memory import Lanes, Local, Pointer, on_stack
from piragua._src.codegen.pool import SCRATCH_BYTES
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, int64
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.cpu import packing, tiles
from piragua._src.kernels.cpu.tiles import Tile
from piragua._src.kernels.expression import Functor
from piragua._src.kernels.ragged import sequence_count, span
from piragua._src.kernels.schedule import Schedule, Subroutine, Work
from piragua._src.kernels.views import Base, Length, MemRef, View

_TILE_ROWS = 4  # a low tile is a wide one, which a single sequence needs to keep the loads busy
_MAX_SLOTS = 48


@dataclasses.dataclass(frozen=True)
class Weight(Generic[Base, Length]):
    """A matrix in panels, and the code of the tile that multiplies by them."""

    panels: View[Base, Length]
    tile: Tile
    code: Subroutine | Expr

    @staticmethod
    def of(schedule: Schedule, matrix: View) -> Weight:
        """Return `matrix`, packed."""
        target, dtype = schedule.target, matrix.dtype
        packed = packing.packed_vectors(matrix, 0, target.lanes(dtype))
        tile = tiles.choose_tile(target, dtype, _TILE_ROWS, matrix.shape[1], packed)
        panels = packing.pack(schedule, matrix, 0, tile.width)
        return Weight(panels, tile, tiles.shared(tile, dtype, prefetches=False))

    @property
    def columns(self) -> int:
        """The number of columns, with the padding of the last panel."""
        return known(self.panels.shape[0]) * self.tile.width

    def multiply(self: Weight[Pointer, Index], left: MemRef, count: Index, result: MemRef) -> None:
        """Generate the product of the first `count` rows of `left`."""
        tile, whole = self.tile, Lanes.full(self.tile.lanes)
        totals = on_stack(left.dtype, 2 * tile.rows * tile.width)  # a short tile may overshoot
        assert isinstance(self.code, Expr)
        for panel in loop(0, self.panels.shape[0]):
            for top in loop(0, count, tile.rows):
                height = minimum(tile.rows, count - top)
                part = left.sliced(0, top, height)
                tiles.call_shared(self.code, part, self.panels.part(panel), totals, False, None)
                for row in loop(0, height):
                    for column in range(0, tile.width, tile.lanes):
                        total = (totals + (row * tile.width + column)).load(whole)
                        result.at(top + row, panel * tile.width + column).store(total, whole)


@dataclasses.dataclass(frozen=True)
class RecurrentState(Generic[Base, Length]):
    """What a sequence carries from row to row."""

    first: View[Base, Length] | None  # a row for each sequence; None is zeros
    results: View[Base, Length]  # its value after each row


@dataclasses.dataclass(frozen=True)
class Sequences(Generic[Base, Length]):
    """What a recurrence goes over."""

    x: View[Base, Length]  # the input's share of the gates, in dense rows
    offsets: View[Base, Length]
    is_reverse: bool
    states: tuple[RecurrentState[Base, Length], ...]


@dataclasses.dataclass(frozen=True)
class Gru(Generic[Base, Length]):
    """The weights and the functions of a GRU."""

    for_gates: Weight[Base, Length]
    for_candidate: Weight[Base, Length]
    gate: Functor
    candidate: Functor
    state: Functor  # of the update gate, the candidate and the old state


@dataclasses.dataclass(frozen=True)
class Lstm(Generic[Base, Length]):
    """The weights and the functions of an LSTM."""

    for_gates: Weight[Base, Length]
    peepholes: View[Base, Length] | None
    for_projection: Weight[Base, Length] | None
    memory: Functor  # of the candidate, the gates that admit and forget, and the old memory
    output: Functor  # of the gate that releases, and the new memory
    projection: Functor


def recur(schedule: Schedule, sequences: Sequences, cell: Gru | Lstm) -> None:
    """Write the states after each row."""
    weights = [x for x in vars(cell).values() if isinstance(x, Weight)]
    products = sum(sizes.product(x.panels.shape) // x.tile.lanes for x in weights)
    rows, columns = sequences.x.shape
    parts = sizes.minimum(sequence_count(sequences.offsets), schedule.threads)
    generator = _gru if isinstance(cell, Gru) else _lstm
    args = sequences, cell, parts, schedule.fault
    schedule.launch(generator, *args, units=parts, cycles=rows * (products + 2 * columns))


def _columns(count: Index, dtype: DType) -> Iterator[tuple[Index, Lanes]]:
    return vectors(count, language.current().target.lanes(dtype))


def _read(view: MemRef, row: Index, column: Index, lanes: Lanes) -> Expr:
    return view.at(row, column).load(lanes, view.strides[1])


def _write(view: MemRef, row: Index, column: Index, lanes: Lanes, value: Expr) -> None:
    view.at(row, column).store(value, lanes, view.strides[1])


class _Slots:
    """The sequences that a thread is in the middle of. They fill the first `count` slots."""

    def __init__(self, work: Work, sequences: Sequences[Pointer, Index], fault: MemRef) -> None:
        self._work, self._sequences, self._fault = work, sequences, fault
        self._dtype = sequences.x.dtype
        widths = [known(state.results.shape[1]) for state in sequences.states]
        # Beside the states, a cell needs room for its gates and for two more vectors.
        row_bytes = (known(sequences.x.shape[1]) + 4 * sum(widths) + 256) * self._dtype.itemsize
        self._capacity = max(min(SCRATCH_BYTES // 2 // row_bytes, _MAX_SLOTS), 1)
        self._rows, self._left = (on_stack(int64, self._capacity) for _ in range(2))
        self.states = [self.matrix(width) for width in widths]
        self.count = Local(0)

    def matrix(self, columns: int) -> MemRef:
        """Return scratch memory with a row for each slot."""
        stride = tiles.padded_row(columns, self._dtype)
        memory = self._work.scratch(self._dtype, self._capacity * stride)
        return MemRef(memory, (self._capacity, columns), (stride, 1))

    def steps(self, parts: Index) -> Iterator[None]:
        """Generate the loop over steps, until this thread's `parts` of the sequences have ended."""
        total = self._sequences.offsets.shape[0] - 1
        following, end = Local(total * self._work.start // parts), total * self._work.stop // parts
        with while_(lambda: (following.value < end) | (self.count.value > 0)):
            with while_(lambda: (following.value < end) & (self.count.value < self._capacity)):
                self._begin(following.value)
                following.value += 1
            yield
            self._advance()

    def vectors(self, columns: Index) -> Iterator[tuple[Index, Index, Index, Lanes]]:
        """Generate a loop over each slot, with the row that it is at, and over its vectors."""
        for slot in loop(0, self.count.value):
            row = self._rows[slot]
            for column, lanes in _columns(columns, self._dtype):
                yield slot, row, column, lanes

    def update(
        self, number: int, slot: Index, row: Index, column: Index, lanes: Lanes, value: Expr
    ) -> None:
        """Generate the write of a state's new value, to its slot and to the results."""
        _write(self.states[number], slot, column, lanes, value)
        _write(self._sequences.states[number].results, row, column, lanes, value)

    def _begin(self, number: Index) -> None:
        sequences, slot = self._sequences, self.count.value
        start, stop = span(sequences.offsets, number, sequences.x.shape[0], self._fault)
        with when(start < stop):
            self._rows[slot] = stop - 1 if sequences.is_reverse else start
            self._left[slot] = stop - start
            for state, held in zip(sequences.states, self.states, strict=True):
                for column, lanes in _columns(held.shape[1], self._dtype):
                    value = constant(0, self._dtype)
                    if state.first is not None:
                        value = _read(state.first, number, column, lanes)
                    _write(held, slot, column, lanes, value)
            self.count.value += 1

    def _advance(self) -> None:
        """Go to the next rows. The last sequence moves to the slot of one that has ended."""
        count = self.count.value
        for turn in loop(0, count):
            slot = count - 1 - turn
            self._rows[slot] += -1 if self._sequences.is_reverse else 1
            self._left[slot] -= 1
            with when(self._left[slot] == 0):
                self.count.value = last = self.count.value - 1
                self._rows[slot], self._left[slot] = self._rows[last], self._left[last]
                for held in self.states:
                    for column, lanes in _columns(held.shape[1], self._dtype):
                        _write(held, slot, column, lanes, _read(held, last, column, lanes))


def _gru(
    work: Work,
    sequences: Sequences[Pointer, Index],
    cell: Gru[Pointer, Index],
    parts: Index,
    fault: MemRef,
) -> None:
    slots, x = _Slots(work, sequences, fault), sequences.x
    (states,), width = slots.states, known(x.shape[1]) // 3
    products = slots.matrix(max(cell.for_gates.columns, cell.for_candidate.columns))
    updates, kept = slots.matrix(width), slots.matrix(width)
    for _ in slots.steps(parts):
        cell.for_gates.multiply(states, slots.count.value, products)
        for slot, row, column, lanes in slots.vectors(width):
            update, reset = (
                cell.gate(_read(x, row, n, lanes) + _read(products, slot, n, lanes))
                for n in (column, width + column)
            )
            _write(updates, slot, column, lanes, update)
            _write(kept, slot, column, lanes, reset * _read(states, slot, column, lanes))
        cell.for_candidate.multiply(kept, slots.count.value, products)
        for slot, row, column, lanes in slots.vectors(width):
            total = _read(x, row, 2 * width + column, lanes) + _read(products, slot, column, lanes)
            update, old = (_read(view, slot, column, lanes) for view in (updates, states))
            new = cell.state(update, cell.candidate(total), old)
            slots.update(0, slot, row, column, lanes, new)


def _lstm(
    work: Work,
    sequences: Sequences[Pointer, Index],
    cell: Lstm[Pointer, Index],
    parts: Index,
    fault: MemRef,
) -> None:
    slots, x, projection = _Slots(work, sequences, fault), sequences.x, cell.for_projection
    (states, memories), width = slots.states, known(x.shape[1]) // 4
    products = slots.matrix(max(cell.for_gates.columns, projection.columns if projection else 0))
    outputs = slots.matrix(width)

    def seeing(gate: Expr, number: int, memory: Expr) -> Expr:
        if cell.peepholes is None:
            return gate
        return gate + memory * _read(cell.peepholes, number, column, lanes)

    for _ in slots.steps(parts):
        cell.for_gates.multiply(states, slots.count.value, products)
        for slot, row, column, lanes in slots.vectors(width):
            candidate, admit, forget, release = (
                _read(x, row, start + column, lanes) + _read(products, slot, start + column, lanes)
                for start in range(0, 4 * width, width)
            )
            old = _read(memories, slot, column, lanes)
            memory = cell.memory(candidate, seeing(admit, 0, old), seeing(forget, 1, old), old)
            output = cell.output(seeing(release, 2, memory), memory)
            slots.update(1, slot, row, column, lanes, memory)
            if projection is None:
                slots.update(0, slot, row, column, lanes, output)
            else:
                _write(outputs, slot, column, lanes, output)
        if projection is not None:
            projection.multiply(outputs, slots.count.value, products)
            for slot, row, column, lanes in slots.vectors(states.shape[1]):
                state = cell.projection(_read(products, slot, column, lanes))
                slots.update(0, slot, row, column, lanes, state)


def viterbi(
    schedule: Schedule, emission: View, offsets: View, transition: View, path: View
) -> None:
    """Write each row's tag on the best path. Rows 0 and 1 of `transition` are its start and end."""
    (rows, tags), count = emission.shape, sequence_count(offsets)
    scores = View.new(emission.dtype, emission.shape)  # of the best path to each row and tag
    cycles: Size = rows * tags * (4 + 4 * ceil_divide(tags, schedule.target.lanes(emission.dtype)))
    emission, transition = map(schedule.with_dense_rows, (emission, transition))
    args = emission, offsets, transition, scores, path, schedule.fault
    schedule.launch(_viterbi, *args, units=count, cycles=cycles)


def _viterbi(
    work: Work,
    emission: MemRef,
    offsets: MemRef,
    transition: MemRef,
    scores: MemRef,
    path: MemRef,
    fault: MemRef,
) -> None:
    """Where the best path came from is found again on the way back, and only for its own tags."""
    rows, tags = emission.shape
    between = transition.sliced(0, 2, tags)

    def way(row: Index, source: Index, column: Index, lanes: Lanes) -> Expr:
        return scores.at(row, source).load() + _read(between, source, column, lanes)

    def enter(row: Index, best: Callable[[Index, Lanes], Expr]) -> None:
        for column, lanes in _columns(tags, emission.dtype):
            score = best(column, lanes) + _read(emission, row, column, lanes)
            _write(scores, row, column, lanes, score)

    def best_way(column: Index, lanes: Lanes) -> Expr:
        best = Local(way(row - 1, 0, column, lanes))
        for source in loop(1, tags):
            best.value = maximum(best.value, way(row - 1, source, column, lanes))
        return best.value

    def best_tag(row: Index, steps: MemRef) -> Expr:
        """As `argmax` does, it takes the first of equals, and passes over NaN."""
        best, found = Local(constant(-math.inf, emission.dtype)), Local(0)
        for tag in loop(0, tags):
            score = scores.at(row, tag).load() + steps.at(tag).load()
            wins = score > best.value
            best.value, found.value = where(wins, score, best.value), where(wins, tag, found.value)
        return found.value

    for number in loop(work.start, work.stop):
        start, stop = span(offsets, number, rows, fault)
        with when(start < stop):
            enter(start, lambda column, lanes: _read(transition, 0, column, lanes))
            for row in loop(start + 1, stop):
                enter(row, best_way)
            path.at(stop - 1).store(best_tag(stop - 1, transition.part(1)))
            for turn in loop(1, stop - start):
                later = path.at(stop - turn).load()
                arrivals = between.transposed((1, 0)).part(later)
                path.at(stop - 1 - turn).store(best_tag(stop - 1 - turn, arrivals))
