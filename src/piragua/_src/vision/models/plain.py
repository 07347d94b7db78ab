"""Networks that are one chain of layers: LeNet, AlexNet and VGG."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.nn.containers import Sequential
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.activation import ReLU
from piragua._src.nn.layers.common import Dropout, Linear
from piragua._src.nn.layers.conv import Conv2D
from piragua._src.nn.layers.norm import BatchNorm2D
from piragua._src.nn.layers.pooling import MaxPool2D
from piragua._src.ops.nn.activation import relu
from piragua._src.vision.models.blocks import Chain, Classifier, flattened, old_dropout, uniform
from piragua._src.vision.models.published import built, named, variant

__all__ = ["VGG", "AlexNet", "LeNet", "alexnet", "make_layers", "vgg11", "vgg13", "vgg16", "vgg19"]


class LeNet(Classifier):
    """A small network for grey images of 28 by 28 pixels."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__(num_classes)
        first = Conv2D(1, 6, 3, padding=1), ReLU(), MaxPool2D(2, 2)
        self.then(features=Sequential(*first, Conv2D(6, 16, 5), ReLU(), MaxPool2D(2, 2)))
        if num_classes > 0:
            head = Sequential(Linear(400, 120), Linear(120, 84), Linear(84, num_classes))
            self.then(flattened, fc=head)


def _alex_conv(inputs: int, outputs: int, kernel: int, stride: int, padding: int) -> Conv2D:
    start = uniform(inputs * kernel**2)
    return Conv2D(inputs, outputs, kernel, stride, padding, weight_attr=start, bias_attr=start)


def _pooled(conv: Conv2D) -> Chain:
    return Chain(_conv=conv, relu=ReLU(), _pool=MaxPool2D(3, 2))


class AlexNet(Classifier):
    """Five convolutions and three linear layers, for images of 224 by 224 pixels."""

    def __init__(self, num_classes: int = 1000) -> None:
        super().__init__(num_classes)
        self.then(_conv1=_pooled(_alex_conv(3, 64, 11, 4, 2)))
        self.then(_conv2=_pooled(_alex_conv(64, 192, 5, 1, 2)))
        self.then(_conv3=_alex_conv(192, 384, 3, 1, 1))
        self.then(relu, _conv4=_alex_conv(384, 256, 3, 1, 1))
        self.then(relu, _conv5=_pooled(_alex_conv(256, 256, 3, 1, 1)))
        if num_classes > 0:
            start = uniform(9216)
            self.then(flattened, _drop1=old_dropout(0.5), _fc6=Linear(9216, 4096, start, start))
            self.then(relu, _drop2=old_dropout(0.5), _fc7=Linear(4096, 4096, start, start))
            self.then(relu, _fc8=Linear(4096, num_classes, start, start))


class VGG(Classifier):
    """Three linear layers on top of `features`, which must give 512 channels."""

    def __init__(self, features: Layer, num_classes: int = 1000, with_pool: bool = True) -> None:
        super().__init__(num_classes, with_pool)

        def head() -> Layer:
            hidden = [(Linear(inputs, 4096), ReLU(), Dropout()) for inputs in (512 * 7 * 7, 4096)]
            return Sequential(*hidden[0], *hidden[1], Linear(4096, num_classes))

        self.then(features=features)
        self._end("avgpool", "classifier", head, size=7)


def make_layers(cfg: Sequence[int | str], batch_norm: bool = False) -> Sequential:
    """Return the features of a VGG: a convolution for each width, and a pool for each "M"."""
    layers: list[Layer] = []
    inputs = 3
    for width in cfg:
        if isinstance(width, str):
            layers.append(MaxPool2D(2, 2))
        else:
            layers.append(Conv2D(inputs, width, 3, padding=1))
            layers += [BatchNorm2D(width), ReLU()] if batch_norm else [ReLU()]
            inputs = width
    return Sequential(*layers)


def _vgg(name: str, *counts: int) -> Callable[..., VGG]:
    plan: list[int | str] = []
    for width, count in zip((64, 128, 256, 512, 512), counts, strict=True):
        plan += [*[width] * count, "M"]

    def make(pretrained: bool = False, batch_norm: bool = False, **kwargs: Any) -> VGG:
        label = f"{name} with batch_norm" if batch_norm else name
        return built(label, pretrained, lambda: VGG(make_layers(plan, batch_norm), **kwargs))

    return named(name, make, VGG)


alexnet = variant("alexnet", AlexNet)
vgg11 = _vgg("vgg11", 1, 1, 2, 2, 2)
vgg13 = _vgg("vgg13", 2, 2, 2, 2, 2)
vgg16 = _vgg("vgg16", 2, 2, 3, 3, 3)
vgg19 = _vgg("vgg19", 2, 2, 4, 4, 4)
