"""Which eager ops run on generated kernels on a GPU. The compiler loads when the first one does."""

from __future__ import annotations

import importlib
import math
from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OpDef
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction

# These are estimates of where a plan's time in Python is less than the passes that it saves.
_FEWEST_FOR_MANY_PASSES, _FEWEST_FOR_FEW = 1 << 13, 1 << 22  # elements
_MANY_PASSES = """
    conv2d conv3d conv2d_transpose conv3d_transpose conv_weight_grad
    pool2d pool3d adaptive_pool2d adaptive_pool3d avg_pool_grad max_pool_grad
    softmax log_softmax sequence_softmax layer_norm
""".split()  # noqa: SIM905


def kernel_for(op: OpDef[Any], metas: Sequence[Any], attrs: Sequence[Any], result: Meta) -> Any:
    """Return a generated kernel for a call, if one is worth its plan."""
    # The reference kernel multiplies halves in float32, and so without the tensor cores.
    if op.label in _MANY_PASSES or (op.label == "matmul" and result.dtype in dtypes.HALVES):
        fewest = _FEWEST_FOR_MANY_PASSES
    elif isinstance(op, (Elementwise, Reduction)) and float not in map(type, attrs):
        fewest = (
            _FEWEST_FOR_FEW  # a number would be part of the code, and may change with each call
        )
    else:
        return None
    counts: list[Any] = [meta.numel for meta in (*metas, result) if meta is not None]
    if result.dtype not in dtypes.FLOATS or sum(counts) < fewest or not math.prod(counts):
        return None
    return importlib.import_module("piragua._src.compiler.cuda_eager").kernel_for(op, metas, attrs)
