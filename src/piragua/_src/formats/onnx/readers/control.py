"""Branches and loops."""

from __future__ import annotations

from typing import Any

from piragua._src.control import branch, loop
from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.formats.onnx.operands import Graph, axis_in, constant_in
from piragua._src.formats.onnx.readers.sequences import as_carried, logged
from piragua._src.formats.onnx.table import ONNX
from piragua._src.ir.program import Operation
from piragua._src.ops import arrays, basic
from piragua._src.ops.basic import full, reshape
from piragua._src.ops.checks import are_equal, provided
from piragua._src.ops.comparison import equal
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.rearranging import flip
from piragua._src.ops.shapes import moveaxis

reads = ONNX.reads


@reads("If")
def _(condition: Tensor, *, then_branch: Graph, else_branch: Graph) -> Any:
    if (known := constant_in(condition)) is not None:
        return tuple(then_branch() if known.item() else else_branch())
    sides = [lambda side=side: [*map(as_carried, side())] for side in (then_branch, else_branch)]
    try:
        return tuple(branch(condition, *sides))
    except ValueError:
        # The ranks may differ, as when an axis is squeezed if it is 1. Each gets its own Program.
        if current_tracer().scope or (compared := _compared_sizes(condition)) is None:
            raise
    checked, holds = are_equal(condition, *compared, True, "the rank of the results of If")
    results = then_branch() if holds else else_branch()
    return tuple(provided(x, checked == holds, "the other branch was expected") for x in results)


def _compared_sizes(condition: Tensor) -> tuple[sizes.Size, sizes.Size] | None:
    """Return two sizes, if the condition is that they are equal."""
    producer = condition._value.producer if isinstance(condition, Symbolic) else None
    while producer is not None and producer.definition is basic.reshape:
        producer = producer.operands[0].producer
    match producer:
        case Operation(definition, [a, b]) if definition is equal and a.content and b.content:
            return a.content[0], b.content[0]
    return None


def _stacked(log: Tensor, count: sizes.Size) -> Tensor:
    """Return what a loop of `count` iterations has put out. There may have been none."""
    shape = log.meta.shape
    lengths = arrays.one_of(log.meta).shape
    fixed = [own if own == length else 0 for own, length in zip(shape, lengths, strict=True)]
    if sizes.is_non_negative(count - 1):
        whole = arrays.array_to_tensor(log, 0, True)[0]
    else:
        (whole,) = branch(
            full((), count, dtypes.int64) > 0,
            lambda: [arrays.array_to_tensor(log, 0, True)[0]],
            lambda: [full((0, *fixed), 0, log.dtype)],
        )
    return reshape(whole, (count, *whole.meta.shape[1:])) if isinstance(count, int) else whole


@reads("Loop")
def _(most: Any, condition: Any, firsts: list[Any], *, body: Graph, outputs: int) -> Any:
    """The body's condition counts even if the node has none: exporters write `break` that way."""
    count, start = len(firsts), full((), 0, dtypes.int64)
    limit = None if most is None else reshape(most, ())
    true = full((), True, dtypes.bool_)
    condition = true if condition is None else condition

    def goes_on(index: Tensor, flag: Tensor) -> Tensor:
        is_within = true if limit is None else index < limit
        return is_within if constant_in(flag) == 1 else is_within & reshape(flag, ())

    def iteration(index: Tensor, *values: Any) -> list[Any]:
        flag, *given = body(index, full(condition.meta.shape, True, dtypes.bool_), *values[:count])
        if limit is None and constant_in(flag) == 1:
            raise ValueError("the loop has no count and its condition stays true, so it cannot end")
        if len(given) != outputs:
            raise ValueError(f"the body gives {len(given)} values for {outputs} outputs")
        logs = [logged(*pair, index) for pair in zip(values[count:], given[count:], strict=True)]
        return [goes_on(index + 1, flag), index + 1, *map(as_carried, given[:count]), *logs]

    variables = [start, *map(as_carried, firsts), *[None] * (outputs - count)]
    done, *lasts = loop(goes_on(start, condition), variables, iteration)
    return *lasts[:count], *(_stacked(log, as_size(done)) for log in lasts[count:])


@reads("Scan")
def _(
    inputs: list[Tensor],
    *,
    body: Graph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None,
    scan_input_directions: list[int] | None,
    scan_output_axes: list[int] | None,
    scan_output_directions: list[int] | None,
    outputs: int,
) -> Any:
    count = len(inputs) - num_scan_inputs
    if not 0 <= count < len(inputs):
        raise ValueError(f"num_scan_inputs is {num_scan_inputs}, of {len(inputs)} inputs")
    scanned, unset = inputs[count:], [0] * num_scan_inputs
    axes = [axis_in(n, x.ndim) for n, x in zip(scan_input_axes or unset, scanned, strict=True)]
    steps, *others = [x.meta.shape[axis] for x, axis in zip(scanned, axes, strict=True)]
    start = full((), 0, dtypes.int64)
    for other in others:
        if other != steps:
            is_same = full((), other, dtypes.int64) == steps
            start = provided(start, is_same, "the inputs of Scan differ in length")
    sources = list(zip(scanned, axes, scan_input_directions or unset, strict=True))

    def iteration(index: Tensor, *values: Any) -> list[Any]:
        now = [gather_slices(x, steps - 1 - index if back else index, n) for x, n, back in sources]
        given = body(*values[:count], *now)
        logs = [logged(*pair, index) for pair in zip(values[count:], given[count:], strict=True)]
        return [index + 1 < steps, index + 1, *given[:count], *logs]

    unset = [0] * (outputs - count)
    _, *lasts = loop(start < steps, [start, *inputs[:count], *[None] * len(unset)], iteration)
    ways = zip(scan_output_axes or unset, scan_output_directions or unset, strict=True)
    for place, (axis, is_reversed) in zip(range(count, outputs), ways, strict=True):
        whole = _stacked(lasts[place], steps)
        lasts[place] = moveaxis(flip(whole, 0) if is_reversed else whole, 0, axis)
    return tuple(lasts)
