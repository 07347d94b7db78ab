"""Tells whether a Program that was built for known sizes may have taken one in as a number."""

from __future__ import annotations

from piragua._src.core import sizes
from piragua._src.dispatch import Tag, opdef_of, structure
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.convolution import CONVOLUTIONS
from piragua._src.ops.nn.pooling import POOLS


def may_store_sizes(program: Program) -> bool:
    """Tell whether the Program may be wrong for inputs of other sizes than it declares.

    It cannot be if its inputs meet only weights, in ops that have no size among their attributes.
    """
    varying = set(program.inputs().values())
    if all(isinstance(length, sizes.Dim) for value in varying for length in value.meta.shape):
        return False
    weighted: set[Value] = set()
    for op in program.block.ops:
        operands = op.inputs()
        if op.blocks:
            return True
        if not varying.isdisjoint(operands):
            if not (_is_free_of_sizes(op) and all(x in varying or x in weighted for x in operands)):
                return True
            varying.update(op.results)
        elif op.definition is structure.parameter or _only_adjusts(op, weighted):
            weighted.update(op.results)
    return not all(value in varying or value in weighted for _, value in program.outputs())


def _only_adjusts(op: Operation, weighted: set[Value]) -> bool:
    """Tell whether `op` makes no more of weights than they hold, as a reshaped bias does."""
    counts = [x.meta.numel for x in op.inputs() if x in weighted]
    return all(result.meta.numel in counts for result in op.results)


def _is_free_of_sizes(op: Operation) -> bool:
    definition = opdef_of(op)
    if definition in (*CONVOLUTIONS.values(), *POOLS.values()):
        return not _may_be_same_padding(op)
    return Tag.SIZE_FREE in definition.tags


def _may_be_same_padding(op: Operation) -> bool:
    """With a stride, the padding "SAME" comes to other widths for other lengths."""
    strides, is_last = op.attrs["strides"], op.attrs["channels_last"]
    kernel = op.attrs.get("kernel_size") or op.operands[1].meta.shape[2:]
    lengths = spatial.spatial_shape(op.operands[0].meta, is_last)
    same = spatial.resolve_padding("SAME", lengths, kernel, strides, is_last)
    return max(strides) > 1 and max(kernel) > 1 and op.attrs["paddings"] == same
