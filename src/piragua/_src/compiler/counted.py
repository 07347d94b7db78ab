"""Turns the tensor arrays that a counting loop fills into tensors, so that it can run natively."""

from __future__ import annotations

from piragua._src.compiler.forms import write_row
from piragua._src.control.regions import while_
from piragua._src.core import sizes
from piragua._src.core.meta import Meta
from piragua._src.ir.program import Block, Operation, Value
from piragua._src.ops import arrays
from piragua._src.ops.arithmetic import add
from piragua._src.ops.basic import full
from piragua._src.ops.comparison import less_than


def _filled_with(value: Value) -> object:
    op = value.producer
    if op is None or op.definition is not full or value.meta.numel != 1:
        return None
    return op.attrs["value"]


def _counter(loop: Operation) -> tuple[Value, sizes.Size] | None:
    """Return the variable that counts iterations from 0, and how many there are."""
    (condition, inputs), (body,) = loop.operands, loop.blocks
    again, *yielded = body.ops[-1].operands[0]
    test = again.producer
    if _filled_with(condition) is not True or test is None or test.definition is not less_than:
        return None
    following, limit = test.operands[0], _filled_with(test.operands[1])
    if not isinstance(limit, (int, sizes.Dim)) or not _is_from_outside(limit, body):
        return None
    for first, arg, last in zip(inputs, body.args, yielded, strict=True):
        step = last.producer
        if last is not following or step is None or step.definition is not add:
            continue
        counted, increment = step.operands
        if counted is arg and _filled_with(first) == 0 and _filled_with(increment) == 1:
            return arg, sizes.maximum(limit, 1)
    return None


def _is_from_outside(shape: object, body: Block) -> bool:
    return all(symbol.origin.block is not body for symbol in sizes.symbols_in(shape))


def _sole_user(value: Value, definition: object) -> Operation | None:
    user = next(iter(value.users)) if len(value.users) == 1 else None
    return user if user is not None and user.definition is definition else None


def _densify(loop: Operation, position: int, index: Value, iterations: sizes.Size) -> bool:
    (body,), first, result = loop.blocks, loop.operands[1][position], loop.results[position]
    write = _sole_user(body.args[position], arrays.array_write)
    stack, maker = _sole_user(result, arrays.array_to_tensor), first.producer
    if not (write and stack and maker and maker.definition is arrays.create_array):
        return False
    row, symbol = write.operands[1], sizes.as_symbol(write.attrs["i"])
    is_private = len(first.users) == len(write.result.users) == 1 and not stack.results[1].users
    is_log = body.ops[-1].operands[0][1 + position] is write.result and symbol in index.symbols
    if not (is_private and is_log and stack.attrs == {"axis": 0, "use_stack": True}):
        return False
    if row.meta.lod or not _is_from_outside(row.meta.shape, body) or maker.block is not loop.block:
        return False
    meta = Meta((iterations, *row.meta.shape), row.meta.dtype)
    assert loop.block is not None
    blank = loop.block.append(
        full, (), {"shape": meta.shape, "value": 0, "dtype": meta.dtype}, [meta]
    )
    loop.block.ops.insert(loop.block.ops.index(loop), loop.block.ops.pop())
    first.replace_with(blank.result)
    write.definition = write_row
    write.operands = (write.operands[0], index, row)
    write.attrs, write.symbols = {}, []
    body.args[position].meta = write.result.meta = result.meta = meta
    stack.results[0].replace_with(result)
    return True


def densify_logs(block: Block) -> bool:
    """Rewrite the loops in a block. Tell whether any changed, and so needs its Metas anew."""
    changed = False
    for op in list(block.walk()):
        if op.definition is while_ and (counter := _counter(op)):
            changed |= any([_densify(op, n, *counter) for n in range(len(op.results))])
    return changed
