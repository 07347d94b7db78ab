"""The back end of NVIDIA's GPUs: CUDA C and cuBLAS, in CuPy's memory."""

from __future__ import annotations

from piragua._src.compiler.backend import Backend
from piragua._src.compiler.lowering.cuda import GPU
from piragua._src.compiler.widening import widening
from piragua._src.core import dtypes
from piragua._src.dispatch import Tag
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.kernels.cuda.schedule import GpuSchedule
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS
from piragua._src.ops.reduction import amax, reduce_mean
from piragua._src.runtime.cuda import GpuPlan


class CudaBackend(Backend):
    """One GPU."""

    make_plan = GpuPlan
    rules = GPU

    def legalizing(self, program: Program) -> list[Pattern]:
        """Only cuBLAS sums float16 and bfloat16 as they are."""
        return [pool_whole_images, widening(dtypes.LOW_PRECISION, Tag.ACCUMULATES)]

    def new_schedule(self, threads: int | None) -> GpuSchedule:
        """Return a schedule. Each kernel has a grid of its own, so `threads` means nothing."""
        return GpuSchedule(self.target, 1)


@pattern(*ADAPTIVE_POOLS.values())
def pool_whole_images(op: Operation, build: Builder) -> Value | None:
    """As a reduction, one result is the work of many threads."""
    (x,) = op.operands
    first = 1 if op.attrs["channels_last"] else 2
    axes = tuple(range(first, first + x.meta.rank - 2))
    if x.meta.lod or any(op.result.meta.shape[axis] != 1 for axis in axes):
        return None
    return build(amax if op.attrs["pooling_type"] == "max" else reduce_mean, x, axes, True)
