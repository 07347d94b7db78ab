"""Generated kernels for the eager ops whose reference kernels would take a GPU several passes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.codegen import target
from piragua._src.compiler.compiled import CompiledProgram
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, int64
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef, Tensor, devices, wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.kernels.cuda import sampling
from piragua._src.kernels.cuda.grid import GpuSchedule
from piragua._src.kernels.views import View
from piragua._src.ops.lod import check_lod
from piragua._src.ops.nn.pooling import avg_pool_grad
from piragua._src.ops.sequences import sequence_softmax_op
from piragua._src.runtime.cuda import GpuPlan


def kernel_for(
    op: OpDef[Any], metas: Sequence[Meta | None], attrs: Sequence[Any]
) -> Callable[..., Any] | None:
    """Return a kernel for a call, if generated code can do it. Other sizes will share its code."""
    given = {name: x for name, x in zip(op.operand_names, metas, strict=True) if x is not None}
    if op is sequence_softmax_op:
        return _sequence_softmax(given["x"]) if given["x"].lod else None
    named = dict(zip(op.attribute_names, attrs, strict=True))
    declared = {name: _declared(name, x, named.get("channels_last")) for name, x in given.items()}
    extra = []
    if op is avg_pool_grad:  # its result's size varies too, so that is passed as data
        with devices.using(None):
            extra = [devices.free(np.array(named.pop("shape"), np.int64))]
        declared["shape"] = extra[0].meta
    named |= {name: None for name in op.operand_names if name not in given}
    program = _program(op, tuple(declared.items()), tuple(named.items()), repr(named))

    def kernel(*args: Any) -> Any:
        with using(tuned=False):  # or what the plan refuses would come back here
            return program(*(wrap(x) for x in args[: len(metas)] if x is not None), *extra)[
                0
            ]._array

    return kernel


def _declared(name: str, meta: Meta, channels_last: bool | None) -> Meta:
    """Code is specialised on weights, on channels and on what broadcasts."""
    channel = None if channels_last is None else meta.rank - 1 if channels_last else 1
    known = [
        name == "weight" or (length == 1 if channel is None else axis == channel)
        for axis, length in enumerate(meta.shape)
    ]
    return Meta(
        tuple(n if kept else -1 for n, kept in zip(meta.shape, known, strict=True)), meta.dtype
    )


@functools.lru_cache(maxsize=1024)
def _program(op: OpDef[Any], inputs: Any, attrs: Any, exact: str) -> CompiledProgram:
    def call(*tensors: Tensor) -> list[Tensor]:
        return [op(**dict(zip(dict(inputs), tensors, strict=True)), **dict(attrs))]

    with using(grad_enabled=False, amp=None):
        return CompiledProgram(trace(call, dict(inputs)))


def _sequence_softmax(meta: Meta) -> Callable[..., Any]:
    check_lod(meta)
    offsets = np.array(meta.lod[-1], np.int64)

    def kernel(x: Any) -> Any:
        results = _sequence_plan(meta.dtype, x.device.id)([x.reshape(-1), offsets])
        assert results is not None
        return results[0].reshape(x.shape)

    return kernel


@functools.cache
def _sequence_plan(dtype: DType, device: int) -> GpuPlan:
    """A Program's segments carry no LoD, so this kernel has a plan of its own."""
    rows, ends, schedule = sizes.unknown(), sizes.unknown(), GpuSchedule(target.cuda(device), 1)
    x, offsets, result = (
        View.new(dtype, (rows,)),
        View.new(int64, (ends,)),
        View.new(dtype, (rows,)),
    )
    sampling.sequence_softmax(schedule, x, offsets, result)
    symbols = {
        symbol: n for n, size in enumerate((rows, ends)) for symbol in sizes.symbols_in(size)
    }
    return GpuPlan(schedule, [x, offsets], [result], symbols, ())
