"""What all distributions share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from piragua._src.autograd.functional import grad
from piragua._src.autograd.modes import no_grad
from piragua._src.core import dtypes
from piragua._src.core.errors import ArgumentError
from piragua._src.core.meta import broadcast_shapes
from piragua._src.core.process_state import side_effect, state_query
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Sizes, Tensor
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import as_type, expand
from piragua._src.ops.comparison import where
from piragua._src.ops.creation import to_tensor
from piragua._src.ops.random import uniform
from piragua._src.tensor.limits import finfo

__all__ = ["Distribution", "ExponentialFamily", "Independent", "kl_divergence", "register_kl"]

Divergence = Callable[[Any, Any], Tensor]
_DIVERGENCES: dict[tuple[type, type], Divergence] = {}


def as_parameters(*values: Any, typed: Any = Tensor) -> list[Tensor]:
    """Return numbers, lists, arrays and tensors as tensors of one float dtype and one shape.

    The first value of a `typed` class gives the dtype. Paddle asks arrays in only some classes.
    """
    for value in values:
        if not isinstance(value, (Tensor, int, float, list, tuple, np.ndarray, np.generic)):
            raise ArgumentError(f"a parameter must hold numbers, not {type(value).__name__}")
    given = [dtypes.as_dtype(x.dtype) for x in values if isinstance(x, typed)]
    dtype = next((each for each in given if each.kind == "f"), dtypes.default_float())
    tensors = [converted(value, dtype) for value in values]
    shape = broadcast_shapes(*(x.meta.shape for x in tensors))
    return [spread(x, shape) for x in tensors]


def as_live_parameters(*values: Any, typed: Any = Tensor) -> list[Tensor]:
    """Do `as_parameters`, but keep float tensors themselves, so that training moves them."""
    if all(isinstance(value, Tensor) and value.dtype.kind == "f" for value in values):
        return list(values)
    return as_parameters(*values, typed=typed)


def converted(value: Any, dtype: dtypes.DType) -> Tensor:
    """Return `value` as a tensor of `dtype`."""
    return as_type(value, dtype) if isinstance(value, Tensor) else to_tensor(value, dtype)


def spread(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Return `x` broadcast with `shape`."""
    shape = broadcast_shapes(x.meta.shape, tuple(shape))
    return x if shape == x.meta.shape else expand(x, shape)


def sum_last(x: Tensor, count: int) -> Tensor:
    """Return the sum over the last `count` axes."""
    return x.sum(list(range(-count, 0))) if count > 0 else x


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """Return `x * log(y)`, which is 0 where both are."""
    return x * where((x == 0) & (y == 0), 1, y).log()


def inside_unit(probs: Tensor) -> Tensor:
    """Return probabilities that are just far enough from 0 and 1 to have finite logits."""
    margin = finfo(probs.dtype).eps
    return probs.clip(margin, 1 - margin)


class Distribution:
    """A batch of distributions. A sample's shape is its own, then the batch's, then the event's."""

    dtype: dtypes.DType
    _holds_tensors = True  # so that `to_static` can take and return one

    def __init__(self, batch_shape: Iterable[Size] = (), event_shape: Iterable[Size] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)
        super().__init__()

    def _describe(self, *parameters: Tensor, event_rank: int = 0) -> None:
        """Take the dtype and the shapes from the parameters."""
        shape = broadcast_shapes(*(x.meta.shape for x in parameters))
        if len(shape) < event_rank or 0 in shape[len(shape) - event_rank :]:
            raise ValueError(f"{type(self).__name__}: the parameters need a last axis with entries")
        cut, self.dtype = len(shape) - event_rank, parameters[0].dtype
        Distribution.__init__(self, shape[:cut], shape[cut:])

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def _extend_shape(self, sample_shape: Any) -> Sizes:
        if not isinstance(sample_shape, Iterable):
            raise ArgumentError(f"shape must be a sequence, not {type(sample_shape).__name__}")
        return (*as_sizes(sample_shape), *self._batch_shape, *self._event_shape)

    def _value(self, value: Any) -> Tensor:
        return converted(value, self.dtype)

    def _unit_noise(self, shape: Any) -> Tensor:
        """Return uniform values that are neither 0 nor 1."""
        return uniform(self._extend_shape(shape), self.dtype, finfo(self.dtype).eps / 4, 1.0)

    @property
    def batch_shape(self) -> Sizes:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Sizes:
        """The shape of one draw from one distribution."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        """The expected square of the distance from the mean."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The root of the variance."""
        return self.variance.sqrt()

    def sample(self, shape: Any = ()) -> Tensor:
        """Return `shape` draws from each distribution."""
        with no_grad():
            return self._draw(shape)

    def _draw(self, shape: Any) -> Tensor:
        return self.rsample(shape)

    def rsample(self, shape: Any = ()) -> Tensor:
        """Return draws through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def entropy(self) -> Tensor:
        """Return the entropy, in nats."""
        raise self._lacks("entropy")

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density, or of the mass, at `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: Tensor) -> Tensor:
        """Return the density, or the mass, at `value`."""
        return self.log_prob(value).exp()

    probs: Any = prob  # some distributions have a parameter of this name instead

    def kl_divergence(self, other: Distribution) -> Tensor:
        """Return the Kullback-Leibler divergence of `other` from this distribution."""
        return kl_divergence(self, other)


class ExponentialFamily(Distribution):
    """A distribution whose entropy and divergence follow from its `_log_normalizer`.

    A subclass gives that, its `_natural_parameters` and its `_mean_carrier_measure`.
    """

    _natural_parameters: Sequence[Tensor]
    _log_normalizer: Callable[..., Tensor]
    _mean_carrier_measure: Any

    def _tangent_at(self, point: Sequence[Any]) -> Tensor:
        """Return the height at `point` of the log normalizer's tangent plane."""
        with using(grad_enabled=True):
            own = [
                x.detach().requires_grad_() if x.stop_gradient else x.clone()
                for x in self._natural_parameters
            ]
            height = self._log_normalizer(*own)
            slopes = grad(height.sum(), own, create_graph=True)
        for start, end, slope in zip(own, point, slopes, strict=True):
            height = height + sum_last((end - start) * slope, len(self.event_shape))
        return height

    def entropy(self) -> Tensor:
        """Return the entropy, in nats."""
        return self._tangent_at([0] * len(self._natural_parameters)) - self._mean_carrier_measure


class Independent(Distribution):
    """`base`, with the last `reinterpreted_batch_rank` axes of its batch as part of the event."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        if not isinstance(base, Distribution):
            raise ArgumentError(f"base must be a Distribution, not {type(base).__name__}")
        batch, rank = base.batch_shape, reinterpreted_batch_rank
        if not 0 < rank <= len(batch):
            raise ValueError(f"reinterpreted_batch_rank must be from 1 to {len(batch)}, not {rank}")
        self._base, self._reinterpreted_batch_rank = base, rank
        super().__init__(batch[:-rank], batch[-rank:] + base.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Any = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Any = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self._base.log_prob(value), self._reinterpreted_batch_rank)

    def entropy(self) -> Tensor:
        return sum_last(self._base.entropy(), self._reinterpreted_batch_rank)


def register_kl(cls_p: type, cls_q: type) -> Callable[[Divergence], Divergence]:
    """Return a decorator that makes a function the `kl_divergence` of two classes."""
    if not (issubclass(cls_p, Distribution) and issubclass(cls_q, Distribution)):
        raise ArgumentError("register_kl: both classes must derive from Distribution")

    @side_effect
    def register(function: Divergence) -> Divergence:
        _DIVERGENCES[cls_p, cls_q] = function
        return function

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return KL(p || q), by the rule for the nearest class of `p`, and then of `q`."""
    rule = _rule_for(type(p), type(q))
    if rule is None:
        raise no_divergence(p, q)
    return rule(p, q)


@state_query
def _rule_for(first: type, second: type) -> Divergence | None:
    pairs = itertools.product(first.__mro__, second.__mro__)
    return next((_DIVERGENCES[pair] for pair in pairs if pair in _DIVERGENCES), None)


def no_divergence(p: Distribution, q: Distribution) -> NotImplementedError:
    """Return the error for a pair of distributions that no rule serves."""
    names = f"{type(p).__name__} and {type(q).__name__}"
    return NotImplementedError(f"kl_divergence has no rule for {names}; add one with register_kl")
