"""Calls of ops that hold the fusions of oneDNN, or of a GPU."""

import numpy as np

from tests.formats.rows.cases import early, late, normal, one, rows, softmax

ONEDNN = {"use_mkldnn": True}


def activation(name, alpha=0.0, beta=0.0):
    return {"fuse_activation": name, "fuse_alpha": alpha, "fuse_beta": beta}


def convolution(rank=2, **more):
    operands = {"Input": normal(1, 2, *[2] * rank) * 3, "Filter": normal(2, 2, *[1] * rank)}
    return {**operands, "Bias": normal(2), **ONEDNN, **more}


def residual():
    return {"ResidualData": normal(1, 2, 2, 2), "fuse_residual_connection": True}


# In Paddle 1, plain ops hold them.

for fused in (activation("relu6", 1.5), activation("leaky_relu", 0.3), activation("swish", 2.0)):
    early("conv2d", "Output", **convolution(is_test=True, **fused))
early("conv2d", "Output", **convolution(is_test=True, **residual(), **activation("relu")))
early("conv2d_transpose", "Output", **convolution(is_test=True))
HEADS = {"fused_reshape_X": [0, 0, 2, 2], "fused_transpose_X": [0, 2, 1, 3]}
one(
    "matmul",
    **{"X": normal(1, 3, 4), "Y": normal(1, 2, 2, 2), "alpha": 0.5, **HEADS},
    expected=lambda x, y: [x.reshape(1, 3, 2, 2).swapaxes(1, 2) @ y / 2],
)
STATISTICS = {name: abs(normal(2)) for name in ("Scale", "Bias", "Mean", "Variance")}
one(
    "batch_norm",
    "Y",
    X=normal(3, 2),
    **STATISTICS,
    **{"is_test": True, "fuse_with_relu": True, "epsilon": 0.0},
    expected=lambda x, scale, bias, mean, var: [
        np.maximum((x - mean) / var**0.5 * scale + bias, 0)
    ],
)

# Later they have ops of their own.

for fused in (
    *map(activation, ("abs", "gelu_erf", "gelu_tanh", "mish", "sigmoid", "tanh")),
    activation("relu6", 0.0, 1.5),
    activation("clip", -0.5, 0.7),
    activation("hard_sigmoid", 0.3, 0.4),
    activation("hard_swish", 1 / 6, 0.5),
    activation("hard_swish", 0.25, 0.4),
):
    late("fused_conv2d", "Output", **convolution(**fused))
late("fused_conv2d", "Output", **convolution(**residual(), **activation("relu")))
late(
    "fused_conv3d", "Output", **convolution(3, strides=[1] * 3, paddings=[0] * 3, dilations=[1] * 3)
)
late("conv2d_transpose_bias", "Output", **convolution(strides=[2, 1], is_test=True))
FINISH = {**activation("tanh"), "fused_output_scale": 3.0, **ONEDNN}
late("fc", Input=normal(2, 3), W=normal(3, 4), Bias=normal(4), **FINISH)

# Only a predictor finds the kernels of these.

one(
    "fused_matmul",
    **{"X": normal(2, 3), "Y": normal(2, 3), "ResidualData": normal(2), "trans_y": True, **FINISH},
    expected=lambda x, y, other: [3 * np.tanh(x @ y.T + other)],
)
one(
    "fused_matmul",
    **{"X": normal(1, 2, 3, 2), "Y": normal(1, 2, 2, 2), "matmul_alpha": 0.5},
    **{"fused_transpose_Out": [0, 2, 1, 3], "fused_reshape_Out": [0, 0, 4]},
    expected=lambda x, y: [(x @ y / 2).swapaxes(1, 2).reshape(1, 3, 4)],
)
one(
    "fused_elementwise_sub",
    **{"X": normal(2, 3), "Y": normal(2), "axis": 0, "fused_unsqueeze2_axes": [1], **FINISH},
    expected=lambda x, y: [3 * np.tanh(x - y[:, None])[:, None]],
)
one(
    "fused_softplus",
    **{"X": normal(4), "beta": 2.0, **activation("sqrt")},
    expected=lambda x: [np.sqrt(np.log1p(np.exp(2 * x)) / 2)],
)
TURN = {"X": normal(2, 1, 3), **ONEDNN}
one("fused_transpose", **TURN, axis=[1, 0], fused_squeeze2_axes=[1], expected=lambda x: [x[:, 0].T])
one(
    "fused_transpose",
    **{**TURN, "axis": [2, 1, 0], "fused_reshape2_shape": [0, -1]},
    expected=lambda x: [x[:, 0].T],
)
late(
    "fusion_seqpool_cvm_concat",
    X=[rows(abs(normal(3, 3)), 0, 1, 3), rows(abs(normal(4, 3)), 0, 2, 4)],
    CVM=normal(2, 2),
)

# These have no kernel for every CPU.


def attention(query, key, value, bias=0, scale=0.5):
    scores = np.einsum("bqhd,bkhd->bhqk", query, key) * scale + bias
    return [np.einsum("bhqk,bkhd->bqhd", softmax(scores), value).astype("float32")]


def pointwise(x, filters, bias):
    return np.einsum("nchw,oc->nohw", x, filters[..., 0, 0]) + bias[:, None, None]


one(
    "self_dp_attention",
    **{"X": normal(1, 3, 3, 2, 2), "alpha": 0.3, "head_number": 2},
    expected=lambda x: attention(*np.moveaxis(x, 2, 0), scale=0.3),
)
ROLES = {"query": normal(1, 2, 2, 4), "key": normal(1, 3, 2, 4), "value": normal(1, 3, 2, 4)}
SETTINGS = {"dropout_p": 0.5, "is_test": True, "max_seqlen_q": -1, "max_seqlen_k": -1}
one(
    "memory_efficient_attention",
    "output",
    **{**ROLES, "bias": normal(1, 2, 2, 3), "causal": False, "scale": -1.0, **SETTINGS},
    expected=attention,
)
one(
    "memory_efficient_attention",
    "output",
    **{**ROLES, "causal": True, "scale": 0.2, **SETTINGS},
    expected=lambda *roles: attention(*roles, np.where(np.tri(2, 3), 0, -np.inf), 0.2),
)
one(
    "fused_softmax_mask_upper_triangle",
    X=normal(1, 1, 3, 3),
    expected=lambda x: [softmax(np.where(np.tri(3), x, -np.inf))],
)
one(
    "conv2d_fusion",
    "Output",
    **convolution(ResidualData=normal(1, 2, 2, 2), activation="relu"),
    expected=lambda x, filters, bias, other: [np.maximum(pointwise(x, filters, bias) + other, 0)],
)
one(
    "depthwise_conv2d_bias",
    "out",
    **{"input": normal(1, 2, 2, 2), "filter": normal(2, 1, 1, 1), "bias": normal(2), "groups": 2},
    expected=lambda x, filters, bias: [x * filters[:, 0] + bias[:, None, None]],
)
