"""Turns the operations of a segment into views and launches."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from piragua._src.compiler.lowering import images, products, regions, simple
from piragua._src.compiler.lowering.fusion import Fusion, Order, is_fusible
from piragua._src.compiler.lowering.rules import computes, supports
from piragua._src.ir.program import Program, Value
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View

__all__ = ["computes", "images", "is_fusible", "lower", "products", "simple", "supports"]


def lower(
    program: Program,
    schedule: Schedule,
    orders: Sequence[Order | None] = (),
    keeps_order: bool = False,
    donors: Mapping[int, int] | None = None,
) -> tuple[list[View], list[View]]:
    """Schedule a Program of supported operations, and return its inputs and its outputs.

    The axes of the inputs lie in `orders`. Those of the outputs lie in C order or, with
    `keeps_order`, as they were computed. An output may overwrite its input in `donors`.
    """
    fusion, results = Fusion(schedule), [value for _, value in program.outputs()]
    given = list(program.inputs().values())
    inputs = [
        View.new(x.meta.dtype, x.meta.shape, o) for x, o in itertools.zip_longest(given, orders)
    ]
    fusion.views |= zip(given, inputs, strict=True)
    fusion.donors = {results[n]: given[donor] for n, donor in (donors or {}).items()}
    regions.lower_block(fusion, program.block)
    taken = {view.base.storage for view in inputs}
    outputs = []
    for value in results:
        view = fusion.view(value)
        storage = view.base.storage
        order = view.order() if keeps_order and _is_all_of(view, value) else None
        is_whole = _is_all_of(view, value) and view.transposed(order or range(view.rank)).is_dense()
        is_donated = value in fusion.donors and view is fusion.views[fusion.donors[value]]
        if not is_donated and (not is_whole or storage in taken or storage.constant):
            loops.copy(schedule, view, view := View.new(view.dtype, view.shape, order))
        taken.add(view.base.storage)
        outputs.append(view)
    return inputs, outputs


def _is_all_of(view: View, value: Value) -> bool:
    return view.base.offset == 0 and view.base.storage.count == value.meta.numel
