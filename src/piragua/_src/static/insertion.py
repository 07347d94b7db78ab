"""The place in a Program at which new operations go."""

from __future__ import annotations

import dataclasses

from piragua._src.core.errors import require_type
from piragua._src.dispatch.state import state
from piragua._src.ir import program as ir
from piragua._src.static.builder import StaticTracer, builder_of
from piragua._src.static.editing import block_of
from piragua._src.static.inspection import Block, Operation
from piragua._src.static.program import default_main_program


@dataclasses.dataclass(frozen=True)
class InsertionPoint:
    """The place before an operation, or the end of a Program."""

    _block: ir.Block
    _before: ir.Operation | None

    def block(self) -> Block:
        """Return the block that it is in."""
        return Block(self._block)

    def get_operation(self) -> Operation:
        """Return the operation that follows it."""
        if self._before is None:
            raise ValueError("no operation follows the end of a block")
        return Operation(self._before)


def get_current_insertion_point() -> InsertionPoint:
    """Return the place at which the next operation will go."""
    is_building = isinstance(state.tracer, StaticTracer)
    builder = builder_of(state.tracer.block) if state.tracer and is_building else None
    builder = builder or default_main_program().builder
    return InsertionPoint(builder.block, builder.insertion_point())


def set_insertion_point(place: Operation | InsertionPoint) -> None:
    """Have new operations go before an operation, or where they went earlier."""
    require_type(place, Operation | InsertionPoint, "set_insertion_point: expected an Operation")
    if isinstance(place, Operation):
        place = InsertionPoint(block_of(place._op), place._op)
    builder = builder_of(place._block)
    builder.insert_before(place._before)
    if isinstance(state.tracer, StaticTracer):
        state.tracer = builder


def set_insertion_point_after(op: Operation) -> None:
    """Have new operations follow `op`."""
    require_type(op, Operation, "set_insertion_point_after: expected an Operation")
    block = Block(block_of(op._op))
    _insert_at(block, block.ops.index(op) + 1)


def set_insertion_point_to_block_end(block: Block) -> None:
    """Have new operations go at the end of `block`, though before its `cf.yield`."""
    _insert_at(block, len(block))


def reset_insertion_point_to_start() -> None:
    """Have new operations go at the start of the default main program."""
    _insert_at(default_main_program().global_block(), 0)


def reset_insertion_point_to_end() -> None:
    """Have new operations go at the end of the default main program, as they do at first."""
    set_insertion_point_to_block_end(default_main_program().global_block())


def _insert_at(block: Block, index: int) -> None:
    ops = block._ops()
    set_insertion_point(InsertionPoint(block._block, ops[index] if ops[index:] else block._end()))
