"""Rules for loops and branches, which run without Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from piragua._src.compiler.forms import write_row
from piragua._src.compiler.fusion.layouts import c_order
from piragua._src.compiler.lowering import growth, late
from piragua._src.compiler.lowering.context import LoweringContext
from piragua._src.compiler.lowering.rules import CPU
from piragua._src.compiler.lowering.simple import place_parts
from piragua._src.control.regions import if_, while_
from piragua._src.core import sizes
from piragua._src.dispatch import structure
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.kernels.cpu import loops
from piragua._src.kernels.views import View
from piragua._src.ops.basic import full
from piragua._src.ops.slicing import concat, strided_slice


def lower_block(context: LoweringContext, block: Block) -> None:
    """Lower the operations of a fused block, whose arguments and captures are in memory."""
    ops = [op for op in block.ops if op.results and op.definition is not structure.data]
    late.read_elements(context, block.args)
    unplaced = _place_known(context, [op for op in ops if op.definition is concat])
    for op in ops:
        found = context.rule_for(op)
        if found is None or found.lower is None:
            raise NotImplementedError(op.definition.name)
        context.schedule.ops = (op,)
        with late.guarding(context, op, found):
            if view := found.lower(context, op):
                context.views[op.result] = view
        if any(result.symbols for result in op.results):
            late.read_elements(context, op.results)
            unplaced = _place_known(context, unplaced)
    context.schedule.ops = ()


def _place_known(context: LoweringContext, concats: Sequence[Operation]) -> list[Operation]:
    """Place the parts of those whose sizes are all known by now, and return the others."""
    others = []
    for op in concats:
        if all(context.knows(part.meta.shape) for part in op.operands[0]):
            place_parts(context, op)
        else:
            others.append(op)
    return others


def _has_native_blocks(op: Operation) -> bool:
    ops = (inner for block in op.blocks for inner in block.ops[:-1])
    return all(CPU.supports(inner) or is_empty_start(inner) for inner in ops)


def is_empty_start(op: Operation) -> bool:
    """Tell whether it is an empty tensor that is only handed to a loop, or on by a block."""
    if op.definition not in (full, structure.constant) or 0 not in op.result.meta.shape:
        return False
    return all(user.definition in (while_, structure.yield_) for user in op.result.users)


class _Variable(NamedTuple):
    """Where a block leaves one of its results."""

    value: Value | None  # whose own lengths change with it. A loop's condition has none.
    view: View
    is_there: bool = False  # whether the block has made it in this very memory


def _variable(
    context: LoweringContext, result: Value, last: Value, first: Value, grows: bool
) -> _Variable:
    """Return where `last` belongs. It is there if it `grows` there, or lies as `first` does."""
    is_there = grows or context.views.get(last) == context.views[first]
    return _Variable(result, context.views[result], is_there)


def _hand_over(
    context: LoweringContext, values: Sequence[Value], variables: Sequence[_Variable]
) -> None:
    """Write values to variables, whose old contents they may be views of."""
    moves = [(x, to) for x, to in zip(values, variables, strict=True) if not to.is_there]
    storages = {variable.view.base.storage for _, variable in moves}
    sources: dict[Value, View] = {}
    for value, _ in moves:
        if value not in context.fills and value not in sources:
            view = context.view(value)
            sources[value] = context.schedule.dense(view) if view.base.storage in storages else view
    for value, variable in zip(values, variables, strict=True):
        if variable.value is not None:
            late.define_lengths(context, variable.value, value.meta.shape)
    with late.checking(context):
        for value, variable in moves:
            if value in context.fills:
                context.write(value, variable.view)
            else:
                context.schedule.copy(_fitted(context, sources[value], variable), variable.view)
    context.forget_fills()


def _fitted(context: LoweringContext, view: View, variable: _Variable) -> View:
    """Return a view with the variable's own lengths, which have just been made equal to its."""
    if variable.value is None:  # a condition may have any shape of one element
        sizes.require_equal(sizes.product(view.shape), 1)
        return View(view.base, (), ())
    shape = list(view.shape)
    for symbol in variable.value.own_lengths():
        shape[symbol.index] = sizes.of_symbol(symbol)
    return view.with_shape(tuple(shape))


def _memory_for(result: Value) -> View:
    """Rows that a loop writes, only to have them reversed, are written from the end."""
    view = View.new(result.meta.dtype, result.meta.shape)
    uses = [(op.definition, op.attrs.get("axes"), op.attrs.get("strides")) for op in result.users]
    if uses == [(strided_slice, (0,), (-1,))]:
        return view.sliced(0, view.shape[0] - 1, view.shape[0], -1)
    return view


def _allocate_variable(context: LoweringContext, result: Value, arg: Value, last: Value) -> bool:
    """Give a loop's variable its memory, and tell whether each iteration only adds to it there.

    Such a variable has the axis that grows outermost.
    """
    if result in context.extended:  # it is a step in the growth of an outer loop's variable
        context.views[result] = context.grown(result)
        context.views[arg] = context.views[result].with_shape(arg.meta.shape)
        return True
    if not result.own_lengths():
        context.views[result] = context.views[arg] = _memory_for(result)
        context.overwritable[arg] = arg.block
        return False
    steps, order = growth.steps_between(arg, last), c_order(result)
    if steps:
        axis = arg.own_lengths()[0].index
        order = (axis, *(other for other in order if other != axis))
        context.extended |= dict.fromkeys(steps, result)
    else:
        context.overwritable[arg] = arg.block
    view = context.views[result] = View.new(result.meta.dtype, result.meta.shape, order)
    view.base.storage.varies = True
    context.views[arg] = View.new(arg.meta.dtype, arg.meta.shape, order).based_at(view.base)
    return bool(steps)


@CPU.rule(while_, when=_has_native_blocks)
def _while(context: LoweringContext, op: Operation) -> None:
    """The results' lengths are always those in memory. An iteration starts by taking them over."""
    (condition, inputs), (body,) = op.operands, op.blocks
    again, *yielded = body.ops[-1].operands[0]
    grows = [
        _allocate_variable(context, result, arg, last)
        for result, arg, last in zip(op.results, body.args, yielded, strict=True)
    ]
    flag = _Variable(None, View.new(condition.meta.dtype, ()))
    variables = [_Variable(x, context.views[x], x in context.extended) for x in op.results]
    _hand_over(context, [condition, *inputs], [flag, *variables])
    read = {context.views[x].base.storage for x in op.captures() if x not in context.fills}
    with context.schedule.repeating(flag.view, read):
        for arg, result in zip(body.args, op.results, strict=True):
            late.define_lengths(context, arg, result.meta.shape)
        lower_block(context, body)
        ends = zip(op.results, yielded, body.args, grows, strict=True)
        variables = [_variable(context, *each) for each in ends]
        _hand_over(context, [again, *yielded], [flag, *variables])


def _allocate_branched(context: LoweringContext, op: Operation, spare: Sequence[Value]) -> None:
    """Give a branch's results their memory: that of a `spare` value, if a side hands one on."""
    spare, sides = list(spare), (block.ops[-1].operands[0] for block in op.blocks)
    for result, *yielded in zip(op.results, *sides, strict=True):
        kept = next((x for x in yielded if x in spare and x.meta == result.meta), None)
        if result in context.extended:
            context.views[result] = context.grown(result)
        elif kept is None:
            context.views[result] = _memory_for(result)
        else:
            spare.remove(kept)
            context.views[result], context.overwritable[result] = context.views[kept], op.block


@CPU.rule(if_, when=_has_native_blocks)
def _if(context: LoweringContext, op: Operation) -> None:
    (condition,) = op.operands
    spare = [x for x in dict.fromkeys(op.captures()) if context.may_overwrite(x, op)]
    _allocate_branched(context, op, spare)
    with late.checking(context):
        sizes.require_equal(condition.meta.numel, 1)
    for block, _ in zip(op.blocks, context.schedule.branches(context.view(condition)), strict=True):
        context.overwritable |= dict.fromkeys(spare, block)
        lower_block(context, block)
        yielded = block.ops[-1].operands[0]
        variables = [
            _variable(context, result, last, result, result in context.extended)
            for result, last in zip(op.results, yielded, strict=True)
        ]
        _hand_over(context, yielded, variables)


@CPU.rule(write_row)
def _write_row(context: LoweringContext, op: Operation) -> View:
    rows, index, row = map(context.view, op.operands)
    loops.write_row(context.schedule, rows, index, row)
    return rows
