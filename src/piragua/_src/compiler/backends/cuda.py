"""The back end of NVIDIA's GPUs: CUDA C and cuBLAS, in CuPy's memory."""

from __future__ import annotations

from piragua._src.compiler.backend import Backend
from piragua._src.compiler.lowering.cuda import GPU
from piragua._src.compiler.pools import reducing_whole_images
from piragua._src.compiler.widening import widening
from piragua._src.core import dtypes
from piragua._src.dispatch import Tag
from piragua._src.ir.program import Program
from piragua._src.ir.rewriter import Pattern
from piragua._src.kernels.cuda.schedule import GpuSchedule
from piragua._src.runtime.cuda import GpuPlan


class CudaBackend(Backend):
    """One GPU."""

    make_plan = GpuPlan
    rules = GPU

    def legalizing(self, program: Program) -> list[Pattern]:
        """Only cuBLAS sums float16 and bfloat16 as they are."""
        return [reducing_whole_images(1), widening(dtypes.LOW_PRECISION, Tag.ACCUMULATES)]

    def new_schedule(self, threads: int | None) -> GpuSchedule:
        """Return a schedule. Each kernel has a grid of its own, so `threads` means nothing."""
        return GpuSchedule(self.target, 1)
