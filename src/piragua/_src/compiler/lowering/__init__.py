"""Turns the operations of a segment into views and launches."""

from __future__ import annotations

from piragua._src.compiler.lowering import images, products, regions, simple
from piragua._src.compiler.lowering.fusion import Fusion
from piragua._src.compiler.lowering.rules import computes, supports
from piragua._src.ir.program import Program
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View

__all__ = ["computes", "images", "lower", "products", "simple", "supports"]


def lower(program: Program, schedule: Schedule) -> tuple[list[View], list[View]]:
    """Schedule a Program of supported operations, and return its inputs and its outputs."""
    fusion = Fusion(schedule)
    inputs = {x: View.new(x.meta.dtype, x.meta.shape) for x in program.inputs().values()}
    fusion.views |= inputs
    regions.lower_block(fusion, program.block)
    taken = {view.base.storage for view in inputs.values()}
    outputs = []
    for _, value in program.outputs():
        view = fusion.view(value)
        storage = view.base.storage
        is_whole = view.is_dense() and view.base.offset == 0 and storage.count == value.meta.numel
        if not is_whole or storage in taken or storage.constant:
            loops.copy(schedule, view, view := View.new(view.dtype, view.shape))
        taken.add(view.base.storage)
        outputs.append(view)
    return list(inputs.values()), outputs
