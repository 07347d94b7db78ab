"""What a Program goes through for a GPU, after the passes that every target has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.codegen import target
from piragua._src.compiler import algebra, constants, passes, segments
from piragua._src.compiler.lowering import cuda  # noqa: F401 (it adds the rules)
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor, devices
from piragua._src.ir.program import Operation, Program, Value, map_operands
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.ops.basic import as_type, sum_to, widened
from piragua._src.ops.gather import scatter_at
from piragua._src.ops.nn.normalization import layer_norm_op
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS
from piragua._src.ops.nn.softmax import log_softmax_op, softmax_op
from piragua._src.ops.reduction import Reduction, amax, reduce_mean
from piragua._src.runtime.interpreter import Interpreter, copy_program

_SUMS = softmax_op, log_softmax_op, layer_norm_op, sum_to, scatter_at


class OnGpus:
    """A simplified Program, which is cut into segments for each GPU that it comes to run on."""

    def __init__(self, program: Program) -> None:
        self._program = copy_program(program)
        self._interpreters: dict[int, Interpreter] = {}

    def interpreter(self, device: int | None) -> Interpreter | None:
        """Return what runs it on a GPU, or None for the host."""
        if device is not None and device not in self._interpreters:
            with devices.using(None):  # constants are folded on the host
                prepare(program := copy_program(self._program))
                segments.outline(program, target.cuda(device), None)
            self._interpreters[device] = Interpreter(program)
        return None if device is None else self._interpreters[device]


def prepare(program: Program) -> None:
    """Bring a simplified Program into the forms that a GPU has kernels for."""
    passes.rewrite(program, [pool_whole_images, widen_sums, *constants.PATTERNS, *algebra.PATTERNS])


@pattern(*ADAPTIVE_POOLS.values())
def pool_whole_images(op: Operation, build: Builder) -> Value | None:
    """As a reduction, one result is the work of many threads."""
    (x,), first = op.operands, 1 if op.attrs["channels_last"] else 2
    axes = tuple(range(first, first + x.meta.rank - 2))
    if x.meta.lod or any(op.result.meta.shape[axis] != 1 for axis in axes):
        return None
    return build(amax if op.attrs["pooling_type"] == "max" else reduce_mean, x, axes, True)


@pattern()
def widen_sums(op: Operation, build: Builder) -> Value | None:
    """Halves are added up in float32. The casts fuse, so memory only sees halves."""
    is_sum = op.definition in _SUMS or isinstance(op.definition, Reduction)
    if not is_sum or op.result.meta.dtype not in dtypes.HALVES:
        return None

    def in_float32(*operands: Tensor | Sequence[Tensor] | None) -> Tensor:
        wide: Any = map_operands(widened, operands)
        return as_type(op.definition(*wide, *op.attrs.values()), op.result.meta.dtype)

    return build(in_float32, *op.operands)
