"""A plan as plain data, and the calls of the native functions that read it.

A plan is data rather than a generated driver, so making one compiles nothing. Its numbers live in
registers. The first table computes all sizes from those of the inputs, and refuses any that
overflow or break a condition. The second lists the launches, and the jumps of loops. A size that
depends on what a kernel gives is *late*: the second table computes it, and reserves its memory.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import NamedTuple

from piragua._src.codegen import machine
from piragua._src.codegen.machine import ObjectCode
from piragua._src.core.dtypes import DType
from piragua._src.dispatch import Array

# A row of the size table is the number of one of these, its result's register and its operands'.
INSTRUCTIONS = ("add", "mul", "floordiv", "max", "min", "at_least")
# A row of the launch table starts with a kernel's address, or minus the number of one of these.
CONTROLS = ("jump", "jump_if_false", "jump_if_zero", "int32", "int64", "reserve", *INSTRUCTIONS)
# What a `reserve` is for. A positive number is one more than that of an output.
FRESH, KEPT = -1, -2
# The first registers are a run's own. The addresses of its arrays follow.
POSITION, STOP, BUDGET, TABLE, ARGUMENTS, POOL, SHARE, THREADS, ARENA, FAULT, ARRAYS = range(11)
# Late memory is taken from `TOP` up to `LIMIT`. A run that needs Python to give it `WANTED` bytes
# returns, with what they are for in `REQUEST`.
ENTRY, TOP, LIMIT, REQUEST, WANTED = range(11, 16)
HEADER = 16
_CODE = "piragua._src.runtime.driver"


class Unknown(NamedTuple):
    """A size that a run reads from an input: the length of an axis, or else an element."""

    register: int
    input: int
    position: int
    is_length: bool


class Output(NamedTuple):
    """The registers that describe a new array. Its strides and its size are in bytes."""

    shape: list[int]
    dtype: DType
    strides: list[int]
    size: int
    place: int = 0  # if its size is late: the register of its address. Its capacity follows.
    start: int | None = None  # the input that it must begin with, before a run writes the rest


class PlanData(NamedTuple):
    """All that a plan is. It holds no address, so another process can load it.

    A row of `launches` is the kernel, the registers of its units and of its cycles, the number of
    its arguments, and two registers for each, whose sum it is. One of `CONTROLS` has its target's
    position or its result's register for the units. Loading writes the kernels' addresses.
    """

    names: list[str]  # of each step
    kernels: list[ObjectCode | None]  # of each step; only a launch has one
    starts: list[int]  # of each step's last row in `launches`
    launches: Array
    sizes: Array
    registers: Array  # as a run finds them. The arguments of a launch are put after them.
    max_arguments: int
    constants: dict[int, Array]  # by the register that loading gives the address
    subroutines: dict[int, ObjectCode]  # in the same way
    unknowns: list[Unknown]
    input_shapes: list[list[int]]  # registers
    outputs: list[Output | int]  # a number is that of the input which the output is written over
    arena_size: int  # a register
    has_late_memory: bool
    fault: int  # the register of the address at which kernels report a bad index


@functools.cache
def _native(name: str, arity: int) -> Callable[..., int]:
    address = machine.routine(_CODE, name, arity).address
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + arity))(address)  # it lets go of the GIL


def entry() -> int:
    """Return the address of `driver.execute`, having loaded all the code that runs a plan."""
    _native("measure", 3)
    _native("execute_on_arrays", 2)
    return machine.routine(_CODE, "execute", 1).address


def measure(table: int, count: int, registers: int) -> bool:
    """Run `count` rows of a size table, and tell whether the sizes are allowed."""
    return bool(_native("measure", 3)(table, count, registers))


def execute(registers: int, arrays: tuple[Array, ...]) -> int:
    """Call the entry on inputs and outputs, and return how much of the launch table is left."""
    return _native("execute_on_arrays", 2)(registers, id(arrays))


def execute_steps(table: Array, header: Array, registers: Array, arrays: tuple[Array, ...]) -> bool:
    """Run a batch's table in `registers`, and tell whether no kernel reported a fault."""
    addresses = table.ctypes.data, header.ctypes.data, registers.ctypes.data, id(arrays)
    return bool(_native("execute_steps", 5)(len(table), *addresses))
