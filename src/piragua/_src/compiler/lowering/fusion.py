"""Decides which operations share a kernel, and where their results lie.

Elementwise ops and reductions are not launched as they come. They gather in a group, with at most
one tuned kernel at its head, until something else needs one of its values in memory. A result takes
the order of axes that its operands have, so channels-last spreads from the convolutions by itself.
"""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.sizes import Shape, Size
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels import formula as formulas
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.formula import Apply, Fill, Fold, Formula, Functor, Given, Load, Store
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View

Order = tuple[int, ...]
_MOST_STEPS = 48  # in a group, which bounds registers and the time to compile


@dataclasses.dataclass(eq=False)
class Step:
    """A functor's value, its fold from `start`, or with no functor what a tuned kernel gives."""

    op: Operation
    functor: Functor | None
    operands: Sequence[Value | Fill | Step] = ()
    start: Any = None


@dataclasses.dataclass(eq=False)
class _Group:
    shape: Shape
    order: Order | None = None
    steps: list[Step] = dataclasses.field(default_factory=list)
    head: Callable[[Formula], None] | None = None
    folded: tuple[int, ...] = ()


class Fusion:
    """The state of a Program's values as its operations are lowered, in order."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.views: dict[Value, View] = {}
        self.fills: dict[Value, Fill] = {}
        self.places: dict[Value, Callable[[Order], View]] = {}  # where a user wants a value put
        self._groups: dict[Value, _Group] = {}
        self._equals: dict[Size, Size] = {}
        self._taken: dict[Operation, list[Operation]] = {}  # what an op's kernel computes first

    def view(self, value: Value) -> View:
        """Return a value in memory, launching what computes it."""
        if value in self._groups:
            self._launch(self._groups[value])
        elif value not in self.views:
            self.views[value] = self.allocate(value, tuple(range(value.meta.rank)))
            self.write(value, self.views[value])
        return self.views[value]

    def write(self, value: Value, target: View) -> None:
        """Copy a value, broadcast, to `target`, unless it was computed there."""
        if value in self.fills:
            fill = Formula.writing(target.transposed(target.order()), self.fills[value])
            loops.elementwise(self.schedule, fill)
        elif self.view(value) != target:
            loops.copy(self.schedule, self.view(value), target)

    def allocate(self, value: Value, order: Order) -> View:
        """Return the memory for a value that is about to be computed."""
        if value in self.places:
            return self.places[value](order)
        return View.new(value.meta.dtype, value.meta.shape, order)

    def start(self, op: Operation, order: Order, head: Callable[[Formula], None]) -> Step:
        """Open a group with a tuned kernel. `head` launches it, given a formula in `order`."""
        group = self._groups[op.result] = _Group(op.result.meta.shape, order, head=head)
        group.steps.append(Step(op, None))
        return group.steps[0]

    def take(self, value: Value, order: Order, accepts: Callable[[Any], bool]) -> Any:
        """Hand a value's group over to its one user: return its head, and its formula in `order`.

        Return None if something else needs the group, or if it is not to the user's liking.
        """
        group = self._groups.get(value)
        if group is None or group.folded or group.order != order or not accepts(group.head):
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
        formula = self._close(group, unstored=last)
        del self._groups[value]
        self._taken[self.schedule.ops[-1]] = self._ops_of(group)
        return group.head, formula.map(lambda view: view.transposed(order))

    def apply(self, op: Operation, functor: Functor) -> None:
        """Add an elementwise operation."""
        shape = op.result.meta.shape
        for operand in op.operands:
            for pair in zip(reversed(operand.meta.shape), reversed(shape), strict=False):
                self._equate(*pair)
        group = self._gather(op.operands, lambda group: self._fits(group, shape)) or _Group(shape)
        self._add(group, Step(op, functor, op.operands))

    def reduce(
        self, op: Operation, axes: Sequence[int], combine: Any, start: Any, averages: bool
    ) -> None:
        """Add a reduction that keeps its axes."""
        x, dtype = op.operands[0], op.result.meta.dtype
        shape = x.meta.shape
        axes = tuple(axis for axis in sorted(axes) if shape[axis] != 1)

        def takes(group: _Group) -> bool:
            return not group.head and group.folded in ((), axes) and self._same(group.shape, shape)

        if not axes:
            self.views[op.result] = self.view(x)
            return
        group = self._gather([x], takes) or _Group(shape)
        order = group.order = group.order or self._order_of([x], shape) or tuple(range(len(shape)))
        step = Step(op, formulas.binary(combine, dtype), [x], _in_range(start, dtype))
        if [axis for axis in order if shape[axis] != 1][-1] in axes:
            group.folded = axes
            self._add(group, step)
        else:
            step = self._reduce_columns(group, step, axes)
        if averages:
            count = Fill(sizes.product(shape[axis] for axis in axes), dtype)
            self._groups[op.result].steps.append(
                Step(op, formulas.binary(operator.truediv, dtype), [step, count])
            )

    def _reduce_columns(self, group: _Group, step: Step, axes: Sequence[int]) -> Step:
        order = group.order
        assert order is not None and step.functor is not None
        group.steps.append(step)
        formula = self._close(group, unstored=step).map(lambda view: view.transposed(order))
        fold = formula.nodes[-1]
        assert isinstance(fold, Fold)
        self.schedule.ops = tuple(self._ops_of(group))
        finish = loops.fold_columns(self.schedule, formula, fold, [order.index(n) for n in axes])
        return self.start(step.op, order, finish)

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
        reduced = tuple(1 if n in group.folded else size for n, size in enumerate(group.shape))
        return self._same(group.shape, shape) or self._same(reduced, shape)

    def _gather(self, operands: Sequence[Value], fits: Callable[[_Group], bool]) -> _Group | None:
        """Return the operands' groups as one. Those that cannot join are launched."""
        chosen: _Group | None = None
        for group in dict.fromkeys(
            self._groups[x] for x in reversed(operands) if x in self._groups
        ):
            if not fits(group) or len(group.steps) >= _MOST_STEPS:
                self._launch(group)
            elif chosen is None:
                chosen = group
            elif self._can_merge(chosen, group):
                chosen.steps[:0] = group.steps
                chosen.order = (
                    group.order if group.head or group.folded else chosen.order or group.order
                )
                chosen.head, chosen.folded = (
                    chosen.head or group.head,
                    chosen.folded or group.folded,
                )
                self._groups |= {step.op.result: chosen for step in group.steps}
            else:
                self._launch(group)
        return chosen

    def _can_merge(self, a: _Group, b: _Group) -> bool:
        kinds = {group.head or group.folded for group in (a, b)} - {()}
        is_small = len(a.steps) + len(b.steps) < _MOST_STEPS
        return len(kinds) <= 1 and is_small and self._same(a.shape, b.shape)

    def _add(self, group: _Group, step: Step) -> None:
        group.order = group.order or self._order_of(step.op.operands, group.shape)
        group.steps.append(step)
        self._groups[step.op.result] = group

    def _order_of(self, operands: Sequence[Value], shape: Shape) -> Order | None:
        for view in (self.views[x] for x in operands if x in self.views):
            is_whole = all(n == 1 or step != 0 for n, step in zip(*view[1:], strict=True))
            if is_whole and self._same(view.shape, shape):
                return view.order()
        return None

    def _launch(self, group: _Group) -> None:
        order = group.order = group.order or tuple(range(len(group.shape)))
        formula = self._close(group)
        order = tuple(sorted(order, key=lambda axis: axis in group.folded))
        formula = formula.map(lambda view: view.transposed(order))
        outer, self.schedule.ops = self.schedule.ops, tuple(self._ops_of(group))
        if group.head:
            group.head(formula)
        elif group.folded:
            loops.fold_rows(self.schedule, formula, len(order) - len(group.folded))
        else:
            loops.elementwise(self.schedule, formula)
        self.schedule.ops = outer

    def _ops_of(self, group: _Group) -> list[Operation]:
        ops = dict.fromkeys(step.op for step in group.steps)
        return [each for op in ops for each in (*self._taken.get(op, ()), op)]

    def _close(self, group: _Group, unstored: Step | None = None) -> Formula:
        """Return a group's formula, and give memory to the values that others use."""
        assert group.order is not None
        nodes: list[formulas.Node] = []
        numbers: dict[Any, int] = {}

        def number(operand: Value | Fill | Step) -> int:
            if isinstance(operand, Fill):
                nodes.append(operand)
                return len(nodes) - 1
            if operand not in numbers:
                assert isinstance(operand, Value)
                numbers[operand] = len(nodes)
                nodes.append(
                    self.fills.get(operand) or Load(self.views[operand].broadcast_to(group.shape))
                )
            return numbers[operand]

        for step in group.steps:
            operands: Any = tuple(map(number, step.operands))
            if step.functor is None:
                nodes.append(Given())
            elif step.start is None:
                nodes.append(Apply(step.functor, operands))
            else:
                nodes.append(Fold(step.functor, operands, step.start))
            numbers[step] = numbers[step.op.result] = len(nodes) - 1
        inside, stores = {step.op for step in group.steps}, []
        for value in dict.fromkeys(step.op.result for step in group.steps if step is not unstored):
            del self._groups[value]
            if not inside.issuperset(value.users):
                view = self.views[value] = self.allocate(value, group.order)
                stores.append(Store(view.broadcast_to(group.shape), numbers[value]))
        return Formula(group.shape, tuple(nodes), tuple(stores))


def _in_range(start: Any, dtype: DType) -> Any:
    if dtype.kind == "f" or not math.isinf(start):
        return start
    if dtype.kind == "b":
        return start > 0
    limits = np.iinfo(dtype.numpy)
    return int(limits.max if start > 0 else limits.min)
