"""Where each value of a Program lies, as its operations are lowered in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.fusion.operation import Order
from piragua._src.ir.program import Value
from piragua._src.kernels.expression import Fill, FusedExpression
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View

if TYPE_CHECKING:
    from piragua._src.compiler.lowering.rules import LoweringRules


class LoweringContext:
    """What a lowering rule gets: the schedule to add launches to, and the memory of the values."""

    def __init__(self, schedule: Schedule, rules: LoweringRules) -> None:
        self.schedule, self.rules = schedule, rules
        self.views: dict[Value, View] = {}
        self.fills: dict[Value, Fill] = {}  # numbers, which get memory only if a kernel needs it
        self.places: dict[Value, Callable[[Order], View]] = {}  # where a user wants a value put
        self.donors: dict[Value, Value] = {}  # an input whose memory a result may take
        # For a reduction of columns, what launches its second kernel with an epilogue.
        self.partials: dict[Value, Callable[[FusedExpression], None]] = {}

    def view(self, value: Value) -> View:
        """Return a value in memory."""
        if value in self.fills and value not in self.views:
            self.views[value] = self.allocate(value, c_order(value))
            self.write(value, self.views[value])
        return self.views[value]

    def write(self, value: Value, target: View) -> None:
        """Copy a value, broadcast, to `target`, unless it was computed there."""
        if value in self.fills:
            fill = FusedExpression.writing(target.transposed(target.order()), self.fills[value])
            self.schedule.elementwise(fill)
        elif self.views[value] != target:
            self.schedule.copy(self.views[value], target)

    def allocate(self, value: Value, order: Order) -> View:
        """Return the memory for a value that is about to be computed."""
        if value in self.places:
            return self.places[value](order)
        return View.new(value.meta.dtype, value.meta.shape, order)
