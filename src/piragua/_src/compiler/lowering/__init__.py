"""Turns the operations of a segment into views and launches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence, Set

from piragua._src.compiler.fusion import fuse
from piragua._src.compiler.fusion.operation import is_fusible
from piragua._src.compiler.lowering import (
    attention,
    detection,
    factoring,
    images,
    indexing,
    matmuls,
    ordering,
    ragged,
    recurrences,
    regions,
    simple,
)
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.fused import calls_library, is_quick
from piragua._src.compiler.lowering.rules import CPU, LoweringRules
from piragua._src.control.regions import while_
from piragua._src.core import sizes
from piragua._src.core.debugging import checks_compiler
from piragua._src.dispatch import structure
from piragua._src.ir.program import Program, Value
from piragua._src.ir.verifier import verify
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View
from piragua._src.ops.basic import full, reshape
from piragua._src.ops.slicing import concat
from piragua._src.runtime.segment import Variant

__all__ = [
    "CPU",
    "attention",
    "calls_library",
    "detection",
    "factoring",
    "images",
    "indexing",
    "is_fusible",
    "is_quick",
    "known_at_first",
    "lower",
    "matmuls",
    "ordering",
    "ragged",
    "recurrences",
    "simple",
]


def lower(
    program: Program,
    schedule: Schedule,
    rules: LoweringRules,
    variant: Variant = Variant(),  # noqa: B008
    keeps_order: bool = False,
    donors: Mapping[int, int] | None = None,
    appended: Sequence[int] = (),
) -> tuple[list[View], list[View]]:
    """Fuse a Program of supported operations in place, schedule it, and return its ends.

    The inputs lie as `variant` says. The axes of the outputs lie in C order or, with `keeps_order`,
    as they were computed. An output ends in its input in `donors`. Each of the `appended` outputs
    is a concatenation to an input, of which only the rest is written. Unless the variant
    `takes_empty`, the plan is only for inputs that make none of its tensors empty.
    """
    for op in program.block.ops:
        if op.blocks and not rules.supports(op):  # traced anew, it may hold other ops
            raise NotImplementedError(op.definition.name)
    given = list(program.inputs().values())
    symbols = {symbol for value in given for symbol in value.symbols}
    if variant.takes_empty:
        schedule.late |= symbols
        # The outputs are made before anything else is checked.
        shapes = (value.meta.shape for _, value in program.outputs())
        for length in known_at_first(itertools.chain.from_iterable(shapes), symbols):
            sizes.may_be_at_most(0, length)
    _require_elements(program, symbols - schedule.late)
    fuse(program, rules.describing(schedule.target), variant.orders, dict(variant.repeats))
    if checks_compiler():
        try:
            verify(program)
        except ValueError as error:
            raise AssertionError(f"after the pass fuse, {error}") from error
    results = [value for _, value in program.outputs()]
    context = LoweringContext(schedule, rules.find)
    context.input_symbols = symbols
    context.used_symbols = {symbol for op in program.block.walk() for symbol in op.symbols}
    context.views |= {value: _input(n, given, variant) for n, value in enumerate(given)}
    inputs = list(context.views.values())
    context.donors = {results[n]: given[donor] for n, donor in (donors or {}).items()}
    context.appended = {results[number] for number in appended}
    regions.lower_block(context, program.block)
    return inputs, _outputs(context, results, inputs, keeps_order)


def _input(number: int, given: Sequence[Value], variant: Variant) -> View:
    """Return the memory of one of a Program's inputs."""
    shape, dtype = given[number].meta[:2]
    lengths = (gap.meta.shape[0] for gap in given[len(given) - len(variant.gaps) :])
    gaps = {axis: n for (own, axis), n in zip(variant.gaps, lengths, strict=True) if own == number}
    repeats = [axis for own, axis in variant.repeats if own == number]
    held = tuple(1 if axis in repeats else length for axis, length in enumerate(shape))
    order = variant.orders[number] if number < len(variant.orders) else None
    view, step = View.new(dtype, held, order, gaps), dict(variant.steps).get(number, 1)
    view.base.storage.count *= step
    strides = (0 if axis in repeats else n * step for axis, n in enumerate(view.strides))
    return View(view.base, shape, tuple(strides))


def known_at_first(found: Iterable[sizes.Size], symbols: Set[sizes.Symbol]) -> list[sizes.Size]:
    """Return those of a trace's conditions that depend only on `symbols`.

    A plan checks them before it runs. `lower` finds the others again, each where it applies.
    """
    return [size for size in found if sizes.symbols_in(size) <= symbols]


def _outputs(
    context: LoweringContext, results: Sequence[Value], inputs: Sequence[View], keeps_order: bool
) -> list[View]:
    """Return each result as all of a storage of its own. One that is not is copied."""
    taken = {view.base.storage for view in inputs} | context.schedule.starts.keys()
    outputs = []
    for value in results:
        view = context.view(value)
        if value in context.appended:
            outputs.append(view)
            continue
        storage = view.base.storage
        is_all = view.base.offset == 0 and storage.count == value.meta.numel
        order = view.order() if keeps_order and is_all else None
        is_dense = is_all and (view.transposed(order) if order else view).is_dense()
        is_own = is_dense and storage not in taken and not (storage.constant or storage.varies)
        is_donated = value in context.donors and view is context.views[context.donors[value]]
        if not (is_own or is_donated):
            source, view = view, View.new(view.dtype, view.shape, order)
            context.schedule.copy(source, view)
        taken.add(view.base.storage)
        outputs.append(view)
    for number, value in enumerate(results):  # by now, nothing reads the donors any more
        donor = context.donors.get(value)
        if donor is not None and donor.meta == value.meta:
            if outputs[number] is not context.views[donor]:
                context.schedule.copy(outputs[number], context.views[donor])
            outputs[number] = context.views[donor]
    return outputs


def _require_elements(program: Program, symbols: set[sizes.Symbol]) -> None:
    """Make it a condition of the plan that no length which depends only on `symbols` is 0."""
    values = (x for op in program.block.walk() for x in op.results if not _may_be_empty(x))
    shapes = dict.fromkeys(value.meta.shape for value in values)
    lengths = dict.fromkeys(itertools.chain.from_iterable(shapes))
    if not all(sizes.may_be_at_most(1, length) for length in known_at_first(lengths, symbols)):
        raise NotImplementedError("a tensor is empty")


def _may_be_empty(value: Value) -> bool:
    """An input that is only joined to others may be, as a cache of keys is at first.

    So may what is only handed to a loop, or on by a block.
    """
    if value.users and all(op.definition in (while_, structure.yield_) for op in value.users):
        maker = value.producer
        return maker is None or maker.definition in (structure.data, structure.constant, full)
    maker = value.producer
    if maker is not None and maker.definition is reshape:
        maker = maker.operands[0].producer
    is_input = maker is not None and maker.definition is structure.data
    return is_input and all(
        op.definition is concat or (op.definition is reshape and _may_be_empty(op.result))
        for op in value.readers()
    )
