"""Layers for the ops of detectors."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import Normal
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.stateless import settings
from piragua._src.ops.detection import regions, sensitive
from piragua._src.ops.detection.deformable import deform_conv2d
from piragua._src.ops.nn.spatial import per_axis

__all__ = ["DeformConv2D", "PSRoIPool", "RoIAlign", "RoIPool"]


class DeformConv2D(Layer):
    """A convolution whose taps are moved by offsets, and scaled by a mask if it is given one."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if weight_attr is False:
            raise AssertionError("DeformConv2D: weight_attr cannot be False")
        if min(in_channels, groups) < 1 or in_channels % groups:
            raise ValueError(f"DeformConv2D: {groups} groups do not divide {in_channels} channels")
        self._in_channels, self._out_channels = in_channels, out_channels
        self._kernel_size = list(per_axis("kernel_size", kernel_size, 2))
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._deformable_groups, self._groups = deformable_groups, groups
        start = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(self._kernel_size))))
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=start)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        """Convolve `x`."""
        steps = self._stride, self._padding, self._dilation
        groups = self._deformable_groups, self._groups
        return deform_conv2d(x, offset, self.weight, self.bias, *steps, *groups, mask)


class _Regions(Layer):
    def __init__(self, output_size: Any, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size, self.spatial_scale = output_size, spatial_scale

    def extra_repr(self) -> str:
        return settings(output_size=self.output_size, spatial_scale=self.spatial_scale)


class RoIAlign(_Regions):
    """Pools each box into a grid of means of bilinear samples."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        """Pool `boxes`, of which each image of `x` has `boxes_num`."""
        options = self.output_size, self.spatial_scale
        return regions.roi_align(x, boxes, boxes_num, *options, aligned=aligned)


class RoIPool(_Regions):
    """Pools each box into a grid of largest values."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        """Pool `boxes`, of which each image of `x` has `boxes_num`."""
        return regions.roi_pool(x, boxes, boxes_num, self.output_size, self.spatial_scale)


class PSRoIPool(_Regions):
    """Pools each box into a grid of means, where every cell reads channels of its own."""

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor) -> Tensor:
        """Pool `boxes`, of which each image of `x` has `boxes_num`."""
        return sensitive.psroi_pool(x, boxes, boxes_num, self.output_size, self.spatial_scale)


def static_deform_conv2d(
    x: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 1,  # a hint
    weight_attr: Any = None,
    bias_attr: Any = None,
    name: str | None = None,
) -> Tensor:
    """Return the result of a new `DeformConv2D`, as the functions of `static.nn` do."""
    window = filter_size, stride, padding, dilation, deformable_groups, groups
    return DeformConv2D(x.shape[1], num_filters, *window, weight_attr, bias_attr)(x, offset, mask)
