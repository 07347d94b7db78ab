"""`nn.quant.quant_layers`: the layers of Paddle's older quantization-aware training."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import state
from piragua._src.nn.layer import Layer
from piragua._src.ops.basic import as_type
from piragua._src.ops.matmul import matmul
from piragua._src.ops.nn.conv import conv2d, conv2d_transpose
from piragua._src.ops.nn.linear import linear
from piragua._src.ops.nn.padding import pad
from piragua._src.ops.quantized import TIES_AWAY, fake_quantize, largest_size, top_of_grid
from piragua._src.quantization.converted import through
from piragua._src.quantization.quanters import follow_largest_size, statistic

__all__ = [
    "FakeQuantAbsMax",
    "FakeQuantChannelWiseAbsMax",
    "FakeQuantMAOutputScaleLayer",
    "FakeQuantMovingAverageAbsMax",
    "MAOutputScaleLayer",
    "MovingAverageAbsMaxScale",
    "QuantStub",
    "QuantizedConv2D",
    "QuantizedConv2DTranspose",
    "QuantizedLinear",
    "QuantizedMatmul",
]

Maker = Callable[[], Layer] | None


class _Scaled(Layer):
    def __init__(self, reduce_type: str | None) -> None:
        super().__init__()
        if reduce_type is not None:
            raise NotImplementedError("reduce_type is not supported: each rank has its own scales")

    def _rounded(self, x: Tensor, axis: int) -> Tensor:
        """Return `x` on a grid that just covers it, whose scale is kept if there is room for it."""
        scale = largest_size(x, axis)
        is_inference = state.tracer is not None and not self.training  # which must write nothing
        if self._scale is not None and not is_inference:
            overwrite(self._scale, as_type(scale, self._scale.dtype))
        return fake_quantize(x, scale, axis, top_of_grid(self._quant_bits), TIES_AWAY)


class FakeQuantAbsMax(_Scaled):
    """Rounds to a grid whose top is the largest size in the input."""

    def __init__(
        self,
        name: str | None = None,
        quant_bits: int = 8,
        dtype: Any = "float32",
        quant_on_weight: bool = False,
        reduce_type: None = None,
    ) -> None:
        super().__init__(reduce_type)
        self._quant_bits, stem = quant_bits, f"{name or 'quant_dequant'}.scale"
        self._scale = statistic(self, stem, [1], 0.001, dtype) if quant_on_weight else None

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` rounded. The gradient passes straight through."""
        return self._rounded(input, -1)


class FakeQuantChannelWiseAbsMax(_Scaled):
    """Rounds each channel of a weight to a grid whose top is its largest size."""

    def __init__(
        self,
        name: str | None = None,
        channel_num: int | None = None,
        quant_bits: int = 8,
        quant_axis: int = 0,
        dtype: Any = "float32",
        quant_on_weight: bool = False,
        reduce_type: None = None,
    ) -> None:
        super().__init__(reduce_type)
        require(quant_on_weight, "quant_on_weight", quant_on_weight, "True for channels' scales")
        require(channel_num, "channel_num", channel_num, "given")
        self._quant_bits, self._quant_axis = quant_bits, quant_axis
        self._scale = statistic(self, f"{name or 'quant_dequant'}.scale", [channel_num], 0, dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` rounded. The gradient passes straight through."""
        return self._rounded(input, self._quant_axis)


class FakeQuantMovingAverageAbsMax(_Scaled):
    """Rounds to a grid whose top follows, in training, a moving mean of the largest size."""

    def __init__(
        self,
        name: str | None = None,
        moving_rate: float = 0.9,
        quant_bits: int = 8,
        dtype: Any = "float32",
        reduce_type: None = None,
    ) -> None:
        super().__init__(reduce_type)
        self._moving_rate, self._quant_bits, stem = moving_rate, quant_bits, name or "quant_dequant"
        self._scale = statistic(self, f"{stem}.scale", [1], 0.001, dtype)
        self._state = statistic(self, f"{stem}.state", [1], 1, dtype)
        self._accum = statistic(self, f"{stem}.accum", [1], 1, dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` rounded. The gradient passes straight through."""
        scale = follow_largest_size(self, input)
        return fake_quantize(input, scale, -1, top_of_grid(self._quant_bits), TIES_AWAY)


class MovingAverageAbsMaxScale(_Scaled):
    """Keeps, in training, a moving mean of the largest size in its input."""

    def __init__(
        self,
        name: str | None = None,
        moving_rate: float = 0.9,
        dtype: Any = "float32",
        reduce_type: None = None,
    ) -> None:
        super().__init__(reduce_type)
        self._moving_rate = moving_rate
        self._scale, self._state, self._accum = (
            statistic(self, f"{name or 'outscale'}.{part}", [1], 0, dtype)
            for part in ("scale", "state", "accum")
        )

    def forward(self, input: Tensor) -> Tensor:
        """Return `input`."""
        follow_largest_size(self, input)
        return input


QuantStub = MovingAverageAbsMaxScale


def _quanter(
    kind: str, name: str | None, bits: int, rate: float, channels: tuple[int, int] | None = None
) -> Layer:
    """Return the layer that rounds an input, or a weight with so many `channels` on an axis."""
    if kind == "channel_wise_abs_max" and channels:
        return FakeQuantChannelWiseAbsMax(name, channels[0], bits, channels[1], "float32", True)
    if kind == "moving_average_abs_max":
        return FakeQuantMovingAverageAbsMax(name, rate, bits)
    kinds = "abs_max, moving_average_abs_max or, for a weight, channel_wise_abs_max"
    require(kind == "abs_max", "a quantize type", kind, kinds)
    return FakeQuantAbsMax(name, bits, quant_on_weight=channels is not None)


class _QuantizedProduct(Layer):
    _channel_axis: int  # of the weight
    _copied: tuple[str, ...] = ()  # the attributes that it takes from the layer

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Maker = None,
        act_pre_layer: Maker = None,
        weight_quant_layer: Maker = None,
        act_quant_layer: Maker = None,
    ) -> None:
        super().__init__()
        for name in ("weight", "bias", *self._copied):
            setattr(self, name, getattr(layer, name))
        channels = layer.weight.shape[self._channel_axis], self._channel_axis
        for_weight = weight_quantize_type, layer.weight.name, weight_bits, moving_rate, channels
        for_input = activation_quantize_type, layer.full_name(), activation_bits, moving_rate
        self._fake_quant_weight = (
            weight_quant_layer() if weight_quant_layer else _quanter(*for_weight)
        )
        self._fake_quant_input = act_quant_layer() if act_quant_layer else _quanter(*for_input)
        self._act_preprocess = act_pre_layer() if act_pre_layer else None
        self._weight_preprocess = weight_pre_layer() if weight_pre_layer else None

    def _operands(self, input: Tensor) -> tuple[Tensor, Tensor]:
        x = self._fake_quant_input(through(self._act_preprocess, input))
        return x, self._fake_quant_weight(through(self._weight_preprocess, self.weight))


class QuantizedLinear(_QuantizedProduct):
    """A `Linear` whose input and weight are rounded."""

    _channel_axis = 1

    def forward(self, input: Tensor) -> Tensor:
        """Return the product, plus the bias."""
        return linear(*self._operands(input), self.bias)


class QuantizedConv2D(_QuantizedProduct):
    """A `Conv2D` whose input and weight are rounded."""

    _channel_axis = 0
    _copied = ("_stride", "_padding", "_dilation", "_groups", "_data_format", "_padding_mode")

    def forward(self, input: Tensor) -> Tensor:
        """Return the convolution, plus the bias."""
        (x, weight), padding = self._operands(input), self._padding
        if self._padding_mode != "zeros":
            x, padding = pad(x, [padding] * 4, self._padding_mode, 0, self._data_format), 0
        options = self._stride, padding, self._dilation, self._groups, self._data_format
        return conv2d(x, weight, self.bias, *options)


class QuantizedConv2DTranspose(_QuantizedProduct):
    """A `Conv2DTranspose` whose input and weight are rounded."""

    _channel_axis = 1
    _copied = ("_stride", "_padding", "_dilation", "_groups", "_data_format", "output_padding")

    def forward(self, input: Tensor, output_size: Any = None) -> Tensor:
        """Return the transposed convolution. `output_size` overrules the `output_padding`."""
        return conv2d_transpose(
            *self._operands(input),
            self.bias,
            stride=self._stride,
            padding=self._padding,
            output_padding=self.output_padding if output_size is None else 0,
            dilation=self._dilation,
            groups=self._groups,
            output_size=output_size,
            data_format=self._data_format,
        )


class QuantizedMatmul(Layer):
    """A product of two inputs that are rounded. It has no weight for the weight's options."""

    def __init__(
        self,
        layer: Layer | None = None,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "abs_max",
        weight_pre_layer: Maker = None,
        act_pre_layer: Maker = None,
        weight_quant_layer: Maker = None,
        act_quant_layer: Maker = None,
    ) -> None:
        super().__init__()
        settings = activation_quantize_type, None, activation_bits, moving_rate
        make = act_quant_layer or (lambda: _quanter(*settings))
        self._fake_quant_x, self._fake_quant_y = make(), make()
        self._act_preprocess_x = act_pre_layer() if act_pre_layer else None
        self._act_preprocess_y = act_pre_layer() if act_pre_layer else None

    def forward(
        self,
        x: Tensor,
        y: Tensor,
        transpose_x: bool = False,
        transpose_y: bool = False,
        name: str | None = None,
    ) -> Tensor:
        """Return the product."""
        x = self._fake_quant_x(through(self._act_preprocess_x, x))
        y = self._fake_quant_y(through(self._act_preprocess_y, y))
        return matmul(x, y, transpose_x, transpose_y)


class MAOutputScaleLayer(Layer):
    """A layer, with a `MovingAverageAbsMaxScale` on its output."""

    def __init__(
        self,
        layer: Any = None,
        moving_rate: float = 0.9,
        name: str | None = None,
        dtype: Any = "float32",
        reduce_type: None = None,
    ) -> None:
        super().__init__()
        self._layer, name = layer, name or layer.full_name()
        self._ma_output_scale = MovingAverageAbsMaxScale(name, moving_rate, dtype, reduce_type)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Return what the layer does. Several outputs are not measured."""
        out = self._layer(*inputs, **kwargs)
        return self._ma_output_scale(out) if isinstance(out, Tensor) else out


class FakeQuantMAOutputScaleLayer(Layer):
    """A layer, with a `FakeQuantMovingAverageAbsMax` on its output."""

    def __init__(
        self,
        layer: Layer,
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        name: str | None = None,
        reduce_type: None = None,
        *args: object,
        **kwargs: object,
    ) -> None:
        super().__init__()
        self._layer = layer
        self._fake_quant_output = FakeQuantMovingAverageAbsMax(
            name or layer.full_name(), moving_rate, activation_bits, reduce_type=reduce_type
        )

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """Return what the layer does, rounded. Several outputs are left alone."""
        out = self._layer(*inputs, **kwargs)
        return self._fake_quant_output(out) if isinstance(out, Tensor) else out
