"""What the families of models share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.nn.containers import Sequential
from piragua._src.nn.initializers import Uniform
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.activation import ReLU
from piragua._src.nn.layers.common import Dropout
from piragua._src.nn.layers.conv import Conv2D
from piragua._src.nn.layers.norm import BatchNorm2D
from piragua._src.nn.layers.pooling import AdaptiveAvgPool2D
from piragua._src.nn.parameter import ParamAttr
from piragua._src.ops.shapes import flatten

MakeLayer = Callable[..., Layer]


class Chain(Layer):
    """Calls the layers given to `then`, in order. They are attributes, which users may replace."""

    def __init__(self, **layers: Layer) -> None:
        super().__init__()
        self._steps: list[str | Callable[[Tensor], Tensor]] = []
        self.then(**layers)

    def then(self, *steps: str | Callable[[Tensor], Tensor], **layers: Layer) -> None:
        """Append functions or the names of earlier layers, and then new layers."""
        for name, layer in layers.items():
            self.add_sublayer(name, layer)
        self._steps += [*steps, *layers]

    def forward(self, x: Tensor) -> Tensor:
        """Pass `x` through each step."""
        for step in self._steps:
            x = (getattr(self, step) if isinstance(step, str) else step)(x)
        return x


class Classifier(Chain):
    """A network that ends in a pool if `with_pool`, and in a head if `num_classes` is positive."""

    def __init__(self, num_classes: int, with_pool: bool = True) -> None:
        super().__init__()
        self.num_classes, self.with_pool = num_classes, with_pool

    def _end(self, pool: str, head: str, make_head: Callable[[], Layer], size: int = 1) -> None:
        if self.with_pool:
            self.then(**{pool: AdaptiveAvgPool2D(size)})
        if self.num_classes > 0:
            self.then(flattened, **{head: make_head()})


class ConvNormActivation(Sequential):
    """A convolution, a norm and an activation. By default the padding keeps the size."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any = 3,
        stride: Any = 1,
        padding: Any = None,
        groups: int = 1,
        norm_layer: MakeLayer | None = BatchNorm2D,
        activation_layer: MakeLayer | None = ReLU,
        dilation: int = 1,
        bias: Any = None,
    ) -> None:
        if padding is None and isinstance(kernel_size, int):
            padding = (kernel_size - 1) // 2 * dilation
        elif padding is None:
            padding = [(side - 1) // 2 * dilation for side in kernel_size]
        bias = norm_layer is None if bias is None else bias
        options = kernel_size, stride, padding, dilation, groups
        layers: list[Layer] = [Conv2D(in_channels, out_channels, *options, bias_attr=bias)]
        layers += [norm_layer(out_channels)] if norm_layer else []
        super().__init__(*layers, *([activation_layer()] if activation_layer else []))


def flattened(x: Tensor) -> Tensor:
    """Return a row for each image."""
    return flatten(x, 1)


def bare_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, **options: Any) -> Conv2D:
    """Return a convolution without a bias, padded to keep the size."""
    padding = kernel // 2 * options.get("dilation", 1)
    return Conv2D(inputs, outputs, kernel, stride, padding, bias_attr=False, **options)


def uniform(fan_in: float) -> ParamAttr:
    """Return the setting of a parameter that starts within one over the root of `fan_in`."""
    return ParamAttr(initializer=Uniform(-(fan_in**-0.5), fan_in**-0.5))


def old_dropout(p: float) -> Dropout:
    """Return a dropout that scales in inference, as older published weights expect."""
    return Dropout(p, mode="downscale_in_infer")
