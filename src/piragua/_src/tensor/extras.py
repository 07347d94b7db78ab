"""Functions whose top-level form differs from that in `nn.functional`."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Amp, Tensor
from piragua._src.dispatch.keywords import public_with
from piragua._src.ops.basic import meta_of
from piragua._src.ops.nn.softmax import softmax as softmax_along


@public_with(x="input", axis="dim", amp=Amp.FLOAT32)
def softmax(input: Tensor, dim: int | None = None, dtype: Any = None) -> Tensor:
    """Return `exp(input)` over its sum along `dim`, by default 0 for 0, 1 or 3 axes and else 1."""
    if dim is None:
        dim = 0 if meta_of(input, "softmax: input").rank in (0, 1, 3) else 1
    return softmax_along(input, dim, dtype)
