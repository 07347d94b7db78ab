"""A back end: all that the compiler has to know about a kind of device."""

from __future__ import annotations

import abc
from collections.abc import Sequence

from piragua._src.codegen.target import Target
from piragua._src.ir.program import Operation, Program
from piragua._src.ir.rewriter import Pattern
from piragua._src.kernels.schedule import Schedule
from piragua._src.runtime.cuda import GpuPlan
from piragua._src.runtime.plan import Plan


class Backend(abc.ABC):
    """One device's rewrites, lowering rules, emitter and runtime. `backends/` has one for each."""

    plan_type: type[Plan | GpuPlan]  # loads a schedule's code, allocates for it, and runs it
    precisions: frozenset[str] = frozenset()  # the low precisions that it is fast at

    def __init__(self, target: Target) -> None:
        self.target = target

    @abc.abstractmethod
    def legalizing(self, program: Program) -> Sequence[Pattern]:
        """Return the patterns that bring `program` into the forms that it has kernels for."""

    @abc.abstractmethod
    def claims(self, op: Operation) -> bool:
        """Tell whether it has a rule for this kind of op, which is then not decomposed."""

    @abc.abstractmethod
    def supports(self, op: Operation) -> bool:
        """Tell whether its generated code can do this very operation."""

    @abc.abstractmethod
    def computes(self, op: Operation) -> bool:
        """Tell whether a supported operation is worth a plan, or only moves data."""

    @abc.abstractmethod
    def new_schedule(self, threads: int | None) -> Schedule:
        """Return an empty list of launches, whose kernels are emitted for this device."""
