"""Chooses which values of a group are stored, and which are computed again by their users."""

from __future__ import annotations

from piragua._src.compiler.fusion import rules
from piragua._src.compiler.fusion.analysis import Analysis
from piragua._src.compiler.fusion.groups import FusionGroup, Member, Recomputation, Role
from piragua._src.ir.program import Operation, Value
from piragua._src.ops.basic import full


class Rematerialiser:
    """The values of a block that never reach memory, since each fusion has its own copy."""

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._chosen: dict[Value, Recomputation] = {}
        self._inlined: set[Value] = set()

    def __contains__(self, value: object) -> bool:
        return value in self._chosen or value in self._inlined

    def inline(self, member: Member) -> bool:
        """Leave an operation to the tuned kernels that use it, if all of them can do it."""
        if self._is_for_kernels(member):
            self._inlined.add(member.op.result)
        return member.op.result in self._inlined

    def results_of(self, group: FusionGroup) -> list[Value]:
        """Return the values that a group must store. Its others that are used are copied later."""
        stored: dict[Value, None] = {}
        possible: dict[Value, Recomputation] = {}

        def provide(value: Value) -> None:
            if value in possible:
                self._chosen[value] = possible.pop(value)
                for operand in group.members[value].op.operands:
                    provide(operand)
            elif value in group.members and value not in self._chosen:
                stored[value] = None

        for value, member in group.members.items():
            users = list(group.outside_users(value))
            if all(self._fuses(user, value) for user in users):
                found = self._recomputation(member, group, stored, possible)
                if found and rules.rematerialises(found):
                    possible[value] = found
            if users:
                provide(value)
        return list(stored)

    def _recomputation(
        self,
        member: Member,
        group: FusionGroup,
        stored: dict[Value, None],
        possible: dict[Value, Recomputation],
    ) -> Recomputation | None:
        """Return None for a value that cannot be computed again without another large store."""
        if member is group.head or member.axes or member.shape != group.shape:
            return None
        cost = max(member.traits.cost, 1)  # so that no chain of copies is endless
        reads: frozenset[Value] = frozenset()
        for operand in member.op.operands:
            if known := possible.get(operand) or self._chosen.get(operand):
                cost += known.cost
                reads |= known.reads
            elif self._analysis.shape(operand) == group.shape and not _is_fill(operand):
                if operand in group.members and operand not in stored:
                    return None
                reads |= {operand}
        return Recomputation(cost, reads)

    def _fuses(self, user: Operation, value: Value) -> bool:
        """Tell whether `user` will be in a fused expression that reads each element once."""
        if user.block is not value.block or value.symbols:
            return False
        member = self._analysis.member(user)
        if member.traits.role is not Role.FUSIBLE or self._is_for_kernels(member):
            return False
        return member.shape == self._analysis.shape(value)

    def _is_for_kernels(self, member: Member) -> bool:
        value = member.op.result
        for user in value.users:
            kernel = self._analysis.member(user)
            if kernel.traits.role is not Role.TUNED or user.block is not value.block:
                return False
            first, *others = user.inputs()
            if first is not value or value in others or not rules.inlines(kernel, member):
                return False
        return not value.symbols


def _is_fill(value: Value) -> bool:
    return value.producer is not None and value.producer.definition is full
