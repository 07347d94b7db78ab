"""Normalisation layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from piragua._src.core import dtypes, ranks
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_ints
from piragua._src.dispatch.keywords import also_by_position, public_method
from piragua._src.nn.initializers import Constant, Normal
from piragua._src.nn.layer import Layer
from piragua._src.nn.layers.stateless import Stateless, settings
from piragua._src.nn.parameter import ParamAttr
from piragua._src.ops.basic import meta_of
from piragua._src.ops.nn import activation, spatial
from piragua._src.ops.nn.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    spectral_norm,
)
from piragua._src.ops.nn.parallel import sync_batch_norm
from piragua._src.ops.nn.softmax import softmax

__all__ = [
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "GroupNorm",
    "InstanceNorm1D",
    "InstanceNorm2D",
    "InstanceNorm3D",
    "LayerNorm",
    "LocalResponseNorm",
    "SpectralNorm",
    "SyncBatchNorm",
]

_ACTIVATIONS = {name: getattr(activation, name) for name in activation.__all__}
_ACTIVATIONS["softmax"] = softmax


class _Affine(Layer):
    """A norm that ends in a scale, which starts at 1, and a shift, which starts at 0."""

    _ranks: tuple[int, ...] = ()  # the numbers of axes that an input may have, if that is limited

    def _affine(
        self, size: int, weight_attr: Any, bias_attr: Any, device: Any = None
    ) -> tuple[Any, Any]:
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        create = functools.partial(self.create_parameter, [size], dtype=self._dtype, device=device)
        return create(weight_attr, default_initializer=Constant(1)), create(bias_attr, is_bias=True)

    def _check_input_dim(self, input: Tensor) -> None:
        if self._ranks and meta_of(input, "input").rank not in self._ranks:
            wanted = " or ".join(map(str, self._ranks))
            raise ValueError(
                f"{type(self).__name__}: needs {wanted} axes, not {list(input.meta.shape)}"
            )


class LayerNorm(_Affine):
    """Standardises over the last axes, which have `normalized_shape`."""

    @also_by_position("weight_attr", "bias_attr", "name")
    @public_method(eps="epsilon")
    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or dtypes.default_float().label)
        self._normalized_shape, self._epsilon = list(as_ints(normalized_shape)), epsilon
        weight_attr = weight_attr if elementwise_affine else False
        bias_attr = bias_attr if elementwise_affine and bias else False
        size = math.prod(self._normalized_shape)
        self.weight, self.bias = self._affine(size, weight_attr, bias_attr, device)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` standardised, scaled and shifted."""
        return layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        """Return the options."""
        return settings(normalized_shape=self._normalized_shape, epsilon=self._epsilon)


class GroupNorm(_Affine):
    """Standardises each group of channels in each sample."""

    @also_by_position("weight_attr", "bias_attr", "data_format", "name")
    @public_method(eps="epsilon")
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype or dtypes.default_float().label)
        self._num_groups, self._num_channels, self._epsilon = num_groups, num_channels, epsilon
        self._data_format = "NHWC" if spatial.is_channels_last(data_format) else "NCHW"
        weight_attr, bias_attr = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = self._affine(num_channels, weight_attr, bias_attr, device)
        for parameter in self.parameters():
            parameter.stop_gradient |= parameter.optimize_attr["learning_rate"] == 0

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` standardised, scaled and shifted."""
        return group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        """Return the options."""
        return settings(
            num_groups=self._num_groups, num_channels=self._num_channels, epsilon=self._epsilon
        )


class _InstanceNormBase(_Affine):
    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtypes.default_float().label)
        self._num_features, self._epsilon, self._momentum = num_features, epsilon, momentum
        self._data_format = data_format or spatial.CHANNELS_FIRST[max(self._ranks, default=4) - 2]
        self.scale, self.bias = self._affine(num_features, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` standardised, scaled and shifted."""
        self._check_input_dim(input)
        options = {"eps": self._epsilon, "data_format": self._data_format}
        return instance_norm(input, None, None, self.scale, self.bias, **options)

    def extra_repr(self) -> str:
        """Return the options."""
        return settings(num_features=self._num_features, epsilon=self._epsilon)


class InstanceNorm1D(_InstanceNormBase):
    """Standardises each channel of each sample of sequences."""

    _ranks = (2, 3)


class InstanceNorm2D(_InstanceNormBase):
    """Standardises each channel of each sample of images."""

    _ranks = (4,)


class InstanceNorm3D(_InstanceNormBase):
    """Standardises each channel of each sample of volumes."""

    _ranks = (5,)


class _Tracking(_Affine):
    """A norm with running statistics. They are parameters that are not trained, as in Paddle."""

    def _track(
        self, size: int, attrs: tuple[Any, Any], names: Sequence[str | None], is_averaged: bool
    ) -> None:
        self._dtype = dtypes.widened(dtypes.as_dtype(self._dtype)).label
        self.weight, self.bias = self._affine(size, *attrs)
        self._mean, self._variance = (
            self.create_parameter(
                [size],
                ParamAttr(name, Constant(start), trainable=False, do_model_average=is_averaged),
                self._dtype,
            )
            for name, start in zip(names, (0.0, 1.0), strict=True)
        )


class _BatchNormBase(_Tracking):
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtypes.default_float())
        self._num_features, self._momentum, self._epsilon = num_features, momentum, epsilon
        self._data_format = data_format or spatial.CHANNELS_FIRST[max(self._ranks, default=4) - 2]
        self._use_global_stats, self._name = use_global_stats, name
        names = [name and f"{name}_{statistic}" for statistic in ("mean", "variance")]
        self._track(num_features, (weight_attr, bias_attr), names, True)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` standardised, scaled and shifted. Training moves the statistics."""
        self._check_input_dim(input)
        tensors = (input, self._mean, self._variance, self.weight, self.bias)
        options = (self._momentum, self._epsilon, self._data_format, self._use_global_stats)
        return batch_norm(*tensors, self.training, *options)

    def extra_repr(self) -> str:
        """Return the options."""
        shown = {} if self._data_format == "NCHW" else {"data_format": self._data_format}
        return settings(
            num_features=self._num_features,
            momentum=self._momentum,
            epsilon=self._epsilon,
            **shown,
            name=self._name,
        )


class BatchNorm1D(_BatchNormBase):
    """Standardises each channel over a batch of vectors or sequences."""

    _ranks = (2, 3)


class BatchNorm2D(_BatchNormBase):
    """Standardises each channel over a batch of images."""

    _ranks = (4,)


class BatchNorm3D(_BatchNormBase):
    """Standardises each channel over a batch of volumes."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNormBase):
    """A batch norm for any number of axes. Its statistics span the batches of all processes."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            num_features, momentum, epsilon, weight_attr, bias_attr, data_format, None, name
        )
        for key, start in (("weight", 1.0), ("bias", 0.0)):  # Paddle's files always have both
            if getattr(self, key) is None:
                attr = ParamAttr(initializer=Constant(start), trainable=False)
                frozen = self.create_parameter([num_features], attr, self._dtype, key == "bias")
                setattr(self, key, frozen)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` standardised, scaled and shifted. Every process must train with it."""
        if ranks.world_size() == 1 or not self.training or self._use_global_stats:
            return super().forward(input)
        tensors = (input, self._mean, self._variance, self.weight, self.bias)
        return sync_batch_norm(*tensors, self._momentum, self._epsilon, self._data_format)

    @classmethod
    def _replacement(cls, layer: Layer) -> type[SyncBatchNorm]:
        return SyncBatchNorm

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Return `layer` with each batch norm in it replaced by one of these, with its state."""
        result = layer
        if isinstance(layer, _BatchNormBase):
            attrs = [False if tensor is None else None for tensor in (layer.weight, layer.bias)]
            options = (layer._num_features, layer._momentum, layer._epsilon)
            result = cls._replacement(layer)(*options, attrs[0], attrs[1], layer._data_format)
            result.training, result._use_global_stats = layer.training, layer._use_global_stats
            for key, parameter in layer.named_parameters(include_sublayers=False):
                setattr(result, key, parameter)
        for key, child in list(layer.named_children()):
            result.add_sublayer(key, cls.convert_sync_batchnorm(child))
        return result


class BatchNorm(_Tracking):
    """The older batch norm: for any number of axes, and with the activation `act` after it."""

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        super().__init__(dtype=dtype)
        if act is not None and act not in _ACTIVATIONS:
            raise ValueError(f"BatchNorm: act must name an activation function, not {act!r:.40}")
        self._act, self._momentum, self._epsilon = act, momentum, epsilon
        self._param_attr, self._data_layout, self.training = param_attr, data_layout, not is_test
        self._use_global_stats, self._trainable_statistics = use_global_stats, trainable_statistics
        names = (moving_mean_name, moving_variance_name)
        self._track(num_channels, (param_attr, bias_attr), names, do_model_average_for_mean_and_var)

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` standardised, scaled, shifted and activated."""
        tensors = (input, self._mean, self._variance, self.weight, self.bias)
        tracks = (self.training or self._trainable_statistics) and not self._use_global_stats
        result = batch_norm(*tensors, tracks, self._momentum, self._epsilon, self._data_layout)
        return result if self._act is None else _ACTIVATIONS[self._act](result)


class SpectralNorm(Layer):
    """Divides a weight by its largest singular value, which power iteration estimates."""

    def __init__(
        self,
        weight_shape: Any,
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._weight_shape = shape = list(as_ints(weight_shape))
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        if not (-len(shape) <= dim < len(shape) and min(shape) > 0):
            raise AssertionError(
                f"SpectralNorm: {shape} must have positive sizes, and an axis {dim}"
            )
        attr = ParamAttr(trainable=False)
        self.weight_u, self.weight_v = (
            self.create_parameter([size], attr, dtype, default_initializer=Normal())
            for size in (shape[dim], math.prod(shape) // shape[dim])
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return the weight `x`, normalised."""
        return spectral_norm(
            x, self.weight_u, self.weight_v, self._dim, self._power_iters, self._eps
        )


class LocalResponseNorm(
    Stateless, calls=local_response_norm, shows="size alpha beta k data_format? name"
):
    """Divides each element by a power of the mean square of `size` channels around it."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    data_format: str = "NCHW"
    name: str | None = None
