"""Layers that make their own parameters, under the names and shapes of Paddle 1's checkpoints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from piragua._src.compat.fluid.calling import (
    activated,
    adopting,
    declared_shape,
    op,
    outputs,
    per_axis,
)
from piragua._src.core.trees import as_list
from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import Normal
from piragua._src.ops.basic import meta_of
from piragua._src.static import layers as static
from piragua._src.static.layers import _Maker

__all__ = [
    *("batch_norm", "bilinear_tensor_product", "conv2d_transpose", "conv3d"),
    *("conv3d_transpose", "instance_norm", "layer_norm", "nce"),
    *("row_conv", "sequence_conv", "spectral_norm"),
    *("conv2d", "deformable_conv", "dynamic_gru", "dynamic_lstm", "dynamic_lstmp", "embedding"),
    *("fc", "group_norm", "gru_unit", "hsigmoid", "lstm", "lstm_unit", "prelu"),
]

batch_norm = adopting(static.batch_norm)
bilinear_tensor_product = adopting(static.bilinear_tensor_product)
conv2d_transpose = adopting(static.conv2d_transpose)
conv3d = adopting(static.conv3d)
conv3d_transpose = adopting(static.conv3d_transpose)
instance_norm = adopting(static.instance_norm)
layer_norm = adopting(static.layer_norm)
nce = adopting(static.nce)
row_conv = adopting(static.row_conv)
sequence_conv = adopting(static.sequence_conv)
spectral_norm = adopting(static.spectral_norm)

GRU_ACTIVATIONS = {"identity": 0, "sigmoid": 1, "tanh": 2, "relu": 3}


def with_bias(x: Tensor, bias: Tensor | None, axis: int = -1) -> Tensor:
    """Return `x` plus a bias, if there is one, whose axes start at `axis`."""
    return x if bias is None else op("elementwise_add", X=x, Y=bias, axis=axis)


def _width(x: Tensor, edge: int) -> int:
    lengths = declared_shape(x)[edge:]
    if -1 in lengths:
        raise ValueError(f"fc: the lengths of the axes that it maps must be known, not {lengths}")
    return math.prod(lengths)


def fc(
    input: Tensor | Sequence[Tensor],
    size: int,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return a linear map of the axes from `num_flatten_dims` on. Those of a list are summed."""
    inputs, attrs = as_list(input), [None] if param_attr is None else as_list(param_attr)
    attrs = attrs * len(inputs) if len(attrs) == 1 else attrs
    if len(attrs) != len(inputs):
        raise ValueError(f"fc: got {len(inputs)} inputs and {len(attrs)} param_attrs")
    maker, products = _Maker("fc", name, meta_of(inputs[0], "fc: input").dtype), []
    for x, attr in zip(inputs, attrs, strict=True):
        edge = x.ndim - 1 if num_flatten_dims == -1 else num_flatten_dims
        weight = maker.weight([_width(x, edge), size], attr)
        products.append(op("mul", X=x, Y=weight, x_num_col_dims=edge))
    total = products[0] if len(products) == 1 else op("sum", X=products)
    return activated(with_bias(total, maker.bias([size], bias_attr)), act)


def _embedding(kind: str, doc: str) -> Any:
    def embedding(
        input: Tensor,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> Tensor:
        if is_distributed:
            raise NotImplementedError("embedding: is_distributed needs a parameter server")
        table = _Maker("embedding", None, dtype).weight(size, param_attr)
        table._has_sparse_grad |= is_sparse
        padding = padding_idx if padding_idx is None or padding_idx >= 0 else padding_idx + size[0]
        return op(kind, Ids=input, W=table, padding_idx=-1 if padding is None else padding)

    embedding.__doc__ = doc
    return embedding


embedding = _embedding("lookup_table", "Return rows of a new table, in place of the last axis.")
embedding_v2 = _embedding("lookup_table_v2", "Return rows of a new table, along one more axis.")


@adopting
def conv2d(
    input: Tensor,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: str | None = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """Return a convolution of images, with new parameters."""
    channels = static._channels(input, data_format)
    if groups and groups == channels and not use_cudnn and num_filters % groups == 0:
        name = _Maker("depthwise_conv2d", name, input.dtype).owner
    window = filter_size, stride, padding, dilation, groups
    found = static.conv2d(
        input, num_filters, *window, param_attr, bias_attr, name=name, data_format=data_format
    )
    return activated(found, act)


def deformable_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int | None = None,
    deformable_groups: int | None = None,
    im2col_step: int | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    modulated: bool = True,
    name: str | None = None,
) -> Tensor:
    """Return a convolution whose taps are moved by `offset` and, if `modulated`, scaled."""
    maker, window = _Maker("deformable_conv", name, input.dtype), per_axis(filter_size, 2)
    channels = input.shape[1]
    spread = Normal(0.0, (2 / (window[0] * window[1] * channels)) ** 0.5)
    result = op(
        "deformable_conv",
        Input=input,
        Offset=offset,
        Mask=mask if modulated else None,
        Filter=maker.weight([num_filters, channels // (groups or 1), *window], param_attr, spread),
        strides=per_axis(stride, 2),
        paddings=per_axis(padding, 2),
        dilations=per_axis(dilation, 2),
        groups=groups or 1,
        deformable_groups=deformable_groups or 1,
    )
    return with_bias(result, maker.bias([num_filters], bias_attr), 1)


@adopting
def group_norm(
    input: Tensor,
    groups: int,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    data_layout: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Return each group of channels standardised. It scales and shifts only if given attributes."""
    attrs = param_attr or False, bias_attr or False
    return static.group_norm(input, groups, epsilon, *attrs, act, data_layout, name)


@adopting
def prelu(x: Tensor, mode: str, param_attr: Any = None, name: str | None = None) -> Tensor:
    """Return `x` with negatives scaled by one slope for "all", or one a "channel" or "element"."""
    return static.prelu(x, mode, param_attr, name=name)


def hsigmoid(
    input: Tensor,
    label: Tensor,
    num_classes: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
    path_table: Tensor | None = None,
    path_code: Tensor | None = None,
    is_custom: bool = False,
    is_sparse: bool = False,
) -> Tensor:
    """Return each row's loss under a binary tree of classes."""
    if is_custom != (path_table is not None and path_code is not None):
        raise ValueError("hsigmoid: path_table and path_code go with is_custom=True")
    maker, nodes = _Maker("hierarchical_sigmoid", name, input.dtype), num_classes - (not is_custom)
    weights = {"W": maker.weight([nodes, input.shape[1]], param_attr)}
    weights |= {"Bias": maker.bias([nodes, 1], bias_attr)}
    tree = {"PathTable": path_table, "PathCode": path_code, "num_classes": num_classes}
    return op("hierarchical_sigmoid", X=input, Label=label, **weights, **tree)


def _lstm_bias(maker: _Maker, width: int, use_peepholes: bool, attr: Any) -> Tensor:
    if attr is False:
        raise ValueError("an LSTM needs its bias, so bias_attr cannot be False")
    return maker.bias([1, (7 if use_peepholes else 4) * width], attr)


def dynamic_lstm(
    input: Tensor,
    size: int,
    h_0: Tensor | None = None,
    c_0: Tensor | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the state and the memory after each row, which holds its share of four gates."""
    maker, width = _Maker("lstm", name, dtype), size // 4
    found = outputs(
        "lstm",
        Input=input,
        H0=h_0,
        C0=c_0,
        Weight=maker.weight([width, 4 * width], param_attr),
        Bias=_lstm_bias(maker, width, use_peepholes, bias_attr),
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
    )
    return found["Hidden"], found["Cell"]


def dynamic_lstmp(
    input: Tensor,
    size: int,
    proj_size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    candidate_activation: str = "tanh",
    proj_activation: str = "tanh",
    dtype: Any = "float32",
    name: str | None = None,
    h_0: Tensor | None = None,
    c_0: Tensor | None = None,
    cell_clip: float | None = None,
    proj_clip: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Return what `dynamic_lstm` does, with the state projected to `proj_size`."""
    maker, width = _Maker("lstmp", name, dtype), size // 4
    found = outputs(
        "lstmp",
        Input=input,
        H0=h_0,
        C0=c_0,
        Weight=maker.weight([proj_size, 4 * width], param_attr),
        ProjWeight=maker.weight([width, proj_size], param_attr),
        Bias=_lstm_bias(maker, width, use_peepholes, bias_attr),
        use_peepholes=use_peepholes,
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        cell_activation=cell_activation,
        candidate_activation=candidate_activation,
        proj_activation=proj_activation,
        cell_clip=cell_clip,
        proj_clip=proj_clip,
    )
    return found["Projection"], found["Cell"]


def dynamic_gru(
    input: Tensor,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    is_reverse: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
    h_0: Tensor | None = None,
    origin_mode: bool = False,
) -> Tensor:
    """Return the state after each row, which holds its share of the gates and the candidate."""
    maker = _Maker("gru", None, input.dtype)
    return op(
        "gru",
        Input=input,
        H0=h_0,
        Weight=maker.weight([size, 3 * size], param_attr),
        Bias=maker.bias([1, 3 * size], bias_attr),
        is_reverse=is_reverse,
        gate_activation=gate_activation,
        activation=candidate_activation,
        origin_mode=origin_mode,
    )


def gru_unit(
    input: Tensor,
    hidden: Tensor,
    size: int,
    param_attr: Any = None,
    bias_attr: Any = None,
    activation: str = "tanh",
    gate_activation: str = "sigmoid",
    origin_mode: bool = False,
) -> tuple[Tensor, ...]:
    """Return the next state, the old one after the reset gate, and the gates.

    Paddle 1 uses tanh and the sigmoid whatever it is told, and models were trained so.
    """
    if unknown := {activation, gate_activation} - GRU_ACTIVATIONS.keys():
        raise ValueError(f"gru_unit: there is no activation called {unknown.pop()!r}")
    maker, width = _Maker("gru_unit", None, input.dtype), size // 3
    weights = {"Weight": maker.weight([width, 3 * width], param_attr)}
    weights |= {"Bias": maker.bias([1, 3 * width], bias_attr)}
    found = outputs("gru_unit", Input=input, HiddenPrev=hidden, origin_mode=origin_mode, **weights)
    return tuple(found.values())


def lstm_unit(
    x_t: Tensor,
    hidden_t_prev: Tensor,
    cell_t_prev: Tensor,
    forget_bias: float = 0.0,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the next state and the next memory."""
    joined = op("concat", X=[x_t, hidden_t_prev], axis=1)
    gates = fc(joined, 4 * cell_t_prev.shape[1], 1, param_attr, bias_attr)
    found = outputs("lstm_unit", X=gates, C_prev=cell_t_prev, forget_bias=forget_bias)
    return found["H"], found["C"]


def lstm(
    input: Tensor,
    init_h: Tensor,
    init_c: Tensor,
    max_len: int,
    hidden_size: int,
    num_layers: int,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    is_test: bool = False,
    name: str | None = None,
    default_initializer: Any = None,
    seed: int = -1,
) -> tuple[Tensor, ...]:
    """Return the outputs and both last states of LSTM layers over [step, batch, feature]."""
    directions = 1 + is_bidirec
    widths = [input.shape[-1], *[directions * hidden_size] * (num_layers - 1)]
    count = sum(4 * directions * hidden_size * (width + hidden_size + 2) for width in widths)
    found = outputs(
        "cudnn_lstm",
        Input=input,
        InitH=init_h,
        InitC=init_c,
        W=_Maker("cudnn_lstm", name, input.dtype).weight([count], None, default_initializer),
        hidden_size=hidden_size,
        num_layers=num_layers,
        dropout_prob=dropout_prob,
        is_bidirec=is_bidirec,
        is_test=is_test,
    )
    return found["Out"], found["LastH"], found["LastC"]
