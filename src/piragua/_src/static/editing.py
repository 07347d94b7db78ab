"""Changes to the operations that a static Program already has.

An edit may leave the Program unfit to run until a later one. Shapes, and the order of definitions
and uses, are checked when it is next run, copied or differentiated.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from piragua._src.core import sizes
from piragua._src.dispatch import Symbolic, opdef_of
from piragua._src.dispatch.tensor import symbolic
from piragua._src.dispatch.tracer import unlink
from piragua._src.ir.program import Block, Operation, Value, flatten_operands, map_operands
from piragua._src.static.builder import StaticTracer, builder_of, needed_for


def block_of(op: Operation) -> Block:
    """Return the block that an operation is in."""
    if op.block is None:
        raise ValueError(f"this {op.definition.name} has been removed from its Program")
    return op.block


def set_operand(op: Operation, index: int, value: Value) -> None:
    """Make `value` one operand of `op`. A list of operands counts as its items."""
    builder, sources = builder_of(block_of(op)), flatten_operands(op.operands)
    _check_same_program(builder, value.block)
    old, sources[index] = sources[index], value
    with builder.editing():
        _follow_in_test_forms(builder, op, old, value)
        builder.expected.setdefault((op, index), old.meta)
        remaining = iter(sources)
        op.operands = map_operands(lambda _: next(remaining), op.operands)
        if old not in op.inputs():
            old.users.pop(op)
        value.users[op] = None


def replace_uses(old: Value, new: Value) -> None:
    """Make every operation that takes `old` take `new`."""
    builder = builder_of(old.block)
    _check_same_program(builder, new.block)
    if old is new:
        return
    for op in old.readers():
        for index, source in enumerate(flatten_operands(op.operands)):
            if source is old:
                set_operand(op, index, new)
    # What only needs its sizes follows too, unless `new` could not tell them, or not in time.
    if old.symbols and old.meta.rank == new.meta.rank and not _may_depend_on(new, old):
        with builder.editing():
            old.replace_with(new)


def _may_depend_on(value: Value, other: Value) -> bool:
    """Tell whether `value` has been computed from the sizes of `other`."""
    makers = needed_for(value.block, [value.producer])
    return value.block is not other.block or not makers.isdisjoint(other.users)


def _follow_in_test_forms(builder: StaticTracer, op: Operation, old: Value, new: Value) -> None:
    """Give `new` to the call that `op` is part of, if a clone for testing would repeat it."""
    for result, call in builder.test_forms.items():
        given = {name: x._value for name, x in call.keywords.items() if isinstance(x, Symbolic)}
        changed = {name: symbolic(new) for name, value in given.items() if value is old}
        if changed and op in needed_for(result.block, [result.producer], given.values()):
            builder.test_forms[result] = functools.partial(call, **changed)


def set_attribute(op: Operation, name: str, value: object) -> None:
    """Change one of the attributes that an operation has."""
    if name not in op.attrs:
        raise ValueError(f"{op.definition.name} has no attribute {name!r}, only {list(op.attrs)}")
    metas = map_operands(lambda operand: operand.meta, op.operands)
    attrs = opdef_of(op).checked_attributes(metas, op.attrs | {name: value})
    with builder_of(block_of(op)).editing():
        for source in op.inputs():
            source.users.pop(op, None)
        remaining = sizes.symbols_in(tuple(attrs.values()))
        op.attrs, op.symbols = attrs, [symbol for symbol in op.symbols if symbol in remaining]
        for source in op.inputs():
            source.users[op] = None


def remove(op: Operation) -> None:
    """Take an operation whose results nothing uses out of its block."""
    block = block_of(op)
    for user in (user for result in op.results for user in result.users):
        raise ValueError(f"{op.definition.name} cannot be removed: {user.definition.name} uses it")
    with builder_of(block).editing(leaving=op):
        unlink([op])
        block.ops.remove(op)
        op.block = None


def move(op: Operation, block: Block, before: Operation | None) -> None:
    """Put an operation into `block`, before another or at the end."""
    source = block_of(op)
    builder = builder_of(source)
    _check_same_program(builder, block)
    if any(around in op.blocks for around in _around(block)):
        raise ValueError(f"{op.definition.name} cannot be moved into its own block")
    if op is before:
        return
    with builder.editing(leaving=op):
        source.ops.remove(op)
        block.ops.insert(block.ops.index(before) if before else len(block.ops), op)
        op.block = block
        for result in op.results:
            result.block = block
        for inner in op.blocks:
            inner.outer = block


def _around(block: Block | None) -> Iterator[Block]:
    while block is not None:
        yield block
        block = block.outer


def _check_same_program(builder: StaticTracer, block: Block) -> None:
    if builder_of(block) is not builder:
        raise ValueError("an edit cannot join the parts of two Programs")
