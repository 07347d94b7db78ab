"""Which layers of a model are quantized, and by what."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

from piragua._src.core.trees import as_list
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.common import Linear
from piragua._src.nn.layers.conv import Conv2D
from piragua._src.quantization.layers import QuantedConv2D, QuantedLinear, QuanterStub, Stub
from piragua._src.quantization.quanters import QuanterFactory

_STAND_INS: dict[type, Any] = {Stub: QuanterStub, Linear: QuantedLinear, Conv2D: QuantedConv2D}


class SingleLayerConfig(NamedTuple):
    """The factories of the quanters for a layer's input and for its weight."""

    activation: QuanterFactory | None
    weight: QuanterFactory | None

    def __str__(self) -> str:
        return f"activation: {self.activation}\nweight: {self.weight}"


def _config(activation: Any, weight: Any) -> SingleLayerConfig:
    for given in (activation, weight):
        if given is not None and not hasattr(given, "_instance"):
            raise TypeError(f"expected a factory such as AbsmaxObserver(), not {given!r:.60}")
    return SingleLayerConfig(activation, weight)


def _layer_type(given: Any) -> type[Layer]:
    if not (isinstance(given, type) and issubclass(given, Layer)):
        raise AssertionError(f"expected a subclass of Layer, not {given!r:.60}")
    return given


class QuantConfig:
    """A layer has the config of its name, or else of its type, or else of its parent.

    `activation` and `weight` are for the layers that get none in those ways.
    """

    def __init__(self, activation: QuanterFactory | None, weight: QuanterFactory | None) -> None:
        is_blank = activation is None and weight is None
        self._global_config = None if is_blank else _config(activation, weight)
        self._by_name: dict[str, SingleLayerConfig] = {}
        self._by_type: dict[type, SingleLayerConfig] = {}
        self._stand_ins = dict(_STAND_INS)
        self._leaves: list[type[Layer]] = []
        self._outline = ""

    def add_layer_config(self, layer: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the quanters of a layer, or of each in a list."""
        self.add_name_config([each.full_name() for each in as_list(layer)], activation, weight)

    def add_name_config(self, layer_name: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the quanters of the layer with this `full_name()`, or of each in a list."""
        self._by_name |= dict.fromkeys(as_list(layer_name), _config(activation, weight))

    def add_type_config(self, layer_type: Any, activation: Any = None, weight: Any = None) -> None:
        """Set the quanters of the layers of a class, or of each class in a list."""
        kinds = map(_layer_type, as_list(layer_type))
        self._by_type |= dict.fromkeys(kinds, _config(activation, weight))

    def add_qat_layer_mapping(self, source: type[Layer], target: type[Layer]) -> None:
        """Have each layer of the class `source` replaced by `target(layer, config)`."""
        self._stand_ins[_layer_type(source)] = _layer_type(target)

    def add_customized_leaf(self, layer_type: type[Layer]) -> None:
        """Have a class of layers observed as a whole, and not sublayer by sublayer."""
        self._leaves.append(layer_type)

    @property
    def customized_leaves(self) -> list[type[Layer]]:
        """The classes that are observed as a whole."""
        return self._leaves

    @property
    def qat_layer_mappings(self) -> dict[type, Any]:
        """The class that replaces each class of layers."""
        return self._stand_ins

    @property
    def default_qat_layer_mapping(self) -> dict[type, Any]:
        """The replacements that every config starts with."""
        return _STAND_INS

    @property
    def global_config(self) -> SingleLayerConfig | None:
        """The config of the layers that get no other."""
        return self._global_config

    def config_of(self, layer: Layer, parent: SingleLayerConfig | None) -> SingleLayerConfig | None:
        """Return the config of `layer`, given that of its parent."""
        return self._by_name.get(layer.full_name(), self._by_type.get(type(layer), parent))

    def outline(self, layer: Layer, config: SingleLayerConfig | None) -> str:
        """Return the tree of the sublayers that have a config, with it."""
        found = [(*named, self.config_of(named[1], config)) for named in layer.named_children()]
        lines = [f"({name}): {self.outline(x, own)}, {own}\n" for name, x, own in found if own]
        body = "\n" + textwrap.indent("".join(lines), "  ") if lines else ""
        return f"{type(layer).__name__}({body})"

    def details(self) -> str:
        """Return the config of each layer, once a model has been quantized with this."""
        return self._outline or str(self)

    def __str__(self) -> str:
        parts = {"Layer type config:": self._by_type, "Layer prefix config: ": self._by_name}
        rest = "".join(f"{title}\n{table}\n" for title, table in parts.items() if table)
        return f"Global config:\n{self._global_config}\n{rest}"
