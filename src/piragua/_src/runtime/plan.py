"""Launches with their code loaded and their memory laid out, for inputs of any size."""

from __future__ import annotations

import functools
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.codegen import pool
from piragua._src.core import buffers
from piragua._src.core.sizes import Dim, Size, Symbol
from piragua._src.dispatch import Array
from piragua._src.kernels.schedule import Jump, Launch, Schedule
from piragua._src.kernels.views import Address, Storage, View
from piragua._src.runtime import arena, tables
from piragua._src.runtime.tables import Register, SizeTable

_CYCLES_BETWEEN_SIGNALS = 200_000_000  # then Python gets a turn, so that Ctrl-C works


class _Form(NamedTuple):
    """The registers that describe an output."""

    shape: list[Register]
    dtype: np.dtype[Any]
    strides: list[Register]
    size: Register

    @classmethod
    def of(cls, view: View, table: SizeTable) -> _Form:
        width = view.dtype.itemsize
        shape, strides = list(map(table.holding, view.shape)), (n * width for n in view.strides)
        size = table.holding(view.base.storage.count * width)
        return cls(shape, view.dtype.numpy, list(map(table.holding, strides)), size)

    def read(self, values: Array) -> tuple[Any, ...]:
        shape, strides = (tuple(values[part].tolist()) for part in (self.shape, self.strides))
        return shape, self.dtype, strides, int(values[self.size])


class _Registers:
    """What one run at a time writes to. It keeps the sizes of the last, which often come again."""

    def __init__(self, initial: Array, first_argument: int, fault: Register) -> None:
        self.array = initial.copy()
        self.values, self.address = self.array.data, self.array.ctypes.data
        self.values[tables.ARGUMENTS] = self.address + 8 * first_argument
        self.values[fault] = self.address + 8 * tables.FAULT
        self.sizes: list[Any] | None = None  # the inputs' shapes, and the sizes that they hold
        self.results: list[Any] = []  # for each output, the input that it replaces, or its form


class Plan:
    """Runs a schedule natively. Any number of threads may call it at once.

    `inputs` and `outputs` fill whole storages. An output that has an input's is written over it.
    `symbols` says from which input each unknown is read. `conditions` must not be negative.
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
        outside = dict.fromkeys(view.base.storage for view in (*inputs, *outputs, schedule.fault))
        bases = [table.new() for _ in outside]
        for condition in conditions:
            table.compute("at_least", condition, 0)
        places = {x: (base, table.holding(0)) for x, base in zip(outside, bases, strict=True)}
        given = {view.base.storage: number for number, view in enumerate(inputs)}
        self._shapes = [list(map(table.holding, view.shape)) for view in inputs]
        self._results = [given.get(view.base.storage, _Form.of(view, table)) for view in outputs]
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
        self._in_data = [(n, symbol.index) for n, symbol in self._unknowns if not symbol.is_length]
        room = max((len(launch.arguments) for launch in schedule.launches), default=0)
        initial = np.array([*table.initial, *[0] * room], np.int64)
        header = [tables.STOP, tables.TABLE, tables.ARRAYS]
        initial[header] = self._starts[-1], self._launches.ctypes.data, len(bases) - 1
        self._new_registers = functools.partial(_Registers, initial, len(table.initial), bases[-1])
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
            places |= dict.fromkeys(group, (Register(tables.ARENA), offset))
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
            return base, table.compute("add", offset, argument.offset * argument.dtype.itemsize)

        arguments = list(map(parts, launch.arguments))
        if isinstance(launch, Jump):
            return tables.launch_row(0, 0, 0, arguments)
        units, cycles = table.holding(launch.units), table.holding(launch.cycles)
        return tables.launch_row(kernel, units, cycles, arguments)

    def __call__(
        self, inputs: Sequence[Array], threads: int | None, times: Counter[Any] | None = None
    ) -> list[Array] | None:
        """Return the outputs, or None if the plan does not hold for these inputs.

        The caller has checked their dtypes and ranks, and that they lie as the plan's views do.
        The seconds of each step are added to `times[plan, step]`.
        """
        try:
            registers = self._idle.pop()
        except IndexError:
            registers = self._new_registers()
        try:
            sizes = [x.shape for x in inputs] + [inputs[n].item(at) for n, at in self._in_data]
            if sizes != registers.sizes and not self._measure(registers, inputs, sizes):
                return None
            return self._run(registers, inputs, threads, times)
        finally:
            self._idle.append(registers)

    def _measure(self, registers: _Registers, inputs: Sequence[Array], sizes: list[Any]) -> bool:
        values, registers.sizes = registers.array, None
        values[self._unknown_registers] = [
            inputs[n].shape[symbol.index] if symbol.is_length else inputs[n].item(symbol.index)
            for n, symbol in self._unknowns
        ]
        if not tables.measure(self._sizes.ctypes.data, len(self._sizes), registers.address):
            return False
        if [tuple(values[shape].tolist()) for shape in self._shapes] != sizes[: len(inputs)]:
            return False
        registers.results = [x if isinstance(x, int) else x.read(values) for x in self._results]
        registers.sizes = sizes
        return True

    def _run(
        self, registers: _Registers, inputs: Sequence[Array], threads: int | None, times: Any
    ) -> list[Array] | None:
        values, shared, outputs, arrays = registers.values, pool.shared(), [], [*inputs]
        for form in registers.results:
            if type(form) is int:
                outputs.append(inputs[form])
            else:
                outputs.append(buffers.empty(*form))
                arrays.append(outputs[-1])
        memory, held = arena.take(values[self._arena_size]), tuple(arrays)
        values[tables.ARENA], values[tables.THREADS] = memory.address, shared.threads(threads)
        values[tables.POOL], values[tables.SHARE] = shared.address, shared.share
        values[tables.POSITION] = values[tables.FAULT] = 0
        values[tables.BUDGET] = _CYCLES_BETWEEN_SIGNALS if times is None else 0
        is_left = bool(self.launches)
        while is_left and not values[tables.FAULT]:
            if times is None:
                is_left = tables.execute(registers.address, held) > 0
            else:
                step, before = self._starts.index(values[tables.POSITION]), time.perf_counter()
                is_left = tables.execute(registers.address, held) > 0
                times[self, step] += time.perf_counter() - before
        arena.keep(memory)
        return None if values[tables.FAULT] else outputs
