"""Gives each size of a plan a register, and finds the instructions that compute it."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.sizes import Size, Symbol
from piragua._src.dispatch import Array
from piragua._src.runtime import tables


class Register(int):
    """The number of a register, as against a size."""


class SizeTable:
    """Builds the table that computes sizes before a run. It leaves out those that are late."""

    def __init__(self, arrays: int, late_symbols: Collection[Symbol]) -> None:
        self.initial = [0] * (tables.HEADER + arrays)  # what each register holds before a run
        self.symbols: dict[Symbol, Register] = {}  # those that the caller fills in
        self.late_symbols = {symbol: self.new() for symbol in late_symbols}
        # For each late register, those of the late symbols that it depends on.
        self.sources = {register: frozenset([register]) for register in self.late_symbols.values()}
        self.late_rows: dict[Register, tuple[str, Register, Register]] = {}
        self._rows: dict[tuple[int, Register, Register], Register] = {}
        self._constants: dict[int, Register] = {}
        arithmetic = {name: functools.partial(self.compute, name) for name in tables.INSTRUCTIONS}
        self._evaluate = sizes.Evaluator(self._symbol, arithmetic)

    def new(self, value: int = 0) -> Register:
        """Return a register of the caller's own."""
        self.initial.append(value)
        return Register(len(self.initial) - 1)

    def _symbol(self, symbol: Symbol) -> Register:
        return self.late_symbols.get(symbol) or self.symbols.setdefault(symbol, self.new())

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
            result = self._rows[row] = self.new()
            if sources := [self.sources[x] for x in row[1:] if x in self.sources]:
                self.sources[result] = sources[0] | sources[-1]
                self.late_rows[result] = instruction, row[1], row[2]
        return self._rows[row]

    def rows(self) -> Array:
        """Return the table."""
        rows = [
            (code, result, a, b)
            for (code, a, b), result in self._rows.items()
            if result not in self.late_rows
        ]
        return np.array(rows, np.int64).reshape(-1, 4)
