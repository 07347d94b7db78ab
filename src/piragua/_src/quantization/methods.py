"""Putting quanters into a model, and fixing their grids afterwards."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable

from piragua._src.nn.layer import Layer
from piragua._src.quantization.config import QuantConfig, SingleLayerConfig
from piragua._src.quantization.converted import (
    ConvertibleQuantedLayer,
    LinearQuanterDequanter,
    is_calibrated,
)
from piragua._src.quantization.layers import ObserveWrapper
from piragua._src.quantization.quanters import BaseQuanter


def _replace_children(model: Layer, replacement: Callable[[Layer], Layer]) -> Layer:
    """Replace each sublayer of `model`. One that is held under two names stays one."""
    new = {id(child): replacement(child) for child in model.children()}
    for name, child in list(model._sub_layers.items()):
        model._sub_layers[name] = new.get(id(child), child)
    return model


class Quantization(metaclass=abc.ABCMeta):
    """What quantization in training and after it have in common."""

    def __init__(self, config: QuantConfig) -> None:
        self._config = copy.deepcopy(config)

    @abc.abstractmethod
    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """Return `model`, or a copy, with the quanters that the config asks for."""

    def convert(self, model: Layer, inplace: bool = False, remain_weight: bool = False) -> Layer:
        """Return `model`, or a copy, with `quantize_linear` and `dequantize_linear` for quanters.

        Weights become whole numbers, unless `remain_weight`. An observer that no data has reached
        stays, and what it observes is not quantized.
        """

        def converted(layer: Layer) -> Layer:
            if isinstance(layer, ConvertibleQuantedLayer):
                layer._fix_grids(remain_weight)
                return layer
            if isinstance(layer, BaseQuanter):
                return LinearQuanterDequanter.from_quanter(layer) if is_calibrated(layer) else layer
            return _replace_children(layer, converted)

        return converted(model if inplace else copy.deepcopy(model))

    def _with_quanters(self, model: Layer) -> Layer:
        rules = self._config
        rules._outline = rules.outline(model, rules.global_config)

        def quanted(layer: Layer, inherited: SingleLayerConfig | None) -> Layer:
            config, kind = rules.config_of(layer, inherited), type(layer)
            if kind in rules.qat_layer_mappings.values() or kind is ObserveWrapper:
                return layer
            if config and kind in rules.qat_layer_mappings:
                return rules.qat_layer_mappings[kind](layer, config)
            is_leaf = not layer._sub_layers or kind in rules.customized_leaves
            _replace_children(layer, lambda child: quanted(child, config))
            if is_leaf and config and config.activation is not None:
                return ObserveWrapper(config.activation._instance(layer), layer)
            return layer

        return _replace_children(model, lambda child: quanted(child, rules.global_config))

    def __repr__(self) -> str:
        return self._config.details()


class QAT(Quantization):
    """Quantization-aware training: the model learns to live with the rounding."""

    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """Return `model`, or a copy, with quanters. Train it, and then `convert` it."""
        if not model.training:
            raise AssertionError("QAT needs a model in training mode: call model.train()")
        return self._with_quanters(model if inplace else copy.deepcopy(model))


class PTQ(Quantization):
    """Post-training quantization: scales are measured on sample data."""

    def quantize(self, model: Layer, inplace: bool = False) -> Layer:
        """Return `model`, or a copy, with observers. Run it on samples, and then `convert` it."""
        if inplace and model.training:
            raise AssertionError("PTQ needs a model in evaluation mode: call model.eval()")
        return self._with_quanters(model if inplace else copy.deepcopy(model).eval())
