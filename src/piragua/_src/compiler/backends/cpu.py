"""The back end of CPUs: LLVM's code, on the native thread pool."""

from __future__ import annotations

from piragua._src.codegen import machine, pool
from piragua._src.codegen.target import Target
from piragua._src.compiler import lowering, precision
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.widening import widening
from piragua._src.core.dtypes import bfloat16
from piragua._src.dispatch import Tag
from piragua._src.ir.program import Program
from piragua._src.ir.rewriter import Pattern
from piragua._src.kernels.cpu.schedule import CpuSchedule
from piragua._src.kernels.schedule import Launch, Schedule
from piragua._src.ops.matmul import matmul
from piragua._src.runtime.planning import make_plan


class CpuBackend(Backend):
    """One instruction set."""

    make_plan = staticmethod(make_plan)
    rules = lowering.CPU
    follows_sizes = CpuSchedule.follows_sizes

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.precisions = precision.fast_on(target)

    def legalizing(self, program: Program) -> list[Pattern]:
        """Its only sums of bfloat16 are matmuls, if it has the instruction."""
        results = (x for op in program.block.walk() for x in op.results)
        if not any(x.meta.dtype is bfloat16 for x in results):
            return []
        matmuls = [] if "bfloat16" in self.precisions else [matmul]
        return [widening([bfloat16], Tag.ACCUMULATES | Tag.WINDOWED, *matmuls)]

    def start_compiling(self, launch: Launch) -> None:
        """Add the kernel to the batch that is open."""
        with machine.batch() as jobs:
            launch.start(jobs, self.target)

    def new_schedule(self, threads: int | None) -> Schedule:
        """Return a schedule whose work is cut for `threads`, or for every core."""
        cores = pool.shared().cores
        return CpuSchedule(self.target, min(threads or cores, cores))
