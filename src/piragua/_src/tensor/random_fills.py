"""Filling a tensor with random values. Each is a function of its shape and dtype, made in place."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from piragua._src.core import dtypes
from piragua._src.dispatch import Tensor, public
from piragua._src.ops import random
from piragua._src.ops.basic import as_type, detach
from piragua._src.ops.creation import to_tensor
from piragua._src.ops.exponential import exp, log1p
from piragua._src.ops.trigonometry import tan
from piragua._src.tensor.in_place import check_writable, write
from piragua._src.tensor.limits import finfo, iinfo

__all__ = ["bernoulli_", "cauchy_", "geometric_", "log_normal_", "normal_"]


def _fill(draw: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Make a function, and a method, that writes to its first argument what `draw` returns."""

    @functools.wraps(draw)
    def fill(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        check_writable(x, draw.__name__)
        return write(x, detach(as_type(draw(x, *args, **kwargs), x.dtype)))

    method = public(fill)
    setattr(Tensor, draw.__name__, method)
    return method


def _unit(x: Tensor) -> Tensor:
    return random.uniform(x.meta.shape, dtypes.widened(x.dtype), 0.0, 1.0)


@_fill
def uniform_(x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0) -> Tensor:
    """Fill `x` with values that are uniform in `[min, max)`. A `seed` other than 0 fixes them."""
    return random.uniform(x.meta.shape, x.dtype, min, max, seed)


@_fill
def normal_(x: Tensor, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
    """Fill `x` with normal values."""
    return random.gaussian(x.meta.shape, mean, std, dtype=x.dtype)


@_fill
def log_normal_(x: Tensor, mean: Any = 1.0, std: Any = 2.0) -> Tensor:
    """Fill `x` with values whose logarithms are normal."""
    return exp(random.gaussian(x.meta.shape, mean, std, dtype=dtypes.widened(x.dtype)))


@_fill
def bernoulli_(x: Tensor, p: Any = 0.5) -> Tensor:
    """Fill `x` with 1 at the probability `p`, and otherwise with 0."""
    return random.bernoulli(x if x.dtype.kind == "f" else as_type(x, dtypes.float32), p)


@_fill
def exponential_(x: Tensor, lam: float = 1.0, *, lambd: float | None = None) -> Tensor:
    """Fill `x` with exponential values of the rate `lam`, which is also called `lambd`."""
    rate = lam if lambd is None else lambd
    if not rate > 0:
        raise ValueError(f"exponential_: the rate must be above 0, not {rate}")
    return log1p(-_unit(x)) / -rate


@_fill
def cauchy_(x: Tensor, loc: Any = 0, scale: Any = 1) -> Tensor:
    """Fill `x` with Cauchy values, whose quartiles are `loc - scale` and `loc + scale`."""
    return tan((_unit(x) - 0.5) * math.pi) * scale + loc


@_fill
def geometric_(x: Tensor, probs: Any) -> Tensor:
    """Fill `x` with values whose floors count the failures before a success of chance `probs`."""
    unit = _unit(x)
    return log1p(-unit) / log1p(-to_tensor(probs, unit.dtype))


@_fill
def random_(x: Tensor, from_: int = 0, to: int | None = None, generator: None = None) -> Tensor:
    """Fill `x` with integers in `[from_, to)`. A lone bound is `to`; none means all exact ones."""
    if generator is not None:
        raise NotImplementedError("random_: generator is not supported; use seed")
    if to is None:
        from_, to = 0, from_ or _exact_below(x.dtype)
    return random.randint(from_, to, x.meta.shape)


def _exact_below(dtype: dtypes.DType) -> int:
    if dtype.kind in "iu":
        return min(iinfo(dtype).max + 1, iinfo(dtypes.int64).max)
    return 2 if dtype.kind == "b" else round(2 / finfo(dtype).eps)
