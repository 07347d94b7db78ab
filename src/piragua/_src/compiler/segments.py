"""Cuts a Program into native segments, with the interpreter between them.

A segment becomes one operation. Its plan assumes that no tensor is empty and that unknown sizes do
not broadcast. If an input breaks that, it tries a plan that knows which sizes are 1, and then it
interprets its operations: that gives the rare right answer, or else the usual error.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from piragua._src.codegen import machine
from piragua._src.compiler import lowering
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.constants import is_constant
from piragua._src.core import gpu, sizes
from piragua._src.core.collector import uncollected
from piragua._src.core.meta import Layout, Meta
from piragua._src.dispatch import Tensor, devices, structure, wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tensor import fresh
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.program import Block, Operation, Program, Value
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View
from piragua._src.ops.basic import assign
from piragua._src.runtime.cuda import GpuPlan
from piragua._src.runtime.interpreter import Run, find_last_uses
from piragua._src.runtime.plan import Plan

_log = logging.getLogger("piragua.compile")
_MOST_PLANS = 16  # for one segment
_MOST_LAYOUTS = 64
UNPLANNED = ValueError, OverflowError, NotImplementedError  # what leaves one to the interpreter


class Lowered(NamedTuple):
    """A segment's Program for some shapes, and then what a plan is made of."""

    program: Program
    schedule: Schedule
    inputs: list[View]
    outputs: list[View]
    symbols: dict[sizes.Symbol, int]
    conditions: list[sizes.Size]


class _Layouts(NamedTuple):
    """How the operands of a call lie in memory."""

    orders: tuple[Any, ...]  # for each, its axes from the outermost, or None for C order
    scattered: list[int]  # those that have gaps, and must be copied


class Segment:
    """The definition of an operation that stands for `ops`."""

    name = "piragua.segment"
    effects = frozenset[str]()

    def __init__(self, ops: list[Operation], backend: Backend, threads: int | None) -> None:
        inside = {inner for op in ops for inner in _with_nested(op)}
        read = {
            x: None
            for op in ops
            for x in (*op.inputs(), *op.captures())
            if x.producer not in inside
        }
        self.inputs = [x for x in read if not is_constant(x)]
        self.outputs = [x for op in ops for x in op.results if not inside.issuperset(x.users)]
        self.times: Counter[Any] | None = None  # set it to time each launch; see `Plan`
        self.lowered: dict[Any, tuple[Program, Schedule]] = {}  # kept only while it is timed
        self.plans: dict[tuple[Any, ...], Plan | GpuPlan | None] = {}
        self.keeps_order = False  # these two are `lowering.lower`'s
        self.donors: dict[int, int] = {}
        self._block = Block()
        end = Operation(structure.yield_, [tuple(self.outputs)], {}, self._block)
        self._block.ops = [*(x.producer for x in read if x.producer and is_constant(x)), *ops, end]
        self._backend, self._target, self._threads = backend, backend.target, threads
        self._shapes = tuple(x.meta.shape for x in self.inputs)
        self._layouts: dict[Any, _Layouts | None] = {}  # by the operands' Metas and strides
        self._dtypes = [x.meta.dtype for x in self.outputs]

    def replay(self, operands: tuple[Tensor, ...], attrs: Any, blocks: Any) -> Sequence[Tensor]:
        """Return the outputs."""
        if (results := self.run(operands)) is not None:
            return results
        _log.debug("interpreting a segment on %s", [x.meta for x in operands])
        with using(tuned=False):  # or a single op would come back to the plan that refused it
            return [*map(assign, self._interpret(*operands))]  # a plan gives no views either

    def run(self, operands: Sequence[Tensor]) -> list[Tensor] | None:
        """Return the outputs, if there is a plan for these operands."""
        if gpu.loaded and devices.common("a compiled program", operands) != self._target.device:
            return None
        arrays = [x._array for x in operands]
        if gpu.loaded and not self._target.is_gpu:  # a free tensor may have been made on a GPU
            arrays = list(map(gpu.to_host, arrays))
        key = (*[x.meta for x in operands], *[getattr(x, "strides", None) for x in arrays])
        layouts = self._layouts.get(key) or self._inspect(key, operands, arrays)
        if layouts is None:
            return None
        for number in layouts.scattered:
            arrays[number] = gpu.copied(arrays[number])
        results = self._run(self._shapes, layouts.orders, arrays)
        if results is None:
            ones = tuple(map(_with_ones, self._shapes, arrays))
            results = self._run(ones, layouts.orders, arrays) if ones != self._shapes else None
        if results is None:
            return None
        return [
            fresh(x, Meta(x.shape, dtype)) for x, dtype in zip(results, self._dtypes, strict=True)
        ]

    def _inspect(self, key: Any, operands: Sequence[Tensor], arrays: Any) -> _Layouts | None:
        if not all(map(_is_as_declared, [x.meta for x in operands], self.inputs)):
            return None
        orders, scattered = [], []
        for number, array in enumerate(arrays):
            order = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
            is_dense = array.transpose(order).flags.c_contiguous
            orders.append(order if is_dense and not array.flags.c_contiguous else None)
            scattered += [] if is_dense else [number]
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        self._layouts[key] = found = _Layouts(tuple(orders) if any(orders) else (), scattered)
        return found

    def _interpret(self, *inputs: Tensor) -> Sequence[Tensor]:
        run = Run({}, find_last_uses(self._block))
        run.tensors.update(zip(self.inputs, inputs, strict=True))
        return run.block(self._block)

    def _run(self, shapes: tuple[Any, ...], orders: Any, arrays: list[Any]) -> list[Any] | None:
        key = shapes, orders
        plan = self.plans.get(key)
        if plan is None and self._may_plan(key):
            with machine.lock:
                if self._may_plan(key):
                    self.plans[key] = self._plan(shapes, orders)
                plan = self.plans.get(key)
        return None if plan is None else plan(arrays, self._threads, self.times)

    def _may_plan(self, key: tuple[Any, ...]) -> bool:
        return key not in self.plans and len(self.plans) < _MOST_PLANS

    @uncollected()
    def _plan(self, shapes: tuple[Any, ...], orders: Any = ()) -> Plan | GpuPlan | None:
        try:
            lowered = self.lower(shapes, orders)
            plan = self._backend.plan_type(*lowered[1:])
        except UNPLANNED as error:
            _log.debug("no plan for a segment on %s: %r", shapes, error)
            return None
        self.lowered |= {} if self.times is None else {plan: (lowered.program, lowered.schedule)}
        return plan

    def lower(self, shapes: tuple[Any, ...] | None = None, orders: Any = ()) -> Lowered:
        """Return its launches for inputs of `shapes`, which by default are as declared."""
        pairs = zip(shapes or self._shapes, self.inputs, strict=True)
        metas = {str(n): Meta(shape, x.meta.dtype) for n, (shape, x) in enumerate(pairs)}
        schedule = self._backend.new_schedule(self._threads)
        with sizes.collecting_conditions() as conditions:
            program = trace(self._interpret, metas)
            inputs, outputs = lowering.lower(
                program, schedule, orders, self.keeps_order, self.donors
            )
        values = program.inputs().values()
        symbols = {symbol: n for n, value in enumerate(values) for symbol in value.symbols}
        return Lowered(program, schedule, inputs, outputs, symbols, conditions)


def _with_ones(shape: sizes.Shape, given: Any) -> sizes.Shape:
    return tuple(1 if n == 1 else known for known, n in zip(shape, given.shape, strict=True))


def _with_nested(op: Operation) -> list[Operation]:
    return [op, *(inner for block in op.blocks for inner in block.walk())]


def _is_as_declared(meta: Meta, value: Value) -> bool:
    """Generated code trusts this. Sequences need the interpreter, which passes their LoD on."""
    declared = value.meta
    if meta.lod or meta[1:3] != declared[1:3] or meta.rank != declared.rank:
        return False
    return all(
        isinstance(b, sizes.Dim) or a == b for a, b in zip(meta.shape, declared.shape, strict=True)
    )


class _Held:
    """The definition of a constant that is not copied for each run."""

    name = "piragua.held"
    effects = frozenset[str]()

    def __init__(self, op: Operation) -> None:
        self._tensor = wrap(op.attrs["value"].array.view())
        self._tensor._array.flags.writeable = False
        self._copies: dict[int | None, Tensor] = {}

    def replay(self, operands: Any, attrs: Any, blocks: Any) -> Sequence[Tensor]:
        if not gpu.loaded:
            return [self._tensor]
        if devices.current() not in self._copies:
            copy = self._copies[devices.current()] = devices.free(self._tensor._array)
            copy._version = _OfConstant([0, 0, False])
        return [self._copies[devices.current()]]


class _OfConstant(list[Any]):
    """The version of a held constant and its views, since CuPy has no read-only arrays."""


def is_constant_data(tensor: Tensor) -> bool:
    """Tell whether a result may be the Program's own memory, which a caller must not get."""
    return tensor.meta.layout is Layout.DENSE and (
        type(tensor._version) is _OfConstant or not gpu.is_writeable(tensor._array)
    )


def outline(program: Program, backend: Backend | None, threads: int | None) -> list[Segment]:
    """Replace what generated code can do by segments, and return those.

    Afterwards `program` is only fit to be interpreted: its values no longer know their users.
    """
    made: list[Segment] = []

    def standing_for(definition: Any, inputs: Any, outputs: Any, block: Block) -> Operation:
        op = Operation(definition, inputs, {}, block)
        op.results = tuple(outputs)
        return op

    def visit(block: Block) -> None:
        ordered: list[Operation] = []
        for is_native, ops in _stages(block.ops, backend):
            if is_native and backend and any(map(backend.computes, ops)):
                made.append(segment := Segment(ops, backend, threads))
                ops = [standing_for(segment, segment.inputs, segment.outputs, block)]
            ordered += ops
        block.ops = ordered
        for inner in (inner for op in ordered for inner in op.blocks):
            visit(inner)
        needed = {x for op in block.walk() for x in op.inputs()}
        block.ops = [
            standing_for(_Held(op), (), op.results, block)
            if op.definition is structure.constant
            else op
            for op in ordered
            if not (len(op.results) == 1 and is_constant(op.result) and op.result not in needed)
        ]

    visit(program.block)
    return made


def _stages(ops: list[Operation], backend: Backend | None) -> list[tuple[bool, list[Operation]]]:
    """Return the operations in runs that are native or not, reordered to make few runs."""
    stages: list[tuple[bool, list[Operation]]] = []
    before: list[Operation] = []
    native: dict[Operation, None] = {}
    after: dict[Operation, None] = {}
    is_ordered = False  # whether `after` has an operation whose turn matters
    for op in ops:
        producers = [x.producer for x in (*op.inputs(), *op.captures())]
        is_leaf = len(op.results) == 1 and is_constant(op.result)
        if not is_leaf and backend and backend.supports(op):
            # A size that is read from data must be there when a plan starts.
            reads_size = any(
                symbol.origin.producer in native
                for inner in _with_nested(op)
                for symbol in inner.symbols
            )
            if reads_size or any(producer in after for producer in producers):
                stages += [(False, before), (True, list(native))]
                before, native, after, is_ordered = list(after), {}, {}, False
            native[op] = None
            continue
        has_turn = op.has_effects() or not op.results
        waits = any(producer in native or producer in after for producer in producers)
        if waits or (has_turn and is_ordered) or op.definition is structure.yield_:
            after[op], is_ordered = None, is_ordered or has_turn
        else:
            before.append(op)
    return [*stages, (False, before), (True, list(native)), (False, list(after))]
