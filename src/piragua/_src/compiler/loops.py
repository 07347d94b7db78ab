"""Takes out of a loop the variables that it does not need, and the work that it only repeats."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from piragua._src.compiler.constants import is_constant, is_ours, tensor_of
from piragua._src.control.regions import while_
from piragua._src.core import sizes
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Tag, opdef_of, structure
from piragua._src.ir.program import Block, Operation, Value, map_operands
from piragua._src.ops.basic import full


def simplify(block: Block) -> bool:
    """Rewrite the loops in a block, from the innermost. Tell whether any changed."""
    changed = False
    for op in list(block.ops):
        changed |= any([simplify(inner) for inner in op.blocks])
        if op.definition is while_:
            changed |= any([_drop_unchanged(op), _drop_unused(op), _hoist(op)])
    return changed


def _yielded(loop: Operation) -> Sequence[Value]:
    """Return the variables as an iteration leaves them."""
    values: Sequence[Value] = loop.blocks[0].ops[-1].operands[0][1:]
    return values


def _drop_unchanged(loop: Operation) -> bool:
    """A variable that each iteration hands on as it is, is its first value."""
    args = loop.blocks[0].args
    same = [n for n, last in enumerate(_yielded(loop)) if last is args[n]]
    same = [n for n in same if args[n].meta == loop.operands[1][n].meta]
    for number in same:
        first = loop.operands[1][number]
        args[number].replace_with(first)
        loop.results[number].replace_with(first)
    return _drop(loop, same)


def _drop_unused(loop: Operation) -> bool:
    """A variable that neither the body nor anything later reads need not be carried."""
    pairs = enumerate(zip(loop.blocks[0].args, loop.results, strict=True))
    unused = [n for n, (arg, result) in pairs if not (arg.users or result.users)]
    return _drop(loop, unused)


def _drop(loop: Operation, numbers: Collection[int]) -> bool:
    if not numbers or len(numbers) == len(loop.results):
        return False
    (condition, inputs), (body,) = loop.operands, loop.blocks
    kept = [n for n in range(len(inputs)) if n not in numbers]
    end, yielded = body.ops[-1], _yielded(loop)
    _set_operands(end, [(end.operands[0][0], *(yielded[n] for n in kept))])
    _set_operands(loop, [condition, tuple(inputs[n] for n in kept)])
    body.args = [body.args[n] for n in kept]
    loop.results = tuple(loop.results[n] for n in kept)
    return True


def _set_operands(op: Operation, operands: Sequence[object]) -> None:
    for value in op.inputs():
        value.users.pop(op, None)
    op.operands = tuple(operands)
    for value in op.inputs():
        value.users[op] = None


def _hoist(loop: Operation) -> bool:
    """Move before the loop what is the same in each iteration."""
    (body,), outer = loop.blocks, loop.block
    assert outer is not None
    condition = loop.operands[0]
    is_entered = is_constant(condition) and bool(tensor_of(condition)._array.all())
    fixed: dict[Operation, None] = {}
    for op in body.ops[:-1]:
        is_fixed = all(x.block is not body or x.producer in fixed for x in op.inputs())
        if is_fixed and _may_move(op) and (is_entered or _cannot_fail(op)):
            fixed[op] = None
    # A fill or a constant costs nothing where it is, so it only follows its users.
    moved: set[Operation] = set()
    for op in reversed(fixed):
        if op.operands or any(user in moved for user in op.results[0].users):
            moved.add(op)
    position = outer.ops.index(loop)
    outer.ops[position:position] = [op for op in body.ops if op in moved]
    body.ops = [op for op in body.ops if op not in moved]
    for op in moved:
        op.block = outer
        for result in op.results:
            result.block = outer
    return bool(moved)


def _may_move(op: Operation) -> bool:
    is_plain = all(x.meta.layout is Layout.DENSE for x in (*op.inputs(), *op.results))
    return is_plain and bool(op.results) and not (op.blocks or op.has_effects()) and is_ours(op)


def _cannot_fail(op: Operation) -> bool:
    """Tell whether it may run although the loop has no iteration."""
    if op.definition in (structure.constant, full):
        return not op.symbols
    if Tag.TOTAL not in opdef_of(op).tags or any(x.meta.dtype.kind != "f" for x in op.inputs()):
        return False
    with sizes.collecting_conditions() as conditions:
        op.definition.infer(map_operands(lambda x: x.meta, op.operands), op.attrs)
    return not conditions
