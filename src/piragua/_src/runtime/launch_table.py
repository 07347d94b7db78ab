"""Writes the steps of a schedule as rows, each after those for its late sizes and their memory."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from piragua._src.kernels.schedule import Check, Define, Jump, Launch, Passed, Step
from piragua._src.kernels.views import Address, Storage
from piragua._src.runtime import tables
from piragua._src.runtime.size_table import Register, SizeTable

_Pair: TypeAlias = "tuple[Register, Register]"  # an argument is their sum
# What has been computed, checked or reserved, and the late symbols for whose values that holds.
_Done: TypeAlias = "dict[Hashable, frozenset[Register]]"


class Reservation(NamedTuple):
    """How a run finds memory for a storage whose size is late."""

    place: Register  # its address. The next register is the capacity there.
    size: Register
    purpose: int  # see `tables.FRESH`
    form: tuple[Register, ...] = ()  # what Python reads to make an output


class LaunchTable:
    """The rows so far. A late size is computed where it is first needed on any path."""

    def __init__(
        self,
        table: SizeTable,
        parts: Callable[[Passed], _Pair],
        reservations: Mapping[Storage, Reservation],
    ) -> None:
        self.numbers: list[int] = []
        self.max_arguments = 0
        self._table, self._parts, self._reservations = table, parts, reservations
        self._zero = table.holding(0)
        self._done: _Done = {}

    def write(self, steps: Sequence[Step], late_outputs: Iterable[Storage]) -> list[int]:
        """Add all the steps, and return where the last row of each starts."""
        for place, is_output in {
            x.place: x.purpose > 0 for x in self._reservations.values()
        }.items():
            # Even an empty output has to be asked for.
            self._compute("add", Register(place + 1), self._table.holding(-is_output), self._zero)
        jumps = {n: step for n, step in enumerate(steps) if isinstance(step, Jump)}
        loop_ends = {jump.target: n for n, jump in jumps.items() if jump.target <= n}
        arriving: dict[int, list[_Done]] = {0: [{}]}
        firsts, lasts = [], []
        for number, step in enumerate(steps):
            self._join(arriving.pop(number))
            if number in loop_ends:
                self._forget(steps[number : loop_ends[number]])
            firsts.append(len(self.numbers))
            lasts.append(self._step(step))
            if isinstance(step, Jump) and step.target > number:
                arriving.setdefault(step.target, []).append(self._done.copy())
            if not isinstance(step, Jump) or step.arguments:
                arriving.setdefault(number + 1, []).append(self._done)
        self._join(arriving.pop(len(steps)))
        firsts.append(len(self.numbers))
        for storage in late_outputs:
            self._reserve(storage)
        for number, jump in jumps.items():
            self.numbers[lasts[number] + 1] = firsts[jump.target]
        return lasts

    def _join(self, paths: Sequence[_Done]) -> None:
        """Go on with what has been done on every path that comes here."""
        self._done, *others = paths
        for other in others:
            self._done = {fact: x for fact, x in self._done.items() if fact in other}

    def _forget(self, steps: Iterable[Step]) -> None:
        """Drop what depends on the values that these steps replace."""
        changed = {self._table.late_symbols[x.symbol] for x in steps if isinstance(x, Define)}
        self._done = {fact: x for fact, x in self._done.items() if changed.isdisjoint(x)}

    def _step(self, step: Step) -> int:
        table = self._table
        match step:
            case Launch():
                units, cycles = table.holding(step.units), table.holding(step.cycles)
                self._provide([units, cycles])
                return self._row(0, units, cycles, self._arguments(step.arguments))
            case Jump(()):
                return self._control("jump", 0, 0, [])
            case Jump((Address(),)):
                return self._control("jump_if_false", 0, 0, self._arguments(step.arguments))
            case Jump():
                return self._control("jump_if_zero", 0, 0, self._arguments(step.arguments))
            case Define():
                return self._define(step)
            case Check():
                for register in map(table.holding, step.conditions):
                    if ("checked", register) not in self._done:
                        self._provide([register])
                        self._compute("at_least", register, register, self._zero)
                        self._done["checked", register] = table.sources.get(register, frozenset())
                return len(self.numbers)

    def _define(self, step: Define) -> int:
        symbol, source = self._table.late_symbols[step.symbol], step.source
        if not isinstance(source, Address):
            self._provide([size := self._table.holding(source)])
            start = self._compute("add", symbol, size, self._zero)
        elif source.dtype.label in tables.CONTROLS:
            start = self._control(source.dtype.label, symbol, 0, self._arguments([source]))
        else:
            raise NotImplementedError(f"a size is read from {source.dtype.label}")
        self._forget([step])
        self._done[symbol] = frozenset()
        return start

    def _arguments(self, arguments: Collection[Passed]) -> list[_Pair]:
        """Return their registers, having seen to it that those are valid."""
        pairs = list(map(self._parts, arguments))
        if self._table.late_symbols:
            for argument in arguments:
                if isinstance(argument, Address) and argument.storage in self._reservations:
                    self._reserve(argument.storage)
            self._provide(offset for _, offset in pairs)
        return pairs

    def _reserve(self, storage: Storage) -> None:
        if storage not in self._done:
            place, size, purpose, form = self._reservations[storage]
            self._provide([size, *form])
            self._control("reserve", place, purpose, [(size, self._zero)])
            self._done[storage] = self._table.sources.get(size, frozenset())

    def _provide(self, registers: Iterable[Register]) -> None:
        """Add the rows that compute those of some registers that are late, and not yet done."""
        table, needed, pending = self._table, set[Register](), list(registers)
        while pending:
            register = pending.pop()
            if register in table.sources and register not in self._done and register not in needed:
                assert register in table.late_rows, "a size is used before it is defined"
                needed.add(register)
                pending += table.late_rows[register][1:]
        for register in sorted(needed):  # operands are older than their results
            instruction, a, b = table.late_rows[register]
            self._compute(instruction, register, a, b)
            self._done[register] = table.sources[register]

    def _compute(self, instruction: str, result: Register, a: Register, b: Register) -> int:
        return self._control(instruction, result, 0, [(a, self._zero), (b, self._zero)])

    def _control(self, name: str, first: int, second: int, arguments: Sequence[_Pair]) -> int:
        return self._row(-tables.CONTROLS.index(name), first, second, arguments)

    def _row(self, kernel: int, first: int, second: int, arguments: Sequence[_Pair]) -> int:
        """Add a row, and return its position."""
        start = len(self.numbers)
        self.numbers += kernel, first, second, len(arguments)
        self.numbers += (register for pair in arguments for register in pair)
        self.max_arguments = max(self.max_arguments, len(arguments))
        return start
