"""Goes once through a block, and gathers its operations into groups as the rules decide.

A group stays open until an operation that cannot join it needs one of its values. It then becomes a
fusion, at that place in the block. Whatever an open group reads is there already, so open groups
never depend on each other, and merging them makes no cycle.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from piragua._src.compiler.fusion import rules
from piragua._src.compiler.fusion.analysis import Analysis
from piragua._src.compiler.fusion.groups import FusionGroup, KernelTraits, Member, Role
from piragua._src.compiler.fusion.operation import FusionKind, Order, fusion
from piragua._src.compiler.fusion.ordering import in_fusing_order
from piragua._src.compiler.fusion.outlining import outline, split_off_combination
from piragua._src.compiler.fusion.rematerialisation import Rematerialiser
from piragua._src.core import sizes
from piragua._src.dispatch.tracer import unlink
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.kernels.views import estimate, has_magnitude

MAX_MEMBERS = 48  # of a group, which bounds registers and the time to compile
MAX_SIBLINGS = 64  # the latest open groups that a closing one is offered, so the pass is linear
_MAX_FEW_TERMS = 32  # each is a stream of memory, and a CPU's prefetcher follows no more
_MIN_WALKED_COLUMNS = 1024


class _OpenGroups:
    """The open groups, from the oldest, and the one that computes each value."""

    def __init__(self) -> None:
        self._by_value: dict[Value, FusionGroup] = {}
        self._groups: dict[FusionGroup, None] = {}
        self._grown: dict[FusionGroup, None] = {}

    def __contains__(self, group: FusionGroup) -> bool:
        return group in self._groups

    def of(self, value: Value) -> FusionGroup | None:
        """Return the open group that computes a value."""
        return self._by_value.get(value)

    def add(self, group: FusionGroup, member: Member) -> None:
        """Add a member to a group, which is opened if it is new."""
        group.members[member.op.result] = member
        self._by_value[member.op.result] = group
        self._groups[group] = self._grown[group] = None

    def remove(self, group: FusionGroup) -> None:
        """Forget a group."""
        del self._groups[group]
        for value in group.members:
            del self._by_value[value]

    def merge(self, group: FusionGroup, other: FusionGroup) -> None:
        """Move the members of `other` to `group`."""
        del self._groups[other]
        self._by_value |= dict.fromkeys(other.members, group)
        group.absorb(other)

    def latest(self, count: int) -> list[FusionGroup]:
        """Return the last groups to be opened, from the oldest."""
        return list(itertools.islice(reversed(self._groups), count))[::-1]

    def take_grown(self) -> list[FusionGroup]:
        """Return the groups that gained a member since the last call. Some may be closed."""
        grown, self._grown = self._grown, {}
        return list(grown)


class Grouping:
    """The fusion of one block."""

    def __init__(self, block: Block, analysis: Analysis) -> None:
        self._block, self._analysis = block, analysis
        self._open = _OpenGroups()
        self._rematerialiser = Rematerialiser(analysis)
        self._ops: list[Operation] = []  # what the block will hold
        self._replaced: list[Operation] = []  # the originals of what fusions hold

    def run(self) -> None:
        """Rewrite the block, and those inside it."""
        for op in in_fusing_order(self._block.ops, self._analysis):
            self._visit(self._analysis.member(op))
        unlink(self._replaced)
        for op in self._replaced:
            op.block = None
        self._block.ops = self._ops

    def _visit(self, member: Member) -> None:
        op, role = member.op, member.traits.role
        if role in (Role.TUNED, Role.OPAQUE):
            self._close_finished()
        for symbol in op.symbols:
            self._store(symbol.origin)
        if role is Role.TUNED:
            self._start(member)
        elif role is Role.FUSIBLE:
            self._replaced.append(op)
            if not self._rematerialiser.inline(member):
                self._join(member)
        else:
            self._keep(member)

    def _keep(self, member: Member) -> None:
        """Leave an operation outside all fusions."""
        op, order = member.op, member.traits.order
        for value in (*op.inputs(), *op.captures()):
            self._store(value)
        if op.definition is not fusion:
            for block in op.blocks:
                Grouping(block, self._analysis).run()
        if order is not None:
            for result in (x for x in op.results if x.meta.rank == len(order)):
                self._analysis.layouts.assign(result, order)
        else:
            self._analysis.layouts.propagate(op)
        self._ops.append(op)

    # Opening and growing groups.

    def _start(self, member: Member) -> None:
        """Open a group with a tuned kernel."""
        first, *others = member.op.inputs()
        is_shared = len(first.users) > 1 or first in others
        if first in self._rematerialiser:  # the kernel reads what it is made of
            assert first.producer is not None
            first, *others = (*first.producer.inputs(), *others)
        for value in others:
            self._store(value)
        prologue = None if is_shared else self._take_prologue(member, first)
        self._store(first)
        group = FusionGroup(
            member.shape, FusionKind.TUNED, member.traits.order, head=member, prologue=prologue
        )
        self._open.add(group, member)
        self._replaced.append(member.op)
        if not member.traits.takes_epilogue:
            self._close(group)

    def _take_prologue(self, member: Member, value: Value) -> FusionGroup | None:
        """Return the group of `value`, if the kernel of `member` is to compute it."""
        group = self._open.of(value)
        if group is None or not member.traits.takes_prologue or len(value.users) > 1:
            return None
        others = (x for x in group.members if x is not value)
        if any(any(group.outside_users(x)) for x in others):
            return None
        if not rules.takes_prologue(member, group):
            return None
        self._open.remove(group)
        return group

    def _join(self, member: Member) -> None:
        """Add an elementwise operation or a reduction to its operands' group, or to a new one."""
        group = self._gather(member) or FusionGroup(member.shape)
        if group.order is None:
            outside = (x for x in member.op.operands if x not in group.members)
            group.order = self._analysis.order_among(outside, group.shape)
        if member.axes and not group.axes:
            group.order = _order_of(group)
            group.kind = _kind_of_reduction(member, group.order)
            group.axes = member.axes
        self._open.add(group, member)

    def _gather(self, member: Member) -> FusionGroup | None:
        """Return the open groups of the operands as one. Those that cannot join are closed."""
        operands = list(filter(self._open.of, member.op.operands))
        for operand in operands:
            self._reduce_columns(operand)
        for operand in operands:
            group = self._open.of(operand)
            if group and not (len(group.members) < MAX_MEMBERS and rules.joins(member, group)):
                self._close(group)
        while len(groups := self._groups_of(operands)) > 1:
            chosen, other = groups[-1], groups[0]
            if _fit_together(chosen, other) and rules.merges(chosen, other):
                self._open.merge(chosen, other)
            else:
                self._close(other)
        return groups[0] if groups else None

    def _groups_of(self, values: Sequence[Value]) -> list[FusionGroup]:
        """Return the open groups of some values, each at the place of its last one."""
        backwards = filter(None, map(self._open.of, reversed(values)))
        return list(dict.fromkeys(backwards))[::-1]

    # Closing them.

    def _store(self, value: Value) -> None:
        """See to it that a value is in memory."""
        self._reduce_columns(value)
        if group := self._open.of(value):
            self._close(group)

    def _reduce_columns(self, value: Value) -> None:
        """If `value` is a reduction of columns, close the group that gives its partial results."""
        group = self._open.of(value)
        if group and group.kind is FusionKind.COLUMNS and group.members[value].axes:
            self._close(group)

    def _close_finished(self) -> None:
        """Close the groups that only the outputs wait for, while their operands are at hand."""
        for group in self._open.take_grown():
            users = (user for value in group.members for user in group.outside_users(value))
            if group in self._open and not any(user.results for user in users):
                self._close(group)

    def _close(self, group: FusionGroup) -> None:
        """Add the fusion of a group to the block."""
        for other in self._open.latest(MAX_SIBLINGS):
            is_possible = other is not group and _fit_together(group, other)
            if is_possible and rules.takes_sibling(group, other):
                self._open.merge(group, other)
        self._open.remove(group)
        order = _order_of(group)
        combinations = self._split_columns(group, order) if group.kind is FusionKind.COLUMNS else []
        results = self._rematerialiser.results_of(group)
        self._note_layouts(group, order)
        if results:
            self._ops.append(outline(group, order, results, self._rematerialiser))
        for member in combinations:
            self._open.add(FusionGroup(member.shape, FusionKind.TUNED, order, head=member), member)

    def _split_columns(self, group: FusionGroup, order: Order) -> list[Member]:
        """Have a group's reductions give partial results, and return what combines them."""
        combinations = []
        for member in group.members.values():
            if member.axes:
                op = split_off_combination(member.op)
                self._replaced.append(op)
                combinations.append(self._analysis.declare(op, KernelTraits(Role.TUNED, order)))
        group.members = {member.op.result: member for member in group.members.values()}
        return combinations

    def _note_layouts(self, group: FusionGroup, order: Order) -> None:
        """A value that is computed again is best read in the order of what it is made of."""
        for value, member in group.members.items():
            found: Order | None = order
            if value in self._rematerialiser:
                found = self._analysis.order_among(member.op.operands, group.shape)
            self._analysis.layouts.assign(value, found)


def _order_of(group: FusionGroup) -> Order:
    return group.order or tuple(range(len(group.shape)))


def _kind_of_reduction(member: Member, order: Order) -> FusionKind:
    """A few terms need no partial results, and what uses their reduction finds them in cache."""
    last = max(map(order.index, member.axes))
    columns = sizes.product(member.shape[axis] for axis in order[last + 1 :])
    if columns == 1:
        return FusionKind.ROWS
    terms = member.shape[member.axes[0]]
    are_few = len(member.axes) == 1 and has_magnitude(terms) and estimate(terms) <= _MAX_FEW_TERMS
    is_walked = member.traits.walks_down_columns and estimate(columns) >= _MIN_WALKED_COLUMNS
    return FusionKind.ROWS if are_few and is_walked else FusionKind.COLUMNS


def _fit_together(group: FusionGroup, other: FusionGroup) -> bool:
    is_small = len(group.members) + len(other.members) < MAX_MEMBERS
    return is_small and group.shape == other.shape
