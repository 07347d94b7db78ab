"""Cuts a Program into native segments, with the interpreter between them, and lowers each."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from piragua._src.codegen import machine
from piragua._src.compiler import lowering, sharing
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.constants import is_constant
from piragua._src.compiler.lowering.arrays import RowsRun
from piragua._src.compiler.stages import makes_sizes, stages_of, with_nested
from piragua._src.core import sizes
from piragua._src.core.collector import uncollected
from piragua._src.core.debugging import report_fallback
from piragua._src.core.dtypes import bool_
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Tensor, structure
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.program import Block, Operation, Program, Value
from piragua._src.kernels.schedule import Schedule
from piragua._src.kernels.views import View
from piragua._src.runtime.executable import Executable, HeldConstant
from piragua._src.runtime.interpreter import Run, find_last_uses
from piragua._src.runtime.segment import Runnable, Segment, Variant

_log = logging.getLogger("piragua.compile")
UNPLANNED = ValueError, OverflowError, NotImplementedError  # what leaves one to the interpreter


class Lowered(NamedTuple):
    """A segment's Program for some shapes, and then what a plan is made of."""

    program: Program
    schedule: Schedule
    inputs: list[View]
    outputs: list[View]
    symbols: dict[sizes.Symbol, int]
    conditions: list[sizes.Size]


class SegmentBody:
    """The operations of a segment, from which its plans are made."""

    def __init__(self, ops: list[Operation], backend: Backend, threads: int | None) -> None:
        inside = {inner for op in ops for inner in with_nested(op)}
        read = {
            x: None
            for op in ops
            for x in (*op.inputs(), *op.captures())
            if x.producer not in inside
        }
        self.inputs = [x for x in read if not is_constant(x)]
        self.outputs = [x for op in ops for x in op.results if not inside.issuperset(x.users)]
        self.backend, self.threads = backend, threads
        self.keeps_order = False  # these three are `lowering.lower`'s
        self.donors: dict[int, int] = {}
        self.appended: list[int] = []
        self.block = Block()
        constants = [_copied(x.producer, self.block) for x in read if x.producer and is_constant(x)]
        end = Operation(structure.yield_, [tuple(self.outputs)], {}, self.block)
        self.block.ops = [*constants, *ops, end]

    def __del__(self) -> None:
        # This is `_drop_constants`, without the globals that are gone when Python is ending.
        for op in self.block.walk() if hasattr(self, "block") else ():
            op.attrs = {}

    def interpret(self, *inputs: Tensor) -> Sequence[Tensor]:
        """Return the outputs, op by op."""
        return self._through(Run, *inputs)

    def _through(self, kind: type[Run], *inputs: Tensor) -> Sequence[Tensor]:
        run = kind({}, find_last_uses(self.block))
        run.tensors.update(zip(self.inputs, inputs, strict=True))
        return run.block(self.block)

    def split(self, is_eager_call: bool) -> Executable | None:
        """Return its operations cut at each size that the data decide, if there is one."""
        ops = self.block.ops
        reads_size = (x.origin.producer in ops for op in self.block.walk() for x in op.symbols)
        if not (any(map(makes_sizes, ops)) or any(reads_size)):
            return None
        metas = {str(number): x.meta for number, x in enumerate(self.inputs)}
        try:
            with using(tracer=None, grad_enabled=False, amp=None):
                program = trace(self.interpret, metas)
                pieces = outline(program, self.backend, self.threads, cuts_at_sizes=True)
        except Exception as error:
            report_fallback("a part of a program", error)
            return None
        for segment in pieces:
            segment.is_eager_call, segment.may_split = is_eager_call, False
        sharing.copy_borrowed(program, len(self.outputs))
        return Executable(program)

    def restored(self) -> SegmentBody:
        """Return it."""
        return self

    def plan(self, variant: Variant) -> Runnable | None:
        """Return a new plan, if there can be one."""
        return make_plans([self], variant)[0]

    def lower(self, variant: Variant, compiles: bool = False) -> Lowered:
        """Return its launches. If it `compiles`, each kernel is begun as soon as it is chosen.

        Its Metas are inferred anew on the way, since a plan assumes more than a Program may.
        """
        metas = {str(n): _with_ones(x.meta, n, variant) for n, x in enumerate(self.inputs)}
        metas |= {f"gap{number}": Meta((-1,), bool_) for number, _ in variant.gaps}
        schedule = self.backend.new_schedule(self.threads)
        schedule.on_launch = self.backend.start_compiling if compiles else None
        with sizes.collecting_conditions() as assumed:
            try:
                program = trace(lambda *xs: self._through(RowsRun, *xs[: len(self.inputs)]), metas)
            except (TypeError, IndexError, ArithmeticError) as error:
                raise ValueError("its ops refuse such inputs") from error
        with sizes.collecting_conditions() as conditions:
            options = variant, self.keeps_order, self.donors, self.appended
            inputs, outputs = lowering.lower(program, schedule, self.backend.rules, *options)
        values = program.inputs().values()
        symbols = {symbol: n for n, value in enumerate(values) for symbol in value.symbols}
        conditions += lowering.known_at_first(assumed, symbols.keys() - schedule.late)
        return Lowered(program, schedule, inputs, outputs, symbols, conditions)


def _drop_constants(ops: Iterable[Operation]) -> None:
    """A Program's nodes refer to each other, so its weights would wait for the collector."""
    for op in ops:
        if op.definition is structure.constant:
            op.attrs = {}


def _copied(constant: Operation, block: Block) -> Operation:
    copy = Operation(constant.definition, (), constant.attrs, block)
    copy.results = constant.results
    return copy


def _with_ones(meta: Meta, number: int, variant: Variant) -> Meta:
    shape = [1 if (number, axis) in variant.ones else n for axis, n in enumerate(meta.shape)]
    return Meta(tuple(shape), meta.dtype)


@uncollected()
def make_plans(bodies: Sequence[SegmentBody], variant: Variant) -> list[Runnable | None]:
    """Return a plan for each body that can have one. Their kernels are compiled together."""
    lowered: dict[SegmentBody, Lowered] = {}
    plans: dict[SegmentBody, Runnable] = {}
    with machine.batch():
        for body in bodies:
            with _unplanned_on_error(variant):
                lowered[body] = body.lower(variant, compiles=True)
        for body, parts in lowered.items():
            with _unplanned_on_error(variant):
                plans[body] = body.backend.make_plan(*parts[1:])
            _drop_constants(parts.program.block.walk())
    return [plans.get(body) for body in bodies]


@contextlib.contextmanager
def _unplanned_on_error(variant: Variant) -> Iterator[None]:
    try:
        yield
    except UNPLANNED as error:
        _log.debug("no plan for a segment on %s: %r", variant, error)
    except Exception as error:
        report_fallback("a part of a program", error)


def outline(
    program: Program, backend: Backend | None, threads: int | None, cuts_at_sizes: bool = False
) -> dict[Segment, SegmentBody]:
    """Replace what generated code can do by segments, and return those. They have no plans yet.

    If it `cuts_at_sizes`, or the back end needs that, a segment's sizes are known as it starts.
    Afterwards `program` is only fit to be interpreted: its values no longer know their users.
    """
    cuts_at_sizes |= backend is not None and not backend.follows_sizes
    made: dict[Segment, SegmentBody] = {}
    replaced: list[Operation] = []  # the constants, of which segments and holders have copies

    def standing_for(
        definition: Segment | HeldConstant,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        block: Block,
    ) -> Operation:
        op = Operation(definition, inputs, {}, block)
        op.results = tuple(outputs)
        return op

    def visit(block: Block) -> None:
        ordered: list[Operation] = []
        for is_native, ops in stages_of(block.ops, backend, cuts_at_sizes):
            if is_native and backend and any(map(backend.computes, ops)):
                body = SegmentBody(ops, backend, threads)
                metas, dtypes = [x.meta for x in body.inputs], [x.meta.dtype for x in body.outputs]
                segment = Segment(body, metas, dtypes, backend.target.device, threads)
                made[segment] = body
                ops = [standing_for(segment, body.inputs, body.outputs, block)]
            ordered += ops
        block.ops = ordered
        for inner in (inner for op in ordered for inner in op.blocks):
            visit(inner)
        needed = {x for op in block.walk() for x in op.inputs()}
        replaced.extend(op for op in ordered if op.definition is structure.constant)
        block.ops = [
            standing_for(HeldConstant(op.attrs["value"]), (), op.results, block)
            if op.definition is structure.constant
            else op
            for op in ordered
            if not (len(op.results) == 1 and is_constant(op.result) and op.result not in needed)
        ]

    visit(program.block)
    _drop_constants(replaced)
    return made
