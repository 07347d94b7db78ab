"""The three generations of MobileNet. Their `scale` multiplies the channels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.nn.containers import Sequential
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.activation import Hardsigmoid, Hardswish, ReLU, ReLU6
from piragua._src.nn.layers.common import Dropout, Linear
from piragua._src.nn.layers.conv import Conv2D
from piragua._src.nn.layers.norm import BatchNorm2D
from piragua._src.nn.layers.pooling import AdaptiveAvgPool2D
from piragua._src.vision.models.blocks import (
    Chain,
    Classifier,
    ConvNormActivation,
    MakeLayer,
    bare_conv,
)
from piragua._src.vision.models.published import built, named

__all__ = [
    "MobileNetV1",
    "MobileNetV2",
    "MobileNetV3Large",
    "MobileNetV3Small",
    "mobilenet_v1",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "mobilenet_v3_small",
]

# Blocks of the first: name, channels, stride.
_V1 = (
    *[("2_1", 64, 1), ("2_2", 128, 2), ("3_1", 128, 1), ("3_2", 256, 2), ("4_1", 256, 1)],
    *[("4_2", 512, 2), *[(f"5_{n}", 512, 1) for n in range(1, 6)]],
    *[("5_6", 1024, 2), ("6", 1024, 1)],
)
# Stages of the second: channels, blocks, stride.
_V2 = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
# Blocks of the third: kernel, hidden channels, channels, whether it is gated, activation, stride.
_V3_SMALL = (
    (3, 16, 16, True, ReLU, 2),
    (3, 72, 24, False, ReLU, 2),
    (3, 88, 24, False, ReLU, 1),
    (5, 96, 40, True, Hardswish, 2),
    *[(5, 240, 40, True, Hardswish, 1)] * 2,
    (5, 120, 48, True, Hardswish, 1),
    (5, 144, 48, True, Hardswish, 1),
    (5, 288, 96, True, Hardswish, 2),
    *[(5, 576, 96, True, Hardswish, 1)] * 2,
)
_V3_LARGE = (
    (3, 16, 16, False, ReLU, 1),
    (3, 64, 24, False, ReLU, 2),
    (3, 72, 24, False, ReLU, 1),
    (5, 72, 40, True, ReLU, 2),
    *[(5, 120, 40, True, ReLU, 1)] * 2,
    (3, 240, 80, False, Hardswish, 2),
    (3, 200, 80, False, Hardswish, 1),
    *[(3, 184, 80, False, Hardswish, 1)] * 2,
    (3, 480, 112, True, Hardswish, 1),
    (3, 672, 112, True, Hardswish, 1),
    (5, 672, 160, True, Hardswish, 2),
    *[(5, 960, 160, True, Hardswish, 1)] * 2,
)


def _rounded(channels: float) -> int:
    """Return the nearest multiple of 8 that loses no more than a tenth."""
    nearest = max(8, int(channels + 4) // 8 * 8)
    return nearest + 8 if nearest < 0.9 * channels else nearest


class _Inverted(Chain):
    """A block that adds its input to its result if the two have one shape."""

    def __init__(self, inputs: int, outputs: int, stride: int, **layers: Layer) -> None:
        super().__init__(**layers)
        self.use_res_connect = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        out = super().forward(x)
        return x + out if self.use_res_connect else out


class _Gate(Chain):
    """Scales each channel by a function of the means of all."""

    def __init__(self, channels: int) -> None:
        hidden = _rounded(channels // 4)
        super().__init__(avgpool=AdaptiveAvgPool2D(1), fc1=Conv2D(channels, hidden, 1))
        self.then(
            activation=ReLU(), fc2=Conv2D(hidden, channels, 1), scale_activation=Hardsigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) * x


class MobileNetV1(Classifier):
    """A chain of depthwise and pointwise convolutions."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        self.scale, inputs = scale, int(32 * scale)
        self.then(conv1=ConvNormActivation(3, inputs, 3, 2))
        for name, channels, stride in _V1:
            depthwise = ConvNormActivation(inputs, inputs, 3, stride, groups=inputs)
            pointwise = ConvNormActivation(inputs, int(channels * scale), 1)
            block = Chain(_depthwise_conv=depthwise, _pointwise_conv=pointwise)
            self.then(**{f"conv{name}": block})
            inputs = int(channels * scale)
        self._end("pool2d_avg", "fc", lambda: Linear(inputs, num_classes))


class MobileNetV2(Classifier):
    """Residual blocks that widen, filter each channel, and narrow again."""

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        unit = functools.partial(ConvNormActivation, activation_layer=ReLU6)
        inputs, last = _rounded(32 * scale), _rounded(1280 * max(scale, 1))
        features: list[Layer] = [unit(3, inputs, 3, 2)]
        for stage, (channels, count, first_stride) in enumerate(_V2):
            outputs = _rounded(channels * scale)
            for stride in [first_stride, *[1] * (count - 1)]:
                hidden = inputs * 6 if stage else inputs
                layers = [unit(inputs, hidden, 1)] if stage else []
                layers.append(unit(hidden, hidden, 3, stride, groups=hidden))
                conv = Sequential(*layers, bare_conv(hidden, outputs, 1), BatchNorm2D(outputs))
                features.append(_Inverted(inputs, outputs, stride, conv=conv))
                inputs = outputs
        self.last_channel = last
        self.then(features=Sequential(*features, unit(inputs, last, 1)))
        self._end(
            "pool2d_avg", "classifier", lambda: Sequential(Dropout(0.2), Linear(last, num_classes))
        )


class _MobileNetV3(Classifier):
    _plan: Sequence[tuple[int, int, int, bool, MakeLayer, int]]
    _head_width: int

    def __init__(self, scale: float = 1.0, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        norm = functools.partial(BatchNorm2D, epsilon=0.001, momentum=0.99)
        unit = functools.partial(ConvNormActivation, norm_layer=norm, activation_layer=Hardswish)
        self.scale, inputs, blocks = scale, _rounded(16 * scale), []
        self.then(conv=unit(3, inputs, 3, 2))
        for kernel, hidden, outputs, is_gated, activation, stride in self._plan:
            hidden, outputs = _rounded(hidden * scale), _rounded(outputs * scale)
            block = _Inverted(inputs, outputs, stride)
            active = functools.partial(unit, activation_layer=activation)
            if hidden != inputs:
                block.then(expand_conv=active(inputs, hidden, 1))
            block.then(bottleneck_conv=active(hidden, hidden, kernel, stride, groups=hidden))
            if is_gated:
                block.then(mid_se=_Gate(hidden))
            block.then(linear_conv=unit(hidden, outputs, 1, activation_layer=None))
            blocks.append(block)
            inputs = outputs
        self.then(blocks=Sequential(*blocks), lastconv=unit(inputs, inputs * 6, 1))
        self.last_channel = last = _rounded(self._head_width * scale)

        def head() -> Layer:
            hidden = Linear(inputs * 6, last), Hardswish(), Dropout(0.2)
            return Sequential(*hidden, Linear(last, num_classes))

        self._end("avgpool", "classifier", head)


class MobileNetV3Small(_MobileNetV3):
    """Eleven inverted residual blocks, most with gated channels."""

    _plan, _head_width = _V3_SMALL, 1024


class MobileNetV3Large(_MobileNetV3):
    """Fifteen inverted residual blocks, some with gated channels."""

    _plan, _head_width = _V3_LARGE, 1280


def _scaled(name: str, family: Any) -> Callable[..., Classifier]:
    def make(pretrained: bool = False, scale: float = 1.0, **kwargs: Any) -> Classifier:
        label = name if scale == 1 else f"{name} at scale {scale}"
        return built(label, pretrained, lambda: family(scale, **kwargs))

    return named(name, make, family)


mobilenet_v1 = _scaled("mobilenet_v1", MobileNetV1)
mobilenet_v2 = _scaled("mobilenet_v2", MobileNetV2)
mobilenet_v3_small = _scaled("mobilenet_v3_small", MobileNetV3Small)
mobilenet_v3_large = _scaled("mobilenet_v3_large", MobileNetV3Large)
