"""Which eager ops run on generated kernels. The compiler loads when the first one does."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Collection, Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef, kernels
from piragua._src.ops.basic import cast, sum_to
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.matmul import matmul
from piragua._src.ops.reduction import Reduction

# The work below which NumPy is done before a plan has started: elements, or else products.
_FEWEST_IN_WINDOWS, _FEWEST_ELEMENTS, _FEWEST_PRODUCTS = 1 << 13, 1 << 16, 1 << 19
# For a GPU these are estimates of where a plan's time in Python is less than the passes it saves.
_FEWEST_ELEMENTS_ON_GPU = 1 << 22
_FLOATS = dtypes.float32, dtypes.float64, dtypes.bfloat16
_WINDOWED = """
    conv2d conv3d conv2d_transpose conv3d_transpose conv_weight_grad
    pool2d pool3d adaptive_pool2d adaptive_pool3d avg_pool_grad max_pool_grad
    softmax log_softmax layer_norm
""".split()  # noqa: SIM905


@functools.cache
def _eager() -> Any:
    return importlib.import_module("piragua._src.compiler.eager")


def _is_worth_it(op: OpDef[Any], metas: Sequence[Meta], attrs: Any, result: Meta) -> bool:
    counts = [math.prod(meta.shape) for meta in (*metas, result)]
    if op.label in (*_WINDOWED, "gelu", "erf"):
        return sum(counts) >= _FEWEST_IN_WINDOWS
    if op is matmul:
        depth = metas[0].shape[-2 if attrs[0] and metas[0].rank > 1 else -1]
        return counts[-1] * depth >= _FEWEST_PRODUCTS or max(counts) >= _FEWEST_ELEMENTS
    is_loop = isinstance(op, (Elementwise, Reduction)) or op in (cast, sum_to)
    return is_loop and max(counts) >= _FEWEST_ELEMENTS


def _is_worth_it_on_gpu(op: OpDef[Any], counts: Sequence[Any], attrs: Any, result: Meta) -> bool:
    # The reference kernel multiplies halves in float32, and so without the tensor cores.
    is_halves = op is matmul and result.dtype in dtypes.HALVES
    if is_halves or op.label in (*_WINDOWED, "sequence_softmax"):
        return sum(counts) >= _FEWEST_IN_WINDOWS
    is_loop = isinstance(op, (Elementwise, Reduction))
    return is_loop and float not in map(type, attrs) and sum(counts) >= _FEWEST_ELEMENTS_ON_GPU


class _Compiler(kernels.Compiler):
    def kernel(self, op: Any, metas: Sequence[Any], attrs: Sequence[Any], result: Meta) -> Any:
        present = [meta for meta in metas if isinstance(meta, Meta)]
        is_float = any(meta.dtype in _FLOATS for meta in present)
        is_tuned = is_float and _is_worth_it(op, present, attrs, result)
        return _eager().kernel_for(op, metas, attrs) if is_tuned else None

    def gpu_kernel(self, op: Any, metas: Sequence[Any], attrs: Sequence[Any], result: Meta) -> Any:
        counts = [meta.numel for meta in (*metas, result) if isinstance(meta, Meta)]
        is_tuned = result.dtype in dtypes.FLOATS and _is_worth_it_on_gpu(op, counts, attrs, result)
        return _eager().kernel_for(op, metas, attrs, True) if is_tuned and all(counts) else None

    def call(self, function: Any, fixed: Collection[str], args: Sequence[Any]) -> Any:
        return _eager().call(function, fixed, args)

    def update(self, function: Any, count: int, args: Sequence[Any]) -> Any:
        return _eager().update(function, count, args)


kernels.compiler = _Compiler()
