"""The fused ops of `paddle.incubate` that models call, written with ordinary ops."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor, public
from piragua._src.dispatch.fusing import fused
from piragua._src.nn.layer import Layer
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.creation import arange
from piragua._src.ops.joining import stack
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.softmax import softmax
from piragua._src.ops.slicing import concat


@public
def fused_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, transpose_weight: bool = False
) -> Tensor:
    """Return `x @ weight + bias`."""
    product = matmul(x, weight, False, transpose_weight)
    return product if bias is None else product + bias


class FusedLinear(Layer):
    """A linear map whose weight may be held as [out_features, in_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        shape = [out_features, in_features] if transpose_weight else [in_features, out_features]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self.transpose_weight, self.name = transpose_weight, name

    def forward(self, input: Tensor) -> Tensor:
        """Return the features of `input`, which are on its last axis, transformed."""
        return fused_linear(input, self.weight, self.bias, self.transpose_weight)


@public
def fused_rms_norm_ext(x: Tensor, scale: Tensor, epsilon: float = 1e-5) -> tuple[Tensor, Tensor]:
    """Return `x` over its root mean square on the last axis times `scale`, and 1 / that root."""
    return _normed(x, scale, epsilon)


@fused("scale")
def _normed(x: Tensor, scale: Tensor, epsilon: float) -> tuple[Tensor, Tensor]:
    wide = as_type(x, dtypes.widened(x.dtype))
    inverse = ((wide * wide).mean(-1, True) + epsilon).rsqrt()
    return as_type(wide * inverse * scale, scale.dtype), inverse.squeeze(-1)


@public
def softmax_mask_fuse(x: Tensor, mask: Tensor) -> Tensor:
    """Return the softmax of `x + mask` along the last axis."""
    return softmax(x + mask, -1)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    """Return the softmax of each row of scores over the columns up to its own."""
    rows, columns = x.meta.shape[-2:]
    return softmax(x.masked_fill(arange(columns) > arange(rows)[:, None], -float("inf")), -1)


def _quarter_turn(x: Tensor, pairs_are_adjacent: bool) -> Tensor:
    if pairs_are_adjacent:
        return reshape(stack([-x[..., 1::2], x[..., ::2]], -1), x.meta.shape)
    half = x.meta.shape[-1] // 2
    return concat([-x[..., half:], x[..., :half]], -1)


def fused_rotary_position_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Tensor | None = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Tensor | None, ...]:
    """Return `q`, `k` and `v`, each [batch, steps, heads, width], rotated by their positions.

    With `use_neox_rotary_style`, a feature turns with its neighbour, else with the other half.
    """
    steps, width = q.meta.shape[0 if time_major else 1], q.meta.shape[-1]
    if sin is None or cos is None:
        if not use_neox_rotary_style or position_ids is not None:
            raise ValueError("position_ids and use_neox_rotary_style=False need sin and cos")
        exponents = as_type(arange(width) // 2 * 2, dtypes.float32) / width
        angles = arange(steps, dtype="float32")[:, None] / rotary_emb_base**exponents
        sin, cos = angles.sin(), angles.cos()

    def at_positions(table: Tensor) -> Tensor:
        table = reshape(table, (-1, width))
        rows = table[None, :steps] if position_ids is None else table[position_ids]
        return (rows.transpose([1, 0, 2]) if time_major else rows)[:, :, None]

    sines, cosines = at_positions(sin), at_positions(cos)

    def rotated(x: Tensor) -> Tensor:
        return as_type(x * cosines + _quarter_turn(x, use_neox_rotary_style) * sines, x.dtype)

    return tuple(None if x is None else rotated(x) for x in (q, k, v))


def identity_loss(x: Tensor, reduction: str | int = "none") -> Tensor:
    """Return the sum of `x`, its mean or `x` itself. These are also numbered 0, 1 and 2."""
    choices: dict[str | int, Any] = {"sum": x.sum, "mean": x.mean, "none": x.clone}
    choices |= {0: x.sum, 1: x.mean, 2: x.clone}
    key = reduction.lower() if isinstance(reduction, str) else reduction
    require(key in choices, "reduction", reduction, "sum, mean or none")
    return choices[key]()
