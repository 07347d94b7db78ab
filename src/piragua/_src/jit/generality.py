"""Checks that a Program with unknown lengths does what one with known lengths would."""

from __future__ import annotations

from piragua._src.core import sizes
from piragua._src.core.sizes import Dim, Size
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation, Program
from piragua._src.jit.preamble import Preamble
from piragua._src.ops.basic import reshape
from piragua._src.ops.checks import assuming


def check(program: Program, preamble: Preamble) -> None:
    """Add the conditions that meta rules have left open, or have the function traced again."""
    lengths: dict[Size, None] = {}
    for operation in program.block.walk():
        for result in operation.results:
            lengths |= dict.fromkeys(result.meta.shape)
        if operation.definition is reshape:  # it takes 0 and -1 for other lengths
            given = operation.attrs["shape"]
            lengths |= dict.fromkeys(n - 1 for n in given if isinstance(n, Dim))
            if operation.block is program.block:  # no run checks one that turns out to be unused
                surplus = operation.result.meta.numel - operation.operands[0].meta.numel
                lengths |= dict.fromkeys([surplus, -surplus])
        if _loses_lengths(operation):
            _fix_numbers(operation, preamble)
    for length in lengths:
        if isinstance(length, Dim) and preamble.is_freed(length) and not preamble.holds(length):
            preamble.fix(length)
    if guesses(program):
        preamble.give_up()


def guesses(program: Program) -> bool:
    """Tell whether the Program was built for a likely length, and refuses others."""
    return any(operation.definition is assuming for operation in program.block.walk())


def has_open_lengths(program: Program) -> bool:
    """Tell whether the Program has a length that only a run can tell."""
    return any(map(_loses_lengths, program.block.walk()))


def _loses_lengths(operation: Operation) -> bool:
    symbols = (symbol for result in operation.results for symbol in result.symbols)
    return operation.definition is not structure.data and any(x.is_length for x in symbols)


def _fix_numbers(operation: Operation, preamble: Preamble) -> None:
    """An op cannot tell its result's shape from a number, as it can from a length."""
    for symbol in operation.symbols:
        if symbol in preamble.freed and not symbol.is_length:
            preamble.fix(sizes.of_symbol(symbol))
