"""Networks whose blocks run several paths side by side: GoogLeNet and Inception v3."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.nn.containers import LayerList
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.common import Linear
from piragua._src.nn.layers.pooling import AdaptiveAvgPool2D, AvgPool2D, MaxPool2D
from piragua._src.ops.nn.activation import relu
from piragua._src.ops.slicing import concat
from piragua._src.vision.models.blocks import (
    Chain,
    Classifier,
    ConvNormActivation,
    bare_conv,
    flattened,
    old_dropout,
    uniform,
)
from piragua._src.vision.models.published import variant

__all__ = ["GoogLeNet", "InceptionV3", "googlenet", "inception_v3"]

# Blocks of GoogLeNet: the widths of 1×1; before and of 3×3; before and of 5×5; after the pool.
_GOOGLE = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


class _Paths(Layer):
    """Gives one input to several chains of layers, and joins the channels of their results."""

    def __init__(self, *paths: dict[str, Layer]) -> None:
        super().__init__()
        self._paths = [list(path) for path in paths]
        for path in paths:
            for name, layer in path.items():
                self.add_sublayer(name, layer)

    def _follow(self, names: Sequence[str], x: Tensor) -> Tensor:
        for name in names:
            x = getattr(self, name)(x)
        return x

    def forward(self, x: Tensor) -> Tensor:
        return concat([self._follow(path, x) for path in self._paths], 1)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> Chain:
    return Chain(_conv=bare_conv(inputs, outputs, kernel, stride))


def _google_block(inputs: int, widths: Sequence[int]) -> _Paths:
    one, before_three, three, before_five, five, pooled = widths
    return _Paths(
        {"_conv1": _conv(inputs, one, 1)},
        {"_conv3r": _conv(inputs, before_three, 1), "_conv3": _conv(before_three, three, 3)},
        {"_conv5r": _conv(inputs, before_five, 1), "_conv5": _conv(before_five, five, 5)},
        {"_pool": MaxPool2D(3, 1, 1), "_convprj": _conv(inputs, pooled, 1)},
    )


class GoogLeNet(Layer):
    """Nine inception blocks. It returns the main scores, and those of two earlier heads."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool
        self._conv, self._pool = _conv(3, 64, 7, 2), MaxPool2D(3, 2)
        self._conv_1, self._conv_2 = _conv(64, 64, 1), _conv(64, 192, 3)
        inputs = 192
        for name, widths in _GOOGLE.items():
            self.add_sublayer(f"_ince{name}", _google_block(inputs, widths))
            inputs = sum(widths[::2]) + widths[-1]
        if with_pool:
            self._pool_5 = AdaptiveAvgPool2D(1)
            self._pool_o1, self._pool_o2 = AvgPool2D(5, 3), AvgPool2D(5, 3)
        if num_classes > 0:
            self._drop = old_dropout(0.4)
            self._fc_out = Linear(1024, num_classes, uniform(1024 / 3))
            for head, inputs in ((1, 512), (2, 528)):
                self.add_sublayer(f"_conv_o{head}", _conv(inputs, 128, 1))
                self.add_sublayer(f"_fc_o{head}", Linear(1152, 1024, uniform(2048 / 3)))
                self.add_sublayer(f"_drop_o{head}", old_dropout(0.7))
                self.add_sublayer(f"_out{head}", Linear(1024, num_classes, uniform(1024 / 3)))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the results of the three heads."""
        x, after = self._conv_2(self._conv_1(self._pool(self._conv(inputs)))), {}
        for name in _GOOGLE:
            x = self._pool(x) if name.endswith("a") else x
            x = after[name] = relu(getattr(self, f"_ince{name}")(x))
        first, second = after["4a"], after["4d"]
        if self.with_pool:
            x, first, second = self._pool_5(x), self._pool_o1(first), self._pool_o2(second)
        if self.num_classes > 0:
            x = self._fc_out(flattened(self._drop(x)))
            first = self._out1(self._drop_o1(relu(self._fc_o1(flattened(self._conv_o1(first))))))
            second = self._out2(self._drop_o2(self._fc_o2(flattened(self._conv_o2(second)))))
        return x, first, second


def _path(
    name: str, inputs: int, *steps: tuple[int, Any], halves: bool = False
) -> dict[str, Layer]:
    """Return convolutions, each given by its width and kernel. The last may halve the image."""
    path: dict[str, Layer] = {}
    for number, (outputs, kernel) in enumerate(steps, 1):
        options = (2, 0) if halves and number == len(steps) else (1, None)
        label = f"branch{name}_{number}" if len(steps) > 1 else f"branch{name}"
        path[label] = ConvNormActivation(inputs, outputs, kernel, *options)
        inputs = outputs
    return path


def _averaged(inputs: int, outputs: int) -> dict[str, Layer]:
    pool = AvgPool2D(3, 1, 1, exclusive=False)
    return {"branch_pool": pool, **_path("_pool_conv", inputs, (outputs, 1))}


def _square_block(inputs: int, pooled: int) -> _Paths:
    return _Paths(
        _path("1x1", inputs, (64, 1)),
        _path("5x5", inputs, (48, 1), (64, 5)),
        _path("3x3dbl", inputs, (64, 1), (96, 3), (96, 3)),
        _averaged(inputs, pooled),
    )


def _cross_block(width: int) -> _Paths:
    wide, tall = (width, (1, 7)), (width, (7, 1))
    return _Paths(
        _path("1x1", 768, (192, 1)),
        _path("7x7", 768, (width, 1), wide, (192, (7, 1))),
        _path("7x7dbl", 768, (width, 1), tall, wide, tall, (192, (1, 7))),
        _averaged(768, 192),
    )


class _Forked(_Paths):
    """A block whose two middle paths each end in a wide and a tall convolution, side by side."""

    def __init__(self, inputs: int) -> None:
        def fork(name: str) -> dict[str, Layer]:
            return _path(f"{name}a", 384, (384, (1, 3))) | _path(f"{name}b", 384, (384, (3, 1)))

        super().__init__(
            _path("1x1", inputs, (320, 1)),
            _path("3x3_1", inputs, (384, 1)) | fork("3x3_2"),
            _path("3x3dbl", inputs, (448, 1), (384, 3)) | fork("3x3dbl_3"),
            _averaged(inputs, 192),
        )

    def forward(self, x: Tensor) -> Tensor:
        first, *forked, last = self._paths
        results = [self._follow(first, x)]
        for path in forked:
            trunk = self._follow(path[:-2], x)
            results += [getattr(self, name)(trunk) for name in path[-2:]]
        return concat([*results, self._follow(last, x)], 1)


class _Blocks(LayerList):
    def forward(self, x: Tensor) -> Tensor:
        for block in self:
            x = block(x)
        return x


class InceptionV3(Classifier):
    """Eleven inception blocks with factored kernels, for images of 75 by 75 pixels or more."""

    def __init__(self, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)
        stem = Chain(
            conv_1a_3x3=ConvNormActivation(3, 32, 3, 2, 0),
            conv_2a_3x3=ConvNormActivation(32, 32, 3, 1, 0),
            conv_2b_3x3=ConvNormActivation(32, 64, 3),
            max_pool=MaxPool2D(3, 2),
            conv_3b_1x1=ConvNormActivation(64, 80, 1),
            conv_4a_3x3=ConvNormActivation(80, 192, 3, 1, 0),
        )
        stem.then("max_pool")
        blocks = [
            *map(_square_block, (192, 256, 288), (32, 64, 64)),
            _Paths(
                _path("3x3", 288, (384, 3), halves=True),
                _path("3x3dbl", 288, (64, 1), (96, 3), (96, 3), halves=True),
                {"branch_pool": MaxPool2D(3, 2)},
            ),
            *map(_cross_block, (128, 160, 160, 192)),
            _Paths(
                _path("3x3", 768, (192, 1), (320, 3), halves=True),
                _path("7x7x3", 768, (192, 1), (192, (1, 7)), (192, (7, 1)), (192, 3), halves=True),
                {"branch_pool": MaxPool2D(3, 2)},
            ),
            *map(_Forked, (1280, 2048)),
        ]
        self.then(inception_stem=stem, inception_block_list=_Blocks(blocks))
        if with_pool:
            self.then(avg_pool=AdaptiveAvgPool2D(1))
        if num_classes > 0:
            head = Linear(2048, num_classes, uniform(2048))
            self.then(flattened, dropout=old_dropout(0.2), fc=head)


googlenet = variant("googlenet", GoogLeNet)
inception_v3 = variant("inception_v3", InceptionV3)
