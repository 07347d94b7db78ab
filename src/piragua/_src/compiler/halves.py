"""Has sums of float16 or bfloat16 made in float32. The casts fuse with their neighbours."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from piragua._src.core.dtypes import DType
from piragua._src.dispatch import Tensor
from piragua._src.ir.program import Operation, Value, map_operands
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.ops.basic import as_type, sum_to, widened
from piragua._src.ops.nn.convolution import CONVOLUTIONS, TRANSPOSES, convolution_weight_grad
from piragua._src.ops.nn.normalization import layer_norm_op
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS, POOLS, avg_pool_grad, max_pool_grad
from piragua._src.ops.nn.softmax import log_softmax_op, softmax_op
from piragua._src.ops.reduction import Reduction

_SUMS = softmax_op, log_softmax_op, layer_norm_op, sum_to
WINDOWED = (
    *(op for family in (CONVOLUTIONS, TRANSPOSES, POOLS, ADAPTIVE_POOLS) for op in family.values()),
    *(convolution_weight_grad, avg_pool_grad, max_pool_grad),
)


def widening(halves: Collection[DType], *others: Any) -> Pattern:
    """Return the pattern for reductions, norms and `others` that give one of `halves`."""
    sums = (*_SUMS, *others)

    @pattern()
    def widen(op: Operation, build: Builder) -> Value | None:
        is_sum = op.definition in sums or isinstance(op.definition, Reduction)
        if not is_sum or op.result.meta.dtype not in halves:
            return None

        def in_float32(*operands: Tensor | Sequence[Tensor] | None) -> Tensor:
            wide: Any = map_operands(widened, operands)
            return as_type(op.definition(*wide, *op.attrs.values()), op.result.meta.dtype)

        return build(in_float32, *op.operands)

    return widen
