"""Residual networks, and their wide and grouped forms."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.nn.containers import Sequential
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.activation import ReLU
from piragua._src.nn.layers.common import Linear
from piragua._src.nn.layers.norm import BatchNorm2D
from piragua._src.nn.layers.pooling import MaxPool2D
from piragua._src.vision.models.blocks import Classifier, MakeLayer, bare_conv
from piragua._src.vision.models.published import variant

__all__ = [
    "BasicBlock",
    "BottleneckBlock",
    "ResNet",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext50_64x4d",
    "resnext101_32x4d",
    "resnext101_64x4d",
    "resnext152_32x4d",
    "resnext152_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

_BLOCK_COUNTS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class BasicBlock(Layer):
    """Two 3×3 convolutions, added to their input or to `downsample` of it."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: MakeLayer | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width, dilation) != (1, 64, 1):
            raise NotImplementedError("groups, base_width and dilation need a BottleneckBlock")
        norm = norm_layer or BatchNorm2D
        self.conv1, self.bn1 = bare_conv(inplanes, planes, 3, stride), norm(planes)
        self.relu = ReLU()
        self.conv2, self.bn2 = bare_conv(planes, planes, 3), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        """Return the rectified sum of the two paths."""
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(out + (x if self.downsample is None else self.downsample(x)))


class BottleneckBlock(Layer):
    """A 3×3 convolution between two 1×1, added to their input or to `downsample` of it."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: Layer | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: MakeLayer | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or BatchNorm2D
        width, outputs = int(planes * base_width / 64) * groups, planes * self.expansion
        self.conv1, self.bn1 = bare_conv(inplanes, width, 1), norm(width)
        self.conv2 = bare_conv(width, width, 3, stride, groups=groups, dilation=dilation)
        self.bn2 = norm(width)
        self.conv3, self.bn3 = bare_conv(width, outputs, 1), norm(outputs)
        self.relu = ReLU()
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        """Return the rectified sum of the two paths."""
        out = self.relu(self.bn1(self.conv1(x)))
        out = self.bn3(self.conv3(self.relu(self.bn2(self.conv2(out)))))
        return self.relu(out + (x if self.downsample is None else self.downsample(x)))


class ResNet(Classifier):
    """Four stages of residual blocks. A bottleneck has `groups` groups of `width` channels."""

    def __init__(
        self,
        block: Any,
        depth: int = 50,
        width: int = 64,
        num_classes: int = 1000,
        with_pool: bool = True,
        groups: int = 1,
    ) -> None:
        super().__init__(num_classes, with_pool)
        if depth not in _BLOCK_COUNTS:
            raise KeyError(f"ResNet: depth must be one of {list(_BLOCK_COUNTS)}, not {depth}")
        self.groups, self.base_width, self.inplanes, self.dilation = groups, width, 64, 1
        self._norm_layer: MakeLayer = BatchNorm2D
        self.then(conv1=bare_conv(3, 64, 7, 2), bn1=BatchNorm2D(64), relu=ReLU())
        self.then(maxpool=MaxPool2D(3, 2, 1))
        for stage, count in enumerate(_BLOCK_COUNTS[depth]):
            blocks = self._make_layer(block, 64 << stage, count, 2 if stage else 1)
            self.then(**{f"layer{stage + 1}": blocks})
        self._end("avgpool", "fc", lambda: Linear(self.inplanes, num_classes))

    # Subclasses in other packages call and override this, so it has Paddle's signature.
    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> Sequential:
        inputs, outputs, norm = self.inplanes, planes * block.expansion, self._norm_layer
        dilation, shortcut, self.inplanes = self.dilation, None, outputs
        if dilate:
            self.dilation, stride = dilation * stride, 1
        if stride != 1 or inputs != outputs:
            shortcut = Sequential(bare_conv(inputs, outputs, 1, stride), norm(outputs))
        first = block(
            inputs, planes, stride, shortcut, self.groups, self.base_width, dilation, norm
        )
        options = {"groups": self.groups, "base_width": self.base_width, "norm_layer": norm}
        return Sequential(first, *[block(outputs, planes, **options) for _ in range(blocks - 1)])


resnet18 = variant("resnet18", ResNet, BasicBlock, 18)
resnet34 = variant("resnet34", ResNet, BasicBlock, 34)
resnet50 = variant("resnet50", ResNet, BottleneckBlock, 50)
resnet101 = variant("resnet101", ResNet, BottleneckBlock, 101)
resnet152 = variant("resnet152", ResNet, BottleneckBlock, 152)
resnext50_32x4d = variant("resnext50_32x4d", ResNet, BottleneckBlock, 50, width=4, groups=32)
resnext50_64x4d = variant("resnext50_64x4d", ResNet, BottleneckBlock, 50, width=4, groups=64)
resnext101_32x4d = variant("resnext101_32x4d", ResNet, BottleneckBlock, 101, width=4, groups=32)
resnext101_64x4d = variant("resnext101_64x4d", ResNet, BottleneckBlock, 101, width=4, groups=64)
resnext152_32x4d = variant("resnext152_32x4d", ResNet, BottleneckBlock, 152, width=4, groups=32)
resnext152_64x4d = variant("resnext152_64x4d", ResNet, BottleneckBlock, 152, width=4, groups=64)
wide_resnet50_2 = variant("wide_resnet50_2", ResNet, BottleneckBlock, 50, width=128)
wide_resnet101_2 = variant("wide_resnet101_2", ResNet, BottleneckBlock, 101, width=128)
