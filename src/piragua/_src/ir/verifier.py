"""Checks that a Program is well formed."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from piragua._src.core import sizes
from piragua._src.core.meta import Meta, may_match
from piragua._src.ir.printer import print_type
from piragua._src.ir.program import Block, Operation, Program, Value, map_operands


@runtime_checkable
class HasBlockRules(Protocol):
    """An op that allows only some operations in its blocks."""

    def fault_in_blocks(self, operation: Operation) -> str | None:
        """Return what is wrong with them, if anything is."""


def verify(program: Program) -> None:
    """Raise ValueError at the first operation that breaks a rule of the IR."""
    with sizes.collecting_conditions():  # those of a check are not the Program's
        _verify_block(program.block, set())


def agree(a: Meta, b: Meta) -> bool:
    """Tell whether two Metas can describe the same tensor."""
    return a.dtype is b.dtype and a.layout is b.layout and may_match(a.shape, b.shape)


def _verify_block(block: Block, defined: set[Value]) -> None:
    defined.update(block.args)
    for op in block.ops:
        fault = _fault_of(op, block, defined)
        if fault:
            raise ValueError(f"{op.definition.name} {fault}")
        for inner in op.blocks:
            if not inner.ops or inner.ops[-1].definition.name != "cf.yield":
                raise ValueError(f"{op.definition.name} has a block that does not end in cf.yield")
            _verify_block(inner, defined)
        if op.blocks and isinstance(op.definition, HasBlockRules):
            fault = op.definition.fault_in_blocks(op)
        if fault:
            raise ValueError(f"{op.definition.name} {fault}")
        defined.update(op.results)


def _fault_of(op: Operation, block: Block, defined: set[Value]) -> str | None:
    if op.block is not block:
        return "is listed in a block that it does not belong to"
    if op.definition.name == "cf.yield" and (block.outer is None or op is not block.ops[-1]):
        return "is not at the end of a nested block"
    for value in op.inputs():
        if value not in defined or not block.sees(value):
            return "uses a value that is not defined at that point"
        if op not in value.users:
            return "is missing from the users of its operand"
    inferred = op.definition.infer(map_operands(lambda v: v.meta, op.operands), op.attrs)
    declared = [result.meta for result in op.results]
    if inferred is None or (len(inferred) == len(declared) and all(map(agree, inferred, declared))):
        return None
    gives, says = (", ".join(map(print_type, metas)) for metas in (inferred, declared))
    return f"gives ({gives}), but is declared to give ({says})"
