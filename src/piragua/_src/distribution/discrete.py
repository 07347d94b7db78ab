"""Distributions of counts and categories."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Tensor
from piragua._src.dispatch.attributes import as_size
from piragua._src.distribution.base import (
    Distribution,
    ExponentialFamily,
    as_parameters,
    converted,
    inside_unit,
    spread,
    xlogy,
)
from piragua._src.ops.comparison import maximum, where
from piragua._src.ops.creation import zeros
from piragua._src.ops.gather import positions
from piragua._src.ops.nn.activation import log_sigmoid
from piragua._src.ops.nn.softmax import log_softmax, softmax
from piragua._src.ops.random import bernoulli, binomial, multinomial, poisson

__all__ = ["Bernoulli", "Binomial", "Categorical", "Geometric", "Multinomial", "Poisson"]


class Bernoulli(ExponentialFamily):
    """The distribution that gives 1 with the probability `probs`, and otherwise 0."""

    def __init__(self, probs: Any, name: str | None = None) -> None:
        self.name = name or "Bernoulli"
        self.probs = inside_unit(*as_parameters(probs))
        self.logits = self.probs.logit()
        self._describe(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _draw(self, shape: Any) -> Tensor:
        return bernoulli(spread(self.probs, self._extend_shape(shape)))

    def rsample(self, shape: Any = (), temperature: float = 1.0) -> Tensor:
        """Return noisy logits, whose sigmoid nears a draw as `temperature` falls."""
        return (self.logits + self._unit_noise(shape).logit()) / temperature

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._value(value)
        return value * log_sigmoid(self.logits) + (1 - value) * log_sigmoid(-self.logits)

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a draw of at most `value`."""
        value = self._value(value)
        return where(value < 0, 0, where(value < 1, 1 - self.probs, 1))


class Geometric(Distribution):
    """The distribution of the number of failures before the first success."""

    def __init__(self, probs: Any) -> None:
        (self.probs,) = as_parameters(probs)
        self._describe(self.probs)

    @property
    def mean(self) -> Tensor:
        return (1 - self.probs) / self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def _log_all_fail(self, count: Tensor) -> Tensor:
        return count * (-where(count == 0, 0, self.probs)).log1p()

    def rsample(self, shape: Any = ()) -> Tensor:
        return (self._unit_noise(shape).log() / (-self.probs).log1p()).floor()

    def entropy(self) -> Tensor:
        return -self.log_prob(self.mean)

    def log_prob(self, value: Any) -> Tensor:
        return self._log_all_fail(self._value(value)) + self.probs.log()

    def log_pmf(self, k: Any) -> Tensor:
        """Return the logarithm of `pmf`."""
        return self.log_prob(k)

    def pmf(self, k: Any) -> Tensor:
        """Return the probability of exactly `k` failures."""
        return self.prob(k)

    def cdf(self, k: Any) -> Tensor:
        """Return the probability of at most `k` failures."""
        return -self._log_all_fail(self._value(k) + 1).expm1()


class _Count(Distribution):
    """A distribution of counts whose mass lies within a few deviations of its mean."""

    def _log_mass(self, count: Tensor) -> Tensor:
        """Do `log_prob` in float64, since its terms are far greater than their sum."""
        raise NotImplementedError

    def _expected(self, function: Callable[[Tensor], Tensor], rank: int = 0) -> Tensor:
        """Return the mean of a function of the count. Its batch may have up to `rank` axes."""
        reach = 10 * converted(self.stddev.detach(), dtypes.float64) + 20
        first = maximum(converted(self.mean.detach(), dtypes.float64) - reach, 0).floor()
        length = as_size((2 * reach.max()).astype(dtypes.int64))
        counts = first + positions(length, max(rank, first.ndim)).astype(dtypes.float64)
        log_mass = self._log_mass(counts)
        terms = log_mass.exp() * where(log_mass == -math.inf, 0, function(counts))
        return self._value(terms.sum(0))

    def entropy(self) -> Tensor:
        return -self._expected(self._log_mass)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._value(self._log_mass(converted(value, dtypes.float64)))


class Binomial(_Count):
    """The distribution of the number of successes in `total_count` trials."""

    def __init__(self, total_count: Any, probs: Any) -> None:
        self.probs, self.total_count = as_parameters(probs, total_count)
        self._describe(self.probs)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def _draw(self, shape: Any) -> Tensor:
        trials = spread(self.total_count, self._extend_shape(shape))
        return self._value(binomial(trials, self.probs))

    def _log_mass(self, count: Tensor) -> Tensor:
        trials, probs = (converted(x, count.dtype) for x in (self.total_count, self.probs))
        is_possible = (count >= 0) & (count <= trials)
        wins = where(is_possible, count, 0)
        ways = (trials + 1).lgamma() - (wins + 1).lgamma() - (trials - wins + 1).lgamma()
        log_mass = ways + xlogy(wins, probs) + xlogy(trials - wins, 1 - probs)
        return where(is_possible, log_mass, -math.inf)


class Poisson(_Count):
    """The distribution of the number of events that come at `rate` in a unit of time."""

    def __init__(self, rate: Any) -> None:
        (self.rate,) = as_parameters([rate] if isinstance(rate, (int, float)) else rate)
        self._describe(self.rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def _draw(self, shape: Any) -> Tensor:
        return poisson(spread(self.rate, self._extend_shape(shape)))

    def _log_mass(self, count: Tensor) -> Tensor:
        rate = converted(self.rate, count.dtype)
        return where(count < 0, -math.inf, xlogy(count, rate) - rate - (count + 1).lgamma())


def _categories(weights: Tensor, count: sizes.Size) -> Tensor:
    """Return `count` draws for each vector of weights, as the rows of a matrix."""
    return multinomial(weights.reshape((-1, weights.meta.shape[-1])), count, True)


class Categorical(Distribution):
    """The distribution of an index into the last axis of `logits`.

    As in Paddle, `probs` and `log_prob` divide `logits` by their sum, while `sample`, `entropy`
    and `kl_divergence` take their softmax.
    """

    def __init__(self, logits: Any, name: str | None = None) -> None:
        self.name = name or "Categorical"
        (self.logits,) = as_parameters(logits, typed=(Tensor, np.ndarray))
        self._describe(self.logits, event_rank=1)
        self._event_shape = ()

    def _draw(self, shape: Any) -> Tensor:
        whole = self._extend_shape(shape)
        count = sizes.product(whole[: len(whole) - len(self.batch_shape)])
        return _categories(softmax(self.logits), count).T.reshape(whole)

    def _average(self, values: Tensor) -> Tensor:
        """Return the mean of a value for each category. Those that cannot come do not count."""
        chances = softmax(self.logits)
        return (chances * where(chances == 0, 0, values)).sum(-1, keepdim=True)

    def entropy(self) -> Tensor:
        return -self._average(log_softmax(self.logits))[..., 0]

    def probs(self, value: Tensor) -> Tensor:
        """Return the share of each category in `value`. A vector of them serves the whole batch."""
        shares = self.logits / self.logits.sum(-1, keepdim=True)
        if shares.ndim == 1 or value.ndim == 1:
            return shares[..., value]
        return shares.take_along_axis(value, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.probs(value).log()


class Multinomial(Distribution):
    """The distribution of how often each category comes in `total_count` draws."""

    def __init__(self, total_count: int, probs: Any) -> None:
        if not isinstance(total_count, int) or total_count < 1:
            raise ValueError(f"total_count must be a positive integer, not {total_count!r:.40}")
        (weights,) = as_parameters(probs)
        self._describe(weights, event_rank=1)
        self.total_count, self.probs = total_count, weights / weights.sum(-1, keepdim=True)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def _draw(self, shape: Any) -> Tensor:
        whole = self._extend_shape(shape)
        drawn = _categories(spread(self.probs, whole), self.total_count)
        counts = zeros((drawn.meta.shape[0], whole[-1]), dtypes.int64)
        return self._value(counts.put_along_axis(drawn, 1, 1, "add", True, False)).reshape(whole)

    def entropy(self) -> Tensor:
        count, probs = self.total_count, converted(self.probs, dtypes.float64)
        orders = Binomial(count, probs)._expected(lambda times: (times + 1).lgamma())
        return self._value((orders - count * xlogy(probs, probs)).sum(-1) - math.lgamma(count + 1))

    def log_prob(self, value: Tensor) -> Tensor:
        counts, probs = (converted(x, dtypes.float64) for x in (value, self.probs))
        each = xlogy(counts, probs) - (counts + 1).lgamma()
        total = counts.expand_as(each).sum(-1)  # one count may stand for all categories
        return self._value((total + 1).lgamma() + each.sum(-1))
