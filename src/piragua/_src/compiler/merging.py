"""Common subexpression elimination."""

from __future__ import annotations

from collections.abc import Hashable

from piragua._src.ir.program import Block, Operation, Value, map_operands
from piragua._src.ops.basic import full
from piragua._src.ops.counting import flat_indices
from piragua._src.ops.creation import iota


def merge_duplicates(block: Block) -> None:
    """Compute once what a block computes twice. Fills stay, since they cost nothing when fused."""
    seen: dict[Hashable, Operation] = {}
    for op in block.ops:
        for inner in op.blocks:
            merge_duplicates(inner)
        if not op.results or not op.operands or op.blocks or op.has_effects():
            continue
        key = _kind(op), map_operands(_identity, op.operands)
        first = seen.setdefault(key, op)
        if first is not op and not any(result.symbols for result in op.results):
            for old, new in zip(op.results, first.results, strict=True):
                old.replace_with(new)


def _kind(op: Operation) -> Hashable:
    values = tuple(op.attrs.values())
    return op.definition, values, repr(values)  # as keys, 0.0 and -0.0 are equal


def _identity(value: Value) -> Hashable:
    op = value.producer
    return _kind(op) if op is not None and op.definition in (full, iota, flat_indices) else value
