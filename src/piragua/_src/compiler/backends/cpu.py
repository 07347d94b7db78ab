"""The back end of CPUs: LLVM's code, on the native thread pool."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.codegen import machine
from piragua._src.codegen.emitter import STORED
from piragua._src.codegen.target import Target
from piragua._src.compiler import lanes, lowering
from piragua._src.compiler.backend import Backend
from piragua._src.compiler.forms import scatter_gathered
from piragua._src.compiler.pools import reducing_whole_images
from piragua._src.compiler.widening import prepare_weight_only, widen_in_matmul, widening
from piragua._src.core import cores
from piragua._src.core.dtypes import LOW_PRECISION, float16
from piragua._src.dispatch import Tag
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.kernels.cpu.schedule import CpuSchedule
from piragua._src.kernels.schedule import Launch, Schedule
from piragua._src.ops.gather import fold_at, gather_slices, scatter_at
from piragua._src.ops.matmul import matmul
from piragua._src.ops.sorting import equal_slices, grouped_vector
from piragua._src.runtime.planning import make_plan

_MIN_REDUCED_PIXELS = 128  # a pool of fewer is over before a reduction's two launches would be


class CpuBackend(Backend):
    """One instruction set."""

    make_plan = staticmethod(make_plan)
    rules = lowering.CPU
    follows_sizes = CpuSchedule.follows_sizes

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.precisions = target.precisions

    def legalizing(self, program: Program) -> list[Pattern]:
        """Its only sums in low precision are matmuls of bfloat16, if it has the instruction."""
        ops = list(program.block.walk())
        patterns = list(lanes.PATTERNS) if any(map(lanes.wastes_lanes, ops)) else []
        if any(x.meta.dtype in LOW_PRECISION for op in ops for x in op.results):
            patterns.append(widening(LOW_PRECISION, Tag.ACCUMULATES | Tag.WINDOWED))
            widened = [float16] if "bfloat16" in self.precisions else LOW_PRECISION
            patterns += widening(widened, Tag.NONE, matmul), widen_in_matmul
        present = {op.definition for op in ops}
        return patterns + [x for x in _PATTERNS if not present.isdisjoint(x.roots)]

    def start_compiling(self, launch: Launch) -> None:
        """Add the kernel to the batch that is open."""
        with machine.batch() as jobs:
            launch.start(jobs, self.target)

    def new_schedule(self, threads: int | None) -> Schedule:
        """Return a schedule whose work is cut for `threads`, or for the process's number."""
        return CpuSchedule(self.target, cores.budget().granted(threads))


@pattern(scatter_at, fold_at)
def gather_in_scatter(op: Operation, build: Builder) -> Value | None:
    """Slices that are gathered only to be scattered, as along a graph's edges, are never stored."""
    x, indices, values = op.operands
    maker = values.producer
    if maker is None or maker.definition is not gather_slices or len(values.users) > 1:
        return None
    is_native = all(map(lowering.CPU.supports, (op, maker)))
    if not is_native or maker.block is not op.block or maker.attrs["axis"] != op.attrs["axis"]:
        return None
    return build(scatter_gathered, x, indices, *maker.operands, *op.attrs.values())


@pattern(equal_slices)
def group_by_sorting(op: Operation, build: Builder) -> Sequence[Value] | None:
    """The equal elements of a vector are neighbours once it is sorted."""
    (x,) = op.operands
    if x.meta.rank != 1 or x.meta.numel == 0 or x.meta.lod or x.meta.dtype not in STORED:
        return None
    return build(grouped_vector, x, op.attrs["consecutive"])


_PATTERNS = (
    gather_in_scatter,
    group_by_sorting,
    prepare_weight_only,
    reducing_whole_images(_MIN_REDUCED_PIXELS),
)
