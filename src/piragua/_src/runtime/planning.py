"""Turns a schedule into the tables of a plan, and gives its intermediate results their places."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from piragua._src.codegen import machine, pool
from piragua._src.core import sizes
from piragua._src.core.sizes import Dim, Size, Symbol
from piragua._src.dispatch import Array
from piragua._src.kernels.schedule import Jump, Launch, Passed, Schedule, Subroutine
from piragua._src.kernels.views import Address, Storage, View, estimate
from piragua._src.runtime import tables
from piragua._src.runtime.plan import Plan
from piragua._src.runtime.tables import Output, PlanData, Unknown


def make_plan(
    schedule: Schedule,
    inputs: Sequence[View],
    outputs: Sequence[View],
    symbols: Mapping[Symbol, int],
    conditions: Iterable[Size],
) -> Plan:
    """Return the plan of a schedule, loaded.

    `inputs` and `outputs` fill whole storages. An output that has an input's is written over it.
    `symbols` says from which input each unknown is read. `conditions` must not be negative.
    """
    table = SizeTable()
    outside = dict.fromkeys(view.base.storage for view in (*inputs, *outputs, schedule.fault))
    memory = _Memory(table, outside)
    for condition in conditions:
        table.compute("at_least", condition, 0)
    given = {view.base.storage: number for number, view in enumerate(inputs)}
    shapes: list[list[int]] = [list(map(table.holding, view.shape)) for view in inputs]
    results = [given.get(view.base.storage, _output(view, table)) for view in outputs]
    arena_size = memory.lay_out(schedule.launches)
    rows = [_row(step, table, memory) for step in schedule.launches]
    starts = [0, *itertools.accumulate(map(len, rows))]
    for row, step in zip(rows, schedule.launches, strict=True):
        if isinstance(step, Jump):
            row[1] = starts[step.target]
    registers = np.array(table.initial, np.int64)
    registers[tables.STOP] = starts[-1]
    registers[tables.ARRAYS] = len(outside) - 1
    data = PlanData(
        names=[step.name for step in schedule.launches],
        starts=starts,
        launches=np.array([number for row in rows for number in row], np.int64),
        sizes=table.rows(),
        registers=registers,
        max_arguments=max((len(step.arguments) for step in schedule.launches), default=0),
        constants=memory.constants,
        unknowns=[
            Unknown(int(register), symbols[symbol], symbol.index, symbol.is_length)
            for symbol, register in table.symbols.items()
        ],
        input_shapes=[list(map(int, shape)) for shape in shapes],
        outputs=results,
        arena_size=int(arena_size),
        fault=int(memory.places[schedule.fault.base.storage][0]),
        kernels=schedule.object_code(),  # last, since other threads are compiling them meanwhile
        subroutines={int(n): _code_of(x, schedule) for x, n in memory.subroutines.items()},
    )
    return Plan(data)


def _code_of(subroutine: Subroutine, schedule: Schedule) -> machine.ObjectCode:
    with machine.batch() as jobs:
        return jobs.result(subroutine.start(jobs, schedule.target))


def _output(view: View, table: SizeTable) -> Output:
    width = view.dtype.itemsize
    shape = [int(table.holding(length)) for length in view.shape]
    strides = [int(table.holding(stride * width)) for stride in view.strides]
    return Output(shape, view.dtype, strides, int(table.holding(view.base.storage.count * width)))


def _row(step: Launch | Jump, table: SizeTable, memory: _Memory) -> list[int]:
    """Return a row of the launch table, without its kernel or its target."""
    parts = [register for argument in step.arguments for register in memory.parts(argument)]
    if isinstance(step, Jump):
        return [0, 0, 0, len(step.arguments), *parts]
    return [0, table.holding(step.units), table.holding(step.cycles), len(step.arguments), *parts]


class _Memory:
    """Where each storage is: at the sum of two registers, a base and an offset."""

    def __init__(self, table: SizeTable, outside: Collection[Storage]) -> None:
        bases = [table.new() for _ in outside]  # these follow the header
        self.places = {x: (base, table.holding(0)) for x, base in zip(outside, bases, strict=True)}
        self.constants: dict[int, Array] = {}
        self.subroutines: dict[Subroutine, Register] = {}
        self._table = table

    def lay_out(self, launches: Sequence[Launch | Jump]) -> Register:
        """Give each intermediate result its offset in the arena, and return the arena's size."""
        table = self._table
        offset = table.holding(pool.SCRATCH_BYTES)
        for group in assign_places(launches, self.places):
            self.places |= dict.fromkeys(group, (Register(tables.ARENA), offset))
            lengths = map(table.holding, (x.count * x.dtype.itemsize for x in group))
            largest = functools.reduce(functools.partial(table.compute, "max"), lengths)
            # Each place starts on a cache line, and not on the same line of a page as the last.
            lines = table.compute("floordiv", table.compute("add", largest, 63 + 1088), 64)
            offset = table.compute("add", offset, table.compute("mul", lines, 64))
        return offset

    def parts(self, argument: Passed) -> tuple[Register, Register]:
        """Return the two registers whose sum is an argument of a launch."""
        table = self._table
        if isinstance(argument, Dim):
            return table.holding(0), table.holding(argument)
        if isinstance(argument, Subroutine):
            if argument not in self.subroutines:
                self.subroutines[argument] = table.new()
            return self.subroutines[argument], table.holding(0)
        storage = argument.storage
        if storage not in self.places:
            assert storage.constant is not None
            base = table.new()
            self.constants[int(base)] = storage.constant.memory()
            self.places[storage] = base, table.holding(0)
        base, offset = self.places[storage]
        return base, table.compute("add", offset, argument.offset * argument.dtype.itemsize)


def assign_places(
    launches: Sequence[Launch | Jump], elsewhere: Collection[Storage]
) -> list[list[Storage]]:
    """Return groups of storages that are never in use together, and so can share one place.

    The grouping holds for all sizes: a place is as large as the largest of its group.
    """
    used = [
        dict.fromkeys(x.storage for x in launch.arguments if isinstance(x, Address))
        for launch in launches
    ]
    last_use = {storage: step for step, storages in enumerate(used) for storage in storages}
    first_use = {x: step for step, storages in reversed(list(enumerate(used))) for x in storages}
    for end, jump in enumerate(launches):
        if isinstance(jump, Jump) and jump.target < end:  # each iteration needs older values
            older = [
                x for inner in used[jump.target : end] for x in inner if first_use[x] < jump.target
            ]
            used[end] = dict.fromkeys(older)
            last_use |= {x: max(last_use[x], end) for x in older}
    places: list[list[Storage]] = []
    capacities: list[int] = []
    place_of: dict[Storage, int] = {}
    free: list[int] = []  # the one that was freed last, and is likeliest to be cached, comes first
    for step, storages in enumerate(used):
        for storage in storages:
            if storage in place_of or storage in elsewhere or storage.constant:
                continue
            wanted = estimate(storage.count) * storage.dtype.itemsize
            # Growing a place costs memory now. Wasting one may cost it later.
            costs = [max(wanted - capacities[n], (capacities[n] - wanted) // 16) for n in free]
            if free and min(costs) <= 8 * wanted:
                place = free.pop(costs.index(min(costs)))
            else:
                place = len(places)
                places.append([])
                capacities.append(0)
            places[place].append(storage)
            capacities[place], place_of[storage] = max(capacities[place], wanted), place
        free[:0] = [place_of[x] for x in storages if x in place_of and last_use[x] == step]
    return places


class Register(int):
    """The number of a register, as against a size."""


class SizeTable:
    """Builds the table that computes sizes."""

    def __init__(self) -> None:
        self.initial = [0] * tables.HEADER  # what each register holds before a run
        self.symbols: dict[Symbol, Register] = {}  # those that the caller fills in
        self._rows: dict[tuple[int, Register, Register], Register] = {}
        self._constants: dict[int, Register] = {}
        arithmetic = {name: functools.partial(self.compute, name) for name in tables.INSTRUCTIONS}
        self._evaluate = sizes.Evaluator(self._symbol, arithmetic)

    def new(self, value: int = 0) -> Register:
        """Return a register of the caller's own."""
        self.initial.append(value)
        return Register(len(self.initial) - 1)

    def _symbol(self, symbol: Symbol) -> Register:
        return self.symbols.setdefault(symbol, self.new())

    def holding(self, size: Size | Register) -> Register:
        """Return a register that holds a size."""
        value = self._evaluate(size)
        if isinstance(value, Register):
            return value
        if value not in self._constants:
            self._constants[value] = self.new(value)
        return self._constants[value]

    def compute(self, instruction: str, a: Size | Register, b: Size | Register) -> Register:
        """Add an instruction, unless it is there already, and return its result."""
        row = tables.INSTRUCTIONS.index(instruction), self.holding(a), self.holding(b)
        if row not in self._rows:
            self._rows[row] = self.new()
        return self._rows[row]

    def rows(self) -> Array:
        """Return the table."""
        rows = [(code, result, a, b) for (code, a, b), result in self._rows.items()]
        return np.array(rows, np.int64).reshape(-1, 4)
