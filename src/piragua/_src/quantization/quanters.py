"""Layers that measure or round the tensors that pass through them, and their factories."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.mutation import overwrite
from piragua._src.nn.initializers import Constant
from piragua._src.nn.layer import Layer
from piragua._src.nn.parameter import ParamAttr
from piragua._src.ops.basic import as_type, filled_like, reshape, transpose
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.quantized import TIES_AWAY, fake_quantize, largest_size, top_of_grid


class BaseQuanter(Layer, metaclass=abc.ABCMeta):
    """A layer that simulates quantization, and knows the grid that it uses."""

    def __init__(self) -> None:
        super().__init__()

    @abc.abstractmethod
    def forward(self, input: Tensor) -> Tensor:
        """Return `input` as it would be after quantization."""

    @abc.abstractmethod
    def scales(self) -> Any:
        """Return the values that the top of the grid stands for."""

    @abc.abstractmethod
    def zero_points(self) -> Any:
        """Return the grid points that stand for zero, or None if they are 0."""

    @abc.abstractmethod
    def quant_axis(self) -> Any:
        """Return the axis that has a scale for each index, or -1 if there is none."""

    @abc.abstractmethod
    def bit_length(self) -> Any:
        """Return the number of bits of a grid point."""


class BaseObserver(BaseQuanter):
    """A quanter that only gathers statistics, and leaves its input as it is."""

    @abc.abstractmethod
    def cal_thresholds(self) -> None:
        """Work out the scales from what has been seen."""


class QuanterFactory(metaclass=abc.ABCMeta):
    """The arguments of a quanter. Each layer that is quantized gets one of its own."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    @abc.abstractmethod
    def _get_class(self) -> Callable[..., BaseQuanter]:
        """Return the quanter's class."""

    def _instance(self, layer: Layer) -> BaseQuanter:
        # Paddle passes the layer last, and so do the quanters that people have written for it.
        return self._get_class()(*self.args, layer, **self.kwargs)

    def __repr__(self) -> str:
        named = (f"{name}={value}" for name, value in self.kwargs.items())
        return f"{type(self).__name__}({','.join([*map(str, self.args), *named])})"


def quanter(class_name: str) -> Callable[[type[BaseQuanter]], type[BaseQuanter]]:
    """Decorate a quanter's class to define its factory, `class_name`, in the same module."""

    def declare(target: type[BaseQuanter]) -> type[BaseQuanter]:
        members = {"_get_class": lambda self: target, "__module__": target.__module__}
        namespace = sys._getframe(1).f_globals
        namespace[class_name] = type(class_name, (QuanterFactory,), members)
        if "__all__" in namespace:
            namespace["__all__"] = [*namespace["__all__"], class_name]
        return target

    return declare


def statistic(layer: Layer, stem: str, shape: Any, value: float, dtype: Any = "float32") -> Any:
    """Return a parameter of `layer` that is saved with it but not trained."""
    attr = ParamAttr(unique_name(stem), Constant(value), trainable=False)
    return layer.create_parameter(shape, attr, dtype)


def follow_largest_size(layer: Layer, x: Tensor) -> Tensor:
    """Return the `_scale` of a layer. In training that is first moved towards the size of `x`."""
    scale = layer._scale
    if layer.training:
        accum = layer._moving_rate * layer._accum + as_type(largest_size(x), scale.dtype)
        state = layer._moving_rate * layer._state + 1
        scale = accum / state
        for held, new in ((layer._accum, accum), (layer._state, state), (layer._scale, scale)):
            overwrite(held, new)
    return scale


class FakeQuanterWithAbsMaxObserverLayer(BaseQuanter):
    """Rounds to a grid whose scale follows, in training, a moving mean of the largest size."""

    def __init__(
        self,
        layer: Layer,
        name: str | None = None,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        dtype: Any = "float32",
    ) -> None:
        super().__init__()
        self._moving_rate, self._bit_length = moving_rate, bit_length
        self._top, stem = top_of_grid(bit_length), name or "quant_dequant"
        self._scale = statistic(self, f"{stem}.scale", [1], 0.001, dtype)
        self._state = statistic(self, f"{stem}.state", [1], 1, dtype)
        self._accum = statistic(self, f"{stem}.accum", [1], 1, dtype)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` rounded to the grid. The gradient passes straight through."""
        return fake_quantize(input, follow_largest_size(self, input), -1, self._top, TIES_AWAY)

    def scales(self) -> Tensor:
        """Return the one scale."""
        return self._scale

    def zero_points(self) -> None:
        """Return None: the grid is centred on zero."""

    def quant_axis(self) -> int:
        """Return -1: one scale serves the whole tensor."""
        return -1

    def bit_length(self) -> int:
        """Return the number of bits of a grid point."""
        return self._bit_length


class AbsmaxObserverLayer(BaseObserver):
    """Takes the largest size that it has seen as the scale."""

    def __init__(self, layer: Layer, quant_bits: int = 8) -> None:
        super().__init__()
        top_of_grid(quant_bits)
        self._quant_bits = quant_bits
        self._max: Any = None

    def forward(self, input: Tensor) -> Tensor:
        """Return `input`."""
        if input.meta.numel != 0:
            seen = self._measured(input)
            self._max = seen if self._max is None else maximum(seen, as_type(self._max, seen.dtype))
        return input

    def _measured(self, input: Tensor) -> Tensor:
        return reshape(largest_size(input), ())

    def cal_thresholds(self) -> None:
        """Do nothing: the scales are always up to date."""

    def scales(self) -> Tensor | None:
        """Return the scales, or None if nothing has been seen."""
        return self._max

    def zero_points(self) -> Tensor | None:
        """Return zeros, or None if nothing has been seen."""
        return None if self._max is None else filled_like(self._max, 0)

    def quant_axis(self) -> int:
        """Return -1: the scales do not go along one axis."""
        return -1

    def bit_length(self) -> int:
        """Return the number of bits of a grid point."""
        return self._quant_bits


class GroupWiseWeightObserverLayer(AbsmaxObserverLayer):
    """Gives each run of `group_size` rows, in each column of a matrix, a scale of its own."""

    def __init__(self, layer: Layer, quant_bits: int = 8, group_size: int = 128) -> None:
        super().__init__(layer, quant_bits)
        self.group_size = group_size

    def _measured(self, input: Tensor) -> Tensor:
        shape, size = input.meta.shape, self.group_size
        if len(shape) != 2 or size < 1 or shape[0] % size:
            raise AssertionError(f"{list(shape)} is not a matrix with groups of {size} rows")
        found = largest_size(reshape(transpose(input, (1, 0)), (-1, size)), 0)
        found = transpose(reshape(as_type(found, dtypes.float32), (shape[1], -1)), (1, 0))
        return where(found == 0, 1e-8, found)


class FakeQuanterWithAbsMaxObserver(QuanterFactory):
    """Makes quanters for training, whose scale is a moving mean of the largest size."""

    def __init__(
        self,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        dtype: Any = "float32",
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, moving_rate=moving_rate, bit_length=bit_length, dtype=dtype)

    def _get_class(self) -> type[BaseQuanter]:
        return FakeQuanterWithAbsMaxObserverLayer


class AbsmaxObserver(QuanterFactory):
    """Makes observers for calibration, whose scale is the largest size seen."""

    def __init__(self, quant_bits: int = 8) -> None:
        super().__init__(quant_bits=quant_bits)

    def _get_class(self) -> type[BaseQuanter]:
        return AbsmaxObserverLayer


class GroupWiseWeightObserver(QuanterFactory):
    """Makes observers of weight matrices, with a scale for each group of rows in each column."""

    def __init__(self, quant_bits: int = 8, group_size: int = 128) -> None:
        super().__init__(quant_bits=quant_bits, group_size=group_size)

    def _get_class(self) -> type[BaseQuanter]:
        return GroupWiseWeightObserverLayer
