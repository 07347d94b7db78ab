"""Layers that resample or rearrange images."""

from __future__ import annotations

from typing import Any

from piragua._src.nn.layers.stateless import Stateless
from piragua._src.ops.nn import patches, spatial
from piragua._src.ops.nn.interpolation import interpolate
from piragua._src.ops.nn.rearranging import (
    channel_shuffle,
    check_factor,
    pixel_shuffle,
    pixel_unshuffle,
)

__all__ = [
    "ChannelShuffle",
    "Fold",
    "PixelShuffle",
    "PixelUnshuffle",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2D",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2D",
    "UpsamplingNearest2d",
]

_SHOWN = "kernel_size dilation padding stride name"


class _Shuffle(Stateless):
    def _settle(self: Any) -> None:
        name = next(iter(self._defaults))
        check_factor(name, getattr(self, name))
        spatial.is_channels_last(self.data_format, 2)


class _Upsample(Stateless, shows="data_format name"):
    size: Any = None
    scale_factor: Any = None

    def extra_repr(self) -> str:
        """Return the options, with whichever of `size` and `scale_factor` is in use."""
        key = "size" if self.scale_factor is None else "scale_factor"
        return f"{key}={getattr(self, key)}, {super().extra_repr()}"


class PixelShuffle(_Shuffle, calls=pixel_shuffle, shows="upscale_factor data_format? name"):
    """Turns channels into blocks of pixels."""

    upscale_factor: int
    data_format: str = "NCHW"
    name: str | None = None


class PixelUnshuffle(_Shuffle, calls=pixel_unshuffle, shows="downscale_factor data_format? name"):
    """Turns blocks of pixels into channels."""

    downscale_factor: int
    data_format: str = "NCHW"
    name: str | None = None


class ChannelShuffle(_Shuffle, calls=channel_shuffle, shows="groups data_format? name"):
    """Interleaves groups of channels."""

    groups: int
    data_format: str = "NCHW"
    name: str | None = None


class Upsample(
    _Upsample, calls=interpolate, shows="mode align_corners align_mode data_format name"
):
    """Resamples to `size`, or by `scale_factor`."""

    mode: str = "nearest"
    align_corners: bool = False
    align_mode: int = 0
    data_format: str | None = None
    recompute_scale_factor: bool | None = None
    name: str | None = None

    def _settle(self) -> None:
        self.mode = self.mode.lower()


class UpsamplingNearest2D(_Upsample, calls=interpolate):
    """Resamples images by taking the nearest pixel."""

    data_format: str = "NCHW"
    name: str | None = None


class UpsamplingBilinear2D(_Upsample, calls=interpolate):
    """Resamples images bilinearly, with their corners aligned."""

    data_format: str = "NCHW"
    name: str | None = None
    mode, align_corners = "bilinear", True


class Unfold(Stateless, calls=patches.unfold, shows=_SHOWN, **patches.SINGULARS):
    """Turns each window of images into a column."""

    kernel_sizes: Any
    dilations: Any = 1
    paddings: Any = 0
    strides: Any = 1
    name: str | None = None


class Fold(
    Stateless, calls=patches.fold, shows=_SHOWN, output_size="output_sizes", **patches.SINGULARS
):
    """Adds columns into the windows of images, undoing `Unfold` but for overlaps."""

    output_sizes: Any
    kernel_sizes: Any
    dilations: Any = 1
    paddings: Any = 0
    strides: Any = 1
    name: str | None = None


UpsamplingBilinear2d = UpsamplingBilinear2D
UpsamplingNearest2d = UpsamplingNearest2D
