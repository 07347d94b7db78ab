"""Which eager ops run on generated kernels. The compiler loads when the first one does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, OpDef, kernels

# On fewer elements, NumPy is done before a plan has started.
_FEWEST_ELEMENTS = 1 << 13
_OPS = """
    conv2d conv3d conv2d_transpose conv3d_transpose conv_weight_grad
    pool2d pool3d adaptive_pool2d adaptive_pool3d avg_pool_grad max_pool_grad
    softmax log_softmax layer_norm gelu erf
"""


def _tune(
    op: OpDef[Any], metas: Sequence[Any], attrs: Sequence[Any], result: Meta
) -> Callable[..., Array] | None:
    size = sum(meta.numel for meta in (*metas, result) if meta is not None)
    if result.dtype not in (dtypes.float32, dtypes.float64) or size < _FEWEST_ELEMENTS:
        return None
    from piragua._src.compiler import eager

    return eager.kernel_for(op, metas, attrs)


kernels.TUNERS.update({f"pd_op.{name}": _tune for name in _OPS.split()})
