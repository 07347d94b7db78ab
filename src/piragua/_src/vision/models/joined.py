"""Networks whose blocks join two sets of channels: DenseNet, SqueezeNet and ShuffleNet."""

from __future__ import annotations

import functools

from piragua._src.dispatch import Tensor
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.activation import ReLU, Swish
from piragua._src.nn.layers.common import Linear
from piragua._src.nn.layers.conv import Conv2D
from piragua._src.nn.layers.norm import BatchNorm
from piragua._src.nn.layers.pooling import AdaptiveAvgPool2D, AvgPool2D, MaxPool2D
from piragua._src.ops.joining import chunk
from piragua._src.ops.nn.activation import relu
from piragua._src.ops.nn.rearranging import channel_shuffle
from piragua._src.ops.slicing import concat
from piragua._src.vision.models.blocks import (
    Chain,
    Classifier,
    ConvNormActivation,
    MakeLayer,
    bare_conv,
    flattened,
    old_dropout,
    uniform,
)
from piragua._src.vision.models.published import variant

__all__ = [
    "DenseNet",
    "ShuffleNetV2",
    "SqueezeNet",
    "densenet121",
    "densenet161",
    "densenet169",
    "densenet201",
    "densenet264",
    "shufflenet_v2_swish",
    "shufflenet_v2_x0_5",
    "shufflenet_v2_x0_25",
    "shufflenet_v2_x0_33",
    "shufflenet_v2_x1_0",
    "shufflenet_v2_x1_5",
    "shufflenet_v2_x2_0",
    "squeezenet1_0",
    "squeezenet1_1",
]

_DENSE = {  # the channels that each layer adds, and the layers of each block
    121: (32, (6, 12, 24, 16)),
    161: (48, (6, 12, 36, 24)),
    169: (32, (6, 12, 32, 32)),
    201: (32, (6, 12, 48, 32)),
    264: (32, (6, 12, 64, 48)),
}
_SHUFFLE = {  # the channels of each stage, and of the last convolution
    0.25: (24, 48, 96, 512),
    0.33: (32, 64, 128, 512),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),  # the paper has 244, but the published weights have 224
}


class _Growing(Chain):
    def forward(self, x: Tensor) -> Tensor:
        return concat([x, super().forward(x)], 1)


def _normed_conv(inputs: int, outputs: int, kernel: int) -> Chain:
    return Chain(_batch_norm=BatchNorm(inputs, "relu"), _conv=bare_conv(inputs, outputs, kernel))


class DenseNet(Classifier):
    """Blocks in which each layer sees all earlier ones, through `bn_size` times its own width."""

    def __init__(
        self,
        layers: int = 121,
        bn_size: int = 4,
        dropout: float = 0.0,
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        super().__init__(num_classes, with_pool)
        if layers not in _DENSE:
            raise AssertionError(f"DenseNet: layers must be one of {list(_DENSE)}, not {layers}")
        growth, counts = _DENSE[layers]
        width, hidden = 2 * growth, bn_size * growth
        stem = Chain(_conv=bare_conv(3, width, 7, 2), _batch_norm=BatchNorm(width, "relu"))
        self.then(conv1_func=stem, pool2d_max=MaxPool2D(3, 2, 1))
        for stage, count in enumerate(counts, 2):
            block = Chain()
            for number in range(1, count + 1):
                layer = _Growing(bn_ac_func1=_normed_conv(width, hidden, 1))
                layer.then(bn_ac_func2=_normed_conv(hidden, growth, 3))
                if dropout:
                    layer.then(dropout_func=old_dropout(dropout))
                block.then(**{f"conv{stage}_{number}": layer})
                width += growth
            self.then(**{f"db_conv_{stage}": block})
            if stage <= len(counts):
                halve = Chain(
                    conv_ac_func=_normed_conv(width, width // 2, 1), pool2d_avg=AvgPool2D(2)
                )
                self.then(**{f"tr_conv{stage}_blk": halve})
                width //= 2
        self.then(batch_norm=BatchNorm(width, "relu"))
        self._end("pool2d_avg", "out", lambda: Linear(width, num_classes, uniform(width)))


class _Fire(Layer):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self._conv = Chain(_conv=Conv2D(inputs, outputs // 8, 1))
        self._conv_path1 = Chain(_conv=Conv2D(outputs // 8, outputs // 2, 1))
        self._conv_path2 = Chain(_conv=Conv2D(outputs // 8, outputs // 2, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        x = relu(self._conv(x))
        return concat([relu(self._conv_path1(x)), relu(self._conv_path2(x))], 1)


class SqueezeNet(Classifier):
    """Eight blocks that narrow and then widen. `version` is "1.0", or "1.1" for less work."""

    def __init__(self, version: str, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        if version not in ("1.0", "1.1"):
            raise AssertionError(f'SqueezeNet: version must be "1.0" or "1.1", not {version!r}')
        self.version = version
        width, kernel, padding, pooled = (
            (96, 7, 0, (3, 7)) if version == "1.0" else (64, 3, 1, (2, 4))
        )
        self.then(_conv=Conv2D(3, width, kernel, 2, padding))
        self.then(relu, _pool=MaxPool2D(3, 2))
        for number, outputs in enumerate((128, 128, 256, 256, 384, 384, 512, 512), 1):
            self.then(**{f"_conv{number}": _Fire(width, outputs)})
            if number in pooled:
                self.then("_pool")
            width = outputs
        if num_classes > 0:
            self.then(_drop=old_dropout(0.5), _conv9=Conv2D(width, num_classes, 1))
        if with_pool:
            self.then(relu, _avg_pool=AdaptiveAvgPool2D(1))
            self.then(flattened)


def _depthwise(channels: int, stride: int) -> Layer:
    return ConvNormActivation(channels, channels, 3, stride, groups=channels, activation_layer=None)


class _Shuffled(Chain):
    """Filters half of the channels, and interleaves them with the other half."""

    def __init__(self, half: int, pointwise: MakeLayer) -> None:
        super().__init__(_conv_pw=pointwise(half, half), _conv_dw=_depthwise(half, 1))
        self.then(_conv_linear=pointwise(half, half))

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = chunk(x, 2, 1)
        return channel_shuffle(concat([kept, super().forward(changed)], 1), 2)


class _ShuffledDown(Chain):
    """Interleaves two paths that each halve the image."""

    def __init__(self, inputs: int, half: int, pointwise: MakeLayer) -> None:
        super().__init__()
        self._conv_dw_1, self._conv_linear_1 = _depthwise(inputs, 2), pointwise(inputs, half)
        self.then(_conv_pw_2=pointwise(inputs, half), _conv_dw_2=_depthwise(half, 2))
        self.then(_conv_linear_2=pointwise(half, half))

    def forward(self, x: Tensor) -> Tensor:
        short = self._conv_linear_1(self._conv_dw_1(x))
        return channel_shuffle(concat([short, super().forward(x)], 1), 2)


class ShuffleNetV2(Classifier):
    """Blocks that split and shuffle channels. `act` is "relu", "swish" or None."""

    def __init__(
        self,
        scale: float = 1.0,
        act: str | None = "relu",
        num_classes: int = 1000,
        with_pool: bool = True,
    ) -> None:
        super().__init__(num_classes, with_pool)
        activations = {"relu": ReLU, "swish": Swish, None: None}
        if scale not in _SHUFFLE or act not in activations:
            known = f"a scale in {list(_SHUFFLE)} and an act in {list(activations)}"
            raise NotImplementedError(f"ShuffleNetV2: needs {known}, not {scale} and {act!r}")
        unit = functools.partial(ConvNormActivation, activation_layer=activations[act])
        pointwise = functools.partial(unit, kernel_size=1)
        self.scale, inputs, (*widths, last) = scale, 24, _SHUFFLE[scale]
        self.then(_conv1=unit(3, inputs, 3, 2), _max_pool=MaxPool2D(3, 2, 1))
        for stage, count, width in zip((2, 3, 4), (4, 8, 4), widths, strict=True):
            self.then(**{f"{stage}_1": _ShuffledDown(inputs, width // 2, pointwise)})
            for number in range(2, count + 1):
                self.then(**{f"{stage}_{number}": _Shuffled(width // 2, pointwise)})
            inputs = width
        self.then(_last_conv=pointwise(inputs, last))
        self._end("_pool2d_avg", "_fc", lambda: Linear(last, num_classes))


densenet121 = variant("densenet121", DenseNet, 121)
densenet161 = variant("densenet161", DenseNet, 161)
densenet169 = variant("densenet169", DenseNet, 169)
densenet201 = variant("densenet201", DenseNet, 201)
densenet264 = variant("densenet264", DenseNet, 264)
squeezenet1_0 = variant("squeezenet1_0", SqueezeNet, "1.0")
squeezenet1_1 = variant("squeezenet1_1", SqueezeNet, "1.1")
shufflenet_v2_x0_25 = variant("shufflenet_v2_x0_25", ShuffleNetV2, 0.25)
shufflenet_v2_x0_33 = variant("shufflenet_v2_x0_33", ShuffleNetV2, 0.33)
shufflenet_v2_x0_5 = variant("shufflenet_v2_x0_5", ShuffleNetV2, 0.5)
shufflenet_v2_x1_0 = variant("shufflenet_v2_x1_0", ShuffleNetV2, 1.0)
shufflenet_v2_x1_5 = variant("shufflenet_v2_x1_5", ShuffleNetV2, 1.5)
shufflenet_v2_x2_0 = variant("shufflenet_v2_x2_0", ShuffleNetV2, 2.0)
shufflenet_v2_swish = variant("shufflenet_v2_swish", ShuffleNetV2, 1.0, "swish")
