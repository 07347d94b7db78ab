"""The kernel of `sequence_softmax` on a GPU, which no Program can give."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.codegen import target
from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Meta
from piragua._src.kernels.cuda import sampling
from piragua._src.kernels.cuda.schedule import GpuSchedule
from piragua._src.kernels.views import View
from piragua._src.ops.lod import check_lod
from piragua._src.runtime.cuda import GpuPlan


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
