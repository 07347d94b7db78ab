"""Paddle's earlier interface to quantization-aware training, which PaddleSlim's `QAT` calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from piragua._src.core.errors import require
from piragua._src.jit.saving import save
from piragua._src.nn.layer import Layer
from piragua._src.quantization import fake_layers
from piragua._src.quantization.fake_layers import Maker, MAOutputScaleLayer

_QUANTIZED: dict[str, Callable[..., Layer]] = {
    "Conv2D": fake_layers.QuantizedConv2D,
    "Conv2DTranspose": fake_layers.QuantizedConv2DTranspose,
    "Linear": fake_layers.QuantizedLinear,
}


class ImperativeQuantAware:
    """Makes a model round the inputs and weights of its products, and measure each output."""

    def __init__(
        self,
        quantizable_layer_type: Sequence[str | type] = tuple(_QUANTIZED),
        weight_quantize_type: str = "abs_max",
        activation_quantize_type: str = "moving_average_abs_max",
        weight_bits: int = 8,
        activation_bits: int = 8,
        moving_rate: float = 0.9,
        fuse_conv_bn: bool = False,
        weight_preprocess_layer: Maker = None,
        act_preprocess_layer: Maker = None,
        weight_quantize_layer: Maker = None,
        act_quantize_layer: Maker = None,
        onnx_format: bool = False,
    ) -> None:
        require(not fuse_conv_bn, "fuse_conv_bn", fuse_conv_bn, "False")
        require(not onnx_format, "onnx_format", onnx_format, "False")
        self._kinds = [x if isinstance(x, str) else x.__name__ for x in quantizable_layer_type]
        for kind in self._kinds:
            require(kind in _QUANTIZED, "a quantizable layer", kind, f"one of {list(_QUANTIZED)}")
        self._moving_rate = moving_rate
        self._options = {
            "weight_quantize_type": weight_quantize_type,
            "activation_quantize_type": activation_quantize_type,
            "weight_bits": weight_bits,
            "activation_bits": activation_bits,
            "moving_rate": moving_rate,
            "weight_pre_layer": weight_preprocess_layer,
            "act_pre_layer": act_preprocess_layer,
            "weight_quant_layer": weight_quantize_layer,
            "act_quant_layer": act_quantize_layer,
        }

    def quantize(self, model: Layer) -> Layer:
        """Replace the model's layers in place, except those with `skip_quant`, and return it."""
        require(isinstance(model, Layer), "model", model, "a Layer")
        self._replace_children(model, {})
        return model

    def _replace_children(self, parent: Layer, replaced: dict[Layer, Layer]) -> None:
        for name, child in list(parent._sub_layers.items()):
            if child is not None:
                if child not in replaced:  # a shared layer stays shared
                    replaced[child] = self._replacement(child, replaced)
                parent.add_sublayer(name, replaced[child])

    def _replacement(self, layer: Layer, replaced: dict[Layer, Layer]) -> Layer:
        kinds = [base.__name__ for base in type(layer).__mro__ if base.__name__ in self._kinds]
        if kinds and not getattr(layer, "skip_quant", False):
            layer = _QUANTIZED[kinds[0]](layer, **self._options)
        elif layer._sub_layers or hasattr(layer, "__iter__"):
            self._replace_children(layer, replaced)
            return layer
        return MAOutputScaleLayer(layer, self._moving_rate)

    def save_quantized_model(
        self, layer: Layer, path: str, input_spec: Any = None, **config: Any
    ) -> None:
        """Export the model with its rounding, as `jit.save` does."""
        save(layer, path, input_spec, **config)
