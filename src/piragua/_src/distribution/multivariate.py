"""Distributions of vectors and matrices."""

from __future__ import annotations

import math
import sys
from typing import Any

from piragua._src.core.errors import SettingError
from piragua._src.dispatch import Tensor
from piragua._src.distribution.base import (
    Distribution,
    ExponentialFamily,
    as_parameters,
    spread,
    xlogy,
)
from piragua._src.ops.checks import within
from piragua._src.ops.creation import arange, eye
from piragua._src.ops.linalg.factoring import cholesky
from piragua._src.ops.linalg.solving import triangular_solve
from piragua._src.ops.nn.softmax import softmax
from piragua._src.ops.random import randn, standard_gamma

__all__ = ["Dirichlet", "LKJCholesky", "MultivariateNormal"]


def log_beta(concentration: Tensor) -> Tensor:
    """Return the logarithm of the beta function of the last axis."""
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Dirichlet(ExponentialFamily):
    """The distribution of shares that sum to 1. Its density goes as `x**(concentration-1)`."""

    def __init__(self, concentration: Any) -> None:
        (self.concentration,) = as_parameters(concentration)
        self._describe(self.concentration, event_rank=1)

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total().digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total() + 1)

    def rsample(self, shape: Any = ()) -> Tensor:
        # Gamma values of a small concentration underflow, so this draws their logarithms.
        boosted = standard_gamma(spread(self.concentration + 1, self._extend_shape(shape)))
        return softmax(boosted.log() + self._unit_noise(shape).log() / self.concentration)

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        weight = xlogy(self.concentration - 1, self._value(value)).sum(-1)
        return weight - log_beta(self.concentration)


class MultivariateNormal(Distribution):
    """The normal distribution of vectors, given one of three forms of its covariance."""

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
    ) -> None:
        forms = covariance_matrix, precision_matrix, scale_tril
        given = [form for form in forms if form is not None]
        if len(given) != 1:
            raise ValueError("give one of covariance_matrix, precision_matrix and scale_tril")
        (loc,) = as_parameters(loc)
        self.dtype = loc.dtype
        matrix = self._value(given[0])
        if matrix.ndim < 2:
            raise ValueError(f"the matrix needs at least two axes, not {matrix.ndim}")
        self._describe(loc, matrix[..., 0], event_rank=1)
        shape = self._extend_shape(())
        self.loc, whole = spread(loc, shape), spread(matrix, (*shape, shape[-1]))
        self.covariance_matrix, self.precision_matrix, self.scale_tril = (
            None if form is None else whole for form in forms
        )
        if precision_matrix is not None:  # factoring it backwards makes the inverse factor lower
            inverse = cholesky(matrix.flip([-2, -1])).flip([-2, -1]).mT
            self._factor = triangular_solve(inverse, eye(shape[-1], dtype=self.dtype), False)
        else:
            self._factor = cholesky(matrix) if scale_tril is None else matrix

    def _whitened_square(self, columns: Tensor) -> Tensor:
        """Return the sum of the squares of `columns`, in units of the deviation."""
        factor = self._factor
        if factor.ndim == 2 < columns.ndim:  # one solve serves the whole batch
            rows = columns.mT.reshape((-1, factor.meta.shape[-1]))
            white = triangular_solve(factor, rows.T, False).T.reshape(columns.mT.meta.shape)
        else:
            white = triangular_solve(factor, columns, False)
        return white.square().sum([-2, -1])

    def _log_volume(self) -> Tensor:
        return (math.sqrt(2 * math.pi) * self._factor.diagonal(0, -2, -1)).log().sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return spread(self._factor.square().sum(-1), self.loc.meta.shape)

    def rsample(self, shape: Any = ()) -> Tensor:
        noise = randn(self._extend_shape(shape), self.dtype)
        return self.loc + (noise[..., None, :] @ self._factor.mT)[..., 0, :]

    def entropy(self) -> Tensor:
        return spread((2 * self._log_volume() + self.event_shape[0]) / 2, self.batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        offset = (self._value(value) - self.loc)[..., None]
        return -self._whitened_square(offset) / 2 - self._log_volume()


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix whose density goes as `det**(concentration-1)`.

    The "onion" and "cvine" methods give the same distribution, so one sampler serves both.
    """

    def __init__(
        self, dim: int = 2, concentration: Any = 1.0, sample_method: str = "onion"
    ) -> None:
        if not isinstance(dim, int) or dim < 2:
            raise SettingError(f"dim must be an integer of at least 2, not {dim!r:.40}")
        if sample_method not in ("onion", "cvine"):
            raise ValueError(f"sample_method must be onion or cvine, not {sample_method!r:.40}")
        (self.concentration,) = as_parameters(concentration)
        within(self.concentration, sys.float_info.min, math.inf, "LKJCholesky: concentration")
        self.dim, self.sample_method, self.dtype = dim, sample_method, self.concentration.dtype
        super().__init__(self.concentration.meta.shape, (dim, dim))

    def _diagonal_shapes(self) -> Tensor:
        """Return, for each row, the gamma shape of its diagonal's square before it is scaled."""
        return (
            self.concentration[..., None] + (self.dim - 1 - arange(self.dim, dtype=self.dtype)) / 2
        )

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return super().sample(sample_shape)

    def rsample(self, shape: Any = ()) -> Tensor:
        # Bartlett's factor of a Wishart matrix, with its rows scaled to length 1.
        whole = self._extend_shape(shape)
        diagonal = (2 * standard_gamma(spread(self._diagonal_shapes(), whole[:-1]))).sqrt()
        factor = randn(whole, self.dtype).tril(-1) + diagonal.diag_embed()
        return factor / factor.square().sum(-1, keepdim=True).sqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        shapes, halves = self._diagonal_shapes(), arange(self.dim, dtype=self.dtype) / 2
        weight = (2 * shapes - 2) * self._value(value).diagonal(0, -2, -1).log()
        volume = halves * math.log(math.pi) + shapes.lgamma() - (shapes + halves).lgamma()
        return (weight - volume)[..., 1:].sum(-1)
