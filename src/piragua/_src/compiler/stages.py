"""Sorts the operations of a block into as few runs as can be, each native or interpreted."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from piragua._src.compiler.backend import Backend
from piragua._src.compiler.constants import is_constant
from piragua._src.compiler.lowering.regions import is_empty_start
from piragua._src.core.meta import Layout
from piragua._src.dispatch import structure
from piragua._src.ir.program import Operation, Value


class Stage(NamedTuple):
    """Operations that run one after the other."""

    is_native: bool
    ops: list[Operation]


def with_nested(op: Operation) -> list[Operation]:
    """Return an operation, and all those in its blocks."""
    return [op, *(inner for block in op.blocks for inner in block.walk())]


def makes_sizes(op: Operation) -> bool:
    """Tell whether an operation has a size, or an array, that is not known as it starts."""
    ops = with_nested(op)
    blocks = [block for inner in ops for block in inner.blocks]
    made = [*(x for inner in ops for x in inner.results), *(x for y in blocks for x in y.args)]
    if any(x.own_lengths() for x in made):
        return True
    if any(x.meta.layout is Layout.ARRAY for x in (*made, *op.inputs(), *op.captures())):
        return True
    return any(symbol.origin.block in blocks for inner in ops for symbol in inner.symbols)


def stages_of(
    ops: Sequence[Operation], backend: Backend | None, cuts_at_sizes: bool
) -> list[Stage]:
    """Return the stages. If it `cuts_at_sizes`, those of a native one are known as it starts."""
    if backend is None:
        return [Stage(False, list(ops))]
    able = {op for op in ops if not _is_leaf(op) and backend.supports(op)}
    if cuts_at_sizes:
        return _sorted(ops, {op for op in able if not makes_sizes(op)}, cuts_at_sizes)
    able |= {op for op in ops if not _is_leaf(op) and is_empty_start(op)}
    ops = _with_late_starts(ops)
    while True:
        stages = _sorted(ops, able, cuts_at_sizes)
        crossing = [op for stage in stages if stage.is_native for op in _crossing(stage.ops)]
        if not crossing:
            return stages
        able.difference_update(crossing)


def _is_leaf(op: Operation) -> bool:
    return len(op.results) == 1 and is_constant(op.result)


def _is_array(value: Value) -> bool:
    return value.meta.layout is Layout.ARRAY


def _with_late_starts(ops: Sequence[Operation]) -> list[Operation]:
    """Put off making each new array or empty tensor until it is used, so that it is made there."""
    waiting: dict[Operation | None, None] = {}
    ordered: list[Operation] = []
    for op in ops:
        if (
            not op.operands
            and not op.blocks
            and (is_empty_start(op) or any(map(_is_array, op.results)))
        ):
            waiting[op] = None
            continue
        for maker in (x.producer for x in (*op.inputs(), *op.captures())) if waiting else ():
            if maker is not None and maker in waiting:
                del waiting[maker]
                ordered.append(maker)
        ordered.append(op)
    return ordered


def _crossing(ops: Sequence[Operation]) -> list[Operation]:
    """Return those that would need a plan to take or give an array, or give an empty start."""
    inside = {inner for op in ops for inner in with_nested(op)}

    def crosses(op: Operation) -> bool:
        read = (*op.inputs(), *op.captures())
        private = op.results if is_empty_start(op) else filter(_is_array, op.results)
        is_taken = any(_is_array(x) and x.producer not in inside for x in read)
        return is_taken or not all(inside.issuperset(x.users) for x in private)

    return list(filter(crosses, ops))


def _sorted(
    ops: Sequence[Operation], able: Collection[Operation], cuts_at_sizes: bool
) -> list[Stage]:
    stages: list[Stage] = []
    before: list[Operation] = []
    native: dict[Operation, None] = {}
    after: dict[Operation, None] = {}
    is_ordered = False  # whether `after` has an operation whose turn matters
    for op in ops:
        producers = [x.producer for x in (*op.inputs(), *op.captures())]
        if op in able:
            reads_size = cuts_at_sizes and any(
                symbol.origin.producer in native
                for inner in with_nested(op)
                for symbol in inner.symbols
            )
            if reads_size or any(producer in after for producer in producers):
                stages += [Stage(False, before), Stage(True, list(native))]
                before, native, after, is_ordered = list(after), {}, {}, False
            native[op] = None
            continue
        has_turn = op.has_effects() or not op.results
        waits = any(producer in native or producer in after for producer in producers)
        if waits or (has_turn and is_ordered) or op.definition is structure.yield_:
            after[op], is_ordered = None, is_ordered or has_turn
        else:
            before.append(op)
    return [*stages, Stage(False, before), Stage(True, list(native)), Stage(False, list(after))]
