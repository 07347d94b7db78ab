"""Activation layers."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.nn.initializers import Constant
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.stateless import Stateless, settings
from piragua._src.ops.basic import meta_of
from piragua._src.ops.nn import activation
from piragua._src.ops.nn.noisy_activation import rrelu
from piragua._src.ops.nn.softmax import log_softmax, softmax

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Maxout",
    "Mish",
    "PReLU",
    "RReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softmax2D",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Swish",
    "Tanh",
    "Tanhshrink",
    "ThresholdedReLU",
]


def _softmax_of_channels(x: Tensor) -> Tensor:
    if meta_of(x).rank not in (3, 4):
        raise AssertionError(f"Softmax2D: x must have 3 or 4 axes, not {x.ndim}")
    return softmax(x, -3)


class _Plain(Stateless, shows="name"):
    name: str | None = None


class CELU(Stateless, calls=activation.celu):
    """ELU with a slope that is continuous at 0."""

    alpha: float = 1.0
    name: str | None = None


class ELU(Stateless, calls=activation.elu):
    """`x` above 0, and `alpha * (exp(x) - 1)` below."""

    alpha: float = 1.0
    name: str | None = None


class GELU(Stateless, calls=activation.gelu):
    """`x` times the normal distribution function at `x`."""

    approximate: bool | str = False
    name: str | None = None


class GLU(Stateless, calls=activation.glu, dim="axis"):
    """The first half of `axis`, gated by the sigmoid of the second."""

    axis: int = -1
    name: str | None = None


class Hardshrink(Stateless, calls=activation.hardshrink, lambd="threshold"):
    """0 within `threshold` of 0, and `x` elsewhere."""

    threshold: float = 0.5
    name: str | None = None


class Hardsigmoid(_Plain, calls=activation.hardsigmoid):
    """`x / 6 + 0.5`, kept between 0 and 1."""


class Hardswish(_Plain, calls=activation.hardswish):
    """`x` times its hard sigmoid."""


class Hardtanh(Stateless, calls=activation.hardtanh):
    """`x`, kept between `min` and `max`."""

    min: float = -1.0
    max: float = 1.0
    name: str | None = None


class LeakyReLU(Stateless, calls=activation.leaky_relu):
    """`x` above 0, and `negative_slope * x` below."""

    negative_slope: float = 0.01
    name: str | None = None


class LogSigmoid(_Plain, calls=activation.log_sigmoid):
    """The logarithm of the sigmoid."""


class LogSoftmax(Stateless, calls=log_softmax):
    """The logarithm of the softmax along `axis`."""

    axis: int = -1
    name: str | None = None


class Maxout(Stateless, calls=activation.maxout):
    """The largest of every `groups` neighbouring channels."""

    groups: int
    axis: int = 1
    name: str | None = None


class Mish(_Plain, calls=activation.mish):
    """`x * tanh(softplus(x))`."""


class ReLU(_Plain, calls=activation.relu):
    """`max(x, 0)`."""


class ReLU6(_Plain, calls=activation.relu6):
    """`x`, kept between 0 and 6."""


class RReLU(Stateless, calls=rrelu, shows="lower upper training dtype name", dtype="_dtype"):
    """A leaky ReLU whose slopes are random in training, and their mean otherwise."""

    lower: float = 1 / 8
    upper: float = 1 / 3
    name: str | None = None


class SELU(Stateless, calls=activation.selu):
    """ELU times `scale`, which keeps a mean of 0 and a variance of 1."""

    scale: float = 1.0507009873554805
    alpha: float = 1.6732632423543772
    name: str | None = None


class Sigmoid(_Plain, calls=activation.sigmoid):
    """`1 / (1 + exp(-x))`."""


class Silu(Stateless, calls=activation.silu):
    """`x * sigmoid(x)`."""

    inplace: bool = False
    name: str | None = None


class Softmax(Stateless, calls=softmax):
    """`exp(x)`, scaled to sum to 1 along `axis`."""

    axis: int = -1
    name: str | None = None


class Softmax2D(_Plain, calls=_softmax_of_channels):
    """The softmax over the channels of an image or a batch of them."""


class Softplus(Stateless, calls=activation.softplus):
    """`log(1 + exp(beta * x)) / beta`, or `x` once `beta * x` passes `threshold`."""

    beta: float = 1
    threshold: float = 20
    name: str | None = None


class Softshrink(Stateless, calls=activation.softshrink, lambd="threshold"):
    """`x` moved towards 0 by at most `threshold`."""

    threshold: float = 0.5
    name: str | None = None


class Softsign(_Plain, calls=activation.softsign):
    """`x / (1 + abs(x))`."""


class Swish(_Plain, calls=activation.swish):
    """`x * sigmoid(x)`."""


class Tanh(_Plain, calls=activation.tanh):
    """The hyperbolic tangent."""


class Tanhshrink(_Plain, calls=activation.tanhshrink):
    """`x - tanh(x)`."""


class ThresholdedReLU(Stateless, calls=activation.thresholded_relu):
    """`x` above `threshold`, and `value` elsewhere."""

    threshold: float = 1.0
    value: float = 0.0
    name: str | None = None


class PReLU(Layer):
    """A leaky ReLU that learns one slope, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_parameters, self._init, self._weight_attr = num_parameters, init, weight_attr
        self._data_format, self._name = data_format, name
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` with its negative elements scaled."""
        return activation.prelu(x, self._weight, self._data_format)

    def extra_repr(self) -> str:
        """Return the options."""
        return settings(
            num_parameters=self._num_parameters,
            data_format=self._data_format,
            init=self._init,
            dtype=self._dtype,
            name=self._name,
        )


SiLU = Silu
