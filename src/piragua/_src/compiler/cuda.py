"""What a Program goes through for a GPU, after the passes that every target has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.codegen import target
from piragua._src.compiler import algebra, constants, halves, passes, segments, sharing
from piragua._src.compiler.lowering import cuda  # noqa: F401 (it adds the rules)
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import devices
from piragua._src.ir.program import Operation, Program, Value
from piragua._src.ir.rewriter import Builder, pattern
from piragua._src.kernels.cuda import sampling
from piragua._src.kernels.cuda.grid import GpuSchedule
from piragua._src.kernels.views import View
from piragua._src.ops.gather import scatter_at
from piragua._src.ops.lod import check_lod
from piragua._src.ops.nn.pooling import ADAPTIVE_POOLS
from piragua._src.ops.reduction import amax, reduce_mean
from piragua._src.runtime.cuda import GpuPlan
from piragua._src.runtime.interpreter import Interpreter, copy_program


class OnGpus:
    """A simplified Program, which is cut into segments for each GPU that it comes to run on."""

    def __init__(self, program: Program, owned: int) -> None:
        self._program, self._owned = copy_program(program), owned
        self._interpreters: dict[int, Interpreter] = {}

    def interpreter(self, device: int | None) -> Interpreter | None:
        """Return what runs it on a GPU, or None for the host."""
        if device is not None and device not in self._interpreters:
            with devices.using(None):  # constants are folded on the host
                prepare(program := copy_program(self._program))
                segments.outline(program, target.cuda(device), None)
                sharing.copy_borrowed(program, self._owned)
            self._interpreters[device] = Interpreter(program)
        return None if device is None else self._interpreters[device]


def prepare(program: Program) -> None:
    """Bring a simplified Program into the forms that a GPU has kernels for."""
    widen = halves.widening(dtypes.HALVES, scatter_at)
    passes.rewrite(program, [pool_whole_images, widen, *constants.PATTERNS, *algebra.PATTERNS])


@pattern(*ADAPTIVE_POOLS.values())
def pool_whole_images(op: Operation, build: Builder) -> Value | None:
    """As a reduction, one result is the work of many threads."""
    (x,), first = op.operands, 1 if op.attrs["channels_last"] else 2
    axes = tuple(range(first, first + x.meta.rank - 2))
    if x.meta.lod or any(op.result.meta.shape[axis] != 1 for axis in axes):
        return None
    return build(amax if op.attrs["pooling_type"] == "max" else reduce_mean, x, axes, True)


def sequence_softmax_kernel(meta: Meta) -> Callable[..., Any]:
    """Return a kernel for eager calls on the sequences that `meta` describes."""
    check_lod(meta)
    offsets = np.array(meta.lod[-1], np.int64)

    def kernel(x: Any) -> Any:
        results = _sequence_plan(meta.dtype, x.device.id)([x.reshape(-1), offsets])
        assert results is not None
        return results[0].reshape(x.shape)

    return kernel


@functools.cache
def _sequence_plan(dtype: dtypes.DType, device: int) -> GpuPlan:
    """A Program's segments carry no LoD, so this kernel has a plan of its own."""
    rows, ends, schedule = sizes.unknown(), sizes.unknown(), GpuSchedule(target.cuda(device), 1)
    x, result = View.new(dtype, (rows,)), View.new(dtype, (rows,))
    offsets = View.new(dtypes.int64, (ends,))
    sampling.sequence_softmax(schedule, x, offsets, result)
    symbols = {
        symbol: n for n, size in enumerate((rows, ends)) for symbol in sizes.symbols_in(size)
    }
    return GpuPlan(schedule, [x, offsets], [result], symbols, ())
