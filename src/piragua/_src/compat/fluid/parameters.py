"""Initializers, regularizers and clipping, with Paddle 1's arguments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from piragua._src.core.dtypes import DType
from piragua._src.dispatch import Ints, Tensor
from piragua._src.nn import initializers
from piragua._src.nn.initializers import Initializer
from piragua._src.ops.basic import reshape
from piragua._src.ops.comparison import where
from piragua._src.ops.gather import positions
from piragua._src.ops.generator import Generator, drawing_from
from piragua._src.optimizer import clip, regularizer
from piragua._src.static.program import Program, default_main_program


class Constant(initializers.Constant):
    """Fills with one value."""

    def __init__(self, value: float = 0.0, force_cpu: bool = False) -> None:
        super().__init__(value)


class _Seeded(Initializer):
    """Draws as another initializer does, and the same values each time if `seed` is not 0."""

    def __init__(self, source: Initializer, seed: int) -> None:
        self._source, self._seed = source, seed

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return a first value."""
        if not self._seed:
            return self._source.sample(shape, dtype)
        with drawing_from(Generator().manual_seed(self._seed)):
            return self._source.sample(shape, dtype)


class Uniform(_Seeded):
    """Draws from `low` to `high`. `diag_num` elements, `diag_step + 1` apart, are `diag_val`."""

    def __init__(
        self,
        low: float = -1.0,
        high: float = 1.0,
        seed: int = 0,
        diag_num: int = 0,
        diag_step: int = 0,
        diag_val: float = 1.0,
    ) -> None:
        super().__init__(initializers.Uniform(low, high), seed)
        self._diagonal = diag_num, diag_step + 1, diag_val

    def sample(self, shape: Ints, dtype: DType) -> Tensor:
        """Return a first value."""
        drawn, (count, gap, value) = super().sample(shape, dtype), self._diagonal
        if not count:
            return drawn
        places = reshape(positions(drawn.meta.numel), shape)
        return where((places % gap == 0) & (places < count * gap), value, drawn)


class Normal(_Seeded):
    """Draws from a normal distribution."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        super().__init__(initializers.Normal(loc, scale), seed)


class TruncatedNormal(_Seeded):
    """Draws from a normal distribution, within two standard deviations."""

    def __init__(self, loc: float = 0.0, scale: float = 1.0, seed: int = 0) -> None:
        super().__init__(
            initializers.TruncatedNormal(loc, scale, loc - 2 * scale, loc + 2 * scale), seed
        )


class Xavier(_Seeded):
    """Draws with a variance of one over the mean of the two fans."""

    def __init__(
        self, uniform: bool = True, fan_in: Any = None, fan_out: Any = None, seed: int = 0
    ) -> None:
        kind = initializers.XavierUniform if uniform else initializers.XavierNormal
        super().__init__(kind(fan_in, fan_out), seed)


class MSRA(_Seeded):
    """Draws with a variance of two over the fan-in."""

    def __init__(self, uniform: bool = True, fan_in: Any = None, seed: int = 0) -> None:
        kind = initializers.KaimingUniform if uniform else initializers.KaimingNormal
        super().__init__(kind(fan_in), seed)


@contextlib.contextmanager
def init_on_cpu() -> Iterator[None]:
    """Take the hint to keep a block's variables on the host. It changes no result."""
    yield


def L1Decay(regularization_coeff: float = 0.0) -> regularizer.L1Decay:
    """Return the penalty on the sum of a parameter's magnitudes."""
    return regularizer.L1Decay(regularization_coeff)


def L2Decay(regularization_coeff: float = 0.0) -> regularizer.L2Decay:
    """Return the penalty on the sum of a parameter's squares."""
    return regularizer.L2Decay(regularization_coeff)


class _Choosing(clip.ClipGradBase):
    """Clips only the gradients of the parameters that a function chooses, if there is one."""

    _need_clip: Callable[[Tensor], bool] | None = None

    def _dygraph_clip(self, params_grads: Any) -> list[tuple[Tensor, Tensor]]:
        chosen = [pair for pair in params_grads if not self._need_clip or self._need_clip(pair[0])]
        return [*(dict(params_grads) | dict(super()._dygraph_clip(chosen))).items()]


class GradientClipByValue(_Choosing, clip.ClipGradByValue):
    """Keeps each element of a gradient from `min` to `max`."""

    def __init__(self, max: float, min: float | None = None, need_clip: Any = None) -> None:
        super().__init__(max, min)
        self._need_clip = need_clip


class GradientClipByNorm(_Choosing, clip.ClipGradByNorm):
    """Keeps the norm of each gradient within `clip_norm`."""

    def __init__(self, clip_norm: float, need_clip: Any = None) -> None:
        super().__init__(clip_norm)
        self._need_clip = need_clip


class GradientClipByGlobalNorm(_Choosing, clip.ClipGradByGlobalNorm):
    """Keeps the norm of all gradients together within `clip_norm`."""

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: Any = None
    ) -> None:
        super().__init__(clip_norm, group_name)
        self._need_clip = need_clip


def set_gradient_clip(
    clip: clip.ClipGradBase,
    param_list: Sequence[Tensor | str] | None = None,
    program: Program | None = None,
) -> None:
    """Have optimizers of `fluid` clip these parameters, by default all that there are so far."""
    program = program or default_main_program()
    for param in program.all_parameters() if param_list is None else param_list:
        vars(program.find(param) if isinstance(param, str) else param)["gradient_clip_attr"] = clip
