"""Turns a schedule into the tables of a plan, and gives its intermediate results their places."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from piragua._src.codegen import machine, pool
from piragua._src.core import sizes
from piragua._src.core.sizes import Dim, Size, Symbol
from piragua._src.dispatch import Array
from piragua._src.kernels.schedule import Define, Jump, Passed, Schedule, Step, Subroutine
from piragua._src.kernels.views import Address, Storage, View, estimate
from piragua._src.runtime import tables
from piragua._src.runtime.launch_table import LaunchTable, Reservation
from piragua._src.runtime.plan import Plan
from piragua._src.runtime.size_table import Register, SizeTable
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
    `symbols` says from which input each unknown is read, but for those that the schedule defines.
    `conditions` must not be negative.
    """
    steps = schedule.launches
    defined = dict.fromkeys(step.symbol for step in steps if isinstance(step, Define))
    late = [view for view in outputs if _is_late((*view.shape, *view.strides), defined)]
    ends = (view for view in (*inputs, *outputs, schedule.fault) if view not in late)
    outside = dict.fromkeys(view.base.storage for view in ends)
    table = SizeTable(len(outside), defined)
    memory = _Memory(table, outside)
    for condition in conditions:
        assert not _is_late(condition, defined), "only a step can check a late size"
        table.compute("at_least", condition, 0)
    given = {view.base.storage: number for number, view in enumerate(inputs)}
    shapes: list[list[int]] = [list(map(table.holding, view.shape)) for view in inputs]
    results = [given.get(view.base.storage, _output(view, table)) for view in outputs]
    for number, (view, result) in enumerate(zip(outputs, results, strict=True)):
        if view in late and isinstance(result, Output):
            assert view.base.storage not in schedule.starts
            results[number] = memory.add_late_output(view.base.storage, number, result)
        elif view.base.storage in schedule.starts and isinstance(result, Output):
            results[number] = result._replace(start=given[schedule.starts[view.base.storage]])
    arena_size = memory.lay_out(steps)
    launches = LaunchTable(table, memory.parts, memory.reservations)
    starts = launches.write(steps, [view.base.storage for view in late])
    registers = np.array(table.initial, np.int64)
    registers[tables.STOP] = len(launches.numbers)
    registers[tables.ARRAYS] = len(outside) - 1
    data = PlanData(
        names=[step.name for step in steps],
        starts=starts,
        launches=np.array(launches.numbers, np.int64),
        sizes=table.rows(),
        registers=registers,
        max_arguments=launches.max_arguments,
        constants=memory.constants,
        unknowns=[
            Unknown(int(register), symbols[symbol], symbol.index, symbol.is_length)
            for symbol, register in table.symbols.items()
        ],
        input_shapes=[list(map(int, shape)) for shape in shapes],
        outputs=results,
        arena_size=int(arena_size),
        has_late_memory=bool(memory.reservations),
        fault=int(memory.places[schedule.fault.base.storage][0]),
        kernels=schedule.object_code(),  # last, since other threads are compiling them meanwhile
        subroutines={int(n): _code_of(x, schedule) for x, n in memory.subroutines.items()},
    )
    return Plan(data)


def _is_late(size: Size | sizes.Shape, defined: Collection[Symbol]) -> bool:
    return any(symbol in defined for symbol in sizes.symbols_in(size))


def _code_of(subroutine: Subroutine, schedule: Schedule) -> machine.ObjectCode:
    with machine.batch() as jobs:
        return jobs.result(subroutine.start(jobs, schedule.target))


def _output(view: View, table: SizeTable) -> Output:
    width = view.dtype.itemsize
    shape = [int(table.holding(length)) for length in view.shape]
    strides = [int(table.holding(stride * width)) for stride in view.strides]
    return Output(shape, view.dtype, strides, int(table.holding(view.base.storage.count * width)))


class _Memory:
    """Where each storage is: at the sum of two registers, a base and an offset."""

    def __init__(self, table: SizeTable, outside: Collection[Storage]) -> None:
        bases = [Register(tables.HEADER + number) for number in range(len(outside))]
        self.places = {x: (base, table.holding(0)) for x, base in zip(outside, bases, strict=True)}
        self.constants: dict[int, Array] = {}
        self.subroutines: dict[Subroutine, Register] = {}
        self.reservations: dict[Storage, Reservation] = {}  # of those whose size is late
        self._table = table

    def _late_place(self, storages: Iterable[Storage]) -> Register:
        """Return the register of an address that each run finds. That of a capacity follows."""
        place, _ = self._table.new(), self._table.new()
        self.places |= dict.fromkeys(storages, (place, self._table.holding(0)))
        return place

    def add_late_output(self, storage: Storage, number: int, output: Output) -> Output:
        """Have a run ask for an output once it knows its shape."""
        place, size = self._late_place([storage]), Register(output.size)
        form = tuple(map(Register, (*output.shape, *output.strides)))
        self.reservations[storage] = Reservation(place, size, number + 1, form)
        return output._replace(place=int(place))

    def lay_out(self, launches: Sequence[Step]) -> Register:
        """Give each intermediate result its place, and return the size of those known at first."""
        table = self._table
        if table.late_symbols:
            used = {x.storage for y in launches for x in y.arguments if isinstance(x, Address)}
            others = {
                x for x in used if x in self.places or not _is_late(x.count, table.late_symbols)
            }
            for group in assign_places(launches, others):
                place = self._late_place(group)
                for x in group:
                    size = table.holding(x.count * x.dtype.itemsize)
                    purpose = tables.KEPT if x.varies else tables.FRESH
                    self.reservations[x] = Reservation(place, size, purpose)
        offset = table.holding(pool.SCRATCH_BYTES)
        for group in assign_places(launches, self.places):
            self.places |= dict.fromkeys(group, (Register(tables.ARENA), offset))
            # A count may be negative, if a step is yet to check it.
            lengths = map(table.holding, (0, *(x.count * x.dtype.itemsize for x in group)))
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


def assign_places(launches: Sequence[Step], elsewhere: Collection[Storage]) -> list[list[Storage]]:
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
