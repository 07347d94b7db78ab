"""Pooling layers."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.keywords import public_method
from piragua._src.nn.layers.stateless import Stateless
from piragua._src.ops.nn import pool, pool_places

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3D",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2D",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3D",
    "AdaptiveMaxPool3d",
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "FractionalMaxPool2D",
    "FractionalMaxPool3D",
    "LPPool1D",
    "LPPool1d",
    "LPPool2D",
    "LPPool2d",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "MaxUnPool1D",
    "MaxUnPool2D",
    "MaxUnPool3D",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _Windowed(Stateless, shows="kernel_size stride padding", ksize="kernel_size"):
    kernel_size: Any
    stride: Any = None
    padding: Any = 0


class MaxPool1D(_Windowed, calls=pool.max_pool1d):
    """The maximum of each window of sequences."""

    return_mask: bool = False
    ceil_mode: bool = False
    name: str | None = None


class MaxPool2D(_Windowed, calls=pool.max_pool2d):
    """The maximum of each window of images."""

    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None


class MaxPool3D(_Windowed, calls=pool.max_pool3d):
    """The maximum of each window of volumes."""

    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCDHW"
    name: str | None = None


class AvgPool1D(_Windowed, calls=pool.avg_pool1d):
    """The mean of each window of sequences."""

    exclusive: bool = True
    ceil_mode: bool = False
    name: str | None = None


class AvgPool2D(_Windowed, calls=pool.avg_pool2d, divisor="divisor_override"):
    """The mean of each window of images."""

    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCHW"
    name: str | None = None


class AvgPool3D(_Windowed, calls=pool.avg_pool3d, divisor="divisor_override"):
    """The mean of each window of volumes."""

    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCDHW"
    name: str | None = None


class _LPPool(Stateless, shows="norm_type kernel_size stride padding", ksize="kernel_size"):
    norm_type: float
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None

    def _settle(self) -> None:
        self.norm_type = float(self.norm_type)


class LPPool1D(_LPPool, calls=pool.lp_pool1d):
    """The norm of each window of sequences."""

    data_format: str = "NCL"


class LPPool2D(_LPPool, calls=pool.lp_pool2d):
    """The norm of each window of images."""

    def _settle(self) -> None:
        super()._settle()
        self.stride = self.kernel_size if self.stride is None else self.stride


class AdaptiveAvgPool1D(Stateless, calls=pool.adaptive_avg_pool1d, shows="output_size"):
    """The means of equal parts of sequences."""

    output_size: Any
    name: str | None = None


class AdaptiveAvgPool2D(Stateless, calls=pool.adaptive_avg_pool2d, shows="output_size"):
    """The means of equal parts of images."""

    output_size: Any
    data_format: str = "NCHW"
    name: str | None = None


class AdaptiveAvgPool3D(Stateless, calls=pool.adaptive_avg_pool3d, shows="output_size"):
    """The means of equal parts of volumes."""

    output_size: Any
    data_format: str = "NCDHW"
    name: str | None = None


class _AdaptiveMax(Stateless, shows="output_size return_mask", return_indices="return_mask"):
    output_size: Any
    return_mask: bool = False
    name: str | None = None


class AdaptiveMaxPool1D(_AdaptiveMax, calls=pool.adaptive_max_pool1d):
    """The maxima of equal parts of sequences."""


class AdaptiveMaxPool2D(_AdaptiveMax, calls=pool.adaptive_max_pool2d):
    """The maxima of equal parts of images."""


class AdaptiveMaxPool3D(_AdaptiveMax, calls=pool.adaptive_max_pool3d):
    """The maxima of equal parts of volumes."""


class _Fractional(Stateless, shows="output_size return_mask"):
    output_size: Any
    kernel_size: Any = None
    random_u: float | None = None
    return_mask: bool = False
    name: str | None = None


class FractionalMaxPool2D(_Fractional, calls=pool_places.fractional_max_pool2d):
    """The maxima of randomly uneven parts of images."""


class FractionalMaxPool3D(_Fractional, calls=pool_places.fractional_max_pool3d):
    """The maxima of randomly uneven parts of volumes."""


class _Unpool(_Windowed, shows="output_size"):
    data_format: str = "NCHW"
    output_size: Any = None
    name: str | None = None

    @public_method()
    def forward(self, x: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        """Return `x` at `indices`. An `output_size` given here overrules the layer's."""
        chosen = {} if output_size is None else {"output_size": output_size}
        return type(self)._function(x, indices, **self._options() | chosen)


class MaxUnPool1D(_Unpool, calls=pool_places.max_unpool1d):
    """Puts the maxima of sequences back where they came from, among zeros."""

    data_format: str = "NCL"


class MaxUnPool2D(_Unpool, calls=pool_places.max_unpool2d):
    """Puts the maxima of images back where they came from, among zeros."""


class MaxUnPool3D(_Unpool, calls=pool_places.max_unpool3d):
    """Puts the maxima of volumes back where they came from, among zeros."""

    data_format: str = "NCDHW"


AdaptiveMaxPool1d = AdaptiveMaxPool1D
AdaptiveMaxPool2d = AdaptiveMaxPool2D
AdaptiveMaxPool3d = AdaptiveMaxPool3D
LPPool1d = LPPool1D
LPPool2d = LPPool2D
AdaptiveAvgPool1d = AdaptiveAvgPool1D
AdaptiveAvgPool2d = AdaptiveAvgPool2D
AdaptiveAvgPool3d = AdaptiveAvgPool3D
MaxUnpool1d = MaxUnPool1D
MaxUnpool2d = MaxUnPool2D
MaxUnpool3d = MaxUnPool3D
