"""Layers for sparse tensors."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import Normal
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers import norm
from piragua._src.nn.layers.stateless import Stateless, settings
from piragua._src.ops.nn import spatial
from piragua._src.sparse import activations, windows
from piragua._src.sparse.tensor import SparseTensor, sparse_of

__all__ = [
    "BatchNorm",
    "Conv2D",
    "Conv3D",
    "LeakyReLU",
    "MaxPool3D",
    "ReLU",
    "ReLU6",
    "Softmax",
    "SubmConv2D",
    "SubmConv3D",
    "SyncBatchNorm",
]


class ReLU(Stateless, calls=activations.relu):
    """`relu` of each stored element."""

    name: str | None = None


class ReLU6(Stateless, calls=activations.relu6):
    """`relu6` of each stored element."""

    name: str | None = None


class LeakyReLU(Stateless, calls=activations.leaky_relu):
    """`leaky_relu` of each stored element."""

    negative_slope: float = 0.01
    name: str | None = None


class Softmax(Stateless, calls=activations.softmax):
    """The softmax of the stored elements along `axis`."""

    axis: int = -1
    name: str | None = None


class MaxPool3D(Stateless, calls=windows.max_pool3d, shows="kernel_size stride padding"):
    """The greatest stored value in each window of volumes."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NDHWC"
    name: str | None = None

    def _settle(self) -> None:
        if self.return_mask:
            raise NotImplementedError("MaxPool3D: return_mask is not supported for sparse tensors")


class _Conv(Layer):
    """A convolution whose `weight` is [*kernel, in, out]. A subclass sets `_rank`."""

    _rank: int
    _is_submanifold = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        self._data_format = windows.FORMATS[self._rank]
        is_known = data_format in (None, self._data_format)
        require(is_known, "data_format", data_format, repr(self._data_format))
        require(groups == 1, "groups", groups, "1")
        require(padding_mode == "zeros", "padding_mode", padding_mode, "'zeros'")
        require(weight_attr is not False, "weight_attr", weight_attr, "a ParamAttr or None")
        require(in_channels > 0, "in_channels", in_channels, "positive")
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = list(spatial.per_axis("kernel_size", kernel_size, self._rank))
        self._stride = list(spatial.per_axis("stride", stride, self._rank))
        self._dilation = list(spatial.per_axis("dilation", dilation, self._rank))
        self._padding = padding
        start = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(self._kernel_size))))
        shape = [*self._kernel_size, in_channels, out_channels]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=start)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> SparseTensor:
        """Return the convolution of `x`."""
        options = self._stride, self._padding, self._dilation, self._groups, self._data_format
        return windows.convolve(
            self._rank, x, self.weight, self.bias, *options, self._is_submanifold
        )

    def extra_repr(self) -> str:
        """Return the sizes and the options."""
        options = settings(
            kernel_size=self._kernel_size, stride=self._stride, padding=self._padding
        )
        return f"{self._in_channels}, {self._out_channels}, {options}"


class _SubmConv(_Conv):
    """`key` and `backend` are hints, which choose among Paddle's ways to find the neighbours."""

    _is_submanifold = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        key: str | None = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        backend: str | None = None,
    ) -> None:
        require(backend in (None, "igemm"), "backend", backend, "None or 'igemm'")
        options = stride, padding, dilation, groups, padding_mode, weight_attr, bias_attr
        super().__init__(in_channels, out_channels, kernel_size, *options, data_format)


class Conv2D(_Conv):
    """A convolution of images, with an entry for each window that holds one."""

    _rank = 2


class Conv3D(_Conv):
    """A convolution of volumes, with an entry for each window that holds one."""

    _rank = 3


class SubmConv2D(_SubmConv):
    """A convolution of images, computed at their entries alone."""

    _rank = 2


class SubmConv3D(_SubmConv):
    """A convolution of volumes, computed at their entries alone."""

    _rank = 3


def _entries(x: Tensor) -> SparseTensor:
    x = sparse_of(x, "input")
    if x.dense_dim() != 1:
        raise ValueError(f"input must have one dense axis, its channels, not {x.dense_dim()}")
    return x.coalesce()


class BatchNorm(norm.BatchNorm1D):
    """Standardises each channel over the stored entries."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NDHWC",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        require(data_format in ("NDHWC", "NHWC"), "data_format", data_format, "NDHWC or NHWC")
        options = momentum, epsilon, weight_attr, bias_attr, data_format, use_global_stats, name
        super().__init__(num_features, *options)

    def forward(self, input: Tensor) -> SparseTensor:
        """Return `input` standardised, scaled and shifted. Training moves the statistics."""
        return _entries(input).mapped(super().forward)


class SyncBatchNorm(norm.SyncBatchNorm):
    """A `BatchNorm` whose statistics span the entries in all processes."""

    def forward(self, input: Tensor) -> SparseTensor:
        """Return `input` standardised, scaled and shifted. Every process must train with it."""
        return _entries(input).mapped(super().forward)

    @classmethod
    def _replacement(cls, layer: Layer) -> type[norm.SyncBatchNorm]:
        is_sparse = isinstance(layer, (BatchNorm, SyncBatchNorm))
        return SyncBatchNorm if is_sparse else norm.SyncBatchNorm
