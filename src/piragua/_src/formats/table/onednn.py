"""Ops as a predictor saves them after oneDNN's fusions. We take them apart, and fuse for ourselves.

Each is a plain op and the stages that follow it, in the order in which Paddle's kernel applies
them. Before Paddle 2.5, the plain op carried the slots and attributes of these stages itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.formats.forms import FORMS, ONEDNN_PREFIX, chained, reads
from piragua._src.formats.kinds import F32, I32, Bool, Hint, I32s, Text
from piragua._src.formats.rows import ROWS, attr, legacy, slot
from piragua._src.formats.table import fused  # noqa: F401  (it declares `fc`)
from piragua._src.formats.table.elementwise import hard_swish, swish
from piragua._src.formats.table.layers import LAYOUT
from piragua._src.formats.table.windows import is_channels_last
from piragua._src.ops.basic import reshape, transpose
from piragua._src.ops.complex import abs
from piragua._src.ops.exponential import sigmoid, sqrt
from piragua._src.ops.joining import unbind
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import activation
from piragua._src.ops.nn.softmax import softmax_op
from piragua._src.ops.shapes import squeeze, unsqueeze
from piragua._src.ops.trigonometry import tanh

_PLAIN_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": abs,
    "gelu": activation.gelu,
    "gelu_erf": activation.gelu,
    "gelu_tanh": lambda x: activation.gelu(x, True),
    "mish": activation.mish,
    "sigmoid": sigmoid,
    "sqrt": sqrt,
    "tanh": tanh,
}

# Stages.


def _activated(
    x: Tensor, *, fuse_activation: Text = "", fuse_alpha: F32 = 0, fuse_beta: F32 = 0
) -> Tensor:
    match fuse_activation:
        case "":
            return x
        case "relu" | "leaky_relu":
            return activation.leaky_relu(x, fuse_alpha) if fuse_alpha else activation.relu(x)
        case "relu6":  # its bound has moved from one attribute to the other
            bound = fuse_beta or fuse_alpha
            return activation.relu6(x) if bound == 6 else activation.hardtanh(x, 0, bound)
        case "clip":
            return activation.hardtanh(x, fuse_alpha, fuse_beta)
        case "hard_sigmoid":
            return activation.hardsigmoid(x, fuse_alpha, fuse_beta)
        case "hard_swish" if fuse_alpha:
            width = round(1 / fuse_alpha, 5)  # the float32 nearest to 1/6 stands for 1/6
            return hard_swish(x, threshold=width, scale=width, offset=fuse_beta * width)
        case "hard_swish":  # it had no settings at first
            return activation.hardswish(x)
        case "swish":
            return swish(x, beta=fuse_alpha)
        case name if name in _PLAIN_ACTIVATIONS:
            return _PLAIN_ACTIVATIONS[name](x)
    raise NotImplementedError(f"no support for the fuse_activation {fuse_activation!r:.40}")


def _rectified(
    x: Tensor, *, fuse_relu: Bool = False, fuse_brelu: Bool = False, fuse_brelu_threshold: F32 = 6
) -> Tensor:
    """These switches came before `fuse_activation`."""
    if fuse_brelu:
        return activation.hardtanh(x, 0, fuse_brelu_threshold)
    return activation.relu(x) if fuse_relu else x


def _biased(x: Tensor, bias: Tensor | None = None, *, data_format: Text = "NCHW") -> Tensor:
    if bias is None:
        return x
    trailing = 0 if is_channels_last(data_format) else x.ndim - 2
    return x + reshape(bias, (bias.meta.numel, *[1] * trailing))


def _with_residual(
    x: Tensor, residual_data: Tensor | None = None, *, fuse_residual_connection: Bool = False
) -> Tensor:
    if not fuse_residual_connection:
        return x
    if residual_data is None:
        raise ValueError("fuse_residual_connection is set, but there is no ResidualData")
    return x + residual_data


def _scaled(x: Tensor, *, fused_output_scale: F32 = 1) -> Tensor:
    return x if fused_output_scale == 1 else x * fused_output_scale


def _reshaped(
    x: Tensor, *, fused_unsqueeze2_axes: I32s = (), fused_reshape2_shape: I32s = ()
) -> Tensor:
    if fused_unsqueeze2_axes:
        return unsqueeze(x, list(fused_unsqueeze2_axes))
    return reshape(x, fused_reshape2_shape) if fused_reshape2_shape else x


# Convolutions.

_conv = chained(FORMS["conv2d"].function, _biased, _with_residual, _activated, _rectified)
_conv_transpose = chained(FORMS["conv2d_transpose"].function, _biased, _activated, _rectified)

reads("fused_conv2d", "fused_conv3d")(_conv)
reads("depthwise_conv2d_bias", "depthwise_conv3d_bias")(chained(FORMS["conv2d"].function, _biased))
reads(f"{ONEDNN_PREFIX}conv2d_transpose")(_conv_transpose)
reads("conv2d_transpose_bias", operands=("x", "filter", "bias", "output_size"))(_conv_transpose)
for _name in ("conv2d", "depthwise_conv2d", "conv3d"):
    legacy(_name, _conv, outputs=["Output"])
    legacy(f"{_name}_transpose", _conv_transpose, x=slot("Input"), outputs=["Output"])
legacy("depthwise_conv2d_bias", outputs=["out"])
legacy("depthwise_conv3d_bias", outputs=["out"])
legacy("fused_conv2d", outputs=["Output"])
legacy("fused_conv3d", outputs=["Output"])
legacy("conv2d_transpose_bias", _conv_transpose, x=slot("Input"), outputs=["Output"])


def _finished_by_cudnn(
    x: Tensor,
    residual_data: Tensor | None = None,
    *,
    data_format: Text = "NCHW",
    activation: Text = "relu",
    split_channels: I32s = (),
    fuse_alpha: F32 = 0,
) -> Tensor:
    """The same fusion on a GPU. With the channels last, the filter is in another order too."""
    if split_channels or is_channels_last(data_format):
        raise NotImplementedError("no support for split_channels or NHWC in a fused convolution")
    name = "" if activation == "identity" else activation
    alpha = {"leaky_relu": fuse_alpha, "relu6": 6, "swish": 1}.get(name, 0)
    x = x if residual_data is None else x + residual_data
    return _activated(x, fuse_activation=name, fuse_alpha=alpha)


reads("fused_conv2d_add_act")(chained(FORMS["conv2d"].function, _biased, _finished_by_cudnn))
for _name in ("fused_conv2d_add_act", "conv2d_fusion"):
    legacy(_name, "fused_conv2d_add_act", outputs=["Output"])

# Products.


def _as_heads(x: Tensor, shape: Sequence[int], order: Sequence[int]) -> Tensor:
    return transpose(reshape(x, shape), order) if shape and order else x


def _product(
    x: Tensor,
    y: Tensor,
    residual_data: Tensor | None = None,
    *,
    trans_x: Bool = False,
    trans_y: Bool = False,
    matmul_alpha: F32 = 1,
    fused_reshape_x: I32s = (),
    fused_transpose_x: I32s = (),
    fused_reshape_y: I32s = (),
    fused_transpose_y: I32s = (),
    fused_reshape_out: I32s = (),
    fused_transpose_out: I32s = (),
) -> Tensor:
    x = _as_heads(x, fused_reshape_x, fused_transpose_x)
    y = _as_heads(y, fused_reshape_y, fused_transpose_y)
    out = _scaled(matmul(x, y, trans_x, trans_y), fused_output_scale=matmul_alpha)
    if fused_reshape_out and fused_transpose_out:
        out = reshape(transpose(out, fused_transpose_out), fused_reshape_out)
    return out if residual_data is None else out + residual_data


_matmul = reads("fused_matmul")(chained(_product, _activated, _scaled))
_HEADS: dict[str, Any] = {
    f"fused_{step}_{side.lower()}": attr(f"fused_{step}_{side}")
    for step in ("reshape", "transpose")
    for side in ("X", "Y", "Out")
}
legacy("matmul_v2", _matmul, **_HEADS)
legacy(
    "matmul",
    _matmul,
    trans_x=attr("transpose_X"),
    trans_y=attr("transpose_Y"),
    matmul_alpha=attr("alpha"),
    only={"head_number": 1},
    **_HEADS,
)
# One that was a `matmul` keeps that op's attributes, beside its own copies of them.
legacy(
    "fused_matmul",
    ignore=["alpha", "transpose_X", "transpose_Y"],
    only={"head_number": 1},
    **_HEADS,
)

_fc = reads(f"{ONEDNN_PREFIX}fc")(chained(FORMS["fc"].function, _activated, _scaled, _reshaped))
legacy("fc", _fc)


@reads("self_dp_attention")
def _self_attention(x: Tensor, *, alpha: F32 = 1, head_number: Hint[I32] = 1) -> Tensor:
    """The axes of `x` are batch, token, role, head and feature."""
    query, key, value = unbind(transpose(x, (2, 0, 3, 1, 4)))
    shares = softmax_op(matmul(query, key, False, True) * alpha, -1)
    return transpose(matmul(shares, value), (0, 2, 1, 3))


legacy("self_dp_attention")

# Others.

for _name in ("add", "sub", "mul", "div"):
    _plain = ROWS[f"elementwise_{_name}"].form.function
    reads(f"fused_elementwise_{_name}")(chained(_plain, _activated, _scaled, _reshaped))
    legacy(f"fused_elementwise_{_name}")


def _softplus(x: Tensor, *, beta: F32 = 1, threshold: F32 = 20) -> Tensor:
    return activation.softplus(x, beta, threshold)


def _transpose(
    x: Tensor,
    *,
    axis: I32s,
    fused_squeeze2_axes: I32s = (),
    scale: F32 = 1,
    shift: F32 = 0,
    output_data_type: Text = "",
) -> Tensor:
    if scale != 1 or shift or output_data_type not in ("", "fp32"):
        raise NotImplementedError(
            "no support for a scale, shift or output_data_type that quantizes"
        )
    return transpose(squeeze(x, list(fused_squeeze2_axes)) if fused_squeeze2_axes else x, axis)


def _rectified_norm(results: tuple[Tensor, ...], *, fuse_with_relu: Bool = False) -> Any:
    return (activation.relu(results[0]), *results[1:]) if fuse_with_relu else results


reads("fused_softplus")(chained(_softplus, _activated))
reads("fused_transpose")(chained(_transpose, _reshaped))
legacy("fused_softplus")
legacy("fused_transpose", ignore=["data_format"])

_norm = chained(FORMS["batch_norm"].function, _rectified_norm)
reads(f"{ONEDNN_PREFIX}batch_norm", f"{ONEDNN_PREFIX}batch_norm_", results=6)(_norm)
for _name in ("batch_norm", "sync_batch_norm"):
    legacy(_name, _norm, data_format=LAYOUT, outputs=["Y"], ignore=["MomentumTensor"])
