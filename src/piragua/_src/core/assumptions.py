"""What a trace takes for granted about the sizes of its inputs.

Some questions about an unknown size cannot wait for the run: whether `squeeze` drops its axis, or
what `range(x.shape[0])` counts to. While `Assumptions` are active, such a question is answered for
the shapes at hand, and the answer is kept as a condition. The Program then serves exactly the
inputs that meet its `Conditions`, and whoever runs it traces again or refuses for the others.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NewType, TypeAlias

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.sizes import Dim, Shape, Size, Symbol

Place: TypeAlias = "tuple[str, int]"  # the name of an input, and one of its axes
# The place of a value that Python works out before each run; see `compute`.
StepNumber = NewType("StepNumber", int)
_MAX_BITS = 256


def if_equal(a: Size, b: Size) -> Size:
    """Return a size that is at least 0 exactly if `a` equals `b`."""
    return sizes.minimum(a - b, b - a)


def opposite(slack: Size) -> Size:
    """Return a size that is at least 0 exactly if `slack` is not."""
    return -slack - 1


class Conditions(NamedTuple):
    """Formulas over the shapes of inputs, each of which must be at least 0. They are plain data.

    A step is `("size", name, axis)`, `("number", value, 0)`, or a function of `sizes.ARITHMETIC`
    and the positions of two earlier steps. `results` holds the positions of the formulas.
    """

    steps: Sequence[tuple[str, Any, int]] = ()
    results: Sequence[int] = ()

    def slacks(self, shapes: Mapping[str, Shape]) -> list[Size]:
        """Return what the formulas come to for inputs of these shapes."""
        values: list[Size] = []
        for function, a, b in self.steps:
            if function == "size":
                value = shapes[a][b]
            elif function == "number":
                value = int(a)
            elif function == "floordiv" and values[b] == 0:
                value = 0  # the op that divides will tell
            else:
                value = sizes.ARITHMETIC[function](values[a], values[b])
            if isinstance(value, int) and value.bit_length() > _MAX_BITS:
                raise ValueError("a size is too large")
            values.append(value)
        return [values[position] for position in self.results]

    def hold(self, shapes: Mapping[str, Shape]) -> bool:
        """Tell whether inputs of these known shapes meet the conditions."""
        return all(slack >= 0 for slack in self.slacks(shapes))

    def places(self, number: int) -> list[Place]:
        """Return the sizes that one formula reads."""
        needed, found = {self.results[number]}, set()
        for position, (function, a, b) in reversed(list(enumerate(self.steps))):
            if position in needed and function == "size":
                found.add((a, b))
            elif position in needed and function != "number":
                needed |= {a, b}
        return sorted(found)


class Assumptions:
    """Answers questions about the inputs of the next Program that is traced, and notes the answers.

    `examples` has the shapes at hand, by name. `frees(axis, rank)` picks known sizes that are
    traced as unknown ones, with their value as the example. `flipped` lists, by their order, the
    calls of `choose` that get the other answer.
    """

    integer_types: tuple[type, ...] = (int, np.integer)  # with these, a Reading stays a size

    def __init__(
        self,
        examples: Mapping[str, Shape] | None = None,
        frees: Callable[[int, int], bool] | None = None,
        flipped: Collection[int] = (),
    ) -> None:
        self.declared: dict[str, Shape] = {}  # each input's shape before any size was freed
        self.freed: set[Symbol] = set()
        self.choices = 0
        self._examples, self._frees, self._flipped = examples or {}, frees, flipped
        self._owner: object = None
        self._places: dict[Symbol, Place] = {}
        self._values: dict[Symbol, int] = {}
        self._evaluate = sizes.Evaluator(self._values.__getitem__)
        self._required: dict[Size, None] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[Assumptions]:
        """Make these the assumptions of this thread."""
        with sizes.consulting(self):
            yield self

    @property
    def is_active(self) -> bool:
        """Whether this thread is tracing with these, so that a Reading is more than its value."""
        return current() is self

    def traced_shape(self, owner: object, name: str, shape: Sequence[int]) -> Sequence[int]:
        """Return the shape to trace an input of `owner` with, in which -1 is an unknown size."""
        self._owner = self._owner or owner
        if owner is not self._owner:
            return shape
        self.declared[name] = tuple(shape)
        frees, rank = self._frees, len(shape)
        return [-1 if frees and frees(axis, rank) else n for axis, n in enumerate(shape)]

    def learn(self, owner: object, name: str, shape: Shape) -> None:
        """Learn the unknowns that the input was given."""
        for axis, length in enumerate(shape if owner is self._owner else ()):
            if (symbol := sizes.as_symbol(length)) is None:
                continue
            self._places[symbol] = name, axis
            if (declared := self.declared[name][axis]) != -1:
                self.freed.add(symbol)
            example = self._examples[name][axis] if name in self._examples else declared
            if isinstance(example, int) and example >= 0:
                self._values[symbol] = example

    def covers(self, size: Size) -> bool:
        """Tell whether the shapes of the inputs decide `size`."""
        return all(symbol in self._places for symbol in sizes.symbols_in(size))

    def is_freed(self, size: Size) -> bool:
        """Tell whether `size` would be known if no size had been freed."""
        return sizes.symbols_in(size) <= self.freed

    def example(self, size: Size) -> int | None:
        """Return what `size` is for the shapes at hand, if they tell. Nothing is assumed."""
        if not all(symbol in self._values for symbol in sizes.symbols_in(size)):
            return None
        return int(self._evaluate(size))

    def require(self, slack: Size) -> None:
        """Note that `slack`, which the inputs decide, must be at least 0."""
        if not sizes.is_non_negative(slack):
            self._required[slack] = None

    def value_of(self, size: Size) -> int | None:
        """Return the example of `size`, and assume that it is that."""
        if (value := self.example(size)) is not None:
            self.require(if_equal(size, value))
        return value

    def fix(self, term: Dim | StepNumber) -> None:
        """Assume that a Reading is its example."""
        assert isinstance(term, Dim)
        self.value_of(term)

    def as_size(self, size: Dim) -> Size:
        """Return what an op gets for a Reading that is a length or an index."""
        return size

    def as_number(self, size: Dim) -> Size:
        """Return what an op gets for a Reading that it computes with."""
        return size

    def compute(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """Return a Reading of a call that no size can express, or NotImplemented as for a file."""
        return NotImplemented

    def holds(self, slack: Size) -> bool | None:
        """Tell whether the example of `slack` is at least 0, and assume that answer."""
        if (value := self.example(slack)) is None:
            return None
        self.require(slack if value >= 0 else opposite(slack))
        return value >= 0

    def choose(self, slack: Size, likely: bool) -> bool:
        """Do as `holds` does, or assume what is `likely`. The other answer is worth a trace too."""
        if slack in self._required or opposite(slack) in self._required:
            return slack in self._required
        value = self.example(slack)
        answer = (likely if value is None else value >= 0) != (self.choices in self._flipped)
        self.choices += 1
        self.require(slack if answer else opposite(slack))
        return answer

    def conditions(self, fixed: Mapping[str, Shape] | None = None) -> Conditions:
        """Return all that has been assumed, and that the known sizes in `fixed` stay the same."""
        for name, shape in (fixed or {}).items():
            for axis, length in enumerate(shape):
                if not isinstance(length, Dim):
                    (symbol,) = sizes.symbols_in(stand_in := sizes.unknown())
                    self._places[symbol] = name, axis
                    self.require(if_equal(stand_in, length))
        steps: dict[tuple[str, Any, int], int] = {}

        def step(function: str, a: Any, b: int = 0) -> str:
            # As text, a position is told from the numbers that the Evaluator also hands on.
            return str(steps.setdefault((function, a, b), len(steps)))

        def position(value: str | int) -> int:
            return int(value if isinstance(value, str) else step("number", value))

        def writer(function: str) -> Callable[[Any, Any], str]:
            return lambda a, b: step(function, position(a), position(b))

        arithmetic = {name: writer(name) for name in sizes.ARITHMETIC}
        spell = sizes.Evaluator(lambda symbol: step("size", *self._places[symbol]), arithmetic)
        results = [position(spell(slack)) for slack in self._required]
        return Conditions(list(steps), results)


def current() -> Assumptions | None:
    """Return this thread's active assumptions."""
    found = sizes.consulted()
    return found if isinstance(found, Assumptions) else None
