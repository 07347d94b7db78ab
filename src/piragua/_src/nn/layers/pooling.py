"""Pooling layers."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.keywords import public_method
from piragua._src.nn.layers.stateless import Stateless
from piragua._src.ops.nn import pool, pool_places

__all__ = [
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveAvgPool3D",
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
]

_WINDOWS = "kernel_size stride padding"
_SIZE_AND_MASK = "output_size return_mask"


class _Unpool(Stateless):
    @public_method()
    def forward(self, x: Tensor, indices: Tensor, output_size: Any = None) -> Tensor:
        """Return `x` at `indices`. An `output_size` given here overrules the layer's."""
        chosen = {} if output_size is None else {"output_size": output_size}
        return type(self)._function(x, indices, **self._options() | chosen)


class MaxPool1D(Stateless, calls=pool.max_pool1d, shows=_WINDOWS, ksize="kernel_size"):
    """The maximum of each window of sequences."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    return_mask: bool = False
    ceil_mode: bool = False
    name: str | None = None


class MaxPool2D(Stateless, calls=pool.max_pool2d, shows=_WINDOWS, ksize="kernel_size"):
    """The maximum of each window of images."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None


class MaxPool3D(Stateless, calls=pool.max_pool3d, shows=_WINDOWS, ksize="kernel_size"):
    """The maximum of each window of volumes."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    return_mask: bool = False
    ceil_mode: bool = False
    data_format: str = "NCDHW"
    name: str | None = None


class AvgPool1D(Stateless, calls=pool.avg_pool1d, shows=_WINDOWS, ksize="kernel_size"):
    """The mean of each window of sequences."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    exclusive: bool = True
    ceil_mode: bool = False
    name: str | None = None


class AvgPool2D(
    Stateless,
    calls=pool.avg_pool2d,
    shows=_WINDOWS,
    ksize="kernel_size",
    divisor="divisor_override",
):
    """The mean of each window of images."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCHW"
    name: str | None = None


class AvgPool3D(
    Stateless,
    calls=pool.avg_pool3d,
    shows=_WINDOWS,
    ksize="kernel_size",
    divisor="divisor_override",
):
    """The mean of each window of volumes."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    exclusive: bool = True
    divisor_override: float | None = None
    data_format: str = "NCDHW"
    name: str | None = None


class LPPool1D(Stateless, calls=pool.lp_pool1d, shows=f"norm_type {_WINDOWS}", ksize="kernel_size"):
    """The norm of each window of sequences."""

    norm_type: float
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    data_format: str = "NCL"
    name: str | None = None

    def _settle(self) -> None:
        self.norm_type = float(self.norm_type)


class LPPool2D(Stateless, calls=pool.lp_pool2d, shows=f"norm_type {_WINDOWS}", ksize="kernel_size"):
    """The norm of each window of images."""

    norm_type: float
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    ceil_mode: bool = False
    data_format: str = "NCHW"
    name: str | None = None

    def _settle(self) -> None:
        self.norm_type = float(self.norm_type)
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


class AdaptiveMaxPool1D(
    Stateless, calls=pool.adaptive_max_pool1d, shows=_SIZE_AND_MASK, return_indices="return_mask"
):
    """The maxima of equal parts of sequences."""

    output_size: Any
    return_mask: bool = False
    name: str | None = None


class AdaptiveMaxPool2D(
    Stateless, calls=pool.adaptive_max_pool2d, shows=_SIZE_AND_MASK, return_indices="return_mask"
):
    """The maxima of equal parts of images."""

    output_size: Any
    return_mask: bool = False
    name: str | None = None


class AdaptiveMaxPool3D(
    Stateless, calls=pool.adaptive_max_pool3d, shows=_SIZE_AND_MASK, return_indices="return_mask"
):
    """The maxima of equal parts of volumes."""

    output_size: Any
    return_mask: bool = False
    name: str | None = None


class FractionalMaxPool2D(Stateless, calls=pool_places.fractional_max_pool2d, shows=_SIZE_AND_MASK):
    """The maxima of randomly uneven parts of images."""

    output_size: Any
    kernel_size: Any = None
    random_u: float | None = None
    return_mask: bool = False
    name: str | None = None


class FractionalMaxPool3D(Stateless, calls=pool_places.fractional_max_pool3d, shows=_SIZE_AND_MASK):
    """The maxima of randomly uneven parts of volumes."""

    output_size: Any
    kernel_size: Any = None
    random_u: float | None = None
    return_mask: bool = False
    name: str | None = None


class MaxUnPool1D(
    _Unpool, calls=pool_places.max_unpool1d, shows="output_size", ksize="kernel_size"
):
    """Puts the maxima of sequences back where they came from, among zeros."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    data_format: str = "NCL"
    output_size: Any = None
    name: str | None = None


class MaxUnPool2D(
    _Unpool, calls=pool_places.max_unpool2d, shows="output_size", ksize="kernel_size"
):
    """Puts the maxima of images back where they came from, among zeros."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    data_format: str = "NCHW"
    output_size: Any = None
    name: str | None = None


class MaxUnPool3D(
    _Unpool, calls=pool_places.max_unpool3d, shows="output_size", ksize="kernel_size"
):
    """Puts the maxima of volumes back where they came from, among zeros."""

    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    data_format: str = "NCDHW"
    output_size: Any = None
    name: str | None = None


AdaptiveMaxPool1d = AdaptiveMaxPool1D
AdaptiveMaxPool2d = AdaptiveMaxPool2D
AdaptiveMaxPool3d = AdaptiveMaxPool3D
LPPool1d = LPPool1D
LPPool2d = LPPool2D
