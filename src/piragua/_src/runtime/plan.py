"""Launches with their code loaded and their memory laid out, for inputs of any size."""

from __future__ import annotations

import functools
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from piragua._src.codegen import pool
from piragua._src.core.sizes import Dim, Size, Symbol
from piragua._src.dispatch import Array
from piragua._src.kernels.schedule import Jump, Launch, Schedule
from piragua._src.kernels.views import Address, Storage, View
from piragua._src.runtime import arena, tables
from piragua._src.runtime.tables import Register, SizeTable

_CYCLES_BETWEEN_SIGNALS = 200_000_000  # then Python gets a turn, so that Ctrl-C works


class _Registers:
    """What one run at a time writes to. It keeps the sizes of the last, which often come again."""

    def __init__(self, initial: Array) -> None:
        self.values = initial.copy()
        self.address = self.values.ctypes.data
        self.unknowns: list[int] | None = None
        self.shapes: list[tuple[int, ...]] = []


class Plan:
    """Runs a schedule natively. Any number of threads may call it at once.

    `inputs` and `outputs` are dense views of whole storages. `symbols` says from which input each
    unknown is read. `conditions` are sizes that must not be negative.
    """

    def __init__(
        self,
        schedule: Schedule,
        inputs: Sequence[View],
        outputs: Sequence[View],
        symbols: Mapping[Symbol, int],
        conditions: Iterable[Size],
    ) -> None:
        self.launches = [launch.name for launch in schedule.launches]
        table = SizeTable()
        for condition in conditions:
            table.compute("at_least", condition, 0)
        self._arena, self._fault = table.new(), table.new()
        outside = [view.base.storage for view in (*inputs, *outputs, schedule.fault)]
        self._bases = [table.new() for _ in outside]
        self._results = [(list(map(table.holding, v.shape)), v.dtype.numpy) for v in outputs]
        places = {x: (base, table.holding(0)) for x, base in zip(outside, self._bases, strict=True)}
        self._arena_size = self._lay_out(table, schedule.launches, places)
        self._constants: list[Array] = []  # the tables hold only their addresses
        rows = [
            self._row(table, places, *pair)
            for pair in zip(schedule.launches, schedule.load(), strict=True)
        ]
        self._starts = np.cumsum([0, *map(len, rows)]).tolist()
        for row, launch in zip(rows, schedule.launches, strict=True):
            if isinstance(launch, Jump):
                row[1] = self._starts[launch.target]
        self._launches = np.array([number for row in rows for number in row], np.int64)
        self._sizes = table.rows()
        self._unknowns = [(symbols[symbol], symbol) for symbol in table.symbols]
        self._unknown_registers = list(table.symbols.values())
        self._arguments = len(table.initial)
        room = max((len(launch.arguments) for launch in schedule.launches), default=0)
        self._initial = np.array([*table.initial, *[0] * room], np.int64)
        self._idle: list[_Registers] = []

    def _lay_out(
        self,
        table: SizeTable,
        launches: list[Launch | Jump],
        places: dict[Storage, tuple[Register, Register]],
    ) -> Register:
        """Give each intermediate result its offset in the arena, and return the arena's size."""
        offset = table.holding(pool.SCRATCH_BYTES)
        for group in arena.assign_places(launches, places):
            places |= dict.fromkeys(group, (self._arena, offset))
            sizes = map(table.holding, (x.count * x.dtype.itemsize for x in group))
            largest = functools.reduce(functools.partial(table.compute, "max"), sizes)
            # Each place starts on a cache line, and not on the same line of a page as the last.
            lines = table.compute("floordiv", table.compute("add", largest, 63 + 1088), 64)
            offset = table.compute("add", offset, table.compute("mul", lines, 64))
        return offset

    def _row(
        self,
        table: SizeTable,
        places: dict[Storage, tuple[Register, Register]],
        launch: Launch | Jump,
        kernel: int,
    ) -> list[int]:
        def parts(argument: Dim | Address) -> tuple[Register, Register]:
            if isinstance(argument, Dim):
                return table.holding(0), table.holding(argument)
            storage = argument.storage
            if storage not in places:
                assert storage.constant is not None
                self._constants.append(memory := storage.constant.memory())
                places[storage] = table.new(memory.ctypes.data), table.holding(0)
            base, offset = places[storage]
            return base, table.compute("add", offset, argument.offset * storage.dtype.itemsize)

        arguments = list(map(parts, launch.arguments))
        if isinstance(launch, Jump):
            return tables.launch_row(0, 0, 0, arguments)
        units, cycles = table.holding(launch.units), table.holding(launch.cycles)
        return tables.launch_row(kernel, units, cycles, arguments)

    def __call__(
        self, inputs: Sequence[Array], threads: int | None, times: Counter[Any] | None = None
    ) -> list[Array] | None:
        """Return the outputs, or None if the plan does not hold for these inputs.

        The caller has checked their dtypes and known sizes, and they are dense and aligned.
        The seconds of each step are added to `times[plan, step]`.
        """
        try:
            registers = self._idle.pop()
        except IndexError:
            registers = _Registers(self._initial)
        try:
            if not self._measure(registers, inputs):
                return None
            return self._run(registers, inputs, threads, times)
        finally:
            self._idle.append(registers)

    def _measure(self, registers: _Registers, inputs: Sequence[Array]) -> bool:
        unknowns = [
            inputs[n].shape[symbol.index] if symbol.is_length else inputs[n].item(symbol.index)
            for n, symbol in self._unknowns
        ]
        if unknowns != registers.unknowns:
            registers.unknowns = None
            registers.values[self._unknown_registers] = unknowns
            if not tables.measure(self._sizes.ctypes.data, len(self._sizes), registers.address):
                return False
            registers.shapes = [
                tuple(registers.values[shape].tolist()) for shape, _ in self._results
            ]
            registers.unknowns = unknowns
        return True

    def _run(
        self, registers: _Registers, inputs: Sequence[Array], threads: int | None, times: Any
    ) -> list[Array] | None:
        values, address = registers.values, registers.address
        outputs = [
            np.empty(shape, x[1]) for shape, x in zip(registers.shapes, self._results, strict=True)
        ]
        addresses = [array.ctypes.data for array in (*inputs, *outputs)]
        values[self._bases[0] : self._bases[-1] + 1] = [*addresses, address + 8 * self._fault]
        memory = arena.take(int(values[self._arena_size]))
        values[self._arena] = memory.address
        values[self._fault] = 0
        table, position, stop = self._launches.ctypes.data, 0, self._starts[-1]
        rest = address, address + 8 * self._arguments, threads, memory.address
        while position < stop and not values[self._fault]:
            if times is None:
                position = tables.execute(table, position, stop, _CYCLES_BETWEEN_SIGNALS, *rest)
            else:
                step, before = self._starts.index(position), time.perf_counter()
                position = tables.execute(table, position, stop, 0, *rest)
                times[self, step] += time.perf_counter() - before
        arena.keep(memory)
        return None if values[self._fault] else outputs
