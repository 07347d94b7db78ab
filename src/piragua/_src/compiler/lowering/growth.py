"""Finds the variables of loops that are only added to, so that they can grow where they lie."""

from __future__ import annotations

from typing import NamedTuple

from piragua._src.control.regions import if_, while_
from piragua._src.ir.program import Block, Value
from piragua._src.ops.slicing import concat


class _Growth(NamedTuple):
    """Values that begin with `start`. In a run, each also begins with those made before it."""

    start: Value
    steps: list[Value]


def steps_between(arg: Value, last: Value) -> list[Value]:
    """Return the values by which a variable grows in an iteration, or none if it does otherwise.

    They are the results of concatenations, of branches and of inner loops. It grows along its
    only axis whose length changes.
    """
    lengths = arg.own_lengths()
    if len(lengths) != 1:
        return []
    start, steps = _growth_in(arg.block, last, lengths[0].index)
    return steps if start is arg else []


def _growth_in(block: Block, value: Value, axis: int) -> _Growth:
    steps = []
    while value.block is block and (growth := _last_step(value, axis)) is not None:
        steps += [value, *growth.steps]
        value = growth.start
    return _Growth(value, steps)


def _last_step(value: Value, axis: int) -> _Growth | None:
    """Return what the operation that makes a value adds to, and the steps in its blocks."""
    op = value.producer
    if op is None or any(length.index != axis for length in value.own_lengths()):
        return None
    if op.definition is concat:
        return _Growth(op.operands[0][0], []) if op.attrs["axis"] == axis else None
    if op.definition not in (if_, while_):
        return None
    number = op.results.index(value) - len(op.results)  # a loop yields its condition first
    inner = [_growth_in(block, block.ops[-1].operands[0][number], axis) for block in op.blocks]
    steps = [step for growth in inner for step in growth.steps]
    if op.definition is if_:
        return _Growth(inner[0].start, steps) if inner[0].start is inner[1].start else None
    is_added_to = inner[0].start is op.blocks[0].args[number]
    return _Growth(op.operands[1][number], steps) if is_added_to else None
