"""The rule that turns each kind of operation into views, fused steps or tuned kernels."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from piragua._src.codegen import language
from piragua._src.compiler.constants import is_ours
from piragua._src.compiler.forms import squeezed
from piragua._src.compiler.fusion import Fusion, Order
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.core.meta import Layout, normalize_axis
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation, Program, Value, flatten_operands
from piragua._src.kernels import formula as formulas
from piragua._src.kernels.cpu import convolution, gemm, loops, sampling
from piragua._src.kernels.cpu.sources import Computed, Source
from piragua._src.kernels.cpu.windows import Window
from piragua._src.kernels.formula import Fill, Formula, Functor
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View
from piragua._src.ops import basic, slicing
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS
from piragua._src.ops.nn.resize import resize
from piragua._src.ops.reduction import Reduction, reduce_sum

Lower = Callable[[Fusion, Operation], View | None]


class _Rule(NamedTuple):
    lower: Lower  # returns the result, if that is only a view
    applies: Callable[[Operation], Any]
    computes: bool


_RULES: dict[Any, _Rule] = {}


def _rule(
    *keys: Any, when: Callable[[Operation], Any] = lambda op: True, computes: bool = True
) -> Callable[[Lower], Lower]:
    """Declare the rule for some ops, or for a family's class."""

    def declare(lower: Lower) -> Lower:
        _RULES.update(dict.fromkeys(keys, _Rule(lower, when, computes)))
        return lower

    return declare


def _rule_of(op: Operation) -> _Rule | None:
    family = next((x for x in (Elementwise, Reduction) if isinstance(op.definition, x)), None)
    return _RULES.get(family or op.definition)


def supports(op: Operation) -> bool:
    """Tell whether generated code can do an operation."""
    rule = _rule_of(op)
    if rule is None or not is_ours(op) or any(s.is_length for x in op.results for s in x.symbols):
        return False
    metas = [value.meta for value in (*flatten_operands(op.operands), *op.results)]
    if any(meta.lod or 0 in meta.shape or meta.layout is not Layout.DENSE for meta in metas):
        return False
    return all(meta.dtype in language.DTYPES for meta in metas) and bool(rule.applies(op))


def computes(op: Operation) -> bool:
    """Tell whether a supported operation is worth a plan, or only moves data."""
    rule = _rule_of(op)
    return rule is not None and rule.computes


def lower(program: Program, schedule: Schedule) -> tuple[list[View], list[View]]:
    """Schedule a Program of supported operations, and return its inputs and its outputs."""
    fusion = Fusion(schedule)
    inputs = {x: View.new(x.meta.dtype, x.meta.shape) for x in program.inputs().values()}
    fusion.views |= inputs
    ops = [op for op in program.block.ops if op.results]
    for op in ops:
        if not all(sizes.may_be_at_most(1, n) for x in op.results for n in x.meta.shape):
            raise NotImplementedError("a tensor is empty")
        if op.definition is slicing.concat:
            _place_parts(fusion, op)
    for op in (op for op in ops if op.definition is not structure.data):
        rule = _rule_of(op)
        assert rule is not None
        if view := rule.lower(fusion, op):
            fusion.views[op.result] = view
    taken = {view.base.storage for view in inputs.values()}
    outputs = []
    for _, value in program.outputs():
        view = fusion.view(value)
        storage = view.base.storage
        is_whole = view.is_dense() and view.base.offset == 0 and storage.count == value.meta.numel
        if not is_whole or storage in taken or storage.array is not None:
            loops.copy(schedule, view, view := View.new(view.dtype, view.shape))
        taken.add(view.base.storage)
        outputs.append(view)
    return list(inputs.values()), outputs


# Constants and views.


@_rule(structure.constant, computes=False)
def _constant(fusion: Fusion, op: Operation) -> View:
    return View.of_array(op.attrs["value"].array)


@_rule(basic.full, computes=False)
def _full(fusion: Fusion, op: Operation) -> None:
    value, dtype = op.attrs["value"], op.attrs["dtype"]
    number = value if isinstance(value, sizes.Dim) else basic.number_as(value, dtype).item()
    fusion.fills[op.result] = Fill(number, dtype)


@_rule(basic.reshape, squeezed, computes=False)
def _reshape(fusion: Fusion, op: Operation) -> View:
    return loops.reshaped(fusion.schedule, fusion.view(op.operands[0]), op.result.meta.shape)


@_rule(basic.transpose, computes=False)
def _transpose(fusion: Fusion, op: Operation) -> View:
    return fusion.view(op.operands[0]).transposed(op.attrs["perm"])


@_rule(basic.expand, computes=False)
def _expand(fusion: Fusion, op: Operation) -> View:
    return fusion.view(op.operands[0]).broadcast_to(op.result.meta.shape)


def _sliced(view: View, axes: Any, starts: Any, ends: Any, strides: Any) -> View:
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        axis = normalize_axis(axis, view.rank)
        first, count = slicing.resolve_slice(view.shape[axis], start, end, stride)
        if not sizes.may_be_at_most(1, count):
            raise NotImplementedError("a slice is empty")
        view = view.sliced(axis, first, count, stride)
    return view


@_rule(slicing.strided_slice, computes=False)
def _slice(fusion: Fusion, op: Operation) -> View:
    return _sliced(fusion.view(op.operands[0]), *op.attrs.values())


@_rule(slicing.set_slice, computes=False)
def _set_slice(fusion: Fusion, op: Operation) -> View:
    x, value = op.operands
    order = tuple(range(x.meta.rank)) if x in fusion.fills else fusion.view(x).order()
    result = fusion.allocate(op.result, order)
    fusion.write(x, result)
    fusion.write(value, _sliced(result, *op.attrs.values()))
    return result


def _place_parts(fusion: Fusion, op: Operation) -> None:
    """Have the parts of a concatenation computed straight into it."""
    (parts,), axis = op.operands, op.attrs["axis"]
    shape, dtype = op.result.meta[:2]
    whole: list[View] = []

    def joined(order: Order) -> View:
        if not whole:  # the first part to be computed decides the order
            whole.append(View.new(dtype, shape, order))
        return whole[0]

    def part_of(start: sizes.Size, part: Value, order: Order) -> View:
        view = joined(order).sliced(axis, start, part.meta.shape[axis])
        return view._replace(shape=part.meta.shape)

    fusion.places[op.result] = joined
    for start, part in zip(_starts(op), parts, strict=False):
        fusion.places.setdefault(part, functools.partial(part_of, start, part))


def _starts(op: Operation) -> list[sizes.Size]:
    lengths = (part.meta.shape[op.attrs["axis"]] for part in op.operands[0])
    return list(itertools.accumulate(lengths, initial=0))


@_rule(slicing.concat, computes=False)
def _concat(fusion: Fusion, op: Operation) -> View:
    (parts,), axis = op.operands, op.attrs["axis"]
    views = [fusion.view(part) for part in parts if part not in fusion.fills]
    result = fusion.allocate(
        op.result, views[0].order() if views else tuple(range(parts[0].meta.rank))
    )
    for start, part in zip(_starts(op), parts, strict=False):
        target = result.sliced(axis, start, part.meta.shape[axis])
        fusion.write(part, target._replace(shape=part.meta.shape))
    return result


# Fused steps.


def _converted(x: Any, dtype: Any) -> Any:
    return x.astype(dtype)


def _functor(op: Operation) -> Functor | None:
    function = _converted if op.definition is basic.cast else op.definition.functor
    dtypes = [operand.meta.dtype for operand in op.operands]
    return formulas.functor(function, dtypes, tuple(op.attrs.values()), op.result.meta.dtype)


@_rule(Elementwise, basic.cast, when=_functor)
def _elementwise(fusion: Fusion, op: Operation) -> None:
    functor = _functor(op)
    assert functor is not None
    fusion.apply(op, functor)


@_rule(Reduction, when=lambda op: op.attrs["keepdim"] or not op.attrs["axis"])
def _reduce(fusion: Fusion, op: Operation) -> None:
    family = op.definition
    fusion.reduce(op, op.attrs["axis"], family.combine, family.start, family.averages)


@_rule(basic.sum_to, when=lambda op: op.result.meta.rank == op.operands[0].meta.rank)
def _sum_to(fusion: Fusion, op: Operation) -> None:
    pairs = list(zip(op.operands[0].meta.shape, op.result.meta.shape, strict=True))
    for given, wanted in (pair for pair in pairs if pair[1] != 1):
        sizes.require_equal(given, wanted)
    axes = [axis for axis, (_, wanted) in enumerate(pairs) if wanted == 1]
    fusion.reduce(op, axes, reduce_sum.combine, 0, averages=False)


# Tuned kernels.


def _is_float(op: Operation) -> bool:
    return op.result.meta.dtype.kind == "f"


def _start(fusion: Fusion, op: Operation, order: Order, kernel: Callable[[Formula], None]) -> None:
    """Open a group whose kernel sees the result with its axes in `order`."""
    fusion.start(op, order, kernel)
    if order and op.result.meta.shape[order[-1]] == 1:  # what follows would use one lane
        fusion.view(op.result)


@_rule(matmul, when=_is_float)
def _matmul(fusion: Fusion, op: Operation) -> None:
    x, y = map(fusion.view, op.operands)
    left = (
        x.split(0, 1, x.shape[0])
        if x.rank == 1
        else x.moved(-1, -2)
        if op.attrs["transpose_x"]
        else x
    )
    right = (
        y.split(0, y.shape[0], 1)
        if y.rank == 1
        else y.moved(-1, -2)
        if op.attrs["transpose_y"]
        else y
    )

    def as_matrices(view: View) -> View:
        shape, strides = list(view.shape), list(view.strides)
        for is_missing, position in ((y.rank == 1, 0), (x.rank == 1, 1)):
            if is_missing:
                shape.insert(len(shape) - position, 1)
                strides.insert(len(strides) - position, 0)
        return View(view.base, tuple(shape), tuple(strides))

    def kernel(formula: Formula) -> None:
        gemm.matmul(fusion.schedule, left, right, formula.map(as_matrices))

    _start(fusion, op, tuple(range(op.result.meta.rank)), kernel)


def _channels_last(op: Operation) -> Order:
    rank = op.result.meta.rank
    return tuple(range(rank)) if op.attrs["channels_last"] else (0, *range(2, rank), 1)


def _images(fusion: Fusion, op: Operation) -> tuple[View, Order]:
    """Return the first operand as channels-last, and the order of its axes that makes it so."""
    return fusion.view(op.operands[0]).transposed(_channels_last(op)), _channels_last(op)


def _windows(op: Operation, kernel_size: Any) -> tuple[Window, ...]:
    dilations = op.attrs.get("dilations", [1] * len(kernel_size))
    return tuple(
        map(Window, kernel_size, op.attrs["strides"], op.attrs["paddings"][::2], dilations)
    )


def _has_known_weight(op: Operation) -> bool:
    """A window of the input must fit into scratch memory many times over."""
    shape = op.operands[1].meta.shape
    inputs = shape[0] // op.attrs["groups"] if op.definition in TRANSPOSES.values() else shape[1]
    return (
        sizes.is_known(shape)
        and inputs * math.prod(shape[2:]) * op.result.meta.dtype.itemsize <= 1 << 16
    )


@_rule(*CONVOLUTIONS.values(), when=_has_known_weight)
def _convolution(fusion: Fusion, op: Operation) -> None:
    weight, groups, order = fusion.view(op.operands[1]), op.attrs["groups"], _channels_last(op)
    taps = weight.split(0, groups, weight.shape[0] // groups).moved(2, -1).moved(1, -1)
    windows = _windows(op, weight.shape[2:])
    is_product = (
        groups == 1
        and convolution.is_pointwise(windows)
        and not any(n != 0 for n in op.attrs["paddings"])
    )
    kernel: Callable[[Formula], None]
    if is_product and (source := _as_source(fusion, op, order)):
        kernel = functools.partial(gemm.gemm, fusion.schedule, source, taps, 0)
    else:
        kernel = convolution.Convolution(fusion.schedule, _images(fusion, op)[0], taps, windows)
    _start(fusion, op, order, kernel)


def _as_source(fusion: Fusion, op: Operation, order: Order) -> Source | None:
    """Return the first operand as rows that a product computes for itself, if it can be."""

    def can_lead(head: Any) -> bool:
        return head is None or (isinstance(head, convolution.Convolution) and head.is_depthwise)

    x = op.operands[0]
    found = fusion.take(x, order, can_lead) if isinstance(x.meta.shape[order[-1]], int) else None
    if found is None:
        return None
    head, formula = found
    return head.as_depthwise(formula) if head else Computed(formula.as_rows(), x.meta.dtype)


def _has_phases(op: Operation) -> bool:
    if not _has_known_weight(op) or not sizes.is_known(op.attrs["paddings"]):
        return False
    windows = _windows(op, op.operands[1].meta.shape[2:])
    is_covered = all(w.stride == 1 or (w.dilation == 1 and w.size >= w.stride) for w in windows)
    return is_covered and math.prod(op.attrs["strides"]) <= 64


@_rule(*TRANSPOSES.values(), when=_has_phases)
def _transposed_convolution(fusion: Fusion, op: Operation) -> None:
    (images, order), weight, groups = (
        _images(fusion, op),
        fusion.view(op.operands[1]),
        op.attrs["groups"],
    )
    taps = weight.split(0, groups, weight.shape[0] // groups).moved(1, -1).moved(1, -1)
    args = fusion.schedule, images, taps, _windows(op, weight.shape[2:])
    _start(fusion, op, order, functools.partial(convolution.transposed, *args))


@_rule(*POOLS.values(), *ADAPTIVE_POOLS.values())
def _pool(fusion: Fusion, op: Operation) -> None:
    images, order = _images(fusion, op)
    windows = _windows(op, op.attrs["kernel_size"]) if "kernel_size" in op.attrs else None
    average = "exclusive" if op.attrs.get("exclusive", True) else "inclusive"
    kind = "max" if op.attrs["pooling_type"] == "max" else average
    _start(
        fusion, op, order, functools.partial(sampling.pool, fusion.schedule, images, windows, kind)
    )


@_rule(resize, when=lambda op: op.result.meta.dtype is float32 and op.attrs["mode"] != "cubic")
def _resize(fusion: Fusion, op: Operation) -> None:
    (images, order), mode = _images(fusion, op), op.attrs["mode"]
    alignment = "edges" if mode == "linear" and op.attrs["align_mode"] == 0 else "starts"
    alignment = "corners" if op.attrs["align_corners"] else alignment
    args = fusion.schedule, images, mode, alignment, op.attrs["scales"]
    _start(fusion, op, order, functools.partial(sampling.resize, *args))


@_rule(gather_slices, when=lambda op: op.attrs["axis"] < op.operands[0].meta.rank - 1)
def _gather(fusion: Fusion, op: Operation) -> None:
    table, index = map(fusion.view, op.operands)
    kernel = functools.partial(sampling.gather, fusion.schedule, table, op.attrs["axis"], index)
    _start(fusion, op, tuple(range(op.result.meta.rank)), kernel)
