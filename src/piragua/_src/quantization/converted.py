"""What quanters become once their scales are final: `quantize_linear` and `dequantize_linear`."""

from __future__ import annotations

import abc
from typing import Any, TypeVar

import numpy as np

from piragua._src.dispatch import OpDef, Tensor
from piragua._src.nn.layer import Layer
from piragua._src.ops.basic import reshape, transpose
from piragua._src.ops.quantized import TIES_TO_EVEN, dequantize_linear, quantize_linear, top_of_grid
from piragua._src.quantization.quanters import BaseQuanter, statistic

Grid = TypeVar("Grid", bound="_FixedGrid")


class _FixedGrid(Layer):
    """A matrix of scales has a row for each group of rows of the input."""

    def __init__(
        self,
        scales: Any,
        zero_point: Any = None,
        quant_axis: int | None = None,
        bit_length: int = 8,
        group_size: int = 128,  # the shape of the scales says this too
    ) -> None:
        super().__init__()
        if zero_point is not None and np.any(np.asarray(zero_point)):
            raise NotImplementedError("no support for a zero_point other than 0")
        scales = np.asarray(scales, np.float32)
        self._scales = statistic(self, "quant_dequant.scale", scales.shape, 1)
        self._scales.set_value(scales)
        self._zero_point = statistic(self, "quant_dequant.zero_point", np.shape(zero_point), 0)
        self._quant_axis = -1 if quant_axis is None else quant_axis
        self._bit_length, self._qmax = bit_length, top_of_grid(bit_length)

    @classmethod
    def from_quanter(cls: type[Grid], quanter: BaseQuanter) -> Grid:
        """Return the layer with the grid that `quanter` has now."""
        if (scales := quanter.scales()) is None:
            raise ValueError(f"{type(quanter).__name__} has no scale: run the model on some data")
        return cls(scales, quanter.zero_points(), quanter.quant_axis(), quanter.bit_length())

    def _on_grid(self, function: OpDef[Tensor], x: Tensor, *rest: int) -> Tensor:
        if self._scales.ndim < 2:
            return function(x, self._scales, self._quant_axis, self._qmax, *rest)
        columns, scales = transpose(x, (1, 0)), reshape(transpose(self._scales, (1, 0)), (-1,))
        groups = function(reshape(columns, (scales.meta.numel, -1)), scales, 0, self._qmax, *rest)
        return transpose(reshape(groups, columns.meta.shape), (1, 0))


class LinearQuanter(_FixedGrid):
    """Turns values into the nearest points of a fixed grid."""

    def forward(self, input: Tensor) -> Tensor:
        """Return whole numbers, in the dtype of `input`."""
        return self._on_grid(quantize_linear, input, TIES_TO_EVEN)


class LinearDequanter(_FixedGrid):
    """Turns points of a fixed grid into values."""

    def forward(self, input: Tensor) -> Tensor:
        """Return the values that the whole numbers in `input` stand for."""
        return self._on_grid(dequantize_linear, input)


def through(layer: Layer | None, x: Tensor) -> Tensor:
    """Return what `layer` makes of `x`, or `x` if there is no layer."""
    return x if layer is None else layer(x)


class LinearQuanterDequanter(Layer):
    """A quanter and then a dequanter. Either may be None."""

    def __init__(self, quanter: Layer | None, dequanter: Layer | None) -> None:
        super().__init__()
        self._quanter, self._dequanter = quanter, dequanter

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` after both."""
        return through(self._dequanter, through(self._quanter, input))

    @staticmethod
    def from_quanter(quanter: BaseQuanter) -> LinearQuanterDequanter:
        """Return the pair with the grid that `quanter` has now."""
        halves = LinearQuanter.from_quanter(quanter), LinearDequanter.from_quanter(quanter)
        return LinearQuanterDequanter(*halves)


class ConvertibleQuantedLayer(Layer, metaclass=abc.ABCMeta):
    """A layer with quanters of its own, which tells `convert` what each is for."""

    def __init__(self) -> None:
        super().__init__()
        self.converted = False

    @abc.abstractmethod
    def weights_to_quanters(self) -> list[tuple[str, str]]:
        """Return the attribute name of each weight, with that of its quanter."""

    @abc.abstractmethod
    def activation_quanters(self) -> list[str]:
        """Return the attribute names of the other quanters."""

    def _fix_grids(self, remain_weight: bool = False) -> None:
        weights = {name: weight for weight, name in self.weights_to_quanters()}
        for name in [*weights, *self.activation_quanters()]:
            if not is_calibrated(quanter := getattr(self, name, None)):
                continue
            pair = LinearQuanterDequanter.from_quanter(quanter)  # type: ignore[arg-type]
            setattr(self, name, pair)
            if name in weights and not remain_weight:
                weight = getattr(self, weights[name])
                # A new parameter, since another layer may share this one and need its values.
                steps = through(pair._quanter, weight).detach()
                options = {"name": weight.name, "trainable": not weight.stop_gradient}
                setattr(self, weights[name], type(weight).from_tensor(steps, **options))
                pair._quanter = None
        self.converted = True


def is_calibrated(layer: Any) -> bool:
    """Tell whether `layer` is a quanter with scales. One that no data has reached has none."""
    return isinstance(layer, BaseQuanter) and layer.scales() is not None
