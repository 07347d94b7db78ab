"""Decides which operations share a kernel, and where their results lie.

Elementwise ops and reductions are not launched as they come. They gather in a group, with at most
one tuned kernel at its head, until something else needs one of its values in memory. A result takes
the order of axes that its operands have, so channels-last spreads from the convolutions by itself.
A cheap value that only other groups need is not stored: each of them computes it again.
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from piragua._src.compiler.forms import DECODERS
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.sizes import Shape, Size
from piragua._src.ir.program import Block, Operation, Value, flatten_operands
from piragua._src.kernels import expression as expressions
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.expression import (
    Apply,
    Fill,
    Functor,
    FusedExpression,
    Given,
    Load,
    Reduce,
    Store,
)
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View
from piragua._src.ops.basic import cast, sum_to
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction

Order = tuple[int, ...]
_MOST_STEPS = 48  # in a group, which bounds registers and the time to compile
# What a value may take to compute again: instructions, and operands that are as large as it is.
_MOST_REPEATED, _MOST_REREAD = 16, 2


@dataclasses.dataclass(eq=False)
class _Member:
    """A functor's value, its reduction from `start`, or else what a tuned kernel gives."""

    op: Operation
    functor: Functor | None
    operands: Sequence[Value | Fill] = ()
    start: Any = None
    following: _Member | None = None  # what turns a sum over columns into their mean


@dataclasses.dataclass(eq=False)
class _Group:
    shape: Shape
    order: Order | None = None
    steps: list[_Member] = dataclasses.field(default_factory=list)
    head: Callable[[FusedExpression], None] | None = None
    reduced: tuple[int, ...] = ()
    # Reductions that leave out the innermost axis. Their results only exist after a second kernel.
    columns: dict[Value, _Member] = dataclasses.field(default_factory=dict)


class _Rematerialisation(NamedTuple):
    """A step that is done again wherever its value is used."""

    step: _Member
    cost: int
    reads: frozenset[Value]


def is_fusible(op: Operation) -> bool:
    """Tell whether an operation becomes a step, and so needs no operand in memory."""
    kind = op.definition
    is_step = isinstance(kind, (Elementwise, Reduction)) or kind is cast or kind is sum_to
    return is_step and kind not in DECODERS


class Fusion:
    """The state of a Program's values as its operations are lowered, in order."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.views: dict[Value, View] = {}
        self.fills: dict[Value, Fill] = {}
        self.places: dict[Value, Callable[[Order], View]] = {}  # where a user wants a value put
        self.donors: dict[Value, Value] = {}  # an input whose memory a result may take
        self._groups: dict[Value, _Group] = {}
        self._remats: dict[Value, _Rematerialisation] = {}
        self._equals: dict[Size, Size] = {}
        self._taken: dict[Operation, list[Operation]] = {}  # what an op's kernel computes first

    def view(self, value: Value) -> View:
        """Return a value in memory, launching what computes it."""
        if remat := self._remats.pop(value, None):
            self._add(_Group(value.meta.shape), remat.step)
        if value in self._groups:
            self._finish_columns([value])
            self._launch(self._groups[value], value)
        elif value not in self.views:
            self.views[value] = self.allocate(value, tuple(range(value.meta.rank)))
            self.write(value, self.views[value])
        return self.views[value]

    def write(self, value: Value, target: View) -> None:
        """Copy a value, broadcast, to `target`, unless it was computed there."""
        if value in self.fills:
            fill = FusedExpression.writing(target.transposed(target.order()), self.fills[value])
            loops.elementwise(self.schedule, fill)
        elif self.view(value) != target:
            loops.copy(self.schedule, self.view(value), target)

    def allocate(self, value: Value, order: Order) -> View:
        """Return the memory for a value that is about to be computed."""
        if value in self.places:
            return self.places[value](order)
        return View.new(value.meta.dtype, value.meta.shape, order)

    def start(
        self, op: Operation, order: Order, head: Callable[[FusedExpression], None]
    ) -> _Member:
        """Open a group with a tuned kernel. `head` launches it, given an epilogue in `order`."""
        group = self._groups[op.result] = _Group(op.result.meta.shape, order, head=head)
        group.steps.append(_Member(op, None))
        return group.steps[0]

    def take(self, value: Value, order: Order, accepts: Callable[[Any], bool]) -> Any:
        """Hand a value's group over to its one user: return its head and expression in `order`.

        Return None if something else needs the group, or if it is not to the user's liking.
        """
        group = self._groups.get(value)
        if group is None or group.reduced or group.order != order or not accepts(group.head):
            return None
        *others, last = group.steps
        inside = {step.op for step in group.steps}
        is_private = all(inside.issuperset(step.op.result.users) for step in others)
        if (
            last.op.result is not value
            or not is_private
            or [x for user in value.users for x in user.inputs()].count(value) > 1
        ):
            return None
        expression = self._close(group, unstored=[value])
        self._taken[self.schedule.ops[-1]] = self._ops_of(group)
        return group.head, expression.map(lambda view: view.transposed(order))

    def apply(self, op: Operation, functor: Functor) -> None:
        """Add an elementwise operation."""
        shape = op.result.meta.shape
        for operand in op.operands:
            for pair in zip(reversed(operand.meta.shape), reversed(shape), strict=False):
                self._equate(*pair)
        group = self._gather(op.operands, lambda group: self._fits(group, shape)) or _Group(shape)
        self._add(group, _Member(op, functor, op.operands))

    def reduce(
        self, op: Operation, axes: Sequence[int], combine: Any, start: Any, averages: bool
    ) -> None:
        """Add a reduction that keeps its axes."""
        x, dtype = op.operands[0], op.result.meta.dtype
        shape = x.meta.shape
        axes = tuple(axis for axis in sorted(axes) if shape[axis] != 1)

        def takes(group: _Group) -> bool:
            return not group.head and group.reduced in ((), axes) and self._same(group.shape, shape)

        if not axes:
            self.apply(op, expressions.unchanged(dtype))
            return
        group = self._gather([x], takes) or _Group(shape)
        order = group.order = group.order or self._order_of([x], shape) or tuple(range(len(shape)))
        step, group.reduced = _Member(op, expressions.binary(combine, dtype), [x]), axes
        step.start = _in_range(start, dtype)
        self._add(group, step)
        count = Fill(sizes.product(shape[axis] for axis in axes), dtype)
        mean = _Member(op, expressions.binary(operator.truediv, dtype), [op.result, count])
        if [axis for axis in order if shape[axis] != 1][-1] not in axes:
            group.columns[op.result], step.following = step, mean if averages else None
        elif averages:
            group.steps.append(mean)

    def launch_outputs(self, block: Block) -> None:
        """Launch the groups that only the outputs wait for, while their operands are at hand."""
        for group in dict.fromkeys(self._groups.values()):
            inside = {step.op for step in group.steps}
            is_open = self._groups.get(group.steps[0].op.result) is group
            users = (user for op in inside for user in op.result.users if user not in inside)
            if is_open and group.steps[0].op.block is block and not any(x.results for x in users):
                self._launch(group)

    def _finish_columns(self, values: Sequence[Value]) -> None:
        """Launch the first kernel of those values that are reductions of columns."""
        for value in values:
            if value in self._groups and value in self._groups[value].columns:
                self._launch(self._groups[value])

    def _launch_columns(self, group: _Group, wanted: Value | None) -> None:
        """Reduce in one pass all that waits to be reduced alike, and open a group for each."""
        for other in dict.fromkeys(self._groups.values()):
            is_near = other.steps[0].op.block is group.steps[0].op.block
            is_alike = other.columns and other.order == group.order and is_near
            if other is not group and is_alike and self._can_merge(group, other):
                self._merge(group, other)
        order = group.order
        assert order is not None
        expression = self._close(group, wanted, group.columns)
        expression = expression.map(lambda view: view.transposed(order))
        reductions = [node for node in expression.nodes if isinstance(node, Reduce)]
        steps = [step for step in group.steps if step.start is not None]
        outer, self.schedule.ops = self.schedule.ops, tuple(self._ops_of(group))
        axes = [order.index(axis) for axis in group.reduced]
        finishes = loops.reduce_columns(self.schedule, expression, reductions, axes)
        self.schedule.ops = outer
        for step, finish in zip(steps, finishes, strict=True):
            self.start(step.op, order, finish)
            self._groups[step.op.result].steps += [step.following] if step.following else []

    def _canonical(self, size: Size) -> Size:
        while size in self._equals:
            size = self._equals[size]
        return size

    def _equate(self, a: Size, b: Size) -> None:
        """Note that a plan only runs if two sizes are equal."""
        a, b = self._canonical(a), self._canonical(b)
        if a not in (1, b):
            self._equals |= {a: b} if isinstance(a, sizes.Dim) else {b: a}

    def _same(self, a: Shape, b: Shape) -> bool:
        return list(map(self._canonical, a)) == list(map(self._canonical, b))

    def _fits(self, group: _Group, shape: Shape) -> bool:
        reduced = tuple(1 if n in group.reduced else size for n, size in enumerate(group.shape))
        return self._same(group.shape, shape) or (self._same(reduced, shape) and not group.columns)

    def _gather(self, operands: Sequence[Value], fits: Callable[[_Group], bool]) -> _Group | None:
        """Return the operands' groups as one. Those that cannot join are launched."""
        self._finish_columns(operands)
        for operand in operands:
            group = self._groups.get(operand)
            if group and (not fits(group) or len(group.steps) >= _MOST_STEPS):
                self._launch(group)
        for operand in operands[:-1]:
            chosen = next((self._groups[x] for x in operands[::-1] if x in self._groups), None)
            group = self._groups.get(operand)
            if chosen and group and group is not chosen:
                if self._can_merge(chosen, group):
                    self._merge(chosen, group)
                else:
                    self._launch(group)
        return next((self._groups[x] for x in operands if x in self._groups), None)

    def _can_merge(self, a: _Group, b: _Group) -> bool:
        kinds = {x.head or (x.reduced, bool(x.columns)) for x in (a, b) if x.head or x.reduced}
        is_small = len(a.steps) + len(b.steps) < _MOST_STEPS
        return len(kinds) <= 1 and is_small and self._same(a.shape, b.shape)

    def _merge(self, chosen: _Group, group: _Group) -> None:
        chosen.steps[:0] = group.steps
        chosen.order = group.order if group.head or group.reduced else chosen.order or group.order
        chosen.head, chosen.reduced = chosen.head or group.head, chosen.reduced or group.reduced
        chosen.columns |= group.columns
        self._groups |= {step.op.result: chosen for step in group.steps}

    def _add(self, group: _Group, step: _Member) -> None:
        group.order = group.order or self._order_of(step.op.operands, group.shape)
        group.steps.append(step)
        self._groups[step.op.result] = group

    def _order_of(self, operands: Iterable[Any], shape: Shape) -> Order | None:
        for x in operands:
            if x in self._remats and (order := self._order_of(x.producer.operands, shape)):
                return order
            if (view := self.views.get(x)) and self._same(view.shape, shape):
                pairs = zip(view.shape, view.strides, strict=True)
                if all(length == 1 or stride != 0 for length, stride in pairs):
                    return view.order()
        return None

    def _launch(self, group: _Group, wanted: Value | None = None) -> None:
        order = group.order = group.order or tuple(range(len(group.shape)))
        if group.columns:
            self._launch_columns(group, wanted)
            return
        expression = self._close(group, wanted)
        order = tuple(sorted(order, key=lambda axis: axis in group.reduced))
        expression = expression.map(lambda view: view.transposed(order))
        outer, self.schedule.ops = self.schedule.ops, tuple(self._ops_of(group))
        if group.head:
            group.head(expression)
        elif group.reduced:
            loops.reduce_rows(self.schedule, expression, len(order) - len(group.reduced))
        elif expression.stores:
            loops.elementwise(self.schedule, expression)
        self.schedule.ops = outer

    def _ops_of(self, group: _Group) -> list[Operation]:
        ops = dict.fromkeys(step.op for step in group.steps)
        return [each for op in ops for each in (*self._taken.get(op, ()), op)]

    def _close(
        self, group: _Group, wanted: Value | None = None, unstored: Collection[Value] = ()
    ) -> FusedExpression:
        """Return a group's expression, and give memory to the values that others use."""
        assert group.order is not None
        nodes: list[expressions.Node] = []
        numbers: dict[Value, int] = {}

        def node_of(step: _Member) -> expressions.Node:
            operands: Any = tuple(map(number, step.operands))
            if step.functor is None:
                return Given()
            is_reduction = step.start is not None
            return (
                Reduce(step.functor, operands, step.start)
                if is_reduction
                else Apply(step.functor, operands)
            )

        def number(x: Value | Fill) -> int:
            if isinstance(x, Value) and x in numbers:
                return numbers[x]
            if isinstance(x, Fill) or x in self.fills:
                nodes.append(x if isinstance(x, Fill) else self.fills[x])
                return len(nodes) - 1
            remat = self._remats.get(x)
            nodes.append(
                node_of(remat.step) if remat else Load(self.views[x].broadcast_to(group.shape))
            )
            return numbers.setdefault(x, len(nodes) - 1)

        for step in group.steps:
            nodes.append(node_of(step))
            numbers[step.op.result] = len(nodes) - 1
            self._groups.pop(step.op.result, None)
        stored, remats = self._to_keep(group, wanted, unstored)
        self._remats |= remats
        for value in stored:
            donated = None if remats else self._donated(value, group)
            self.views[value] = donated or self.allocate(value, group.order)
        stores = [Store(self.views[x].broadcast_to(group.shape), numbers[x]) for x in stored]
        return FusedExpression(group.shape, tuple(nodes), tuple(stores))

    def _to_keep(
        self, group: _Group, wanted: Value | None, unstored: Collection[Value]
    ) -> tuple[list[Value], dict[Value, _Rematerialisation]]:
        """Return the values of a group that must be stored, and remats for the others it gives."""
        steps = {step.op.result: step for step in group.steps}
        inside = {step.op for step in group.steps}
        stored: dict[Value, None] = {}
        possible: dict[Value, _Rematerialisation] = {}
        chosen: dict[Value, _Rematerialisation] = {}

        def is_whole(value: Value) -> bool:
            return self._same(value.meta.shape, group.shape)

        def remat_for(step: _Member) -> _Rematerialisation | None:
            if step.functor is None or step.start is not None or not is_whole(step.op.result):
                return None
            cost, reads = step.functor.cost, set[Value]()
            for x in (x for x in step.operands if isinstance(x, Value)):
                known = None if x in stored else possible.get(x) or self._remats.get(x)
                if known:
                    cost, reads = cost + known.cost, reads | known.reads
                elif is_whole(x) and x not in self.fills:
                    if x in steps and x not in stored:
                        return None
                    reads.add(x)
            is_cheap = cost <= _MOST_REPEATED and len(reads) <= _MOST_REREAD
            return _Rematerialisation(step, cost, frozenset(reads)) if is_cheap else None

        def provide(value: Value) -> None:
            if value in possible and value not in stored:
                chosen[value] = possible[value]
                for operand in possible[value].step.op.operands:
                    provide(operand)
            elif value in steps:
                stored[value] = None

        for value, step in steps.items():
            users = [user for user in value.users if user not in inside]
            is_fused = all(self._fuses(user, value) for user in users)
            if is_fused and value is not wanted and (remat := remat_for(step)):
                possible[value] = remat
            if (users or value is wanted) and value not in unstored:
                provide(value)
        return list(stored), chosen

    def _fuses(self, user: Operation, value: Value) -> bool:
        """Tell whether `user` will be a step that reads each element of `value` once."""
        if not is_fusible(user) or user.block is not value.block or value.symbols:
            return False
        is_reduction = not isinstance(user.definition, Elementwise)
        return is_reduction or self._same(user.result.meta.shape, value.meta.shape)

    def _donated(self, value: Value, group: _Group) -> View | None:
        """Return the memory of a donor, if each element's last use is where it is overwritten."""
        donor = self.donors.get(value)
        if donor is None or group.head or group.reduced or value in self.places:
            return None
        inside = {step.op for step in group.steps}
        users = (op for op in donor.users if donor in flatten_operands(op.operands))
        is_alike = donor.meta == value.meta and self._same(value.meta.shape, group.shape)
        return self.views[donor] if is_alike and inside.issuperset(users) else None


def _in_range(start: Any, dtype: DType) -> Any:
    if dtype.kind == "f" or not math.isinf(start):
        return start
    if dtype.kind == "b":
        return start > 0
    limits = np.iinfo(dtype.numpy)
    return int(limits.max if start > 0 else limits.min)
