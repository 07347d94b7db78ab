"""Rules for the primitives of detection."""

from __future__ import annotations

from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.core.dtypes import float32, float64
from piragua._src.ir.program import Operation
from piragua._src.kernels.cpu import suppression
from piragua._src.kernels.views import View
from piragua._src.ops.detection import greedy


def _has_native_boxes(op: Operation) -> bool:
    boxes = op.operands[1]
    return boxes is None or boxes.meta.dtype in (float32, float64)


@CPU.rule(greedy.survivors, when=_has_native_boxes)
def _survivors(context: LoweringContext, op: Operation) -> View:
    scores, boxes = (x and context.view(x) for x in op.operands)
    result = context.allocate(op.result, c_order(op.result))
    suppression.survivors(context.schedule, scores, boxes, suppression.Greedy(**op.attrs), result)
    return result


@CPU.rule(greedy.decays, when=_has_native_boxes)
def _decays(context: LoweringContext, op: Operation) -> View:
    order, boxes = map(context.view, op.operands)
    result = context.allocate(op.result, c_order(op.result))
    suppression.decays(context.schedule, order, boxes, *op.attrs.values(), result)
    return result
