"""The table of Kullback-Leibler divergences."""

from __future__ import annotations

import math
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.distribution.base import (
    ExponentialFamily,
    Independent,
    kl_divergence,
    no_divergence,
    register_kl,
    sum_last,
    xlogy,
)
from piragua._src.distribution.continuous import (
    Beta,
    Cauchy,
    ContinuousBernoulli,
    Exponential,
    Gamma,
    Laplace,
    LogNormal,
    Normal,
    Uniform,
)
from piragua._src.distribution.discrete import Bernoulli, Binomial, Categorical, Geometric, Poisson
from piragua._src.distribution.multivariate import Dirichlet, MultivariateNormal, log_beta
from piragua._src.ops.comparison import where
from piragua._src.ops.nn.softmax import log_softmax


@register_kl(Bernoulli, Bernoulli)
@register_kl(ContinuousBernoulli, ContinuousBernoulli)
@register_kl(Exponential, Exponential)
@register_kl(Geometric, Geometric)
def _(p: Any, q: Any) -> Tensor:
    return p.log_prob(p.mean) - q.log_prob(p.mean)  # their log densities are linear


@register_kl(Normal, Normal)
def _(p: Normal, q: Normal) -> Tensor:
    if p.dtype.kind != q.dtype.kind:
        raise ValueError("kl_divergence: one Normal is complex, and the other is real")
    ratio, shift = (p.scale / q.scale).square(), (p.loc - q.loc) / q.scale
    twice = ratio - 1 - ratio.log()
    return twice + shift * shift.conj() if p.dtype.kind == "c" else (twice + shift * shift) / 2


@register_kl(LogNormal, LogNormal)
def _(p: LogNormal, q: LogNormal) -> Tensor:
    return kl_divergence(p._base, q._base)


@register_kl(Laplace, Laplace)
def _(p: Laplace, q: Laplace) -> Tensor:
    gap = (p.loc - q.loc).abs()
    return (p.scale * (-gap / p.scale).exp() + gap) / q.scale + (q.scale / p.scale).log() - 1


@register_kl(Cauchy, Cauchy)
def _(p: Cauchy, q: Cauchy) -> Tensor:
    distance = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


@register_kl(Uniform, Uniform)
def _(p: Uniform, q: Uniform) -> Tensor:
    return where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Gamma, Gamma)
def _(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() + a * (ratio - 1) - b * ratio.log()


@register_kl(Dirichlet, Dirichlet)
def _(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._mean_log()).sum(-1)


@register_kl(Beta, Beta)
def _(p: Beta, q: Beta) -> Tensor:
    return kl_divergence(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    return q._whitened_square(p._factor) / 2 - q.log_prob(p.loc) - p.entropy()


@register_kl(Categorical, Categorical)
def _(p: Categorical, q: Categorical) -> Tensor:
    return p._average(log_softmax(p.logits) - log_softmax(q.logits))  # Paddle keeps the last axis


@register_kl(Poisson, Poisson)
def _(p: Poisson, q: Poisson) -> Tensor:
    return xlogy(p.rate, p.rate) - xlogy(p.rate, q.rate) + q.rate - p.rate


@register_kl(Binomial, Binomial)
def _(p: Binomial, q: Binomial) -> Tensor:
    return p._expected(lambda count: p._log_mass(count) - q._log_mass(count), len(q.batch_shape))


@register_kl(Independent, Independent)
def _(p: Independent, q: Independent) -> Tensor:
    if p._reinterpreted_batch_rank != q._reinterpreted_batch_rank:
        raise no_divergence(p, q)
    each = kl_divergence(p._base, q._base)
    each = each[..., 0] if isinstance(p._base, Categorical) else each
    return sum_last(each, p._reinterpreted_batch_rank)


@register_kl(ExponentialFamily, ExponentialFamily)
def _(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise no_divergence(p, q)
    return q._log_normalizer(*q._natural_parameters) - p._tangent_at(q._natural_parameters)
