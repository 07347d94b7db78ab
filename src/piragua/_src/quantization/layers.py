"""The layers that stand in for a model's own while it is trained or calibrated."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.nn.layer import Layer
from piragua._src.ops.nn.conv import conv2d
from piragua._src.ops.nn.linear import linear
from piragua._src.ops.nn.padding import pad
from piragua._src.quantization.converted import ConvertibleQuantedLayer, through
from piragua._src.quantization.quanters import BaseQuanter, QuanterFactory


def _made_for(layer: Layer, factory: QuanterFactory | None) -> BaseQuanter | None:
    return None if factory is None else factory._instance(layer)


class _QuantedProduct(ConvertibleQuantedLayer):
    def __init__(self, layer: Layer, q_config: Any) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.weight_quanter = _made_for(layer, q_config.weight)
        self.activation_quanter = _made_for(layer, q_config.activation)

    def _operands(self, input: Tensor) -> tuple[Tensor, Tensor]:
        return through(self.activation_quanter, input), through(self.weight_quanter, self.weight)

    def weights_to_quanters(self) -> list[tuple[str, str]]:
        """Return the attribute name of the weight, with that of its quanter."""
        return [("weight", "weight_quanter")]

    def activation_quanters(self) -> list[str]:
        """Return the attribute name of the input's quanter."""
        return ["activation_quanter"]


class QuantedLinear(_QuantedProduct):
    """A `Linear` whose input and weight pass through quanters."""

    def forward(self, input: Tensor) -> Tensor:
        """Return the product, plus the bias."""
        return linear(*self._operands(input), self.bias)


class QuantedConv2D(_QuantedProduct):
    """A `Conv2D` whose input and weight pass through quanters."""

    def __init__(self, layer: Layer, q_config: Any) -> None:
        super().__init__(layer, q_config)
        self._stride, self._dilation, self._groups = layer._stride, layer._dilation, layer._groups
        self._padding, self._padding_mode = layer._padding, layer._padding_mode
        self._data_format = layer._data_format

    def forward(self, input: Tensor) -> Tensor:
        """Return the convolution, plus the bias."""
        (x, weight), padding = self._operands(input), self._padding
        if self._padding_mode != "zeros":
            x, padding = pad(x, [padding] * 4, self._padding_mode, 0, self._data_format), 0
        options = self._stride, padding, self._dilation, self._groups, self._data_format
        return conv2d(x, weight, self.bias, *options)


class Stub(Layer):
    """Marks a place in `forward` where a tensor is to be quantized, by `observer` if given."""

    def __init__(self, observer: QuanterFactory | None = None) -> None:
        super().__init__()
        self._observer = observer

    def forward(self, input: Tensor) -> Tensor:
        """Return `input`."""
        return input


class QuanterStub(Layer):
    """What a `Stub` becomes."""

    def __init__(self, layer: Stub, q_config: Any) -> None:
        super().__init__()
        self._observer = _made_for(layer, layer._observer or q_config.activation)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` after the quanter."""
        return through(self._observer, input)


class ObserveWrapper(Layer):
    """A layer whose first input, or else whose output, passes through a quanter."""

    def __init__(self, observer: Layer, observed: Layer, observe_input: bool = True) -> None:
        super().__init__()
        self._observer, self._observed, self._observe_input = observer, observed, observe_input

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Return what the layer does. Integers, such as the ids of words, are left alone."""
        if self._observe_input:
            return self._observed(*map(self._seen, inputs[:1]), *inputs[1:], **kwargs)
        return self._seen(self._observed(*inputs, **kwargs))

    def _seen(self, x: Any) -> Any:
        return self._observer(x) if isinstance(x, Tensor) and x.dtype.kind == "f" else x
