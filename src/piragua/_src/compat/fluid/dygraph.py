"""`fluid.dygraph`: Layers with Paddle 1's arguments and parameters, and their checkpoints."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from piragua._src.compat.fluid import images
from piragua._src.compat.fluid.calling import activated, op, outputs, per_axis
from piragua._src.compat.fluid.weights import GRU_ACTIVATIONS, with_bias
from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import Constant, Normal
from piragua._src.nn.layer import Layer
from piragua._src.nn.parameter import Parameter
from piragua._src.ops.basic import from_data
from piragua._src.ops.nn import conv, embedding, normalization
from piragua._src.static import checkpoints

__all__ = [
    *("BilinearTensorProduct", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Dropout"),
    *("Embedding", "GRUUnit", "GroupNorm", "InstanceNorm", "LayerNorm", "Linear", "PRelu"),
    *("Pool2D", "load_dygraph", "save_dygraph", "to_variable"),
]


def to_variable(value: Any, name: str | None = None, zero_copy: bool | None = None) -> Tensor:
    """Return a copy of an array as a tensor with at least one axis. A tensor stays as it is."""
    if isinstance(value, Tensor):
        return value
    tensor = from_data(np.atleast_1d(np.asarray(value)))
    if name is not None:
        tensor.name = name
    return tensor


def save_dygraph(state_dict: Mapping[str, Any], model_path: str) -> None:
    """Write a Layer's state to `model_path.pdparams`, or an optimizer's to `model_path.pdopt`."""
    is_layers = any(isinstance(x, Parameter) for x in state_dict.values())
    checkpoints.save(state_dict, f"{model_path}.{'pdparams' if is_layers else 'pdopt'}", 2)


def load_dygraph(model_path: str, keep_name_table: bool = False) -> tuple[Any, Any]:
    """Return the states of a Layer and of an optimizer, as arrays. One of them may be None."""
    prefix = re.sub(r"\.(pdparams|pdopt)$", "", os.fspath(model_path))
    layers, optimizers = (
        checkpoints.load(file, return_numpy=True, keep_name_table=keep_name_table)
        if os.path.isfile(file)
        else None
        for file in (f"{prefix}.pdparams", f"{prefix}.pdopt")
    )
    if layers is None and optimizers is None:
        raise checkpoints.MissingFileError(f"there is no file {prefix}.pdparams")
    return layers, optimizers


class _Weighted(Layer):
    def _make(
        self, shapes: Sequence[Sequence[int]], attrs: Sequence[Any], dtype: Any, default: Any = None
    ) -> None:
        self.weight = self.create_parameter(shapes[0], attrs[0], dtype, False, default)
        self.bias = self.create_parameter(shapes[1], attrs[1], dtype, True)


class Linear(_Weighted):
    """A linear map of the last axis."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._act = act
        self._make([[input_dim, output_dim], [output_dim]], [param_attr, bias_attr], dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Return the map of `input`."""
        product = input @ self.weight
        return activated(product if self.bias is None else product + self.bias, self._act)


class Conv2D(_Weighted):
    """A convolution of images."""

    _rank, _function = 2, staticmethod(conv.conv2d)

    def __init__(
        self,
        num_channels: int,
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
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._window, self._act = (stride, padding, dilation, groups or 1), act
        taps = per_axis(filter_size, self._rank)
        shapes = [num_filters, num_channels // (groups or 1), *taps], [num_filters]
        spread = Normal(0.0, math.sqrt(2 / (math.prod(taps) * num_channels)))
        self._make(shapes, [param_attr, bias_attr], dtype, spread)

    def forward(self, input: Tensor) -> Tensor:
        """Return the convolution of `input`."""
        return activated(self._function(input, self.weight, self.bias, *self._window), self._act)


class Conv3D(Conv2D):
    """A convolution of volumes."""

    _rank, _function = 3, staticmethod(conv.conv3d)


class Conv2DTranspose(_Weighted):
    """A transposed convolution of images."""

    _rank, _function = 2, staticmethod(conv.conv2d_transpose)

    def __init__(
        self,
        num_channels: int,
        num_filters: int,
        filter_size: Any,
        output_size: Any = None,
        padding: Any = 0,
        stride: Any = 1,
        dilation: Any = 1,
        groups: int | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        use_cudnn: bool = True,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._window, self._act = {"stride": stride, "padding": padding, "dilation": dilation}, act
        self._window |= {"groups": groups or 1, "output_size": per_axis(output_size, self._rank)}
        shape = [num_channels, num_filters // (groups or 1), *per_axis(filter_size, self._rank)]
        self._make([shape, [num_filters]], [param_attr, bias_attr], dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Return the transposed convolution of `input`."""
        return activated(self._function(input, self.weight, self.bias, **self._window), self._act)


class Conv3DTranspose(Conv2DTranspose):
    """A transposed convolution of volumes. It takes no `output_size`."""

    _rank, _function = 3, staticmethod(conv.conv3d_transpose)

    def __init__(
        self, num_channels: int, num_filters: int, filter_size: Any, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(num_channels, num_filters, filter_size, None, *args, **kwargs)


class Pool2D(Layer):
    """`layers.pool2d`, with its arguments after the input."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self._args = args[:7]
        self._kwargs = kwargs | dict(zip(("exclusive", "data_format"), args[7:], strict=False))

    def forward(self, input: Tensor) -> Tensor:
        """Return the pooled `input`."""
        return images.pool2d(input, *self._args, **self._kwargs)


class Dropout(Layer):
    """Zeroes a share `p` of the elements in training."""

    def __init__(
        self,
        p: float = 0.5,
        seed: int | None = None,
        dropout_implementation: str = "downgrade_in_infer",
        is_test: bool = False,
    ) -> None:
        super().__init__()
        self._settings = {"dropout_prob": p, "dropout_implementation": dropout_implementation}
        self._is_test = is_test

    def forward(self, input: Tensor) -> Tensor:
        """Return what is left of `input`."""
        return op("dropout", X=input, is_test=self._is_test or not self.training, **self._settings)


class Embedding(Layer):
    """A table of the shape `size`, with a row for each id."""

    def __init__(
        self,
        size: Sequence[int],
        is_sparse: bool = False,
        is_distributed: bool = False,
        padding_idx: int | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        if is_distributed:
            raise NotImplementedError("Embedding: is_distributed needs a parameter server")
        super().__init__(dtype=dtype)
        self._padding_idx, self._is_sparse = padding_idx, is_sparse
        self.weight = self.create_parameter(size, param_attr, dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Return the rows that `input` names."""
        return embedding.embedding(input, self.weight, self._padding_idx, sparse=self._is_sparse)


class LayerNorm(_Weighted):
    """Standardises the last axes, and then scales and shifts them."""

    def __init__(
        self,
        normalized_shape: Any,
        scale: bool = True,
        shift: bool = True,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._shape, self._epsilon, self._act = per_axis(normalized_shape, 1), epsilon, act
        attrs = [scale and param_attr, shift and bias_attr]
        self._make([[math.prod(self._shape)]] * 2, attrs, dtype, Constant(1.0))

    def forward(self, input: Tensor) -> Tensor:
        """Return the standardised `input`."""
        found = normalization.layer_norm(input, self._shape, self.weight, self.bias, self._epsilon)
        return activated(found, self._act)


class GroupNorm(_Weighted):
    """Standardises groups of channels. It scales and shifts only if it is given attributes."""

    def __init__(
        self,
        channels: int,
        groups: int,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        act: str | None = None,
        data_layout: str = "NCHW",
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._settings = {"groups": groups, "epsilon": epsilon, "data_layout": data_layout}
        self._act = act
        self._make(
            [[channels]] * 2, [param_attr or False, bias_attr or False], dtype, Constant(1.0)
        )

    def forward(self, input: Tensor) -> Tensor:
        """Return the standardised `input`."""
        found = op("group_norm", X=input, Scale=self.weight, Bias=self.bias, **self._settings)
        return activated(found, self._act)


class InstanceNorm(Layer):
    """Standardises each channel of each sample, and then scales and shifts it."""

    def __init__(
        self,
        num_channels: int,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._epsilon = epsilon
        self.scale = self.create_parameter([num_channels], param_attr, dtype, False, Constant(1.0))
        self.bias = self.create_parameter([num_channels], bias_attr, dtype, True)

    def forward(self, input: Tensor) -> Tensor:
        """Return the standardised `input`."""
        return op("instance_norm", X=input, Scale=self.scale, Bias=self.bias, epsilon=self._epsilon)


class GRUUnit(_Weighted):
    """One step of a GRU whose input holds its share of the gates, `size` columns in all."""

    def __init__(
        self,
        size: int,
        param_attr: Any = None,
        bias_attr: Any = None,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        origin_mode: bool = False,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._settings: dict[str, Any] = {"activation": GRU_ACTIVATIONS[activation]}
        self._settings |= {"gate_activation": GRU_ACTIVATIONS[gate_activation]}
        self._make([[size // 3, size], [1, size]], [param_attr, bias_attr], dtype)

    def forward(self, input: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
        """Return the next state, the old one after the reset gate, and the gates.

        Paddle 1 does not pass `origin_mode` on, and models were trained so.
        """
        given = {"Weight": self.weight, "Bias": self.bias, **self._settings}
        return tuple(outputs("gru_unit", Input=input, HiddenPrev=hidden, **given).values())


class PRelu(Layer):
    """Scales negatives by one slope for "all", or by one for each "channel" or "element"."""

    def __init__(
        self,
        mode: str,
        channel: int | None = None,
        input_shape: Sequence[int] | None = None,
        param_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__("prelu", dtype)
        shapes = {
            "all": [1],
            "channel": [1, channel, 1, 1],
            "element": [1, *(input_shape or ())[1:]],
        }
        if mode not in shapes:
            raise ValueError(f"PRelu: mode must be all, channel or element, not {mode!r}")
        self._mode = mode
        self.weight = self.create_parameter(shapes[mode], param_attr, dtype, False, Constant(1.0))

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` with its negatives scaled."""
        return op("prelu", X=input, Alpha=self.weight, mode=self._mode)


class BilinearTensorProduct(_Weighted):
    """Bilinear forms of two rows."""

    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._act, shapes = act, ([output_dim, input1_dim, input2_dim], [1, output_dim])
        self._make(shapes, [param_attr, bias_attr], dtype)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the forms of each row of `x` with that of `y`."""
        forms = op("bilinear_tensor_product", X=x, Y=y, Weight=self.weight)
        return activated(with_bias(forms, self.bias), self._act)
