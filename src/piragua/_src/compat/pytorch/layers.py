"""Layers with PyTorch's options and weights."""

from __future__ import annotations

import functools
from typing import Any

from piragua._src.compat.pytorch import functional
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import Uniform
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.stateless import Stateless, settings
from piragua._src.ops.nn import pool

__all__ = [
    "AvgPool1D",
    "AvgPool1d",
    "AvgPool2D",
    "AvgPool2d",
    "AvgPool3D",
    "AvgPool3d",
    "Linear",
    "Softmax",
    "Unfold",
]


class Linear(Layer):
    """An affine map whose `weight` is [out_features, in_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=dtype or dtypes.default_float().label)
        self.in_features, self.out_features = in_features, out_features
        create = functools.partial(self.create_parameter, dtype=self._dtype, device=device)
        self.weight = create([out_features, in_features])
        self.bias = create([out_features], is_bias=True) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias, within one over the root of `in_features`."""
        bound = self.in_features**-0.5 if self.in_features else 0.0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                Uniform(-bound, bound)(parameter)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input @ weight.T + bias`."""
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        """Return the options."""
        sizes = {"in_features": self.in_features, "out_features": self.out_features}
        return settings(**sizes, bias=self.bias is not None)


class _AvgPool(Stateless, shows="kernel_size stride padding"):
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    count_include_pad: bool = True

    def _settle(self) -> None:
        self.stride = self.kernel_size if self.stride is None else self.stride

    def _options(self) -> dict[str, Any]:
        return super()._options() | {"exclusive": not self.count_include_pad}


class AvgPool1D(_AvgPool, calls=pool.avg_pool1d):
    """The mean of each window of sequences. By default, padding counts."""


class AvgPool2D(_AvgPool, calls=pool.avg_pool2d):
    """The mean of each window of images. By default, padding counts."""

    divisor_override: int | None = None


class AvgPool3D(_AvgPool, calls=pool.avg_pool3d):
    """The mean of each window of volumes. By default, padding counts."""

    divisor_override: int | None = None


class Softmax(Stateless, calls=functional.softmax):
    """The softmax along `dim`."""

    dim: int | None = None


class Unfold(Stateless, calls=functional.unfold):
    """The windows of images, as [batch, channels * taps, windows]."""

    kernel_size: Any
    dilation: Any = 1
    padding: Any = 0
    stride: Any = 1


AvgPool1d, AvgPool2d, AvgPool3d = AvgPool1D, AvgPool2D, AvgPool3D
