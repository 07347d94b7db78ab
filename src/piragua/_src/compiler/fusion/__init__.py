"""The pass that decides which operations share a kernel. `rules.py` holds its decisions."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from piragua._src.compiler.fusion.analysis import Analysis
from piragua._src.compiler.fusion.grouping import Grouping
from piragua._src.compiler.fusion.groups import Describe
from piragua._src.compiler.fusion.operation import Order
from piragua._src.ir.program import Program


def fuse(
    program: Program,
    describe: Describe,
    orders: Sequence[Order | None] = (),
    repeating: Collection[int] = (),
) -> None:
    """Move elementwise ops, reductions and tuned kernels into `piragua.fusion` operations.

    `describe` tells what a back end makes of an operation. The axes of the inputs lie in `orders`,
    or else in C order, but the `repeating` inputs are broadcast and suit any. Every value that is
    left outside the fusions is the same object as before. The Program must have no dead operations.
    """
    analysis = Analysis(program, describe)
    for number, (value, order) in enumerate(zip(program.inputs().values(), orders, strict=False)):
        if order is not None:
            analysis.layouts.assign(value, None if number in repeating else order)
    Grouping(program.block, analysis).run()
