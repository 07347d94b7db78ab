"""Patterns that replace composite ops by their decompositions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.compiler.backend import Backend
from piragua._src.core import dtypes
from piragua._src.dispatch import OpDef, Tag, opdef_of
from piragua._src.ir.program import Operation, Value, flatten_operands
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.ops.basic import transpose
from piragua._src.ops.nn.normalization import batch_norm_op


def decomposing(*ops: OpDef[Any]) -> Pattern:
    """Return the pattern that takes these ops apart."""
    return pattern(*ops)(decompose)


def decomposing_unclaimed(backend: Backend) -> Pattern:
    """Return the pattern that takes apart every composite op that `backend` has no rule for."""

    @pattern()
    def decompose_unclaimed(op: Operation, build: Builder) -> Value | Sequence[Value] | None:
        if opdef_of(op).decompose is None or backend.claims(op):
            return None
        has_lod = any(x.meta.lod for x in flatten_operands(op.operands))
        if has_lod or Tag.READS_LOD in opdef_of(op).tags:
            return None  # no generated code would serve its parts either
        return decompose(op, build)

    return decompose_unclaimed


@pattern(batch_norm_op)
def normalize_before_transpose(op: Operation, build: Builder) -> Value | None:
    """Files have batch norm channels-first. Before the transpose, it folds into a convolution."""
    x, *others = op.operands
    maker = x.producer
    if op.attrs["channels_last"] or maker is None or maker.definition is not transpose:
        return None
    last = x.meta.rank - 1
    if maker.attrs["perm"] != (0, last, *range(1, last)):
        return None
    result = build(batch_norm_op, maker.operands[0], *others, op.attrs["epsilon"], True)
    return build(transpose, result, maker.attrs["perm"])


def decompose(op: Operation, build: Builder) -> Value | Sequence[Value] | None:
    """An op with a kernel stays whole in low precision, where each of its parts would round.

    A random op's parts round only once.
    """
    is_native = all(x.meta.dtype in dtypes.NATIVE_FLOATS for x in op.results[:1])
    definition = opdef_of(op)
    stays_whole = definition.kernels and not is_native and Tag.SEEDED not in definition.tags
    if definition.decompose is None or stays_whole:
        return None
    return build(definition.decompose, *op.operands, *op.attrs.values())
