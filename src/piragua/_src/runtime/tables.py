"""The two native functions that run a plan, and the tables that they read.

A plan is data rather than a generated driver, so making one compiles nothing. Its numbers live in
registers. The first table computes all sizes from those of the inputs, and refuses any that
overflow or break a condition. The second lists the launches, and the jumps of loops.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.codegen import flow, machine, pool, target
from piragua._src.codegen.flow import leave, loop, when
from piragua._src.codegen.language import Expr, maximum, minimum, where
from piragua._src.codegen.memory import Pointer, Variable
from piragua._src.core import sizes
from piragua._src.core.dtypes import bool_, int64
from piragua._src.core.sizes import Size, Symbol


def _floor_divide(a: Expr, b: Expr) -> tuple[Expr, Any]:
    divisor = maximum(b, 1)
    return where(a < 0, ~(~a // divisor), a // divisor), b < 1


# Each gives a result, and whether the run must be refused.
_INSTRUCTIONS: dict[str, Callable[[Expr, Expr], tuple[Expr, Any]]] = {
    "add": functools.partial(flow.checked, "add"),
    "mul": functools.partial(flow.checked, "mul"),
    "floordiv": _floor_divide,
    "max": lambda a, b: (maximum(a, b), False),
    "min": lambda a, b: (minimum(a, b), False),
    "at_least": lambda a, b: (a, a < b),
}


def _measure(table_address: Expr, count: Expr, registers_address: Expr) -> int:
    table, registers = Pointer.at(table_address, int64), Pointer.at(registers_address, int64)
    for row in loop(0, 4 * count, 4):
        code, result, a, b = (table[row + column] for column in range(4))
        for number, instruction in enumerate(_INSTRUCTIONS.values()):
            with when(code == number):
                registers[result], is_refused = instruction(registers[a], registers[b])
                with when(is_refused):
                    leave(0)
    return 1


# The first registers are a run's own. The addresses of its arrays follow.
POSITION, STOP, BUDGET, TABLE, ARGUMENTS, POOL, SHARE, THREADS, ARENA, FAULT, ARRAYS = range(11)
HEADER = 11
# Where CPython keeps a tuple's items, and NumPy an array's data. Asking Python takes a microsecond.
_ITEMS, _DATA = tuple.__basicsize__ // 8, object.__basicsize__ // 8


def _execute(registers_address: Expr, arrays_address: Expr) -> Expr:
    registers = Pointer.at(registers_address, int64)
    arrays = Pointer.at(arrays_address, int64) + _ITEMS
    for number in loop(0, registers[ARRAYS]):
        registers[HEADER + number] = Pointer.at(arrays[number], int64)[_DATA]
    table, arguments = (Pointer.at(registers[name], int64) for name in (TABLE, ARGUMENTS))
    position, left = Variable(registers[POSITION]), Variable(registers[BUDGET])
    stop, state = registers[STOP], registers[POOL]
    pool.count_run(state, 1)
    with flow.while_(lambda: (position.value < stop) & (left.value >= 0)):
        row = table + position.value
        kernel, length = row[0], row[3]
        for number in loop(0, length):  # each is a base and an offset, or zero and a size
            arguments[number] = registers[row[4 + 2 * number]] + registers[row[5 + 2 * number]]
        position.value += 4 + 2 * length
        left.value -= 100
        for is_launch in flow.branches(kernel != 0):
            if is_launch:
                job = kernel, registers[ARGUMENTS], registers[row[1]], registers[row[2]]
                flow.call_address(
                    registers[SHARE], state, *job, registers[THREADS], registers[ARENA]
                )
                left.value -= job[-1]
            else:
                with when(length == 0):
                    position.value = row[1]
                with when(length == 1), when(~Pointer.at(arguments[0], bool_).load()):
                    position.value = row[1]
    pool.count_run(state, -1)
    registers[POSITION] = position.value
    return stop - position.value


@functools.cache
def _native(body: Callable[..., Any]) -> Callable[..., int]:
    arity = body.__code__.co_argcount
    address = machine.load(body.__name__, body, arity, target.plainest())
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + arity))(address)  # it lets go of the GIL


def load() -> None:
    """Load the code that runs every plan, which otherwise the first run does."""
    _native(_measure)
    _native(_execute)


def measure(table: int, count: int, registers: int) -> bool:
    """Run `count` rows of a size table, and tell whether the sizes are allowed."""
    return bool(_native(_measure)(table, count, registers))


def execute(registers: int, arrays: tuple[Any, ...]) -> int:
    """Run launches from `POSITION` to `STOP`, and return 0, or until `BUDGET` cycles are spent."""
    return _native(_execute)(registers, id(arrays))


class Register(int):
    """The number of a register, as against a size."""


class SizeTable:
    """Builds the table that computes sizes."""

    def __init__(self) -> None:
        self.initial = [0] * HEADER  # what each register holds before a run
        self.symbols: dict[Symbol, Register] = {}  # those that the caller fills in
        self._rows: dict[tuple[int, Register, Register], Register] = {}
        self._constants: dict[int, Register] = {}
        arithmetic = {name: functools.partial(self.compute, name) for name in _INSTRUCTIONS}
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
        row = list(_INSTRUCTIONS).index(instruction), self.holding(a), self.holding(b)
        if row not in self._rows:
            self._rows[row] = self.new()
        return self._rows[row]

    def rows(self) -> np.ndarray[Any, Any]:
        """Return the table."""
        rows = [(code, result, a, b) for (code, a, b), result in self._rows.items()]
        return np.array(rows, np.int64).reshape(-1, 4)


def launch_row(
    kernel: int, units: int, cycles: int, arguments: Sequence[tuple[Register, Register]]
) -> list[int]:
    """Return a row of the launch table. A jump has the kernel 0, and its target for `units`."""
    return [kernel, units, cycles, len(arguments), *(part for pair in arguments for part in pair)]
