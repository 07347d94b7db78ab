"""Rules for loops and branches in which no size changes. They run without Python."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.compiler.forms import write_row
from piragua._src.compiler.lowering.fusion import Fusion, is_fusible
from piragua._src.compiler.lowering.rules import computes, rule, rule_of, supports
from piragua._src.compiler.lowering.simple import place_parts
from piragua._src.control.regions import if_, while_
from piragua._src.core import sizes
from piragua._src.dispatch import structure
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.views import View, estimate
from piragua._src.ops.basic import reshape, sum_to
from piragua._src.ops.reduction import Reduction
from piragua._src.ops.slicing import concat, strided_slice


def lower_block(fusion: Fusion, block: Block) -> None:
    """Lower the operations of a block, whose arguments and captures are in memory."""
    ops = [op for op in block.ops if op.results]
    for op in ops:
        lengths = (n for x in op.results if not _may_be_empty(x) for n in x.meta.shape)
        if not all(sizes.may_be_at_most(1, length) for length in lengths):
            raise NotImplementedError("a tensor is empty")
        if op.definition is concat:
            place_parts(fusion, op)
    for op in _in_fusing_order([op for op in ops if op.definition is not structure.data]):
        found = rule_of(op, fusion.schedule.target.is_gpu)
        if found is None or (op.blocks and not supports(op)):
            raise NotImplementedError(op.definition.name)
        if _is_costly(op):
            fusion.launch_outputs(block)
        fusion.schedule.ops = (op,)
        if view := found.lower(fusion, op):
            fusion.views[op.result] = view
    fusion.schedule.ops = ()


def _in_fusing_order(ops: list[Operation]) -> list[Operation]:
    """Put off the small operations that use a reduction, so that others can share its pass."""
    ordered: list[Operation] = []
    waiting: dict[Operation, None] = {}
    small: set[Value] = set()
    for op in ops:
        reduced = [x for x in op.inputs() if x in small]
        if reduced and not op.blocks and _count(op.result) <= max(map(_count, reduced)):
            waiting[op] = None
            small.add(op.result)
            continue
        if _is_costly(op) or any(x.producer in waiting for x in op.inputs()):
            ordered, waiting = [*ordered, *waiting], {}
        ordered.append(op)
        if isinstance(op.definition, Reduction) or op.definition is sum_to:
            small |= {op.result} if _count(op.result) < _count(op.operands[0]) else set()
    return [*ordered, *waiting]


def _is_costly(op: Operation) -> bool:
    return computes(op) and not is_fusible(op)


def _count(value: Value) -> int:
    return estimate(value.meta.numel)


def _may_be_empty(value: Value) -> bool:
    """An input that is only joined to others may be, as a cache of keys is at first."""
    maker = value.producer
    if maker is not None and maker.definition is reshape:
        maker = maker.operands[0].producer
    is_input = maker is not None and maker.definition is structure.data
    return is_input and all(
        op.definition is concat or (op.definition is reshape and _may_be_empty(op.result))
        for op in value.users
    )


def _has_native_blocks(op: Operation) -> bool:
    """Sizes are worked out before a run, so none may be read from data inside."""
    for block in op.blocks:
        if any(s.origin.block is block for inner in block.walk() for s in inner.symbols):
            return False
    return all(supports(inner) for block in op.blocks for inner in block.ops[:-1])


def _run_block(fusion: Fusion, block: Block, targets: Sequence[View]) -> None:
    """Lower a block, and write what it yields to `targets`, which it may also read."""
    lower_block(fusion, block)
    values: Sequence[Value] = block.ops[-1].operands[0]
    storages = {target.base.storage for target in targets}
    pairs = [(x, view) for x, view in zip(values, targets, strict=True) if x not in fusion.fills]
    sources = {}
    for value, target in pairs:
        view = fusion.view(value)
        if view != target:
            is_at_risk = view.base.storage in storages
            sources[target] = loops.dense(fusion.schedule, view) if is_at_risk else view
    for target, view in sources.items():
        loops.copy(
            fusion.schedule, loops.reshaped(fusion.schedule, view, _matched(view, target)), target
        )
    for value, target in zip(values, targets, strict=True):
        if value in fusion.fills:
            fusion.write(value, target)
    for value in fusion.fills:  # what this block made of them is not there if it does not run
        fusion.views.pop(value, None)


def _matched(view: View, target: View) -> sizes.Shape:
    """A condition may have any shape of one element."""
    return target.shape if view.rank != target.rank else view.shape


def _enter(fusion: Fusion, op: Operation) -> list[View]:
    """Compute what the blocks capture, and return memory for the results."""
    for value in op.captures():
        if value not in fusion.fills:
            fusion.view(value)
    results = list(map(_memory_for, op.results))
    fusion.views |= zip(op.results, results, strict=True)
    return results


def _memory_for(result: Value) -> View:
    """Rows that a loop writes, only to have them reversed, are written from the end."""
    view = View.new(result.meta.dtype, result.meta.shape)
    uses = [(op.definition, op.attrs.get("axes"), op.attrs.get("strides")) for op in result.users]
    if uses == [(strided_slice, (0,), (-1,))]:
        return view.sliced(0, view.shape[0] - 1, view.shape[0], -1)
    return view


@rule(while_, when=_has_native_blocks)
def _while(fusion: Fusion, op: Operation) -> None:
    (condition, inputs), (body,) = op.operands, op.blocks
    state = [View.new(condition.meta.dtype, condition.meta.shape), *_enter(fusion, op)]
    for value, view in zip((condition, *inputs), state, strict=True):
        fusion.write(value, view)
    fusion.views |= zip(body.args, state[1:], strict=True)
    read = {fusion.views[x].base.storage for x in op.captures() if x not in fusion.fills}
    with fusion.schedule.repeating(state[0], read):
        _run_block(fusion, body, state)


@rule(if_, when=_has_native_blocks)
def _if(fusion: Fusion, op: Operation) -> None:
    results = _enter(fusion, op)
    for block, _ in zip(
        op.blocks, fusion.schedule.branches(fusion.view(op.operands[0])), strict=True
    ):
        _run_block(fusion, block, results)


@rule(write_row)
def _write_row(fusion: Fusion, op: Operation) -> View:
    rows, index, row = map(fusion.view, op.operands)
    loops.write_row(fusion.schedule, rows, index, row)
    return rows
