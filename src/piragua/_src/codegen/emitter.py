"""What the loop language asks of the code that writes its text."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Sequence

from piragua._src.codegen.operands import Operand
from piragua._src.codegen.target import Target
from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType

DTYPES = dtypes.BOOL | dtypes.INTEGERS | dtypes.NATIVE_FLOATS  # those that code computes with
STORED = DTYPES | dtypes.LOW_PRECISION  # those that it can load, store and convert


class Emitter(abc.ABC):
    """The text of one function. A method that makes a value returns its name.

    The language has unified the operands' types. Operations have LLVM's names.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.entry: list[str] = []  # variables, which must come first
        self.lines: list[str] = []
        self.calls_library = False  # for every element, and not only for rare ones
        self.needs_cpu = False  # whether it has written a function that only a CPU has
        self._numbers = itertools.count()

    def fresh(self) -> str:
        """Return an unused name for a value or a label."""
        return f"v{next(self._numbers)}"

    @abc.abstractmethod
    def literal(self, value: float, dtype: DType, lanes: int) -> str:
        """Return the text of a number that fits its dtype, in each lane."""

    @abc.abstractmethod
    def arithmetic(self, name: str, a: Operand, b: Operand) -> str:
        """Write an operator. Integers wrap around."""

    @abc.abstractmethod
    def compare(self, name: str, a: Operand, b: Operand) -> str:
        """Write a comparison. Only "ne" holds for a NaN."""

    @abc.abstractmethod
    def negate(self, x: Operand) -> str:
        """Write a float with the other sign."""

    @abc.abstractmethod
    def convert(self, x: Operand, dtype: DType) -> str:
        """Write a conversion. A float that does not fit in an integer gives any value."""

    @abc.abstractmethod
    def view(self, x: Operand, dtype: DType) -> str:
        """Write the same bits as another dtype."""

    @abc.abstractmethod
    def select(self, condition: Operand, a: Operand, b: Operand) -> str:
        """Write a choice between two values."""

    @abc.abstractmethod
    def intrinsic(self, name: str, values: Sequence[Operand]) -> str:
        """Write a function of floats that a processor has an instruction for."""

    @abc.abstractmethod
    def library(self, name: str, values: Sequence[Operand]) -> str:
        """Write a function of C's math library, on scalars."""

    @abc.abstractmethod
    def extract(self, vector: Operand, lane: int) -> str:
        """Write one lane."""

    @abc.abstractmethod
    def insert(self, vector: Operand, element: Operand, lane: int) -> str:
        """Write a vector with one lane replaced."""

    @abc.abstractmethod
    def shuffle(self, a: Operand, b: Operand, picks: Sequence[int]) -> str:
        """Write the chosen lanes of two vectors."""

    @abc.abstractmethod
    def branch(self, condition: Operand, if_true: str, if_false: str, following: str) -> None:
        """Go to one of two labels, and put the label `following` after that."""

    @abc.abstractmethod
    def label(self, name: str) -> None:
        """Put a label that the code before it runs into."""

    @abc.abstractmethod
    def offset(self, pointer: str, dtype: DType, count: Operand) -> str:
        """Write a pointer that is `count` elements further on."""

    @abc.abstractmethod
    def load(self, pointer: str, like: Operand) -> str:
        """Write a load of neighbouring elements."""

    @abc.abstractmethod
    def store(self, pointer: str, value: Operand) -> None:
        """Write a store of neighbouring elements."""

    @abc.abstractmethod
    def atomic(self, name: str, pointer: str, value: Operand) -> str:
        """Write an "add" or "xchg" that no other thread can interrupt. It gives the old value."""

    @abc.abstractmethod
    def variable(self, like: Operand) -> str:
        """Declare a variable."""

    @abc.abstractmethod
    def read(self, variable: str, like: Operand) -> str:
        """Write what a variable holds now."""

    @abc.abstractmethod
    def write(self, variable: str, value: Operand) -> None:
        """Write an assignment to a variable."""
