"""The form of a lowering rule, and the state that the rules share as a Program is lowered."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias

from piragua._src.codegen.target import Target
from piragua._src.compiler.fusion.groups import KernelTraits
from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.fusion.operation import Order
from piragua._src.core.sizes import Shape, Symbol, symbols_in
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.kernels.expression import Fill, FusedExpression
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import FlatIndex, View

# It returns the result's memory, unless it enters the results in the context itself.
Lower: TypeAlias = "Callable[[LoweringContext, Operation], View | None]"
# It launches a kernel that ends in the epilogue, whose axes are in the order of the result's.
LowerTuned: TypeAlias = "Callable[[LoweringContext, Operation, FusedExpression], None]"
Condition = Callable[[Operation], object]
TraitsOf = Callable[[Operation, Target], KernelTraits]


class LoweringRule(NamedTuple):
    """How an op is lowered. One without either function is a part of a fused expression."""

    applies: Condition
    traits: TraitsOf
    computes: bool = True  # False if it only moves data
    lower: Lower | None = None
    lower_tuned: LowerTuned | None = None
    takes_empty: bool = False  # whether its launches are right if any of its tensors is empty
    # The result's shape, exactly, where the meta rule has to leave some of it to a run.
    lengths: Callable[[Operation], Shape] | None = None
    counts: bool = False  # whether its launches count the result's own lengths, and define them
    takes_arrays: bool = False  # whether its operands and results may be tensor arrays


class LoweringContext:
    """What a lowering rule gets: the schedule to add launches to, and the memory of the values."""

    def __init__(
        self, schedule: Schedule, rule_for: Callable[[Operation], LoweringRule | None]
    ) -> None:
        self.schedule = schedule
        self.rule_for = rule_for
        self.views: dict[Value, View] = {}
        self.fills: dict[Value, Fill] = {}  # numbers, which get memory only if a kernel needs it
        self.places: dict[Value, Callable[[Order], View]] = {}  # where a user wants a value put
        self.donors: dict[Value, Value] = {}  # an input whose memory a result may take
        # For a value whose memory may be written to, the block whose only reader of it may do so.
        self.overwritable: dict[Value, Block | None] = {}
        # For each value by which a loop's variable grows where it lies, the loop's result.
        self.extended: dict[Value, Value] = {}
        self.appended: Collection[Value] = ()  # concatenations whose first part a run puts there
        self.input_symbols: Collection[Symbol] = ()
        self.used_symbols: Collection[Symbol] = ()  # those in the operations' attributes
        # For a reduction of columns, what launches its second kernel with an epilogue.
        self.partials: dict[Value, Callable[[FusedExpression], None]] = {}

    def view(self, value: Value) -> View:
        """Return a value in memory."""
        if value in self.fills and value not in self.views:
            self.views[value] = self.allocate(value, c_order(value))
            self.write(value, self.views[value])
        view = self.views[value]
        return self.schedule.dense(view) if view.base.storage is FlatIndex.storage else view

    def may_overwrite(self, value: Value, op: Operation) -> bool:
        """Tell whether `op` or its blocks may write to a value's memory, as all that reads it."""
        if op.block is None or self.overwritable.get(value) is not op.block:
            return False
        own = {inner for block in op.blocks for inner in block.walk()} or {op}
        return set(value.readers()).intersection(op.block.walk()) <= own

    def grown(self, value: Value) -> View:
        """Return where one of the values in `extended` lies."""
        return self.views[self.extended[value]].with_shape(value.meta.shape)

    def forget_fills(self) -> None:
        """Drop the memory of the fills, after launches that a run may have left out."""
        for value in self.fills:
            self.views.pop(value, None)

    def knows(self, shape: Shape) -> bool:
        """Tell whether a run can compute a shape at this point."""
        return all(x in self.input_symbols or x in self.schedule.late for x in symbols_in(shape))

    def write(self, value: Value, target: View) -> None:
        """Copy a value, broadcast, to `target`, unless it was computed there."""
        if value in self.fills:
            fill = FusedExpression.writing(target.transposed(target.order()), self.fills[value])
            self.schedule.elementwise(fill)
        elif self.views[value] != target:
            self.schedule.copy(self.view(value), target)

    def allocate(self, value: Value, order: Order) -> View:
        """Return the memory for a value that is about to be computed."""
        if value in self.places:
            return self.places[value](order)
        return View.new(value.meta.dtype, value.meta.shape, order)
