"""Distributions of one real number."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.autograd.modes import no_grad
from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor
from piragua._src.distribution.base import (
    Distribution,
    ExponentialFamily,
    as_live_parameters,
    as_parameters,
    converted,
    inside_unit,
    spread,
    xlogy,
)
from piragua._src.distribution.multivariate import Dirichlet
from piragua._src.distribution.transforms import ExpTransform, TransformedDistribution
from piragua._src.ops.checks import within
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import to_tensor
from piragua._src.ops.joining import stack
from piragua._src.ops.random import gaussian, randn, standard_gamma, uniform

__all__ = [
    "Beta",
    "Cauchy",
    "Chi2",
    "ContinuousBernoulli",
    "Exponential",
    "Gamma",
    "Gumbel",
    "Laplace",
    "LogNormal",
    "Normal",
    "StudentT",
    "Uniform",
]


class _LocationScale(Distribution):
    """The distribution of `loc + scale * z`. A subclass describes the standard variable `z`."""

    _MEAN: float = 0.0
    _VARIANCE: float
    _ENTROPY: float

    def __init__(self, loc: Any, scale: Any) -> None:
        self.loc, self.scale = as_parameters(loc, scale)
        self._describe(self.loc, self.scale)

    def _log_density(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _share_below(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _quantile(self, share: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def mean(self) -> Tensor:
        return self.loc + self._MEAN * self.scale if self._MEAN else self.loc

    @property
    def variance(self) -> Tensor:
        return self._VARIANCE * self.scale.square()

    def rsample(self, shape: Any = ()) -> Tensor:
        return self.icdf(self._unit_noise(shape))

    def entropy(self) -> Tensor:
        return spread(self.scale.log() + self._ENTROPY, self.batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_density((self._value(value) - self.loc) / self.scale) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a draw of at most `value`."""
        return self._share_below((self._value(value) - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        """Undo `cdf`."""
        return self.loc + self.scale * self._quantile(self._value(value))


class Normal(_LocationScale):
    """The normal distribution. With a complex `loc`, the two parts share the variance."""

    _VARIANCE, _ENTROPY = 1.0, 0.5 * math.log(2 * math.pi * math.e)

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        self.name = name or "Normal"
        if loc.is_complex() if isinstance(loc, Tensor) else np.iscomplexobj(loc):
            self.loc = loc if isinstance(loc, Tensor) else to_tensor(loc)
            self.scale = as_parameters(self.loc.real(), scale)[1]
        else:
            self.loc, self.scale = as_live_parameters(loc, scale, typed=(Tensor, np.ndarray))
        self._describe(self.loc, self.scale)

    def sample(self, shape: Any = (), seed: int = 0) -> Tensor:
        """Return draws, which as in Paddle have gradients. A `seed` other than 0 fixes them."""
        return self.loc + self.scale * gaussian(self._extend_shape(shape), 0, 1, seed, self.dtype)

    def rsample(self, shape: Any = ()) -> Tensor:
        return Normal.sample(self, shape)

    def entropy(self) -> Tensor:
        real = super().entropy()
        return 2 * real - math.log(2) if self.dtype in dtypes.COMPLEX else real

    def _log_density(self, z: Tensor) -> Tensor:
        if self.dtype in dtypes.COMPLEX:
            return -z * z.conj() - (math.pi * self.scale).log()
        return -0.5 * (z * z + math.log(2 * math.pi))

    def _share_below(self, z: Tensor) -> Tensor:
        return 0.5 + 0.5 * (z / math.sqrt(2)).erf()

    def _quantile(self, share: Tensor) -> Tensor:
        return math.sqrt(2) * (2 * share - 1).erfinv()


class Laplace(_LocationScale):
    """The distribution whose density falls as `exp(-abs(x - loc) / scale)`."""

    _VARIANCE, _ENTROPY = 2.0, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _share_below(self, z: Tensor) -> Tensor:
        tail = 0.5 * where(z < 0, z, -z).exp()
        return where(z < 0, tail, 1 - tail)

    def _quantile(self, share: Tensor) -> Tensor:
        depth = (2 * where(share < 0.5, share, 1 - share)).log()
        return where(share < 0.5, depth, -depth)


class Gumbel(_LocationScale):
    """The distribution of the greatest of many draws with exponential tails."""

    _MEAN, _VARIANCE, _ENTROPY = np.euler_gamma, math.pi**2 / 6, 1 + np.euler_gamma

    def _log_density(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _share_below(self, z: Tensor) -> Tensor:
        return (-(-z).exp()).exp()

    def _quantile(self, share: Tensor) -> Tensor:
        return -(-share.log()).log()


class Cauchy(_LocationScale):
    """The distribution of a ratio of normal values. It has neither a mean nor a variance."""

    _ENTROPY = math.log(4 * math.pi)

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        self.name = name or "Cauchy"
        super().__init__(loc, scale)

    @property
    def mean(self) -> Tensor:
        raise ValueError("a Cauchy distribution has no mean")

    @property
    def variance(self) -> Tensor:
        raise ValueError("a Cauchy distribution has no variance")

    def sample(self, shape: Any = (), name: str | None = None) -> Tensor:
        return super().sample(shape)

    def rsample(self, shape: Any = (), name: str | None = None) -> Tensor:
        return super().rsample(shape)

    def _log_density(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _share_below(self, z: Tensor) -> Tensor:
        return 0.5 + z.atan() / math.pi

    def _quantile(self, share: Tensor) -> Tensor:
        return (math.pi * (share - 0.5)).tan()


class LogNormal(TransformedDistribution):
    """The distribution whose logarithm is `Normal(loc, scale)`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        normal = Normal(loc, scale)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, [ExpTransform()])

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc


class Uniform(Distribution):
    """The distribution with one density between `low` and `high`, and none at either."""

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        self.name = name or "Uniform"
        self.low, self.high = as_live_parameters(low, high, typed=(Tensor, np.ndarray))
        self._describe(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def sample(self, shape: Any = (), seed: int = 0) -> Tensor:
        """Return draws, which as in Paddle have gradients. A `seed` other than 0 fixes them."""
        unit = uniform(self._extend_shape(shape), self.dtype, 0.0, 1.0, seed)
        return self.low + (self.high - self.low) * unit

    def rsample(self, shape: Any = ()) -> Tensor:
        return Uniform.sample(self, shape)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._value(value)
        return where((self.low < value) & (value < self.high), -self.entropy(), -math.inf)


class Exponential(ExponentialFamily):
    """The distribution of the time until an event that comes at `rate`."""

    def __init__(self, rate: Any) -> None:
        (self.rate,) = as_parameters(rate)
        self._describe(self.rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate**-2

    def rsample(self, shape: Any = ()) -> Tensor:
        return self.icdf(self._unit_noise(shape))

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._value(value)

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a draw of at most `value`."""
        return -(-self.rate * self._value(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """Undo `cdf`."""
        return -(-self._value(value)).log1p() / self.rate


class Gamma(ExponentialFamily):
    """The distribution of the time until `concentration` events have come at `rate`."""

    def __init__(self, concentration: Any, rate: Any) -> None:
        self.concentration, self.rate = as_live_parameters(concentration, rate)
        self._describe(self.concentration, self.rate)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: Any = ()) -> Tensor:
        return standard_gamma(spread(self.concentration, self._extend_shape(shape))) / self.rate

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape - self.rate.log() + shape.lgamma() + (1 - shape) * shape.digamma()

    def log_prob(self, value: Tensor) -> Tensor:
        shape, scaled = self.concentration, self.rate * self._value(value)
        return xlogy(shape - 1, scaled) - scaled + self.rate.log() - shape.lgamma()


class Chi2(Gamma):
    """The distribution of a sum of `df` squares of standard normal values."""

    def __init__(self, df: Any) -> None:
        (self.df,) = as_parameters(df)
        super().__init__(within(self.df, sys.float_info.min, math.inf, "Chi2: df") / 2, 0.5)


class StudentT(Distribution):
    """Student's t distribution with `df` degrees of freedom, moved and scaled."""

    def __init__(self, df: Any, loc: Any, scale: Any, name: str | None = None) -> None:
        self.name = name or "StudentT"
        self.df, self.loc, self.scale = as_parameters(df, loc, scale)
        within(self.df, 0, math.inf, "StudentT: df")
        within(self.scale, 0, math.inf, "StudentT: scale")
        self._describe(self.df)

    @property
    def mean(self) -> Tensor:
        return where(self.df > 1, self.loc, math.nan)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / where(self.df > 2, self.df - 2, 1)
        return where(self.df > 1, where(self.df > 2, finite, math.inf), math.nan)

    def sample(self, shape: Any = ()) -> Tensor:
        """Return draws. As in Paddle, gradients reach `loc` and `scale`."""
        with no_grad():
            precision = self._precision(shape)
        return self._around_loc(precision)

    def rsample(self, shape: Any = ()) -> Tensor:
        return self._around_loc(self._precision(shape))

    def _precision(self, shape: Any) -> Tensor:
        return Gamma(self.df / 2, self.df / 2).rsample(shape)

    def _around_loc(self, precision: Tensor) -> Tensor:
        return self.loc + self.scale * randn(precision.meta.shape, self.dtype) * precision.rsqrt()

    def _log_width(self) -> Tensor:
        ratio = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (math.pi * self.df).log() / 2 + ratio

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_width() + power * (power.digamma() - (self.df / 2).digamma())

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._value(value) - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z * z / self.df).log1p() - self._log_width()


class Beta(ExponentialFamily):
    """The distribution on `[0, 1]` whose density goes as `x**(alpha-1) * (1-x)**(beta-1)`."""

    def __init__(self, alpha: Any, beta: Any) -> None:
        self.alpha, self.beta = as_parameters(alpha, beta)
        self._describe(self.alpha)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.alpha, self.beta], -1))

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, shape: Any = ()) -> Tensor:
        draws = self._dirichlet.rsample(shape)[..., 0]
        return draws[..., 0] if draws.meta.shape[-1:] == (1,) else draws  # as in Paddle

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._value(value)
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))


class ContinuousBernoulli(Distribution):
    """The distribution on `[0, 1]` whose density goes as `probs**x * (1-probs)**(1-x)`.

    Its formulas tend to 0/0 at one half, so for `probs` within `lims` series stand in for them.
    """

    def __init__(self, probs: Any, lims: Sequence[float] = (0.499, 0.501)) -> None:
        (probs,) = as_parameters([probs] if isinstance(probs, (int, float)) else probs)
        self.probs, self.lims = inside_unit(probs), tuple(lims)
        self._describe(probs)

    def _logits(self) -> Tensor:
        return self.probs.astype(dtypes.float64).logit()  # the formulas cancel many digits

    def _either(self, formula: Callable[[Tensor], Tensor], series: Tensor) -> Tensor:
        """Return `formula` of the logits, or near one half `series`."""
        is_near = (self.lims[0] < self.probs) & (self.probs <= self.lims[1])
        return self._value(where(is_near, series, formula(where(is_near, 1, self._logits()))))

    def _log_normalizer(self) -> Tensor:
        t = self._logits()
        return self._either(lambda t: (t.expm1() / t).log(), t / 2 + t**2 / 24 - t**4 / 2880)

    @property
    def mean(self) -> Tensor:
        t = self._logits()
        return self._either(lambda t: -1 / (-t).expm1() - 1 / t, 0.5 + t / 12 - t**3 / 720)

    @property
    def variance(self) -> Tensor:
        t = self._logits()
        return self._either(lambda t: t**-2 - (2 * (t / 2).sinh()) ** -2, 1 / 12 - t**2 / 240)

    def rsample(self, shape: Any = ()) -> Tensor:
        return self.icdf(self._unit_noise(shape))

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._value(value) * self.probs.logit() - self._log_normalizer()

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a draw of at most `value`."""
        x = converted(value, dtypes.float64).clip(0, 1)
        series = x - self._logits() * x * (1 - x) / 2
        return self._either(lambda t: (t * x).expm1() / t.expm1(), series)

    def icdf(self, value: Tensor) -> Tensor:
        """Undo `cdf`."""
        share = converted(value, dtypes.float64)
        series = share + self._logits() * share * (1 - share) / 2
        return self._either(lambda t: (share * t.expm1()).log1p() / t, series)
