"""How much arithmetic and memory traffic operations need."""

from __future__ import annotations

from collections.abc import Collection

from piragua._src.core import sizes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import opdef_of
from piragua._src.ir.program import Operation, flatten_operands, map_operands
from piragua._src.ops.basic import full


def counts_flops(op: Operation) -> bool:
    """Tell whether `op` is a matmul, a convolution or another op that declares its arithmetic."""
    return opdef_of(op).count_flops is not None


def flops(op: Operation) -> Size:
    """Return the arithmetic that the op declares, or 0."""
    count = opdef_of(op).count_flops
    if count is None:
        return 0
    metas = map_operands(lambda x: x.meta, op.operands)
    return count(op.results[0].meta, *metas, *op.attrs.values())


def traffic(ops: Collection[Operation]) -> Size:
    """Return the bytes that a kernel for `ops` must read and write, each counted once."""
    counts = {x: x.meta.numel for op in ops for x in op.results if not set(x.users) <= set(ops)}
    for op in ops:
        operands = flatten_operands(op.operands)
        # An op with indices, such as an embedding, reads only what it gives.
        picks = len({x.meta.dtype.kind for x in operands}) > 1 and not counts_flops(op)
        for x in operands:
            if x.producer not in ops and not (x.producer and x.producer.definition is full):
                most = op.results[0].meta.numel if picks else x.meta.numel
                counts[x] = sizes.minimum(x.meta.numel, most)
    return sum(count * x.meta.dtype.itemsize for x, count in counts.items())
