"""Limits on the size of gradients."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.dispatch.state import using
from piragua._src.ops.basic import as_type, widened
from piragua._src.ops.comparison import clip, maximum
from piragua._src.ops.exponential import sqrt
from piragua._src.ops.reduction import sum as total
from piragua._src.ops.rows import stored, storing

__all__ = ["ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue"]


def norm_of(*tensors: Tensor) -> Tensor:
    """Return the Euclidean norm of all their elements together, in at least float32."""
    first, *others = (total(x * x) for x in map(widened, tensors))
    return sqrt(sum(others, first))


def _limited(grads: Sequence[Tensor], limit: float) -> list[Tensor]:
    factor = limit / maximum(norm_of(*grads), limit)
    return [as_type(widened(grad) * factor, grad.dtype) for grad in grads]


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
        chosen = {p: grad for p, grad in params_grads if getattr(p, "need_clip", True)}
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


class ClipGradByNorm(ClipGradBase):
    """Scale down each gradient whose Euclidean norm is above `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = _positive(clip_norm)

    def __str__(self) -> str:
        return f"Gradient Clip By Norm, clip_norm={self.clip_norm:f}"

    def _clip(self, grads: Sequence[Tensor]) -> list[Tensor]:
        return [_limited([grad], self.clip_norm)[0] for grad in grads]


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
        return _limited(grads, self.clip_norm)
