"""Generated kernels for single eager ops: each is a Program of one operation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.codegen import target
from piragua._src.compiler.compiled import CompiledProgram
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, OpDef, Tensor, wrap
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace
from piragua._src.ops.nn.pooling import avg_pool_grad


def kernel_for(
    op: OpDef[Any], metas: Sequence[Meta | None], attrs: Sequence[Any]
) -> Callable[..., Array] | None:
    """Return a kernel for a call, if generated code can do it. Other sizes will share its code."""
    named = dict(zip(op.attribute_names, attrs, strict=True))
    declared = {
        name: _declared(name, meta, named.get("channels_last"))
        for name, meta in zip(op.operand_names, metas, strict=True)
        if meta is not None
    }
    extra = []
    if op is avg_pool_grad:  # its result's size varies too, so that is passed as data
        extra = [wrap(np.array(named.pop("shape"), np.int64))]
        declared["shape"] = Meta(extra[0].meta.shape, dtypes.int64)
    missing = {name: None for name in op.operand_names if name not in declared}
    program = _program(op, tuple(declared.items()), tuple((missing | named).items()), target.host())

    def kernel(*args: Any) -> Array:
        with using(tuned=False):  # or a size that the plan refuses would come back here
            return program(*(wrap(x) for x in args[: len(metas)] if x is not None), *extra)[
                0
            ]._array

    return kernel if program.segments else None


def _declared(name: str, meta: Meta, channels_last: bool | None) -> Meta:
    """Code is specialised on weights and on channels. Every other size may vary."""
    channel = None if channels_last is None else meta.rank - 1 if channels_last else 1
    shape = (n if name == "weight" or axis == channel else -1 for axis, n in enumerate(meta.shape))
    return Meta(tuple(shape), meta.dtype)


@functools.lru_cache(maxsize=1024)
def _program(op: OpDef[Any], inputs: Any, attrs: Any, host: object) -> CompiledProgram:
    def call(*tensors: Tensor) -> list[Tensor]:
        return [op(**dict(zip(dict(inputs), tensors, strict=True)), **dict(attrs))]

    with using(grad_enabled=False, amp=None):
        return CompiledProgram(trace(call, dict(inputs)))
