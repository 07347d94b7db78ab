"""A plan that is loaded: its code is linked, and its tables hold this process's addresses."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from piragua._src.codegen import machine, pool
from piragua._src.core import buffers
from piragua._src.dispatch import Array
from piragua._src.runtime import arena, tables
from piragua._src.runtime.tables import Output, PlanData

_CYCLES_BETWEEN_SIGNALS = 200_000_000  # then Python gets a turn, so that Ctrl-C works

Times: TypeAlias = "Counter[tuple[object, int]]"  # seconds, by plan and step
_Form: TypeAlias = "tuple[tuple[int, ...], np.dtype[np.generic], tuple[int, ...], int]"


class _Registers:
    """What one run at a time writes to. It keeps the sizes of the last, which often come again."""

    def __init__(self, initial: Array, data: PlanData) -> None:
        self.array = np.concatenate([initial, np.zeros(data.max_arguments, np.int64)])
        self.values, self.address = self.array.data, self.array.ctypes.data
        self.values[tables.ARGUMENTS] = self.address + 8 * len(initial)
        self.values[data.fault] = self.address + 8 * tables.FAULT
        self.sizes: list[object] | None = None  # the inputs' shapes, and the sizes that they hold
        self.outputs: list[_Form | int] = []  # a number is that of the input which it replaces

    def form_of(self, output: Output) -> _Form:
        shape = tuple(self.array[output.shape].tolist())
        strides = tuple(self.array[output.strides].tolist())
        return shape, output.dtype.numpy, strides, self.values[output.size]


class Plan:
    """Runs launches natively, for inputs of any size. Any number of threads may call it at once.

    It holds its kernels and constants, and a call holds it, so no thread is ever in freed code.
    """

    def __init__(self, data: PlanData) -> None:
        self.data, self.launches = data, data.names
        kernels = {step: code for step, code in enumerate(data.kernels) if code is not None}
        self._functions = machine.link([*kernels.values(), *data.subroutines.values()])
        addresses = (function.address for function in self._functions)
        self._launches = data.launches.copy()
        for step in kernels:
            self._launches[data.starts[step]] = next(addresses)
        self._initial = data.registers.copy()
        self._initial[tables.TABLE] = self._launches.ctypes.data
        self._initial[tables.ENTRY] = tables.entry()
        for register in data.subroutines:
            self._initial[register] = next(addresses)
        for register, array in data.constants.items():
            self._initial[register] = array.ctypes.data
        self._in_data = [(x.input, x.position) for x in data.unknowns if not x.is_length]
        self._arena_size = data.arena_size
        self._idle: list[_Registers] = []

    def __reduce__(self) -> tuple[type[Plan], tuple[PlanData]]:
        return Plan, (self.data,)

    def __call__(
        self, inputs: Sequence[Array], threads: int | None, times: Times | None = None
    ) -> list[Array] | None:
        """Return the outputs, or None if the plan does not hold for these inputs.

        The caller has checked their dtypes and ranks, and that they lie as the plan's views do.
        The seconds of each step are added to `times[plan, step]`.
        """
        try:
            registers = self._idle.pop()
        except IndexError:
            registers = _Registers(self._initial, self.data)
        try:
            sizes = [x.shape for x in inputs] + [inputs[n].item(at) for n, at in self._in_data]
            if sizes != registers.sizes and not self._measure(registers, inputs, sizes):
                return None
            return self._run(registers, inputs, threads, times)
        finally:
            self._idle.append(registers)

    def bind(
        self, examples: Sequence[Array], threads: int | None
    ) -> Callable[..., list[Array] | None] | None:
        """Return a quicker call for inputs of these shapes, if the shapes alone let it hold."""
        first = _Registers(self._initial, self.data)
        if self._in_data or not self._measure(first, examples, [x.shape for x in examples]):
            return None
        measured, outputs = first.array[: len(self._initial)].copy(), first.outputs
        idle, run = [first], self._run

        def call(*inputs: Array) -> list[Array] | None:
            try:
                registers = idle.pop()
            except IndexError:
                registers = _Registers(measured, self.data)
                registers.outputs = outputs
            try:
                return run(registers, inputs, threads, None)
            finally:
                idle.append(registers)

        return call

    def measured(self, examples: Sequence[Array]) -> tuple[Array, list[_Form | int]] | None:
        """Return the registers and the outputs' forms for inputs of these shapes, if it holds."""
        registers = _Registers(self._initial, self.data)
        if self._in_data or not self._measure(registers, examples, [x.shape for x in examples]):
            return None
        return registers.array[: len(self._initial)], registers.outputs

    def _measure(
        self, registers: _Registers, inputs: Sequence[Array], sizes: Sequence[object]
    ) -> bool:
        data, values, registers.sizes = self.data, registers.array, None
        for register, number, position, is_length in data.unknowns:
            array = inputs[number]
            values[register] = array.shape[position] if is_length else array.item(position)
        if not tables.measure(data.sizes.ctypes.data, len(data.sizes), registers.address):
            return False
        if [tuple(values[shape].tolist()) for shape in data.input_shapes] != sizes[: len(inputs)]:
            return False
        registers.outputs = [
            x if isinstance(x, int) else registers.form_of(x) for x in data.outputs
        ]
        registers.sizes = list(sizes)
        return True

    def _run(
        self,
        registers: _Registers,
        inputs: Sequence[Array],
        threads: int | None,
        times: Times | None,
    ) -> list[Array] | None:
        values, shared, outputs, arrays = registers.values, pool.shared(), [], [*inputs]
        for form in registers.outputs:
            if isinstance(form, int):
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
                step = self.data.starts.index(values[tables.POSITION])
                before = time.perf_counter()
                is_left = tables.execute(registers.address, held) > 0
                times[self, step] += time.perf_counter() - before  # type: ignore[assignment]
        arena.keep(memory)
        return None if values[tables.FAULT] else outputs
