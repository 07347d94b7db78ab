"""A back end: all that the compiler has to know about a kind of device."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence

from piragua._src.codegen.target import Target
from piragua._src.compiler.lowering.rules import LoweringRules
from piragua._src.ir.program import Operation, Program
from piragua._src.ir.rewriter import Pattern
from piragua._src.kernels.schedule import Launch, Schedule
from piragua._src.runtime.segment import Runnable


class Backend(abc.ABC):
    """One device's rewrites, lowering rules, emitter and runtime. `backends/` has one for each."""

    make_plan: Callable[..., Runnable]  # loads a schedule's code, and lays out its memory
    rules: LoweringRules  # what its generated code can do, and how
    precisions: frozenset[str] = frozenset()  # the low precisions that it is fast at
    follows_sizes = False  # whether its plans can learn a size while they run

    def __init__(self, target: Target) -> None:
        self.target = target

    def __reduce__(self) -> tuple[type[Backend], tuple[Target]]:
        return type(self), (self.target,)

    def start_compiling(self, launch: Launch) -> None:  # noqa: B027
        """Learn of a launch that a plan will have, if its kernel can be compiled meanwhile."""

    @abc.abstractmethod
    def legalizing(self, program: Program) -> Sequence[Pattern]:
        """Return the patterns that bring `program` into the forms that it has kernels for."""

    def claims(self, op: Operation) -> bool:
        """Tell whether it has a rule for this kind of op, which is then not decomposed."""
        return self.rules.claims(op)

    def supports(self, op: Operation) -> bool:
        """Tell whether its generated code can do this very operation."""
        return self.rules.supports(op)

    def computes(self, op: Operation) -> bool:
        """Tell whether a supported operation is worth a plan, or only moves data."""
        return self.rules.computes(op)

    @abc.abstractmethod
    def new_schedule(self, threads: int | None) -> Schedule:
        """Return an empty list of launches, whose kernels are emitted for this device."""
