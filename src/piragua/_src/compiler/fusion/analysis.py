"""What the fusion pass knows of a whole Program."""

from __future__ import annotations

from collections.abc import Iterable

from piragua._src.compiler.fusion.groups import Describe, KernelTraits, Member, Role
from piragua._src.compiler.fusion.layouts import ValueLayouts
from piragua._src.compiler.fusion.operation import Order, is_elementwise, reduced_axes
from piragua._src.core.sizes import Dim, Shape, Size
from piragua._src.ir.program import Operation, Program, Value


class Analysis:
    """The traits of the operations, and the shapes and layouts of the values."""

    def __init__(self, program: Program, describe: Describe) -> None:
        self.layouts = ValueLayouts()
        self._describe = describe
        self._members: dict[Operation, Member] = {}
        self._shapes: dict[Value, Shape] = {}
        self._equals: dict[Dim, Size] = {}  # a forest, whose roots stand for their trees
        for op in filter(is_elementwise, program.block.walk()):
            for operand in op.operands:
                self._equate(operand.meta.shape, op.result.meta.shape)

    def member(self, op: Operation) -> Member:
        """Return an operation as the rules see it."""
        found = self._members.get(op)
        return self.declare(op, self._describe(op)) if found is None else found

    def declare(self, op: Operation, traits: KernelTraits) -> Member:
        """Give an operation its traits, and return it as the rules see it."""
        axes = reduced_axes(op) if traits.role is Role.FUSIBLE else ()
        shape: Shape = ()
        if traits.role in (Role.FUSIBLE, Role.TUNED):
            shape = self.shape(op.operands[0] if axes else op.result)
        member = self._members[op] = Member(op, traits, shape, axes)
        return member

    def shape(self, value: Value) -> Shape:
        """Return a value's shape, in which lengths that must be equal at run time are equal."""
        if not self._equals:
            return value.meta.shape
        shape = self._shapes.get(value)
        if shape is None:
            shape = self._shapes[value] = tuple(map(self._root, value.meta.shape))
        return shape

    def order_among(self, operands: Iterable[Value], shape: Shape) -> Order | None:
        """Return the order of the first operand that has one, and is not broadcast to `shape`."""
        for operand in operands:
            if self.shape(operand) == shape and (order := self.layouts.of(operand)):
                return order
        return None

    def _root(self, size: Size) -> Size:
        path = []
        while isinstance(size, Dim) and size in self._equals:
            path.append(size)
            size = self._equals[size]
        for each in path:
            self._equals[each] = size
        return size

    def _equate(self, operand: Shape, result: Shape) -> None:
        """A plan only runs if no unknown length broadcasts."""
        if operand == result:
            return
        for given, wanted in zip(reversed(operand), reversed(result), strict=False):
            if given in (1, wanted):
                continue
            given, wanted = self._root(given), self._root(wanted)
            if given == wanted:
                continue
            if isinstance(given, Dim):
                self._equals[given] = wanted
            elif isinstance(wanted, Dim):
                self._equals[wanted] = given
