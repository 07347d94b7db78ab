"""Rules for loops and branches in which no size changes. They run without Python."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.compiler.forms import write_row
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.compiler.lowering.simple import place_parts
from piragua._src.control.regions import if_, while_
from piragua._src.core import sizes
from piragua._src.dispatch import structure
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.views import View
from piragua._src.ops.slicing import concat, strided_slice


def lower_block(context: LoweringContext, block: Block) -> None:
    """Lower the operations of a fused block, whose arguments and captures are in memory."""
    ops = [op for op in block.ops if op.results and op.definition is not structure.data]
    for op in ops:
        if op.definition is concat:
            place_parts(context, op)
    for op in ops:
        found = context.rule_for(op)
        if found is None or found.lower is None:
            raise NotImplementedError(op.definition.name)
        context.schedule.ops = (op,)
        if view := found.lower(context, op):
            context.views[op.result] = view
    context.schedule.ops = ()


def _has_native_blocks(op: Operation) -> bool:
    """Sizes are worked out before a run, so none may be read from data inside."""
    for block in op.blocks:
        if any(s.origin.block is block for inner in block.walk() for s in inner.symbols):
            return False
    return all(CPU.supports(inner) for block in op.blocks for inner in block.ops[:-1])


def _run_block(context: LoweringContext, block: Block, targets: Sequence[View]) -> None:
    """Lower a block, and write what it yields to `targets`, which it may also read."""
    lower_block(context, block)
    values: Sequence[Value] = block.ops[-1].operands[0]
    storages = {target.base.storage for target in targets}
    pairs = [(x, view) for x, view in zip(values, targets, strict=True) if x not in context.fills]
    sources = {}
    for value, target in pairs:
        view = context.view(value)
        if view != target:
            is_at_risk = view.base.storage in storages
            sources[target] = context.schedule.dense(view) if is_at_risk else view
    for target, view in sources.items():
        context.schedule.copy(context.schedule.reshaped(view, _matched(view, target)), target)
    for value, target in zip(values, targets, strict=True):
        if value in context.fills:
            context.write(value, target)
    for value in context.fills:  # what this block made of them is not there if it does not run
        context.views.pop(value, None)


def _matched(view: View, target: View) -> sizes.Shape:
    """A condition may have any shape of one element."""
    return target.shape if view.rank != target.rank else view.shape


def _allocate_results(context: LoweringContext, op: Operation) -> list[View]:
    """Give the results memory, and return it."""
    results = list(map(_memory_for, op.results))
    context.views |= zip(op.results, results, strict=True)
    return results


def _memory_for(result: Value) -> View:
    """Rows that a loop writes, only to have them reversed, are written from the end."""
    view = View.new(result.meta.dtype, result.meta.shape)
    uses = [(op.definition, op.attrs.get("axes"), op.attrs.get("strides")) for op in result.users]
    if uses == [(strided_slice, (0,), (-1,))]:
        return view.sliced(0, view.shape[0] - 1, view.shape[0], -1)
    return view


@CPU.rule(while_, when=_has_native_blocks)
def _while(context: LoweringContext, op: Operation) -> None:
    (condition, inputs), (body,) = op.operands, op.blocks
    state = [View.new(condition.meta.dtype, condition.meta.shape), *_allocate_results(context, op)]
    for value, view in zip((condition, *inputs), state, strict=True):
        context.write(value, view)
    context.views |= zip(body.args, state[1:], strict=True)
    read = {context.views[x].base.storage for x in op.captures() if x not in context.fills}
    with context.schedule.repeating(state[0], read):
        _run_block(context, body, state)


@CPU.rule(if_, when=_has_native_blocks)
def _if(context: LoweringContext, op: Operation) -> None:
    results = _allocate_results(context, op)
    sides = context.schedule.branches(context.view(op.operands[0]))
    for block, _ in zip(op.blocks, sides, strict=True):
        _run_block(context, block, results)


@CPU.rule(write_row)
def _write_row(context: LoweringContext, op: Operation) -> View:
    rows, index, row = map(context.view, op.operands)
    loops.write_row(context.schedule, rows, index, row)
    return rows
