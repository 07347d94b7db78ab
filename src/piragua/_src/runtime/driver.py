"""Generates the native functions that read a plan's tables."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

from piragua._src.codegen import flow, workers
from piragua._src.codegen.flow import leave, loop, when
from piragua._src.codegen.language import Expr, maximum, minimum, where
from piragua._src.codegen.memory import Local, Pointer, on_stack
from piragua._src.core.dtypes import bool_, int32, int64
from piragua._src.runtime.tables import (
    ARENA,
    ARGUMENTS,
    ARRAYS,
    BUDGET,
    CONTROLS,
    ENTRY,
    FAULT,
    HEADER,
    INSTRUCTIONS,
    KEPT,
    LIMIT,
    POOL,
    POSITION,
    REQUEST,
    SHARE,
    STOP,
    TABLE,
    THREADS,
    TOP,
    WANTED,
)

# Where CPython keeps a tuple's items, and NumPy an array's data. Asking Python takes a microsecond.
_ITEMS, _DATA = tuple.__basicsize__ // 8, object.__basicsize__ // 8
_PAGE = 4096
_MAX_BYTES = 1 << 60  # more than any machine can give, and little enough not to overflow


def _floor_divide(a: Expr, b: Expr) -> tuple[Expr, Expr | bool]:
    divisor = maximum(b, 1)
    return where(a < 0, ~(~a // divisor), a // divisor), b < 1


# Each gives a result, and whether the run must be refused.
_MEANINGS: dict[str, Callable[[Expr, Expr], tuple[Expr, Expr | bool]]] = {
    "add": functools.partial(flow.checked, "add"),
    "mul": functools.partial(flow.checked, "mul"),
    "floordiv": _floor_divide,
    "max": lambda a, b: (maximum(a, b), False),
    "min": lambda a, b: (minimum(a, b), False),
    "at_least": lambda a, b: (a, a < b),
}


def measure(table_address: Expr, count: Expr, registers_address: Expr) -> int:
    """Generate the run of a size table, which returns whether the sizes are allowed."""
    table, registers = Pointer.at(table_address, int64), Pointer.at(registers_address, int64)
    for row in loop(0, 4 * count, 4):
        code, result, a, b = (table[row + column] for column in range(4))
        for number, name in enumerate(INSTRUCTIONS):
            with when(code == number):
                registers[result], is_refused = _MEANINGS[name](registers[a], registers[b])
                with when(is_refused):
                    leave(0)
    return 1


def execute(registers_address: Expr) -> Expr:
    """Generate the entry of every plan. The addresses of its inputs and outputs follow the header.

    It runs launches from `POSITION` to `STOP` and returns 0, or until `BUDGET` cycles are spent,
    there is a `FAULT` or it has a `REQUEST`.
    """
    registers = Pointer.at(registers_address, int64)
    table, arguments = (Pointer.at(registers[name], int64) for name in (TABLE, ARGUMENTS))
    position, left = Local(registers[POSITION]), Local(registers[BUDGET])
    stop, state = registers[STOP], registers[POOL]
    job = workers.begin_run(state, registers[THREADS])
    with flow.while_(lambda: (position.value < stop) & (left.value >= 0) & (registers[FAULT] == 0)):
        row = table + position.value
        kernel, length = row[0], row[3]
        for number in loop(0, length):  # each is a base and an offset, or zero and a size
            arguments[number] = registers[row[4 + 2 * number]] + registers[row[5 + 2 * number]]
        position.value += 4 + 2 * length
        left.value -= 100
        for is_launch in flow.branches(kernel > 0):
            if is_launch:
                launch = kernel, registers[ARGUMENTS], registers[row[1]], registers[row[2]]
                flow.call_address(
                    registers[SHARE], state, job, *launch, registers[THREADS], registers[ARENA]
                )
                left.value -= launch[-1]
            else:
                _control(registers, row, arguments, position)
                with when(registers[REQUEST] != 0):  # the row is run again once that is met
                    position.value -= 4 + 2 * length
                    left.value = -1
    workers.end_run(state, job)
    registers[POSITION] = position.value
    return stop - position.value


def _control(registers: Pointer, row: Pointer, arguments: Pointer, position: Local) -> None:
    """Generate the run of a row that is not a launch."""
    code, first, second = -row[0], row[1], row[2]

    def case(name: str) -> contextlib.AbstractContextManager[None]:
        return when(code == CONTROLS.index(name))

    with case("jump"):
        position.value = first
    with case("jump_if_false"), when(~Pointer.at(arguments[0], bool_).load()):
        position.value = first
    with case("jump_if_zero"), when(arguments[0] == 0):
        position.value = first
    for dtype in (int32, int64):
        with case(dtype.label):
            registers[first] = Pointer.at(arguments[0], dtype).load().astype(int64)
    with case("reserve"), when(arguments[0] > registers[first + 1]):
        _enlarge(registers, registers + first, second, arguments[0])
    for name in INSTRUCTIONS:
        with case(name):
            registers[first], is_refused = _MEANINGS[name](arguments[0], arguments[1])
            with when(is_refused):
                registers[FAULT] = 1


def _enlarge(registers: Pointer, place: Pointer, purpose: Expr, size: Expr) -> None:
    """Generate the move of a place, which is an address and a capacity, to more memory."""
    old, capacity, top = Pointer.at(place[0], int64), place[1], registers[TOP]
    # Doubling keeps the cost of a tensor that grows linear.
    wanted = (minimum(maximum(size, 2 * capacity), _MAX_BYTES) + 63) // 64 * 64
    for is_at_hand in flow.branches((purpose < 0) & (wanted <= registers[LIMIT] - top)):
        if is_at_hand:
            with when(purpose == KEPT):
                for word in loop(0, capacity // 8):
                    Pointer.at(top, int64)[word] = old[word]
            place[0], place[1], registers[TOP] = top, wanted, top + wanted
        else:
            registers[REQUEST], registers[WANTED] = purpose, wanted


def execute_on_arrays(registers_address: Expr, tuple_address: Expr) -> Expr:
    """Generate the trampoline from CPython, which reads the addresses out of a tuple of arrays."""
    registers = Pointer.at(registers_address, int64)
    arrays = Pointer.at(tuple_address, int64) + _ITEMS
    for number in loop(0, registers[ARRAYS]):
        registers[HEADER + number] = Pointer.at(arrays[number], int64)[_DATA]
    return flow.call_address(registers[ENTRY], registers_address)


def execute_steps(
    length: Expr,
    table_address: Expr,
    header_address: Expr,
    registers_address: Expr,
    tuple_address: Expr,
) -> int:
    """Generate the run of a batch; see `batches`. It returns 0 at a fault, and otherwise 1.

    A step's row is the number of its registers, that of the one for the address of a fault, their
    values, and the numbers of its arrays.
    """
    table, header, registers = (
        Pointer.at(x, int64) for x in (table_address, header_address, registers_address)
    )
    for position in loop(0, length, 2):
        row = Pointer.at(table[position], int64)
        arrays = Pointer.at(tuple_address, int64) + _ITEMS + table[position + 1]
        count, picks = row[0], row + 2 + row[0]
        for number in loop(0, count):
            registers[number] = row[2 + number]
        for name in (POOL, SHARE, THREADS, ARENA):
            registers[name] = header[name]
        registers[ARGUMENTS] = (registers + count).address
        registers[row[1]] = (registers + FAULT).address
        registers[BUDGET] = 1 << 62
        for number in loop(0, registers[ARRAYS]):
            registers[HEADER + number] = Pointer.at(arrays[picks[number]], int64)[_DATA]
        left = flow.call_address(registers[ENTRY], registers_address)
        with when((left > 0) | (registers[FAULT] != 0)):
            leave(0)
    return 1


def copy_pages(arguments_address: Expr, start: Expr, stop: Expr, scratch: Expr) -> None:
    """Generate the kernel of `copy_bytes`."""
    memmove, result, source, size = (Pointer.at(arguments_address, int64)[n] for n in range(4))
    first, end = start * _PAGE, minimum(stop * _PAGE, size)
    flow.call_address(memmove, result + first, source + first, end - first)


def copy_bytes(
    state: Expr,
    share: Expr,
    kernel: Expr,
    threads: Expr,
    memmove: Expr,
    result: Expr,
    source: Expr,
    size: Expr,
) -> None:
    """Generate a run whose one launch is `copy_pages`; see `transfers`."""
    arguments, job = on_stack(int64, 4), workers.begin_run(state, threads)
    for number, value in enumerate((memmove, result, source, size)):
        arguments[number] = value
    pages, cycles = (size + _PAGE - 1) // _PAGE, size // 8
    flow.call_address(share, state, job, kernel, arguments.address, pages, cycles, threads, 0)
    workers.end_run(state, job)
