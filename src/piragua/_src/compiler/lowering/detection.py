"""Rules for the primitives of detection: suppression, pooling under boxes, and blended rows."""

from __future__ import annotations

from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.fusion.operation import Order
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.core.dtypes import NATIVE_FLOATS
from piragua._src.ir.program import Operation, Value
from piragua._src.kernels.cpu import blending, regions, sensitive, suppression
from piragua._src.kernels.views import View
from piragua._src.ops.detection import greedy
from piragua._src.ops.detection.regions import (
    MAX_SAMPLES,
    aligned_regions,
    region_peaks,
    spread_regions,
)
from piragua._src.ops.detection.sensitive import cell_sums, spread_cells
from piragua._src.ops.nn.blending import blended_rows, row_products, spread_rows
from piragua._src.ops.nn.sampling import sampled_planes, spread_planes

_CHANNELS_LAST = 0, 2, 3, 1


def _has_native_boxes(op: Operation) -> bool:
    boxes = op.operands[1]
    return boxes is None or boxes.meta.dtype in NATIVE_FLOATS


@CPU.rule(greedy.survivors, when=_has_native_boxes)
def _survivors(context: LoweringContext, op: Operation) -> View:
    scores, given = context.view(op.operands[0]), op.operands[1]
    boxes = None if given is None else context.view(given)
    result = context.allocate(op.result, c_order(op.result))
    suppression.survivors(context.schedule, scores, boxes, suppression.Greedy(**op.attrs), result)
    return result


@CPU.rule(greedy.decays, when=_has_native_boxes)
def _decays(context: LoweringContext, op: Operation) -> View:
    order, boxes = map(context.view, op.operands)
    result = context.allocate(op.result, c_order(op.result))
    measure, sigma = op.attrs.values()
    suppression.decays(context.schedule, order, boxes, measure, sigma, result)
    return result


def _can_pool(op: Operation) -> bool:
    x, boxes, counts = (operand.meta.dtype for operand in op.operands)
    is_bounded = op.attrs.get("sampling_ratio", 0) <= MAX_SAMPLES
    return x in NATIVE_FLOATS and boxes in NATIVE_FLOATS and counts.kind == "i" and is_bounded


def _pooling_operands(context: LoweringContext, op: Operation) -> tuple[View, View, View]:
    x, boxes, counts = map(context.view, op.operands)
    return x.transposed(_CHANNELS_LAST), boxes, counts


def _sampling(op: Operation) -> regions.Sampling:
    return regions.Sampling(*(op.attrs[x] for x in ("spatial_scale", "sampling_ratio", "aligned")))


def _new_images(context: LoweringContext, value: Value) -> View:
    """Give a result memory in which its channels are dense, and return that as channels-last."""
    context.views[value] = View.new(value.meta.dtype, value.meta.shape, _CHANNELS_LAST)
    return context.views[value].transposed(_CHANNELS_LAST)


@CPU.rule(aligned_regions, when=_can_pool, order=lambda op: _CHANNELS_LAST)
def _align(context: LoweringContext, op: Operation) -> View:
    result = context.allocate(op.result, _CHANNELS_LAST)
    cells = result.transposed(_CHANNELS_LAST)
    regions.align(context.schedule, *_pooling_operands(context, op), _sampling(op), cells)
    return result


@CPU.rule(spread_regions, when=_can_pool, order=lambda op: _CHANNELS_LAST)
def _spread_regions(context: LoweringContext, op: Operation) -> None:
    images = _new_images(context, op.result)
    regions.spread(context.schedule, *_pooling_operands(context, op), _sampling(op), images)


@CPU.rule(region_peaks, when=_can_pool, order=lambda op: _CHANNELS_LAST)
def _region_peaks(context: LoweringContext, op: Operation) -> None:
    values, places = (_new_images(context, result) for result in op.results)
    operands = _pooling_operands(context, op)
    regions.peaks(context.schedule, *operands, op.attrs["spatial_scale"], (values, places))


def _gives_native_floats(op: Operation) -> bool:
    return op.result.meta.dtype in NATIVE_FLOATS


@CPU.rule(cell_sums, when=_gives_native_floats)
def _cell_sums(context: LoweringContext, op: Operation) -> View:
    planes, *bounds = map(context.view, op.operands)
    result = context.allocate(op.result, c_order(op.result))
    sensitive.sums(context.schedule, planes, tuple(bounds), result)
    return result


@CPU.rule(spread_cells, when=_gives_native_floats)
def _spread_cells(context: LoweringContext, op: Operation) -> View:
    cells, *bounds = map(context.view, op.operands)
    result = View.new(cells.dtype, op.result.meta.shape)
    sensitive.spread(context.schedule, cells, tuple(bounds), result)
    return result


def _can_blend(op: Operation) -> bool:
    taps = op.operands[1].meta.shape[0]
    return isinstance(taps, int) and taps <= blending.MAX_TAPS and _gives_native_floats(op)


def _blended_order(op: Operation) -> Order:
    is_planar = op.definition is blended_rows and blending.has_few_channels(op.result.meta.shape)
    return (0, 2, 1) if is_planar else (0, 1, 2)


@CPU.rule(blended_rows, spread_rows, when=_can_blend, order=_blended_order)
def _blend_or_spread(context: LoweringContext, op: Operation) -> View:
    rows, index, weight = map(context.view, op.operands)
    result = View.new(rows.dtype, op.result.meta.shape, _blended_order(op))
    kernel = blending.blend if op.definition is blended_rows else blending.spread
    kernel(context.schedule, rows, index, weight, result)
    return result


@CPU.rule(sampled_planes, spread_planes)
def _sample_or_spread(context: LoweringContext, op: Operation) -> View:
    x, *positions = map(context.view, op.operands)
    result = View.new(x.dtype, op.result.meta.shape)
    kernel = blending.sample_planes if op.definition is sampled_planes else blending.spread_planes
    kernel(context.schedule, x, tuple(positions), op.attrs["slopes"], result)
    return result


@CPU.rule(row_products, when=_can_blend)
def _row_products(context: LoweringContext, op: Operation) -> View:
    table, index, points = map(context.view, op.operands)
    result = context.allocate(op.result, c_order(op.result))
    blending.products(context.schedule, table, index, points, result)
    return result
