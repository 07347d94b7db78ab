"""Changes of variable, and the distributions that they make."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from piragua._src.core import sizes
from piragua._src.core.errors import ArgumentError
from piragua._src.core.meta import broadcast_shapes, may_match
from piragua._src.dispatch import Sizes, Tensor
from piragua._src.distribution.base import Distribution, spread, sum_last
from piragua._src.ops.basic import full, meta_of
from piragua._src.ops.creation import arange
from piragua._src.ops.exponential import exp, log, logit, sigmoid
from piragua._src.ops.joining import stack, unstack
from piragua._src.ops.nn.activation import log_sigmoid
from piragua._src.ops.nn.padding import pad_axis
from piragua._src.ops.nn.softmax import softmax
from piragua._src.ops.trigonometry import atanh, tanh

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "ChainTransform",
    "ExpTransform",
    "IndependentTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "StackTransform",
    "StickBreakingTransform",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
]


class _Space(NamedTuple):
    """The values on one side of a transform. Their last `event_rank` axes are mapped together."""

    event_rank: int = 0

    def checked(self, x: Tensor) -> Tensor:
        if meta_of(x, "the input of a transform").rank < self.event_rank:
            raise ValueError(f"the transform needs at least {self.event_rank} axes, not {x.ndim}")
        return x

    def checked_shape(self, shape: Sequence[sizes.Size]) -> Sizes:
        if len(shape) < self.event_rank:
            raise ValueError(f"the transform needs at least {self.event_rank} axes, not {shape}")
        return tuple(shape)


class Transform:
    """A function of a random variable.

    A subclass gives `_forward`, `_inverse`, and one of `_forward_log_det_jacobian` and
    `_inverse_log_det_jacobian`.
    """

    _domain = _codomain = _Space()
    _is_one_to_one = True
    _holds_tensors = True  # so that `to_static` can take and return one

    def __call__(self, input: Any) -> Any:
        """Transform a tensor or a distribution, or chain another transform after this one."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return (
            ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return the image of `x`."""
        return self._forward(self._domain.checked(x))

    def inverse(self, y: Tensor) -> Any:
        """Return what has the image `y`."""
        return self._inverse(self._codomain.checked(y))

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """Return the logarithm of the factor by which `forward` stretches volume at `x`."""
        if not self._is_one_to_one:
            raise NotImplementedError(
                f"{type(self).__name__} is not one-to-one: it has no Jacobian"
            )
        return self._forward_log_det_jacobian(self._domain.checked(x))

    def inverse_log_det_jacobian(self, y: Tensor) -> Any:
        """Return the logarithm of the factor by which `inverse` stretches volume at `y`."""
        return self._inverse_log_det_jacobian(self._codomain.checked(y))

    def forward_shape(self, shape: Sequence[sizes.Size]) -> Sizes:
        """Return the shape that `forward` makes of `shape`."""
        return self._forward_shape(self._domain.checked_shape(shape))

    def inverse_shape(self, shape: Sequence[sizes.Size]) -> Sizes:
        """Return the shape that `inverse` makes of `shape`."""
        return self._inverse_shape(self._codomain.checked_shape(shape))

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no _forward")

    def _inverse(self, y: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no _inverse")

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        if type(self)._inverse_log_det_jacobian is Transform._inverse_log_det_jacobian:
            raise NotImplementedError(f"{type(self).__name__} has no Jacobian")
        return -self._inverse_log_det_jacobian(self._forward(x))

    def _inverse_log_det_jacobian(self, y: Tensor) -> Any:
        return -self._forward_log_det_jacobian(self._inverse(y))

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return shape

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        return shape


def _as_transforms(transforms: Any) -> Sequence[Transform]:
    if not (isinstance(transforms, Sequence) and all(isinstance(t, Transform) for t in transforms)):
        raise ArgumentError(f"expected a sequence of Transforms, not {transforms!r:.60}")
    return transforms


def _log_det(transform: Transform, x: Tensor, event_rank: int) -> Tensor:
    """Return the log determinant for events of `event_rank`, which may exceed the transform's."""
    each, own = transform.forward_log_det_jacobian(x), transform._domain.event_rank
    if event_rank == own:
        return each
    return sum_last(spread(each, x.meta.shape[: x.ndim - own]), event_rank - own)


class AbsTransform(Transform):
    """`abs(x)`. Its inverse gives both values that have an image."""

    _is_one_to_one = False

    def _forward(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Any:
        return -y, y

    def _inverse_log_det_jacobian(self, y: Tensor) -> Any:
        return full((), 0, y.dtype), full((), 0, y.dtype)


class AffineTransform(Transform):
    """`loc + scale * x`."""

    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self._shape = broadcast_shapes(meta_of(loc, "loc").shape, meta_of(scale, "scale").shape)
        self.loc, self.scale = loc, scale

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return broadcast_shapes(shape, self._shape)

    _inverse_shape = _forward_shape


class PowerTransform(Transform):
    """`x ** power`."""

    def __init__(self, power: Tensor) -> None:
        self.power, self._shape = power, meta_of(power, "power").shape

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return (self.power * x ** (self.power - 1)).abs().log()

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return broadcast_shapes(shape, self._shape)

    _inverse_shape = _forward_shape


class ExpTransform(Transform):
    """`exp(x)`."""

    _forward, _inverse = staticmethod(exp), staticmethod(log)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`."""

    _forward, _inverse = staticmethod(sigmoid), staticmethod(logit)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


class TanhTransform(Transform):
    """`tanh(x)`."""

    _forward, _inverse = staticmethod(tanh), staticmethod(atanh)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return log_sigmoid(2 * x) + log_sigmoid(-2 * x) + math.log(4)


class SoftmaxTransform(Transform):
    """The softmax of the last axis."""

    _domain = _codomain = _Space(1)
    _is_one_to_one = False
    _forward, _inverse = staticmethod(softmax), staticmethod(log)


class StickBreakingTransform(Transform):
    """Makes n + 1 shares that sum to 1. Each of n logits breaks a part off what is left."""

    _domain = _codomain = _Space(1)

    def _offsets(self, x: Tensor) -> Tensor:
        """Return what to take from each logit so that zeros give equal shares."""
        return arange(x.meta.shape[-1], 0, -1, x.dtype).log()

    def _log_shares(self, x: Tensor) -> Tensor:
        logits, last = x - self._offsets(x), x.ndim - 1
        left = pad_axis(log_sigmoid(-logits).cumsum(-1), last, 1, 0)
        return left + pad_axis(log_sigmoid(logits), last, 0, 1)

    def _forward(self, x: Tensor) -> Tensor:
        return self._log_shares(x).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        left = y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return (y[..., :-1] / left).log() + self._offsets(left)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._log_shares(x).sum(-1)

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        return (*shape[:-1], shape[-1] - 1)


def _with_ending(shape: Sizes, old: Sizes, new: Sizes) -> Sizes:
    cut = len(shape) - len(old)
    if not may_match(shape[cut:], old):
        raise ValueError(f"the shape {list(shape)} does not end in {list(old)}")
    return (*shape[:cut], *new)


class ReshapeTransform(Transform):
    """Gives each event another shape."""

    def __init__(self, in_event_shape: Sequence[int], out_event_shape: Sequence[int]) -> None:
        self.in_event_shape, self.out_event_shape = tuple(in_event_shape), tuple(out_event_shape)
        if math.prod(in_event_shape) != math.prod(out_event_shape):
            raise ValueError(f"cannot reshape {list(in_event_shape)} to {list(out_event_shape)}")
        self._domain, self._codomain = _Space(len(in_event_shape)), _Space(len(out_event_shape))

    def _forward(self, x: Tensor) -> Tensor:
        return x.reshape(
            (*x.meta.shape[: x.ndim - len(self.in_event_shape)], *self.out_event_shape)
        )

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(
            (*y.meta.shape[: y.ndim - len(self.out_event_shape)], *self.in_event_shape)
        )

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return full(x.meta.shape[: x.ndim - len(self.in_event_shape)], 0, x.dtype)

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return _with_ending(shape, self.in_event_shape, self.out_event_shape)

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        return _with_ending(shape, self.out_event_shape, self.in_event_shape)


class ChainTransform(Transform):
    """Applies `transforms` in turn."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = _as_transforms(transforms)
        self._is_one_to_one = all(each._is_one_to_one for each in transforms)
        needed = gained = 0
        for each in transforms:
            needed = max(needed, each._domain.event_rank - gained)
            gained += each._codomain.event_rank - each._domain.event_rank
        self._domain, self._codomain = _Space(needed), _Space(needed + gained)

    def _forward(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda x, each: each.forward(x), self.transforms, x)

    def _inverse(self, y: Tensor) -> Tensor:
        return functools.reduce(lambda y, each: each.inverse(y), self.transforms[::-1], y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total, rank = full((), 0, x.dtype), self._domain.event_rank
        for each in self.transforms:
            total, x = total + _log_det(each, x, rank), each.forward(x)
            rank += each._codomain.event_rank - each._domain.event_rank
        return total

    def _forward_shape(self, shape: Sizes) -> Sizes:
        return functools.reduce(lambda s, each: each.forward_shape(s), self.transforms, shape)

    def _inverse_shape(self, shape: Sizes) -> Sizes:
        return functools.reduce(lambda s, each: each.inverse_shape(s), self.transforms[::-1], shape)


class IndependentTransform(ChainTransform):
    """`base`, with `reinterpreted_batch_rank` more axes as part of each event."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        super().__init__([base])
        if (rank := reinterpreted_batch_rank) <= 0:
            raise ValueError(f"reinterpreted_batch_rank must be positive, not {rank}")
        self._domain = _Space(base._domain.event_rank + rank)
        self._codomain = _Space(base._codomain.event_rank + rank)


class StackTransform(Transform):
    """Applies each of `transforms` to its own slice along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        if not (_as_transforms(transforms) and isinstance(axis, int)):
            raise ArgumentError("StackTransform needs at least one transform, and an integer axis")
        self.transforms, self.axis = transforms, axis
        self._is_one_to_one = all(each._is_one_to_one for each in transforms)
        self._domain = _Space(max(each._domain.event_rank for each in transforms))
        self._codomain = _Space(max(each._codomain.event_rank for each in transforms))

    def _mapped(self, function: Callable[[Transform, Tensor], Tensor], x: Tensor) -> Tensor:
        parts = unstack(x, self.axis)
        if len(parts) != len(self.transforms):
            raise ValueError(f"got {len(parts)} slices for {len(self.transforms)} transforms")
        return stack(list(map(function, self.transforms, parts)), self.axis)

    def _forward(self, x: Tensor) -> Tensor:
        return self._mapped(lambda each, part: each.forward(part), x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._mapped(lambda each, part: each.inverse(part), y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        def log_det(each: Transform, part: Tensor) -> Tensor:
            rank = self._domain.event_rank
            return spread(_log_det(each, part, rank), part.meta.shape[: part.ndim - rank])

        return self._mapped(log_det, x)


class TransformedDistribution(Distribution):
    """The distribution of draws from `base` after `transforms`."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        if not isinstance(base, Distribution):
            raise ArgumentError(f"base must be a Distribution, not {type(base).__name__}")
        self._base, self._transforms, chain = base, transforms, ChainTransform(transforms)
        shape = chain.forward_shape(base.batch_shape + base.event_shape)
        untouched = max(len(base.event_shape) - chain._domain.event_rank, 0)
        cut = len(shape) - chain._codomain.event_rank - untouched
        super().__init__(shape[:cut], shape[cut:])

    def sample(self, shape: Any = ()) -> Tensor:
        return ChainTransform(self._transforms).forward(self._base.sample(shape))

    def rsample(self, shape: Any = ()) -> Tensor:
        return ChainTransform(self._transforms).forward(self._base.rsample(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        stretch: Any = 0
        rank = len(self.event_shape)
        for each in reversed(self._transforms):
            value = each.inverse(value)
            rank += each._domain.event_rank - each._codomain.event_rank
            stretch = stretch + _log_det(each, value, rank)
        return sum_last(self._base.log_prob(value), rank - len(self._base.event_shape)) - stretch
