"""A plan that is loaded: its code is linked, and its tables hold this process's addresses."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from piragua._src.codegen import machine, pool
from piragua._src.core import appending, buffers
from piragua._src.dispatch import Array
from piragua._src.runtime import arena, tables
from piragua._src.runtime.tables import Output, PlanData

_CYCLES_BETWEEN_SIGNALS = 200_000_000  # then Python gets a turn, so that Ctrl-C works

_Item = TypeVar("_Item")
_Value = TypeVar("_Value")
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
        # A number is that of the input which it replaces. None is one whose size is late.
        self.outputs: list[_Form | int | None] = []

    def form_of(self, output: Output) -> _Form:
        shape, strides = self.read(output.shape), self.read(output.strides)
        return shape, output.dtype.numpy, strides, self.values[output.size]

    def read(self, registers: Sequence[int]) -> tuple[int, ...]:
        return tuple([self.values[register] for register in registers])


class _Repeating(Generic[_Item]):
    """A list in which many items are alike, as the shapes of a decoder's caches are."""

    def __init__(self, items: Sequence[_Item], key: Callable[[_Item], Hashable]) -> None:
        examples = {key(item): item for item in items}
        places = {each: place for place, each in enumerate(examples)}
        self.distinct = list(examples.values())
        self._places = [places[key(item)] for item in items]

    def spread(self, values: Sequence[_Value]) -> list[_Value]:
        """Return a value for each item, given one for each of `distinct`."""
        return [values[place] for place in self._places]


def _form_key(output: Output | int) -> Hashable:
    if isinstance(output, int):
        return output
    return tuple(output.shape), tuple(output.strides), output.dtype, output.size, output.place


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
        self._steps = {data.starts[step]: step for step in kernels}
        self._initial = data.registers.copy()
        self._initial[tables.TABLE] = self._launches.ctypes.data
        self._initial[tables.ENTRY] = tables.entry()
        for register in data.subroutines:
            self._initial[register] = next(addresses)
        for register, array in data.constants.items():
            self._initial[register] = array.ctypes.data
        self._in_data = [(x.input, x.position) for x in data.unknowns if not x.is_length]
        self._arena_size, self._has_late_memory = data.arena_size, data.has_late_memory
        self._starts = [x.start if isinstance(x, Output) else None for x in data.outputs]
        self._shapes = _Repeating(data.input_shapes, tuple)
        self._outputs = _Repeating(data.outputs, _form_key)
        self._idle: list[_Registers] = []
        pool.shared()  # its code too, so that a first run compiles nothing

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

    def accepts(self, inputs: Sequence[Array]) -> bool:
        """Tell whether these inputs pass all that is checked before a run."""
        return self._measure(
            _Registers(self._initial, self.data), inputs, [x.shape for x in inputs]
        )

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
        if self._in_data or self._has_late_memory:
            return None
        if not self._measure(registers, examples, [x.shape for x in examples]):
            return None
        forms = [form for form in registers.outputs if form is not None]  # which is all of them
        return registers.array[: len(self._initial)], forms

    def _measure(
        self, registers: _Registers, inputs: Sequence[Array], sizes: Sequence[object]
    ) -> bool:
        data, values, registers.sizes = self.data, registers.values, None
        for register, number, position, is_length in data.unknowns:
            array = inputs[number]
            values[register] = array.shape[position] if is_length else int(array.item(position))
        if not tables.measure(data.sizes.ctypes.data, len(data.sizes), registers.address):
            return False
        shapes = [registers.read(shape) for shape in self._shapes.distinct]
        if self._shapes.spread(shapes) != sizes[: len(inputs)]:
            return False
        forms = [
            x if isinstance(x, int) else None if x.place else registers.form_of(x)
            for x in self._outputs.distinct
        ]
        registers.outputs = self._outputs.spread(forms)
        registers.sizes = list(sizes)
        return True

    def _run(
        self,
        registers: _Registers,
        inputs: Sequence[Array],
        threads: int | None,
        times: Times | None,
    ) -> list[Array] | None:
        values, shared, arrays = registers.values, pool.shared(), [*inputs]
        outputs: list[Any] = []
        for form, start in zip(registers.outputs, self._starts, strict=True):
            if isinstance(form, tuple):
                if start is None:
                    outputs.append(buffers.empty(*form))
                else:
                    outputs.append(appending.appended(inputs[start], *form))
                arrays.append(outputs[-1])
            else:
                outputs.append(None if form is None else inputs[form])
        memory, held = arena.take(values[self._arena_size]), tuple(arrays)
        values[tables.ARENA], values[tables.THREADS] = memory.address, shared.threads(threads)
        values[tables.POOL], values[tables.SHARE] = shared.address, shared.share
        values[tables.POSITION] = values[tables.FAULT] = 0
        values[tables.BUDGET] = _CYCLES_BETWEEN_SIGNALS if times is None else 0
        if self._has_late_memory:
            values[tables.TOP] = memory.address + values[self._arena_size]
            values[tables.LIMIT], values[tables.REQUEST] = memory.address + memory.size, 0
        more: list[arena.Arena] = []
        is_left = bool(self.launches)
        while is_left and not values[tables.FAULT]:
            if times is None:
                is_left = tables.execute(registers.address, held) > 0
            else:
                is_left = self._timed(registers, held, times) > 0
            if is_left and values[tables.REQUEST]:
                self._supply(registers, outputs, more)
        # The next run finds all that this one needed in one piece.
        arena.keep(arena.Arena(memory.size + sum(x.size for x in more)) if more else memory)
        return None if values[tables.FAULT] else outputs

    def _timed(self, registers: _Registers, arrays: tuple[Array, ...], times: Times) -> int:
        """Run one row, and add its time if it is a launch."""
        step = self._steps.get(registers.values[tables.POSITION])
        before = time.perf_counter()
        left = tables.execute(registers.address, arrays)
        if step is not None:
            times[self, step] += time.perf_counter() - before  # type: ignore[assignment]
        return left

    def _supply(self, registers: _Registers, outputs: list[Array], more: list[arena.Arena]) -> None:
        """Give a run the memory that it has stopped for: an output, or more of the arena."""
        values = registers.values
        number, values[tables.REQUEST] = values[tables.REQUEST] - 1, 0
        if number < 0:
            more.append(arena.Arena(max(values[tables.WANTED], sum(x.size for x in more))))
            values[tables.TOP] = more[-1].address
            values[tables.LIMIT] = more[-1].address + more[-1].size
            return
        output = self.data.outputs[number]
        assert isinstance(output, Output)
        outputs[number] = buffers.empty(*registers.form_of(output))
        values[output.place] = outputs[number].ctypes.data
        values[output.place + 1] = values[output.size]
