"""Rules for the ops on rows and offsets. They differ between back ends only in their kernels."""

from __future__ import annotations

from typing import Protocol

from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU, LoweringRules
from piragua._src.core.sizes import Size
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import ragged as cpu_kernels
from piragua._src.kernels.expression import FusedExpression
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View
from piragua._src.ops.ragged import checked_offsets, ragged_pool, ragged_softmax, row_owners


class Kernels(Protocol):
    """The module `ragged` among a device's kernels."""

    def check(self, schedule: Schedule, offsets: View, rows: Size) -> None:
        """Make the run fail unless `offsets` rise from 0 to `rows`."""

    def owners(self, schedule: Schedule, offsets: View, result: View) -> None:
        """Write the number of each row's sequence."""

    def pool(
        self,
        schedule: Schedule,
        x: View,
        offsets: View,
        kind: str,
        pad_value: float,
        epilogue: FusedExpression,
    ) -> None:
        """Put the pool of each sequence of the matrix `x` through `epilogue`."""

    def softmax(self, schedule: Schedule, x: View, offsets: View, result: View) -> None:
        """Write the softmax of each sequence of the vector `x` to a dense one."""


def declare(rules: LoweringRules, kernels: Kernels) -> None:
    """Add the rules to the table of a back end."""

    @rules.rule(checked_offsets, computes=False)
    def _check(context: LoweringContext, op: Operation) -> View:
        offsets = context.view(op.operands[0])
        kernels.check(context.schedule, offsets, op.attrs["rows"])
        return offsets.with_shape(op.result.meta.shape)

    @rules.rule(row_owners)
    def _owners(context: LoweringContext, op: Operation) -> View:
        result = context.allocate(op.result, (0,))
        kernels.owners(context.schedule, context.view(op.operands[0]), result)
        return result

    @rules.tuned(ragged_pool)
    def _pool(context: LoweringContext, op: Operation, epilogue: FusedExpression) -> None:
        x, offsets = map(context.view, op.operands)
        kind, pad_value = op.attrs.values()
        kernels.pool(context.schedule, x, offsets, kind, pad_value, epilogue)

    @rules.rule(ragged_softmax)
    def _softmax(context: LoweringContext, op: Operation) -> View:
        x, offsets = map(context.view, op.operands)
        schedule, result = context.schedule, View.new(x.dtype, x.shape[:1])
        kernels.softmax(schedule, schedule.reshaped(x, result.shape), offsets, result)
        return schedule.reshaped(result, x.shape)


declare(CPU, cpu_kernels)
