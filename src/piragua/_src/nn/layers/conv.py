"""Convolution layers."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.keywords import also_by_position, public_method
from piragua._src.nn.initializers import Normal
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.stateless import settings
from piragua._src.ops.nn import spatial
from piragua._src.ops.nn.conv import convolve
from piragua._src.ops.nn.padding import pad

__all__ = [
    "Conv1D",
    "Conv1DTranspose",
    "Conv1d",
    "Conv2D",
    "Conv2DTranspose",
    "Conv2d",
    "Conv3D",
    "Conv3DTranspose",
    "Conv3d",
]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(Layer):
    """What convolutions and their transposes share. A subclass sets `_rank`."""

    _rank: int
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        *,
        weight_attr: Any,
        bias_attr: Any,
        data_format: str | None,
        padding_mode: str = "zeros",
        output_padding: Any = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype=dtype)
        label, rank = type(self).__name__, self._rank
        self._in_channels, self._out_channels, self._groups = in_channels, out_channels, groups
        self._kernel_size = list(spatial.per_axis("kernel_size", kernel_size, rank))
        self._stride = list(spatial.per_axis("stride", stride, rank))
        self._dilation = list(spatial.per_axis("dilation", dilation, rank))
        self._padding, self._padding_mode = padding, padding_mode
        self.output_padding = output_padding
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        self._data_format = data_format or spatial.CHANNELS_FIRST[rank]
        channels_last = spatial.is_channels_last(self._data_format, rank)
        self._channel_dim = rank + 1 if channels_last else 1
        if weight_attr is False:
            raise AssertionError(f"{label}: weight_attr cannot be False")
        if padding_mode not in _PADDING_MODES:
            raise ValueError(
                f"{label}: padding_mode must be in {_PADDING_MODES}, not {padding_mode!r}"
            )
        if padding_mode != "zeros" and not isinstance(padding, int):
            raise TypeError(f"{label}: the padding_mode {padding_mode} needs an integer padding")
        if min(in_channels, groups) < 1 or in_channels % groups:
            raise ValueError(f"{label}: {groups} groups do not divide {in_channels} input channels")
        spatial.resolve_padding(padding, (1,) * rank, (1,) * rank, (1,) * rank, channels_last)
        if self._is_transposed:
            shape, initializer = [in_channels, out_channels // groups], None
        else:  # as in Paddle, the groups do not lower the fan-in
            shape = [out_channels, in_channels // groups]
            initializer = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(self._kernel_size))))
        shape += self._kernel_size
        self.weight = self.create_parameter(shape, weight_attr, dtype, False, initializer, device)
        self.bias = self.create_parameter([out_channels], bias_attr, dtype, True, device=device)

    def _convolve(self, x: Tensor, padding: Any, *transposed: Any) -> Tensor:
        options = (self._stride, padding, self._dilation, self._groups, self._data_format)
        return convolve(self._rank, x, self.weight, self.bias, *options, *transposed)

    def extra_repr(self) -> str:
        """Return the sizes, and the options that were changed."""
        options = {
            "stride": (self._stride, [1] * self._rank),
            "padding": (self._padding, 0),
            "padding_mode": (self._padding_mode, "zeros"),
            "output_padding": (self.output_padding, 0),
            "dilation": (self._dilation, [1] * self._rank),
            "groups": (self._groups, 1),
        }
        changed = {key: value for key, (value, default) in options.items() if value != default}
        rest = settings(kernel_size=self._kernel_size, **changed, data_format=self._data_format)
        return f"{self._in_channels}, {self._out_channels}, {rest}"


class _Conv(_ConvNd):
    @also_by_position("padding_mode", "weight_attr", "bias_attr", "data_format")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups),
            weight_attr=weight_attr,
            bias_attr=False if bias is False else bias_attr,
            data_format=data_format,
            padding_mode=padding_mode,
            device=device,
            dtype=dtype,
        )

    @public_method()
    def forward(self, x: Tensor) -> Tensor:
        """Return `x` correlated with the weight, plus the bias."""
        if self._padding_mode == "zeros":
            return self._convolve(x, self._padding)
        widths = [self._padding] * 2 * self._rank
        return self._convolve(pad(x, widths, self._padding_mode, 0, self._data_format), 0)


class _ConvTranspose(_ConvNd):
    _is_transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(
            *(in_channels, out_channels, kernel_size, stride, padding, dilation, groups),
            weight_attr=weight_attr,
            bias_attr=bias_attr,
            data_format=data_format,
            output_padding=output_padding,
        )

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        """Return the transposed convolution. `output_size` overrules the `output_padding`."""
        extra = self.output_padding if output_size is None else 0
        return self._convolve(x, self._padding, extra, output_size)


class Conv1D(_Conv):
    """A convolution of sequences. The default `data_format` is "NCL"."""

    _rank = 1


class Conv2D(_Conv):
    """A convolution of images. The default `data_format` is "NCHW"."""

    _rank = 2


class Conv3D(_Conv):
    """A convolution of volumes. The default `data_format` is "NCDHW"."""

    _rank = 3


class Conv1DTranspose(_ConvTranspose):
    """A transposed convolution of sequences. The default `data_format` is "NCL"."""

    _rank = 1

    # This one takes `groups` before `dilation`.
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        options = (stride, padding, output_padding, dilation, groups, weight_attr, bias_attr)
        super().__init__(in_channels, out_channels, kernel_size, *options, data_format)


class Conv2DTranspose(_ConvTranspose):
    """A transposed convolution of images. The default `data_format` is "NCHW"."""

    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    """A transposed convolution of volumes. The default `data_format` is "NCDHW"."""

    _rank = 3


Conv1d = Conv1D
Conv2d = Conv2D
Conv3d = Conv3D
