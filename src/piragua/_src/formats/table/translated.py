"""Ops of Paddle 1 and 2 as they stand in a PIR file, once Paddle 3 has translated a model.

Each means what its legacy op does, but may have its operands and results in another order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import reads
from piragua._src.formats.rows import ROWS
from piragua._src.formats.table import (  # noqa: F401  (they declare the legacy ops)
    anchors,
    elementwise,
    fused,
    indexing,
    recurrent,
    sequences,
)


def _meaning(name: str) -> Callable[..., Any]:
    return ROWS[name].form.function


def _after_scratch(count: int, function: Callable[..., Tensor]) -> Callable[..., Any]:
    """Return `function` for an op whose result comes after `count` that are scratch space."""

    @functools.wraps(function)
    def apply(*operands: Any, **attrs: Any) -> Any:
        result = function(*operands, **attrs)
        return *[None] * count, result[0] if isinstance(result, tuple) else result

    return apply


for _name in (
    *("anchor_generator", "cudnn_lstm", "lod_reset", "soft_relu"),
    *("fused_elemwise_activation", "fused_elemwise_add_activation", "fusion_seqconv_eltadd_relu"),
    *("fusion_seqpool_concat", "fusion_seqpool_cvm_concat", "fusion_transpose_flatten_concat"),
):
    reads(_name)(_meaning(_name))
reads("lookup_table", operands=("w", "ids"))(_meaning("lookup_table"))
reads("lstm", operands=("input", "h0", "c0", "weight", "bias"))(_meaning("lstm"))
reads("gru")(_after_scratch(3, _meaning("gru")))
reads("fusion_gru", operands=("x", "h0", "weight_x", "weight", "bias"))(
    _after_scratch(4, _meaning("fusion_gru"))
)
reads("fusion_lstm", operands=("x", "weight_x", "weight", "bias", "h0", "c0"))(
    _meaning("fusion_lstm")
)
reads("fusion_repeated_fc_relu")(_after_scratch(1, _meaning("fusion_repeated_fc_relu")))
reads("fusion_squared_mat_sub")(_after_scratch(3, _meaning("fusion_squared_mat_sub")))


@reads("gru_unit")
@functools.wraps(_meaning("gru_unit"))
def _gru_unit(*operands: Any, **attrs: Any) -> Any:
    return _meaning("gru_unit")(*operands, **attrs)[::-1]
