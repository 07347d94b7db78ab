"""Has sums of float16 or bfloat16 made in float32.

The casts fuse with their neighbours, and a matmul widens a narrow weight as it reads it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from piragua._src.compiler.constants import is_constant, is_ours
from piragua._src.compiler.decomposing import decompose
from piragua._src.compiler.forms import mixed_matmul
from piragua._src.compiler.lowering.matmuls import reads_tiles
from piragua._src.core.dtypes import LOW_PRECISION, DType, float32
from piragua._src.dispatch import Tag, Tensor, opdef_of
from piragua._src.ir.program import Operation, Value, map_operands
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.ops.basic import as_type, cast, widened
from piragua._src.ops.matmul import matmul
from piragua._src.ops.weight_only import weight_only_matmul


def widening(low: Collection[DType], tags: Tag, *others: Any) -> Pattern:
    """Return the pattern for `others` and the ops with any of `tags`, in the dtypes `low`."""

    @pattern()
    def widen(op: Operation, build: Builder) -> Value | None:
        is_sum = opdef_of(op).tags & tags or op.definition in others
        if not is_sum or op.result.meta.dtype not in low:
            return None

        def in_float32(*operands: Tensor | Sequence[Tensor] | None) -> Tensor:
            wide: Any = map_operands(widened, operands)
            return as_type(opdef_of(op)(*wide, *op.attrs.values()), op.result.meta.dtype)

        return build(in_float32, *op.operands)

    return widen


@pattern(weight_only_matmul)
def prepare_weight_only(op: Operation, build: Builder) -> Value | Sequence[Value] | None:
    """Its kernel takes float32 rows. A constant weight is better packed as any other codes are."""
    x, weight, scale = op.operands
    if not reads_tiles(op) or (is_constant(weight) and is_constant(scale)):
        return decompose(op, build)
    if x.meta.dtype is float32:
        return None
    product = build(weight_only_matmul, build(widened, x), weight, scale, *op.attrs.values())
    return build(cast, product, x.meta.dtype)


@pattern(matmul)
def widen_in_matmul(op: Operation, build: Builder) -> Value | None:
    """A matmul reads a right operand of 16 bits as it lies. Folding sees to a constant one."""
    x, y = op.operands
    maker = y.producer
    if maker is None or maker.definition is not cast or y.meta.dtype is not float32:
        return None
    (narrow,) = maker.operands
    if narrow.meta.dtype not in LOW_PRECISION or is_constant(narrow) or not is_ours(maker):
        return None
    if x.meta.lod or y.meta.lod:
        return None
    return build(mixed_matmul, x, narrow, *op.attrs.values())
