"""The functions of layers, with PyTorch's arguments."""

from __future__ import annotations

from typing import Any

from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.ops.basic import meta_of
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import attention, padding, patches
from piragua._src.ops.nn.softmax import softmax as softmax_along
from piragua._src.ops.shapes import swap_axes

__all__ = ["linear", "pad", "scaled_dot_product_attention", "softmax", "unfold"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`, for a `weight` of [out, in]."""
    product = matmul(input, weight, False, True)
    return product if bias is None else product + bias.astype(product.dtype)


def pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = 0.0) -> Tensor:
    """Return `input` with borders. `pad` has a width before and after each axis, from the last."""
    widths, room = as_sizes(pad), 2 * meta_of(input, "input").rank
    is_sound = len(widths) % 2 == 0 and len(widths) <= room
    require(is_sound, "pad", list(widths), f"pairs of widths, {room} at most")
    widths += (0,) * (room - len(widths))
    return padding.pad(input, widths, mode, value, pad_from_left_axis=False)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return attention over [batch, head, position, feature]. The batch may be left out."""
    if is_causal and attn_mask is not None:
        raise RuntimeError("scaled_dot_product_attention takes attn_mask or is_causal, not both")
    by_position = (swap_axes(x, -3, -2) for x in (query, key, value))
    mixed = attention.scaled_dot_product_attention(
        *by_position, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
    )
    return swap_axes(mixed, -3, -2)


def softmax(
    input: Tensor,
    dim: int | None = None,
    dtype: Any = None,
    *,
    out: Tensor | None = None,
    _stacklevel: int = 3,
) -> Tensor:
    """Return the softmax along `dim`: by default 0 for up to one axis or three, and otherwise 1."""
    if dim is None:
        dim = 0 if meta_of(input, "input").rank in (0, 1, 3) else 1
    return softmax_along(input, dim, dtype, out=out)


def unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Tensor:
    """Return the windows of images, as [batch, channels * taps, windows]."""
    return patches.unfold(input, kernel_size, stride, padding, dilation)
