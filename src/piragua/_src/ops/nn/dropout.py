"""Dropout. Outside training it draws nothing."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from piragua._src.core import dtypes
from piragua._src.core.errors import DTypeError
from piragua._src.core.meta import Meta
from piragua._src.core.readings import computed
from piragua._src.dispatch import (
    Array,
    Axes,
    Ints,
    Symbolic,
    Tag,
    Tensor,
    devices,
    op,
    public,
)
from piragua._src.dispatch.attributes import as_axes, as_number
from piragua._src.dispatch.fusing import MIN_ELEMENTS
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.primitive import Workload
from piragua._src.dispatch.tracer import has_test_form
from piragua._src.ops import work
from piragua._src.ops.basic import as_type, detach, meta_of, reshape, widened, widened_array
from piragua._src.ops.comparison import where
from piragua._src.ops.composite import composite
from piragua._src.ops.counting import drawn_bits_array, unit_float32
from piragua._src.ops.generator import random_key
from piragua._src.ops.random import SEEDED_STREAMING, check_key, draw_uniform

__all__ = [
    "alpha_dropout",
    "dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "feature_alpha_dropout",
]

Length = TypeVar("Length")
_MODES = ("upscale_in_train", "downscale_in_infer")
_SELU_FLOOR = -1.0507009873554805 * 1.6732632423543772  # what SELU tends to on the left


def checked_probability(p: Any) -> Any:
    """Return `p` as a float between 0 and 1, or as a 0-d tensor of a Program."""
    if isinstance(p, Symbolic):
        return reshape(as_type(detach(p), dtypes.float32), ())
    p = computed(float, as_number(p))
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p must be between 0 and 1, not {p}")
    return p


def _mask_shape(shape: tuple[Length, ...], axes: Ints) -> tuple[Length | int, ...]:
    return tuple(length if axis in axes else 1 for axis, length in enumerate(shape))


def _kept(x: Tensor, key: Tensor, p: Any, axis: Any) -> Tensor:
    """Return a mask that varies only along `axis`, or along all axes for None."""
    if x.dtype not in dtypes.FLOATS:
        raise DTypeError(f"dropout: x is {x.dtype.label}, but must be a float")
    shape = _mask_shape(x.meta.shape, as_axes(axis, x.ndim))
    units = devices.beside(x, draw_uniform, key, shape, dtypes.float32, 0.0, 1.0)
    return units >= (as_type(p, dtypes.float32) if isinstance(p, Tensor) else p)


def _has_many_draws(call: Workload) -> bool:
    if call.device is not None:  # the reference kernel would make 19 launches
        return work.is_on_floats(call)
    return work.revisits(call) and call.counts[0] >= MIN_ELEMENTS


@op(accepts=dtypes.FLOATS, tags=Tag.SEEDED, payoff=SEEDED_STREAMING._replace(pays=_has_many_draws))
def thinned(x: Meta, key: Meta, p: float, divisor: float, axes: Axes) -> Meta:
    """Return `x / divisor`, with each index of `axes` zeroed with probability `p`.

    Its gradient draws the mask again, so the tape keeps only the key.
    """
    check_key(key)
    return x


@thinned.reference
def _(x: Array, key: Array, p: float, divisor: float, axes: Ints, *, xp: Any) -> Array:
    units = unit_float32.functor(drawn_bits_array(key, _mask_shape(x.shape, axes), xp))
    return np.where(units >= p, widened_array(x) / divisor, 0)


@thinned.decomposition
def _thinned_parts(x: Tensor, key: Tensor, p: Any, divisor: Any, axes: Any) -> Tensor:
    return where(_kept(x, key, p, axes), as_type(widened(x) / divisor, x.dtype), 0)


@thinned.vjp("x")
def _thin(grad: Tensor, key: Tensor, p: Any, divisor: Any, axes: Any) -> Tensor:
    are_numbers = not isinstance(p, Tensor) and grad.dtype in dtypes.FLOATS
    return (thinned if are_numbers else _thinned_parts)(grad, key, p, divisor, axes)


@composite(name="pd_op.dropout", accepts=dtypes.FLOATS, tags=Tag.SEEDED)
def dropout_op(x: Meta, key: Meta | None, p: float, axes: Axes, upscales: bool) -> Meta:
    """Return `x` with each index of `axes` zeroed with probability `p`.

    With `upscales`, the rest is divided by `1 - p`. Without a `key`, return the mean of all that.
    """
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}")
    return x


@dropout_op.decomposition
def _(x: Tensor, key: Tensor | None, p: Any, axes: Any, upscales: bool) -> Tensor:
    if key is None:
        return as_type(x * (1 if upscales else 1 - p), x.dtype)
    # With p = 1 nothing is kept, and a division by zero would put NaN in the gradient.
    return _thin(x, key, p, 1 - p + (p == 1) if upscales else 1.0, axes)


@public
@has_test_form(training=False, inplace=False)
def dropout(
    x: Tensor,
    p: Any = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Tensor:
    """Return `x` with each element, or each index of `axis`, zeroed with probability `p`.

    "upscale_in_train" divides the rest by `1 - p`. "downscale_in_infer" leaves them, and
    multiplies by `1 - p` outside training.
    """
    if isinstance(axis, bool):  # PyTorch's order: dropout(input, p, training)
        axis, training = None, axis
    if mode not in _MODES:
        raise ValueError(f"dropout: mode must be one of {', '.join(_MODES)}, not {mode!r}")
    rank, p, upscales = meta_of(x).rank, checked_probability(p), mode == "upscale_in_train"
    if (upscales and not training) or (isinstance(p, float) and p == 0):
        return x
    if training:
        result = dropout_op(x, random_key(), p, as_axes(axis, rank), upscales)
    else:
        result = dropout_op(x, None, p, None, upscales)
    return overwrite(x, result) if inplace else result


def _channel_axes(x: Tensor, data_format: str, formats: tuple[str, str]) -> tuple[int, int]:
    if data_format not in formats:
        raise ValueError(f"dropout: data_format must be in {formats}, not {data_format!r}")
    if meta_of(x).rank != len(data_format):
        raise ValueError(f"dropout: x must have {len(data_format)} axes, not {x.ndim}")
    return 0, data_format.index("C")


@public
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Return `dropout` of whole channels of `[N, C, L]` or `[C, L]`."""
    if meta_of(input, "input").rank not in (2, 3):
        raise ValueError(f"dropout1d: input must have 2 or 3 axes, not {input.ndim}")
    return dropout(input, p, range(input.ndim - 1), training, inplace)


@public
def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW"
) -> Tensor:
    """Return `dropout` of whole channels of images."""
    return dropout(x, p, _channel_axes(x, data_format, ("NCHW", "NHWC")), training)


@public
def dropout3d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCDHW"
) -> Tensor:
    """Return `dropout` of whole channels of volumes."""
    return dropout(x, p, _channel_axes(x, data_format, ("NCDHW", "NDHWC")), training)


@has_test_form(training=False)
def _alpha_dropout(x: Tensor, p: Any, training: bool, axis: Any) -> Tensor:
    p = checked_probability(p)
    if not training:
        return x
    scale = 0 if p == 1 else ((1 - p) * (1 + p * _SELU_FLOOR**2)) ** -0.5
    return (where(_kept(x, random_key(), p, axis), x, _SELU_FLOOR) - _SELU_FLOOR * p) * scale


@public
def alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Return the dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""
    return _alpha_dropout(x, p, training, range(meta_of(x).rank))


@public
def feature_alpha_dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Return `alpha_dropout` of whole channels, which are on axis 1."""
    if meta_of(x).rank < 2:
        raise ValueError(f"feature_alpha_dropout: x must have at least 2 axes, not {x.ndim}")
    return _alpha_dropout(x, p, training, (0, 1))
