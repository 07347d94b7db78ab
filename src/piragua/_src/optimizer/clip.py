"""Limits on the size of gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.dispatch.updates import Update
from piragua._src.ops.basic import as_type, widened
from piragua._src.ops.comparison import clip, maximum
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.rows import stored, storing
from piragua._src.ops.squares import sum_of_squares, summing_squares

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]


class Limit(NamedTuple):
    """Clipping that is left to an update: `function(grad, *tensors, *settings)` is the gradient."""

    function: Callable[..., Tensor]
    tensors: tuple[Tensor, ...]
    settings: tuple[float, ...]


def norm_of(*tensors: Tensor) -> Tensor:
    """Return the Euclidean norm of all their elements together, in at least float32."""
    first, *others = map(sum_of_squares, tensors)
    return sqrt(sum(others, first))


def _scaled(grad: Tensor, factor: Tensor) -> Tensor:
    return as_type(widened(grad) * factor, grad.dtype)


def _factor(norm: Tensor, limit: float) -> Tensor:
    return limit / maximum(norm, limit)


def _within_own_norm(grad: Tensor, limit: float) -> Tensor:
    return _scaled(grad, _factor(norm_of(grad), limit))


def _within_joint_norm(grad: Tensor, squares: Tensor, limit: float) -> Tensor:
    return _scaled(grad, _factor(sqrt(squares), limit))


def needs_clip(param: Tensor) -> bool:
    """Tell whether a parameter's gradient is clipped."""
    return getattr(param, "need_clip", True)


def _positive(clip_norm: float) -> float:
    if not clip_norm > 0:
        raise ValueError(f"clip_norm must be above 0, not {clip_norm}")
    return float(clip_norm)


class ClipGradBase:
    """Changes gradients before an optimizer uses them, unless a parameter's `need_clip` is off."""

    def __call__(self, params_grads: Iterable[tuple[Any, Any]]) -> list[tuple[Tensor, Tensor]]:
        """Return the pairs of parameter and gradient, with new gradients."""
        with using(grad_enabled=False):
            return self._dygraph_clip([pair for pair in params_grads if pair[1] is not None])

    def _dygraph_clip(self, params_grads: Any) -> list[tuple[Tensor, Tensor]]:
        """Serves every mode. Packages override it under this name."""
        chosen = {p: grad for p, grad in params_grads if needs_clip(p)}
        clipped = self._clip([stored(grad) for grad in chosen.values()]) if chosen else []
        new = dict(zip(chosen, map(storing, chosen.values(), clipped), strict=True))
        return [(param, new.get(param, grad)) for param, grad in params_grads]

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        raise NotImplementedError(f"{type(self).__name__} does not say how to clip")


class ClipGradByValue(ClipGradBase):
    """Keep each element of each gradient between `min` and `max`. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max, self.min = float(max), float(-max if min is None else min)
        if self.min > self.max:
            raise ValueError(f"ClipGradByValue: min, {self.min}, is above max, {self.max}")

    def __str__(self) -> str:
        return f"Clip Gradient By Value, min = {self.min:f}, max={self.max:f}"

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return [clip(grad, self.min, self.max) for grad in grads]

    def _limit(self, grads: Sequence[Tensor]) -> tuple[Limit, list[Update]]:
        return Limit(clip, (), (self.min, self.max)), []


class ClipGradByNorm(ClipGradBase):
    """Scale down each gradient whose Euclidean norm is above `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _positive(clip_norm)

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return [_within_own_norm(grad, self.clip_norm) for grad in grads]

    def _limit(self, grads: Sequence[Tensor]) -> tuple[Limit, list[Update]]:
        return Limit(_within_own_norm, (), (self.clip_norm,)), []


class ClipGradByGlobalNorm(ClipGradBase):
    """Scale all gradients by one factor, so that their joint norm is at most `clip_norm`."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm = _positive(clip_norm)
        self.group_name, self.auto_skip_clip = group_name, auto_skip_clip  # neither changes results

    def __str__(self) -> str:
        return f"Gradient Clip By GlobalNorm, global_norm={self.clip_norm:f}"

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        factor = _factor(norm_of(*grads), self.clip_norm)
        return [_scaled(grad, factor) for grad in grads]

    def _limit(self, grads: Sequence[Tensor]) -> tuple[Limit, list[Update]]:
        squares, updates = summing_squares(grads)
        return Limit(_within_joint_norm, (squares,), (self.clip_norm,)), updates


def as_limit(clipper: Any, grads: Sequence[Tensor]) -> tuple[Limit, list[Update]] | None:
    """Return what `clipper` would do to `grads`, and the updates that must come before that.

    Return None if a user's code has a say in it.
    """
    is_ours = type(clipper) in (ClipGradByValue, ClipGradByNorm, ClipGradByGlobalNorm)
    is_patched = is_ours and (
        "_dygraph_clip" in vars(clipper) or type(clipper)._dygraph_clip is not _OWN_CLIP
    )
    return clipper._limit(grads) if is_ours and not is_patched and grads else None


_OWN_CLIP = ClipGradBase._dygraph_clip
