"""How much arithmetic and memory traffic operations need."""

from __future__ import annotations

from collections.abc import Collection

from piragua._src.core import sizes
from piragua._src.core.sizes import Size
from piragua._src.ir.program import Operation, flatten_operands
from piragua._src.ops.basic import full
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES

PRODUCTS = (matmul, *CONVOLUTIONS.values(), *TRANSPOSES.values())


def flops(op: Operation) -> Size:
    """Return two for each multiplication in a product or a convolution. Other ops count as 0."""
    if op.definition is matmul:
        left = op.operands[0].meta.shape
        terms = left[-2 if op.attrs["transpose_x"] and len(left) > 1 else -1]
        return 2 * op.result.meta.numel * terms
    if op.definition in PRODUCTS:
        x, weight = op.operands
        each = op.result if op.definition in CONVOLUTIONS.values() else x
        return 2 * each.meta.numel * sizes.product(weight.meta.shape[1:])
    return 0


def traffic(ops: Collection[Operation]) -> Size:
    """Return the bytes that a kernel for `ops` must read and write, each counted once."""
    counts = {x: x.meta.numel for op in ops for x in op.results if not set(x.users) <= set(ops)}
    for op in ops:
        operands = flatten_operands(op.operands)
        # An op with indices, such as an embedding, reads only what it gives.
        picks = len({x.meta.dtype.kind for x in operands}) > 1 and op.definition not in PRODUCTS
        for x in operands:
            if x.producer not in ops and not (x.producer and x.producer.definition is full):
                most = op.results[0].meta.numel if picks else x.meta.numel
                counts[x] = sizes.minimum(x.meta.numel, most)
    return sum(count * x.meta.dtype.itemsize for x, count in counts.items())
