"""The functions of `static.nn` that make their own parameters."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import normalize_axis
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Ints, Tensor
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.state import using
from piragua._src.nn.initializers import Constant, Initializer, Normal
from piragua._src.nn.parameter import ParamAttr, make_parameter
from piragua._src.ops import exponential, sequences, trigonometry
from piragua._src.ops.basic import as_type, cast, from_data, meta_of, reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn import activation, conv, linear, normalization, softmax, spatial
from piragua._src.ops.nn import embedding as lookup
from piragua._src.ops.random import draw_uniform, key_for
from piragua._src.ops.reduction import reduce_sum
from piragua._src.ops.search import insertion_points
from piragua._src.ops.shapes import unsqueeze
from piragua._src.ops.slicing import concat


class WeightNormParamAttr:
    """Makes a weight of `static.nn` the product of a direction and a length, trained apart.

    There is a length for each index of the axis `dim`, or only one. The rest is as in `ParamAttr`.
    """

    def __init__(
        self,
        dim: int | None = None,
        name: str | None = None,
        initializer: Any = None,
        learning_rate: float = 1.0,
        regularizer: Any = None,
        trainable: bool = True,
        do_model_average: bool = False,
        need_clip: bool = True,
    ) -> None:
        self.dim = dim
        self._attr = ParamAttr(
            name, initializer, learning_rate, regularizer, trainable, do_model_average, need_clip
        )

    def _weight(self, maker: _Maker, shape: Any, default: Any) -> Tensor:
        name = self._attr.name or unique_name(f"{maker.owner}.w")
        direction = maker.weight(shape, dataclasses.replace(self._attr, name=f"{name}_v"), default)
        kept = None if self.dim is None else normalize_axis(self.dim, len(shape))
        axes = [axis for axis in range(len(shape)) if axis != kept]

        def norm(x: Tensor) -> Tensor:
            return exponential.sqrt(reduce_sum(x * x, axes, True) if axes else x * x)

        length = _LengthOf(direction, norm)
        attr = dataclasses.replace(self._attr, name=f"{name}_g", initializer=length)
        return direction * (maker.weight(length.value.meta.shape, attr) / norm(direction))


class _LengthOf(Initializer):
    """Gives the norm that a direction had when it was last filled, so the weight starts as that."""

    def __init__(self, direction: Any, norm: Callable[[Tensor], Tensor]) -> None:
        self._norm = norm
        self._measure(direction)
        if (fill := getattr(direction, "_initializer", None)) is not None:

            def fill_and_measure(tensor: Tensor, block: Any) -> None:
                fill(tensor, block)
                self._measure(tensor)

            direction._initializer = fill_and_measure

    def _measure(self, direction: Tensor) -> None:
        with using(tracer=None, grad_enabled=False):
            self.value = self._norm(direction)

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        return cast(self.value, dtype)


class _Maker:
    """Makes the parameters of one call, under the names that Paddle gives them."""

    def __init__(self, kind: str, name: str | None, dtype: Any) -> None:
        self.owner, self.dtype = name or unique_name(kind), dtype

    def weight(self, shape: Any, attr: Any, default: Any = None, is_bias: bool = False) -> Any:
        if not sizes.is_known(shape):
            raise ValueError(f"{self.owner}: a parameter cannot have the shape {list(shape)}")
        if isinstance(attr, WeightNormParamAttr):
            return attr._weight(self, shape, default)
        return make_parameter(self.owner, shape, attr, self.dtype, is_bias, default)

    def bias(self, shape: Any, attr: Any) -> Any:
        return self.weight(shape, attr, is_bias=True)

    def affine(self, count: sizes.Size, scale_attr: Any, bias_attr: Any) -> tuple[Any, Any]:
        self.dtype = dtypes.widened(self.dtype)
        return self.weight([count], scale_attr, Constant(1.0)), self.bias([count], bias_attr)


def _activated(x: Tensor, name: str | None) -> Tensor:
    if name is None:
        return x
    for module in (activation, softmax, trigonometry, exponential):
        if name in module.__all__:
            return getattr(module, name)(x)
    raise ValueError(f"there is no activation called {name!r}")


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def _channels(x: Tensor, data_format: str) -> sizes.Size:
    if meta_of(x).rank < 2:
        raise ValueError(f"the input needs a batch and channels, not {list(x.meta.shape)}")
    return x.meta.shape[-1 if spatial.is_channels_last(data_format) else 1]


def fc(
    x: Any,
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return a linear map of the axes from `num_flatten_dims` on. Those of a list are summed."""
    inputs = list(x) if isinstance(x, (list, tuple)) else [x]
    attrs = weight_attr if isinstance(weight_attr, (list, tuple)) else [weight_attr] * len(inputs)
    if not inputs or len(attrs) != len(inputs):
        raise ValueError(f"fc: got {len(inputs)} inputs and {len(attrs)} weight_attrs")
    maker, total = _Maker("fc", name, meta_of(inputs[0]).dtype), None
    for part, attr in zip(inputs, attrs, strict=True):
        shape = meta_of(part).shape
        width = sizes.product(shape[num_flatten_dims:])
        flat = (*shape[:num_flatten_dims], width)
        rows = part if flat == shape else reshape(part, flat)
        total = _plus(matmul(rows, maker.weight([width, size], attr)), total)
    assert total is not None
    return _activated(_plus(total, maker.bias([size], bias_attr)), activation)


def embedding(
    input: Tensor,
    size: Any,
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Tensor:
    """Return the rows that `input` names, of a table of the shape `size`."""
    if is_distributed:
        raise NotImplementedError("embedding: is_distributed needs a parameter server")
    table = _Maker("embedding", None, dtype).weight(size, param_attr)
    return lookup.embedding(input, table, padding_idx, sparse=is_sparse)


def _per_axis(value: Any, count: int) -> tuple[int, ...]:
    found = as_ints(value)
    return found * count if len(found) == 1 else found


def _convolution(function: Any, rank: int, default_format: str) -> Any:
    def call(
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
        data_format: str = default_format,
    ) -> Tensor:
        channels, window = _channels(input, data_format), _per_axis(filter_size, rank)
        maker, groups = _Maker(function.__name__, name, input.dtype), _group_count(groups)
        fan_in = math.prod(window) * (channels if isinstance(channels, int) else 1)
        spread = Normal(0.0, math.sqrt(2 / max(fan_in, 1)))
        weight = maker.weight([num_filters, channels // groups, *window], param_attr, spread)
        bias = maker.bias([num_filters], bias_attr)
        result = function(input, weight, bias, stride, padding, dilation, groups, data_format)
        return _activated(result, act)

    return _named(call, function)


def _transposed_convolution(function: Any, rank: int, default_format: str) -> Any:
    def call(
        input: Tensor,
        num_filters: int,
        output_size: Any = None,
        filter_size: Any = None,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        name: str | None = None,
        data_format: str = default_format,
    ) -> Tensor:
        channels, groups = _channels(input, data_format), _group_count(groups)
        if filter_size is None:
            if output_size is None:
                raise ValueError(f"{function.__name__}: give output_size or filter_size")
            first = 1 if spatial.is_channels_last(data_format) else 2
            lengths = input.meta.shape[first : first + rank]
            filter_size = _window_for(lengths, output_size, padding, stride, dilation)
        maker = _Maker(function.__name__, name, input.dtype)
        shape = [channels, num_filters // groups, *_per_axis(filter_size, rank)]
        weight, bias = maker.weight(shape, param_attr), maker.bias([num_filters], bias_attr)
        settings = {"dilation": dilation, "groups": groups, "data_format": data_format}
        result = function(input, weight, bias, stride, padding, output_size=output_size, **settings)
        return _activated(result, act)

    return _named(call, function)


def _window_for(lengths: Any, wanted: Any, padding: Any, stride: Any, dilation: Any) -> list[Any]:
    rank = len(lengths)
    pads = _per_axis(0 if isinstance(padding, str) else padding, rank)
    both_sides = np.reshape(pads, (rank, -1)).sum(1) * (2 if len(pads) == rank else 1)
    settings = (_per_axis(value, rank) for value in (wanted, stride, dilation))
    return [
        (out - (length - 1) * step + int(pad) - 1) // gap + 1
        for length, pad, out, step, gap in zip(lengths, both_sides, *settings, strict=True)
    ]


def _group_count(groups: int | None) -> int:
    if groups is not None and groups < 1:
        raise ValueError(f"groups must be positive, not {groups}")
    return groups or 1


def _named(call: Any, function: Any) -> Any:
    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = f"Return `nn.functional.{function.__name__}` of `input`, with new parameters."
    return call


conv2d = _convolution(conv.conv2d, 2, "NCHW")
conv3d = _convolution(conv.conv3d, 3, "NCDHW")
conv2d_transpose = _transposed_convolution(conv.conv2d_transpose, 2, "NCHW")
conv3d_transpose = _transposed_convolution(conv.conv3d_transpose, 3, "NCDHW")


def batch_norm(
    input: Tensor,
    act: str | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: str | None = None,
    moving_variance_name: str | None = None,
    do_model_average_for_mean_and_var: bool = True,
    use_global_stats: bool = False,
) -> Tensor:
    """Return each channel standardised, scaled and shifted. Training keeps running statistics."""
    count, maker = _channels(input, data_layout), _Maker("batch_norm", name, input.dtype)
    scale, bias = maker.affine(count, param_attr, bias_attr)
    averaged = do_model_average_for_mean_and_var
    mean, variance = (
        maker.weight([count], ParamAttr(label, Constant(first), 1.0, None, False, averaged))
        for label, first in ((moving_mean_name, 0.0), (moving_variance_name, 1.0))
    )
    settings = (not (is_test or use_global_stats), momentum, epsilon, data_layout)
    return _activated(normalization.batch_norm(input, mean, variance, scale, bias, *settings), act)


def layer_norm(
    input: Tensor,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return `input` standardised over the axes from `begin_norm_axis`, scaled and shifted."""
    shape, maker = meta_of(input).shape[begin_norm_axis:], _Maker("layer_norm", name, input.dtype)
    attrs = (param_attr if scale else False, bias_attr if shift else False)
    weight, bias = maker.affine(sizes.product(shape), *attrs) if scale or shift else (None, None)
    return _activated(normalization.layer_norm(input, shape, weight, bias, epsilon), act)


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
    """Return each group of channels standardised, and each channel scaled and shifted."""
    count, maker = _channels(input, data_layout), _Maker("group_norm", name, input.dtype)
    weight, bias = maker.affine(count, param_attr, bias_attr)
    result = normalization.group_norm(input, groups, epsilon, weight, bias, data_layout)
    return _activated(result, act)


def instance_norm(
    input: Tensor,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Tensor:
    """Return each channel of each sample standardised, scaled and shifted."""
    count, maker = _channels(input, "NCHW"), _Maker("instance_norm", name, input.dtype)
    weight, bias = maker.affine(count, param_attr, bias_attr)
    return normalization.instance_norm(input, weight=weight, bias=bias, eps=epsilon)


def spectral_norm(
    weight: Tensor, dim: int = 0, power_iters: int = 1, eps: float = 1e-12, name: str | None = None
) -> Tensor:
    """Return `weight` over an estimate of its largest singular value, with `dim` as its rows."""
    maker = _Maker("spectral_norm", name, meta_of(weight).dtype)
    shape, fixed = list(weight.meta.shape), ParamAttr(trainable=False)
    rows = shape.pop(normalize_axis(dim, weight.ndim))
    u, v = (maker.weight([length], fixed, Normal()) for length in (rows, sizes.product(shape)))
    return normalization.spectral_norm(weight, u, v, dim, power_iters, eps)


def prelu(
    x: Tensor, mode: str, param_attr: Any = None, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Return `x` with negatives scaled by one slope for "all", or one a "channel" or "element"."""
    if mode not in ("all", "channel", "element"):
        raise ValueError(f"prelu: mode must be all, channel or element, not {mode!r}")
    maker = _Maker("prelu", name, meta_of(x).dtype)
    if mode == "channel":
        count = _channels(x, data_format)
        shape = [1, 1, 1, count] if spatial.is_channels_last(data_format) else [1, count, 1, 1]
        slope = maker.weight(shape, param_attr, Constant(0.25))
        return activation.prelu(x, reshape(slope, (count,)), data_format)
    shape = [1, *x.meta.shape[1:]] if mode == "element" else [1]
    slope = maker.weight(shape, param_attr, Constant(0.25))
    return where(x > 0, x, x * reshape(slope, shape[1:]))


def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
) -> Tensor:
    """Return `size` bilinear forms of each row of `x` with that of `y`."""
    maker = _Maker("bilinear_tensor_product", name, meta_of(x).dtype)
    weight = maker.weight([size, x.meta.shape[-1], meta_of(y, "y").shape[-1]], param_attr)
    return _activated(linear.bilinear(x, y, weight, maker.bias([1, size], bias_attr)), act)


def sequence_conv(
    input: Tensor,
    num_filters: int,
    filter_size: int = 3,
    filter_stride: int = 1,
    padding: bool = True,
    padding_start: int | None = None,
    bias_attr: Any = None,
    param_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """Return a convolution along each sequence. A window begins `padding_start` after its row."""
    if filter_stride != 1:
        raise ValueError(f"sequence_conv: filter_stride must be 1, not {filter_stride}")
    if not padding:
        raise NotImplementedError("sequence_conv: padding must be True")
    maker = _Maker("sequence_conv", name, meta_of(input).dtype)
    weight = maker.weight([filter_size * input.meta.shape[-1], num_filters], param_attr)
    start = -(filter_size // 2) if padding_start is None else padding_start
    result = sequences.sequence_conv(input, weight, filter_size, start)
    return _activated(_plus(result, maker.bias([num_filters], bias_attr)), act)


def row_conv(
    input: Tensor, future_context_size: int, param_attr: Any = None, act: str | None = None
) -> Tensor:
    """Return a weighted sum of each step and the `future_context_size` steps after it."""
    maker = _Maker("row_conv", None, meta_of(input).dtype)
    weight = maker.weight([future_context_size + 1, input.meta.shape[-1]], param_attr)
    return _activated(sequences.row_conv(input, weight), act)


def _noise_distribution(sampler: str, count: int, custom: Any) -> Any:
    if sampler == "uniform":
        return np.full(count, 1 / count)
    if sampler == "log_uniform":
        return np.log1p(1 / np.arange(1, count + 1)) / math.log(count + 1)
    if sampler != "custom_dist":
        raise ValueError(f"nce: sampler must be uniform, log_uniform or custom_dist, not {sampler}")
    if np.shape(custom) != (count,):
        raise ValueError(f"nce: custom_dist must hold {count} probabilities")
    return np.asarray(custom, float) / np.sum(custom)


def nce(
    input: Tensor,
    label: Tensor,
    num_total_classes: int,
    sample_weight: Tensor | None = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    num_neg_samples: int | None = None,
    name: str | None = None,
    sampler: str = "uniform",
    custom_dist: Any = None,
    seed: int = 0,
    is_sparse: bool = False,
) -> Tensor:
    """Return each row's noise-contrastive loss against classes that `sampler` draws."""
    if (meta_of(input).rank, meta_of(label, "label").rank) != (2, 2):
        raise ValueError("nce: input and label must have 2 axes")
    (rows, width), truths = input.meta.shape, label.meta.shape[1]
    maker, count = _Maker("nce", name, input.dtype), num_neg_samples or 10
    weight = maker.weight([num_total_classes, width], param_attr)
    bias = maker.bias([num_total_classes, 1], bias_attr)
    for table in (weight, bias):
        if is_sparse and table is not None:
            table._has_sparse_grad = True
    chances = _noise_distribution(sampler, num_total_classes, custom_dist)
    draws = draw_uniform(key_for(seed), (rows, count), dtypes.float64, 0.0, 1.0)
    noise = insertion_points(from_data(np.cumsum(chances)[:-1]), draws, True)
    classes = concat([as_type(label, dtypes.int64), noise], 1)
    logits = reduce_sum(gather_slices(weight, classes) * unsqueeze(input, 1), 2)
    if bias is not None:
        logits = logits + gather_slices(reshape(bias, (num_total_classes,)), classes)
    # As in Paddle, the odds set the sigmoid of the logit, not its exponential, against the noise.
    expected = gather_slices(from_data(chances * count, input.dtype), classes)
    log_odds = activation.log_sigmoid(logits) - exponential.log(expected)
    signs = from_data(np.repeat([1.0, -1.0], as_ints([truths, count])), input.dtype)
    loss = -reduce_sum(activation.log_sigmoid(log_odds * signs), 1, True) / (count + 1)
    return loss if sample_weight is None else loss * reshape(sample_weight, (rows, 1))
