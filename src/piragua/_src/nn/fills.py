"""The initializers as functions that fill a tensor. As in Paddle, they return nothing."""

from __future__ import annotations

import numpy as np

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_ints
from piragua._src.nn import initializers

__all__ = [
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]


def constant_(tensor: Tensor, val: float) -> None:
    """Fill `tensor` with `val`."""
    initializers.Constant(val)(tensor)


def zeros_(tensor: Tensor) -> None:
    """Fill `tensor` with 0."""
    constant_(tensor, 0.0)


def ones_(tensor: Tensor) -> None:
    """Fill `tensor` with 1."""
    constant_(tensor, 1.0)


def eye_(tensor: Tensor) -> None:
    """Fill a matrix with 1 on its diagonal, and with 0 elsewhere."""
    if len(tensor.meta.shape) != 2:
        raise AssertionError(f"eye_: needs a matrix, not the shape {list(tensor.meta.shape)}")
    rows, columns = as_ints(tensor.meta.shape)
    initializers.Assign(np.eye(rows, columns))(tensor)


def dirac_(tensor: Tensor, groups: int = 1) -> None:
    """Fill a filter so that a convolution passes its channels through."""
    initializers.Dirac(groups)(tensor)


def orthogonal_(tensor: Tensor, gain: float = 1) -> None:
    """Fill `tensor` with orthonormal rows or columns, times `gain`."""
    initializers.Orthogonal(gain)(tensor)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> None:
    """Fill `tensor` with values that are uniform between `a` and `b`."""
    initializers.Uniform(a, b)(tensor)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> None:
    """Fill `tensor` with normal values."""
    initializers.Normal(mean, std)(tensor)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> None:
    """Fill `tensor` with normal values that lie between `a` and `b`."""
    initializers.TruncatedNormal(mean, std, a, b)(tensor)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Fill `tensor` as `XavierUniform` does."""
    initializers.XavierUniform(fan_in, fan_out, gain)(tensor)


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> None:
    """Fill `tensor` as `XavierNormal` does."""
    initializers.XavierNormal(fan_in, fan_out, gain)(tensor)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Fill `tensor` as `KaimingUniform` does, for the negative slope `a`."""
    initializers.KaimingUniform(None, a, nonlinearity, mode)(tensor)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Fill `tensor` as `KaimingNormal` does, for the negative slope `a`."""
    initializers.KaimingNormal(None, a, nonlinearity, mode)(tensor)
