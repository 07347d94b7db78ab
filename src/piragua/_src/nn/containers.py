"""Layers that hold other layers, or parameters, in a list or a dict."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from piragua._src.core.errors import ArgumentError
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.keywords import public_method
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.state import using
from piragua._src.nn.layer import Layer
from piragua._src.nn.parameter import Parameter
from piragua._src.ops.basic import assign

__all__ = ["LayerDict", "LayerList", "ParameterDict", "ParameterList", "Sequential"]

Self = TypeVar("Self", bound="_Ordered")
_takes_modules = public_method(modules="sublayers", module="sublayer")


def _key_at(members: dict[str, Any], index: Any) -> str:
    """Return the key for a position, or the key itself if it is a name."""
    if isinstance(index, str):
        return index
    position = operator.index(index)
    if not -len(members) <= position < len(members):
        raise IndexError(f"index {position} is out of range for {len(members)} items")
    return list(members)[position]


def _pairs(items: Any) -> Iterator[tuple[str, Any]]:
    for pair in items.items() if isinstance(items, (Mapping, LayerDict)) else items:
        if len(pair) != 2:
            raise ValueError(f"expected a name and a value, not {len(pair)} items")
        yield pair[0], pair[1]


class _Ordered(Layer):
    """What `Sequential` and `LayerList` share. A layer that has no name is named by its place."""

    def __len__(self) -> int:
        return len(self._sub_layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._sub_layers.values())

    def __setitem__(self, index: int | str, sublayer: Layer) -> None:
        self.add_sublayer(_key_at(self._sub_layers, index), sublayer)

    def _rename(self, named: list[tuple[str, Any]]) -> None:
        self._sub_layers.clear()
        for place, (name, layer) in enumerate(named):
            self._sub_layers[str(place) if name.isdigit() else name] = layer

    @_takes_modules
    def append(self: Self, sublayer: Layer) -> Self:
        """Add a layer at the end."""
        place = len(self)
        while str(place) in self._sub_layers:
            place += 1
        self.add_sublayer(str(place), sublayer)
        return self

    @_takes_modules
    def extend(self: Self, sublayers: Iterable[Layer]) -> Self:
        """Add layers at the end."""
        for layer in list(sublayers):
            self.append(layer)
        return self

    @_takes_modules
    def insert(self: Self, index: int, sublayer: Layer) -> Self:
        """Add a layer before the one at `index`."""
        if not -len(self) <= index <= len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} items")
        *named, added = self.append(sublayer)._sub_layers.items()
        named.insert(index, added)
        self._rename(named)
        return self


class Sequential(_Ordered):
    """Calls its layers in turn. They are given plainly, as (name, layer) or in an OrderedDict."""

    def __init__(self, *layers: Any) -> None:
        super().__init__()
        if len(layers) == 1 and isinstance(layers[0], OrderedDict):
            layers = tuple(layers[0].items())
        if layers and isinstance(layers[0], (list, tuple)):
            for name, layer in _pairs(layers):
                self.add_sublayer(name, layer)
        else:
            for place, layer in enumerate(layers):
                self.add_sublayer(str(place), layer)

    def __getitem__(self, index: int | str | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(*list(self)[index])
        return self._sub_layers[_key_at(self._sub_layers, index)]

    def __delitem__(self, index: int | str) -> None:
        del self._sub_layers[_key_at(self._sub_layers, index)]

    def forward(self, input: Any) -> Any:
        """Pass `input` through each layer."""
        for layer in self._sub_layers.values():
            input = layer(input)
        return input


class LayerList(_Ordered):
    """A list of sublayers."""

    @_takes_modules
    def __init__(self, sublayers: Iterable[Layer] | None = None) -> None:
        super().__init__()
        for place, layer in enumerate(() if sublayers is None else sublayers):
            self.add_sublayer(str(place), layer)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return self._sub_layers[_key_at(self._sub_layers, index)]

    def __delitem__(self, index: int | slice) -> None:
        named = list(self._sub_layers.items())
        del named[index]
        self._rename(named)

    def __iadd__(self, sublayers: Iterable[Layer]) -> LayerList:
        return self.extend(sublayers)

    def __add__(self, sublayers: Iterable[Layer]) -> LayerList:
        return LayerList([*self, *sublayers])

    def pop(self, key: int | slice = -1) -> Any:
        """Remove the layer at a position, and return it."""
        layer = self[key]
        del self[key]
        return layer


class _Keyed(Layer):
    """What `LayerDict` and `ParameterDict` share."""

    _kept_in: str

    def __getitem__(self, key: str) -> Any:
        return self._registry(self._kept_in)[key]

    def __delitem__(self, key: str) -> None:
        del self._registry(self._kept_in)[key]

    def __len__(self) -> int:
        return len(self._registry(self._kept_in))

    def __iter__(self) -> Iterator[str]:
        return iter(self._registry(self._kept_in))

    def __contains__(self, key: str) -> bool:
        return key in self._registry(self._kept_in)


class LayerDict(_Keyed):
    """An ordered dict of sublayers."""

    _kept_in = "_sub_layers"

    @_takes_modules
    def __init__(self, sublayers: Any = None) -> None:
        super().__init__()
        self.update(() if sublayers is None else sublayers)

    def __setitem__(self, key: str, sublayer: Layer) -> None:
        self.add_sublayer(key, sublayer)

    @_takes_modules
    def update(self, sublayers: Any) -> None:
        """Add the layers of a mapping, or of (name, layer) pairs."""
        for name, layer in _pairs(sublayers):
            self[name] = layer

    def clear(self) -> None:
        """Remove all layers."""
        self._sub_layers.clear()

    def pop(self, key: str) -> Any:
        """Remove a layer, and return it."""
        return self._sub_layers.pop(key)

    def keys(self) -> Iterable[str]:
        """Return the names."""
        return self._sub_layers.keys()

    def values(self) -> Iterable[Any]:
        """Return the layers."""
        return self._sub_layers.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Return the names and the layers."""
        return self._sub_layers.items()


class ParameterDict(_Keyed):
    """An ordered dict of parameters."""

    _kept_in = "_parameters"

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def __setitem__(self, key: str, parameter: Parameter) -> None:
        self.add_parameter(key, parameter)

    def update(self, parameters: Any) -> None:
        """Add the parameters of a mapping, or of (name, parameter) pairs."""
        if isinstance(parameters, ParameterDict):
            parameters = parameters._parameters
        for name, parameter in _pairs(parameters):
            self[name] = parameter


class ParameterList(Layer):
    """A list of parameters."""

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        for parameter in () if parameters is None else parameters:
            self.append(parameter)

    def __len__(self) -> int:
        return len(self._parameters)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self._parameters.values())

    def __getitem__(self, index: int) -> Any:
        return self._parameters[_key_at(self._parameters, index)]

    def __setitem__(self, index: int, value: Tensor) -> None:
        """Copy `value` into the parameter that is there, which an optimizer may already hold."""
        if not isinstance(value, Tensor):
            raise ArgumentError(f"a ParameterList holds tensors, not {type(value).__name__}")
        with using(grad_enabled=False):
            overwrite(self[index], assign(value))

    def append(self, parameter: Parameter) -> ParameterList:
        """Add a parameter at the end."""
        self.add_parameter(str(len(self)), parameter)
        return self
