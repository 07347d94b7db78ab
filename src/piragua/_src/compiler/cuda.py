"""Programs and kernels that are compiled for each GPU that they come to run on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.codegen import target
from piragua._src.compiler import backends, passes, segments, sharing
from piragua._src.compiler.options import Options
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import devices
from piragua._src.ir.program import Program
from piragua._src.kernels.cuda import sampling
from piragua._src.kernels.cuda.grid import GpuSchedule
from piragua._src.kernels.views import View
from piragua._src.ops.lod import check_lod
from piragua._src.runtime.cuda import GpuPlan
from piragua._src.runtime.interpreter import Interpreter, copy_program


class OnGpus:
    """A Program, which is compiled for each GPU that it comes to run on."""

    def __init__(self, program: Program, options: Options, owned: int) -> None:
        self._program, self._owned = copy_program(program), owned
        self._options = options
        self._interpreters: dict[int, Interpreter] = {}

    def interpreter(self, device: int | None) -> Interpreter | None:
        """Return what runs it on a GPU, or None for the host."""
        if device is not None and device not in self._interpreters:
            with devices.using(None):  # constants are folded on the host
                program = copy_program(self._program)
                backend = backends.for_target(target.cuda(device))
                passes.run_passes(program, backend, self._options)
                segments.outline(program, backend, None)
                sharing.copy_borrowed(program, self._owned)
            self._interpreters[device] = Interpreter(program)
        return None if device is None else self._interpreters[device]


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
