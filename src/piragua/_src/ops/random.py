"""Random tensors. Each sampler is a pure op of a key, so a draw can be replayed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import FLOATS, DType, float64, int64
from piragua._src.core.errors import ArgumentError, DTypeError, RangeError
from piragua._src.core.meta import Meta, broadcast_shapes
from piragua._src.core.sizes import Size
from piragua._src.dispatch import (
    Array,
    Ints,
    Sizes,
    Symbolic,
    Tag,
    Tensor,
    devices,
    op,
    public,
)
from piragua._src.dispatch.attributes import as_sizes
from piragua._src.dispatch.primitive import Payoff, Workload
from piragua._src.ops import work
from piragua._src.ops.basic import (
    as_type,
    check_lengths,
    detach,
    expand,
    filled_like,
    from_array,
    full,
    meta_of,
    reshape,
    widened,
)
from piragua._src.ops.checks import provided
from piragua._src.ops.comparison import clip, where
from piragua._src.ops.complex import as_complex
from piragua._src.ops.counting import (
    NORMAL,
    UNIT,
    drawn_bits,
    drawn_bits_array,
    flat_indices,
    integer_below,
    random_bits,
    shuffled_positions,
    shuffled_positions_array,
    unit_float64,
)
from piragua._src.ops.creation import dtype_or, factory, to_tensor
from piragua._src.ops.exponential import exp, log, log1p
from piragua._src.ops.generator import KEY, Generator, random_key
from piragua._src.ops.quantile_derivatives import gamma_derivative
from piragua._src.ops.reduction import amax
from piragua._src.ops.scans import running_sum
from piragua._src.ops.search import searchsorted, taken_at
from piragua._src.ops.shapes import spread_sizes
from piragua._src.ops.sorting import leading_order

__all__ = [
    "bernoulli",
    "binomial",
    "log_normal",
    "multinomial",
    "normal",
    "poisson",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "standard_gamma",
    "standard_normal",
    "uniform",
]


SEEDED_STREAMING = Payoff(work.streams, lambda call: KEY.shape)


def check_key(key: Meta) -> None:
    """Refuse what `random_key` cannot have given."""
    if (key.shape, key.dtype) != (KEY.shape, KEY.dtype):
        raise ValueError("key must be two int64 values")


def _drawn(key: Meta, shape: Sizes, dtype: DType, allowed: frozenset[DType] = dtypes.ALL) -> Meta:
    check_key(key)
    if dtype not in allowed:
        raise DTypeError(f"cannot draw {dtype.label} values")
    check_lengths(shape)
    return Meta(shape, dtype)


def _stream(key: Array) -> np.random.Generator:
    """Return NumPy's generator, for the draws that take no fixed number of bits for an element."""
    return np.random.default_rng(key.astype(np.uint64))


def _units(key: Array, shape: Ints, xp: Any, dtype: DType = float64) -> Array:
    return UNIT[dtype].functor(drawn_bits_array(key, shape, xp))


def _is_large(call: Workload) -> bool:
    least = work.MIN_STREAMED if call.device is None else work.MIN_STREAMED_ON_GPU
    return call.result.dtype in FLOATS and call.counts[-1] >= least


def _with_shape_as_data(draw: Callable[..., Tensor]) -> Payoff:
    """Return the Payoff of `draw(key, shape, ...)`, whose code then serves every shape."""

    def form(call: Workload) -> tuple[Callable[..., Tensor], Sequence[Any]]:
        key, shape, *settings = call.args.values()
        return draw, (key, np.array(shape, np.int64), *settings)

    return Payoff(_is_large, lambda call: KEY.shape, form)


def key_for(seed: int) -> Tensor:
    """Return the key of an op's own `seed`, or a fresh one from the global generator for 0."""
    if not seed:
        return random_key()
    with devices.using(None):
        return from_array(Generator().manual_seed(seed).get_state().key())


def _uniform(key: Tensor, shape: Any, dtype: DType, min: float, max: float) -> Tensor:
    values = UNIT[dtypes.widened(dtype)](drawn_bits(key, as_sizes(shape)))
    if (min, max) == (0, 1) and dtype not in dtypes.LOW_PRECISION:
        return values
    values = as_type(values * (max - min) + min, dtype)
    return where(values == max, min, values)  # rounding can reach the open end


@op(name="pd_op.uniform", tags=Tag.SEEDED, payoff=_with_shape_as_data(_uniform))
def draw_uniform(key: Meta, shape: Sizes, dtype: DType, min: float, max: float) -> Meta:
    """Return values that are uniform from `min` up to but not including `max`."""
    return _drawn(key, shape, dtype, FLOATS)


draw_uniform.decomposition(_uniform)


@draw_uniform.reference
def _(key: Array, shape: Ints, dtype: DType, min: float, max: float, *, xp: Any) -> Array:
    values = _units(key, shape, xp, dtypes.widened(dtype))
    if (min, max) == (0, 1) and dtype not in dtypes.LOW_PRECISION:
        return values
    values = (values * (max - min) + min).astype(dtype.numpy, copy=False)
    low, high = np.array([min, max], dtype.numpy)
    return np.where(values == high, low, values)


def _normal(key: Tensor, shape: Any, dtype: DType, mean: float, std: float) -> Tensor:
    if dtype.kind == "c":
        parts = _normal(key, (*shape, 2), dtypes.real_of(dtype), mean, std * math.sqrt(0.5))
        return as_complex(parts)
    values = NORMAL[dtypes.widened(dtype)](drawn_bits(key, as_sizes(shape)))
    return as_type(values * std + mean, dtype)


@op(name="pd_op.gaussian", tags=Tag.SEEDED, payoff=_with_shape_as_data(_normal))
def draw_normal(key: Meta, shape: Sizes, dtype: DType, mean: float, std: float) -> Meta:
    """Return normal values. The two parts of a complex one share the variance."""
    return _drawn(key, shape, dtype, dtypes.INEXACT)


draw_normal.decomposition(_normal)


@draw_normal.reference
def _(key: Array, shape: Ints, dtype: DType, mean: float, std: float, *, xp: Any) -> Array:
    normal = NORMAL[dtypes.widened(dtypes.real_of(dtype))].functor
    if dtype.kind != "c":
        return normal(drawn_bits_array(key, shape, xp)) * std + mean
    parts = normal(drawn_bits_array(key, (*shape, 2), xp)) * (std * math.sqrt(0.5)) + mean
    return parts[..., 0] + 1j * parts[..., 1]


_MAX_NARROW = 2**31 - 1  # the widest range that `integer_below` serves


def _integers(key: Tensor, shape: Tensor, low: Tensor, count: Tensor, dtype: DType) -> Tensor:
    return as_type(integer_below(drawn_bits(key, as_sizes(shape)), count) + low, dtype)


def _are_many_and_narrow(call: Workload) -> bool:
    is_narrow = call.args["high"] - call.args["low"] <= _MAX_NARROW
    return is_narrow and call.device is None and call.counts[-1] >= work.MIN_STREAMED


def _with_bounds_as_data(call: Workload) -> tuple[Callable[..., Tensor], Sequence[Any]]:
    key, shape, dtype, low, high = call.args.values()
    return _integers, (key, *(np.array(x, np.int64) for x in (shape, low, high - low)), dtype)


@op(
    name="pd_op.randint",
    tags=Tag.SEEDED,
    payoff=Payoff(_are_many_and_narrow, lambda call: KEY.shape, _with_bounds_as_data),
)
def draw_integers(key: Meta, shape: Sizes, dtype: DType, low: Size, high: Size) -> Meta:
    """Return integers that are uniform from `low` up to but not including `high`."""
    if not sizes.may_be_at_most(low + 1, high):
        raise ValueError(f"low must be less than high, but they are {low} and {high}")
    result = _drawn(key, shape, dtype, dtypes.INTEGERS)
    limits = np.iinfo(dtype.numpy)
    if (isinstance(low, int) and low < limits.min) or (
        isinstance(high, int) and high - 1 > limits.max
    ):
        raise ValueError(f"{dtype.label} cannot hold every integer from {low} to {high - 1}")
    return result


@draw_integers.reference
def _(key: Array, shape: Ints, dtype: DType, low: int, high: int, *, xp: Any) -> Array:
    bits, count = drawn_bits_array(key, (math.prod(shape),), xp), high - low
    if count <= _MAX_NARROW:
        bits = integer_below.functor(bits, count)
    elif count < 2**64:
        # The values that are left over from whole ranges would favour low results.
        while (is_spare := bits.view(np.uint64) < np.uint64(2**64 % count)).any():
            bits = np.where(is_spare, random_bits.functor(1, bits), bits)
        bits = (bits.view(np.uint64) % np.uint64(count)).view(np.int64)
    return (bits + low).reshape(shape)


def _is_long_order(n: int) -> bool:
    """Tell whether generated code draws it. NumPy's shuffle waits for memory at each step."""
    return work.MIN_STREAMED <= n <= _MAX_NARROW


def _order(key: Tensor, shape: Tensor, dtype: DType) -> Tensor:
    lengths = as_sizes(shape)
    picks = integer_below(drawn_bits(key, lengths), flat_indices(lengths) + 1)
    return as_type(shuffled_positions(picks), dtype)


def _with_length_as_data(call: Workload) -> tuple[Callable[..., Tensor], Sequence[Any]]:
    key, n, dtype = call.args.values()
    return _order, (key, np.array([n], np.int64), dtype)


_ORDER_PAYOFF = Payoff(
    pays=lambda call: call.device is None and _is_long_order(call.args["n"]),
    fixed=lambda call: KEY.shape,
    form=_with_length_as_data,
)


@op(name="pd_op.randperm", tags=Tag.HOST_KERNEL | Tag.SEEDED, payoff=_ORDER_PAYOFF)
def draw_order(key: Meta, n: Size, dtype: DType) -> Meta:
    """Return the integers below `n` in a random order."""
    return _drawn(key, (n,), dtype, dtypes.REALS)


@draw_order.reference
def _(key: Array, n: int, dtype: DType) -> Array:
    if not _is_long_order(n):
        return _stream(key).permutation(n)
    bits = drawn_bits_array(key, (n,), np)
    return shuffled_positions_array(integer_below.functor(bits, np.arange(1, n + 1)))


@op(name="pd_op.poisson", accepts=FLOATS, tags=Tag.HOST_KERNEL | Tag.SEEDED)
def draw_poisson(x: Meta, key: Meta) -> Meta:
    """Return a Poisson count for each rate in `x`."""
    return _drawn(key, x.shape, x.dtype)


@draw_poisson.reference
def _(x: Array, key: Array) -> Array:
    if not (x >= 0).all():
        raise ValueError("poisson: a rate is negative or NaN")
    return _stream(key).poisson(x.astype(float))


@draw_poisson.vjp("x")
def _(grad: Tensor) -> Tensor:
    return filled_like(grad, 0)


@op(name="pd_op.standard_gamma", accepts=FLOATS, tags=Tag.HOST_KERNEL | Tag.SEEDED)
def draw_gamma(x: Meta, key: Meta) -> Meta:
    """Return a gamma value of scale 1 for each concentration in `x`."""
    return _drawn(key, x.shape, x.dtype)


@draw_gamma.reference
def _(x: Array, key: Array) -> Array:
    if (x < 0).any():
        raise ValueError("standard_gamma: a concentration is negative")
    least = np.finfo(x.dtype if x.dtype.kind == "f" else np.float32).tiny  # 0 has no density
    return np.maximum(_stream(key).standard_gamma(x.astype(float)), least)


@draw_gamma.vjp("x")
def _(grad: Tensor, x: Tensor, out: Tensor) -> Tensor:
    return grad * gamma_derivative(x, out)


@op(name="pd_op.binomial", accepts=dtypes.REALS, tags=Tag.HOST_KERNEL | Tag.SEEDED)
def draw_binomial(count: Meta, prob: Meta, key: Meta) -> Meta:
    """Return the number of successes in `count` trials of probability `prob`."""
    return _drawn(key, broadcast_shapes(count.shape, prob.shape), int64)


@draw_binomial.reference
def _(count: Array, prob: Array, key: Array) -> Array:
    if not ((count >= 0).all() and ((prob >= 0) & (prob <= 1)).all()):
        raise ValueError("binomial: count cannot be negative, and prob must be between 0 and 1")
    return _stream(key).binomial(count.astype(np.int64), prob.astype(float))


_NO_WEIGHT = "multinomial: a weight is negative, infinite or NaN"
_TOO_FEW = "multinomial: a row has fewer positive weights than it needs for num_samples"
_UNIT_RANGE = 2.0**-54, 1 - 2.0**-24  # in which a waiting time is finite and not 0, in float32 too
_CATEGORIES = Payoff(work.revisits, lambda call: KEY.shape, varying=["num_samples"])


@op(name="pd_op.multinomial", accepts=FLOATS, tags=Tag.SEEDED, payoff=_CATEGORIES)
def draw_categories(x: Meta, key: Meta, num_samples: Size, replacement: bool) -> Meta:
    """Return indices into the last axis of `x`, drawn in proportion to its weights."""
    if x.rank not in (1, 2):
        raise ValueError(f"x must have 1 or 2 axes, not {x.rank}")
    if not sizes.may_be_at_most(1, num_samples):
        raise ValueError(f"num_samples must be positive, not {num_samples}")
    return _drawn(key, (*x.shape[:-1], num_samples), int64)


@draw_categories.reference
def _(x: Array, key: Array, num_samples: int, replacement: bool, *, xp: Any) -> Array:
    weights, needed = x.astype(float), 1 if replacement else num_samples
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise RangeError(_NO_WEIGHT)
    if ((weights > 0).sum(-1) < needed).any():
        raise RangeError(f"multinomial: each row needs at least {needed} positive weights")
    if not replacement:  # an exponential race: the first to finish are a draw without replacement
        times = np.log(-np.log1p(-_units(key, x.shape, xp).clip(*_UNIT_RANGE))) - np.log(weights)
        return times.argsort(-1)[..., :num_samples].copy()
    rows = np.atleast_2d(weights)
    totals = (rows / rows.max(-1, keepdims=True) if rows.size else rows).cumsum(-1)
    points = _units(key, (len(rows), num_samples), xp) * totals[:, -1:]
    # Complex numbers sort by their real part first, so one search serves every row.
    row = xp.arange(len(rows))[:, None]
    found = np.searchsorted((row + 1j * totals).ravel(), row + 1j * points, "right")
    return (found - row * x.shape[-1]).reshape(*x.shape[:-1], num_samples)


@draw_categories.decomposition
def _(x: Tensor, key: Tensor, num_samples: Size, replacement: bool) -> Tensor:
    weights, last = widened(detach(x)), x.ndim - 1
    weights = provided(weights, (weights >= 0) & (weights < math.inf), _NO_WEIGHT)
    if replacement:
        largest = amax(weights, (last,), True)
        largest = provided(largest, largest > 0, _TOO_FEW)
        totals = running_sum(as_type(weights, float64) / as_type(largest, float64), last)
        bits = devices.beside(x, drawn_bits, key, (*x.meta.shape[:-1], num_samples))
        points = unit_float64(bits) * amax(totals, (last,), True)
        return searchsorted(totals, points, right=True)
    units = as_type(unit_float64(devices.beside(x, drawn_bits, key, x.meta.shape)), weights.dtype)
    times = log(-log1p(-clip(units, *_UNIT_RANGE))) - log(weights)
    first = leading_order(times, num_samples, last, False)
    return provided(first, taken_at(weights, first, last) > 0, _TOO_FEW)


_NO_PROBABILITY = "bernoulli: a probability is not between 0 and 1"


@op(name="pd_op.bernoulli", accepts=FLOATS, tags=Tag.SEEDED, payoff=SEEDED_STREAMING)
def draw_bernoulli(x: Meta, key: Meta) -> Meta:
    """Return 1 with each probability in `x`, and otherwise 0."""
    return _drawn(key, x.shape, x.dtype)


@draw_bernoulli.reference
def _(x: Array, key: Array, *, xp: Any) -> Array:
    if not ((x >= 0) & (x <= 1)).all():
        raise RangeError(_NO_PROBABILITY)
    return _units(key, x.shape, xp) < x.astype(float)


@draw_bernoulli.decomposition
def _(x: Tensor, key: Tensor) -> Tensor:
    checked = provided(detach(x), (x >= 0) & (x <= 1), _NO_PROBABILITY)
    units = unit_float64(devices.beside(x, drawn_bits, key, x.meta.shape))
    return as_type(units < as_type(checked, float64), x.dtype)


@factory()
def uniform(
    shape: Any, dtype: Any = None, min: Any = -1.0, max: Any = 1.0, seed: int = 0
) -> Tensor:
    """Return values that are uniform in `[min, max)`. A `seed` other than 0 fixes them."""
    dtype = dtype_or(dtype)
    if dtype.kind == "c":
        return as_complex(uniform((*as_sizes(shape), 2), dtypes.real_of(dtype), min, max, seed))
    if not (isinstance(min, Symbolic) or isinstance(max, Symbolic)):
        return draw_uniform(key_for(seed), shape, dtype, min, max)
    unit = draw_uniform(key_for(seed), shape, dtype, 0.0, 1.0)
    low, high = (reshape(to_tensor(bound, dtype), ()) for bound in (min, max))
    return unit * (high - low) + low


@spread_sizes(0)
@factory()
def rand(shape: Any, dtype: Any = None) -> Tensor:
    """Return values that are uniform in `[0, 1)`."""
    return draw_uniform(random_key(), shape, dtype_or(dtype), 0.0, 1.0)


@factory()
def rand_like(input: Tensor, *, dtype: Any = None) -> Tensor:
    """Return `rand` in the shape of `input`, and by default its dtype."""
    return rand(meta_of(input, "input").shape, dtype_or(dtype, input.dtype))


@spread_sizes(0)
@factory()
def randn(shape: Any, dtype: Any = None) -> Tensor:
    """Return normal values of mean 0 and variance 1."""
    return draw_normal(random_key(), shape, dtype_or(dtype), 0.0, 1.0)


standard_normal = randn


@factory()
def randn_like(x: Tensor, dtype: Any = None) -> Tensor:
    """Return `randn` in the shape of `x`, and by default its dtype."""
    return randn(meta_of(x).shape, dtype_or(dtype, x.dtype))


def gaussian(
    shape: Any, mean: Any = 0.0, std: Any = 1.0, seed: int = 0, dtype: Any = None
) -> Tensor:
    """Return normal values of a given dtype. A `seed` other than 0 fixes them."""
    if isinstance(mean, complex):
        own = dtypes.complex_of(dtypes.default_float())
        return draw_normal(key_for(seed), shape, dtype_or(dtype, own), 0.0, std) + mean
    return draw_normal(key_for(seed), shape, dtype_or(dtype), mean, std)


@public
def normal(mean: Any = 0.0, std: Any = 1.0, shape: Any = None) -> Tensor:
    """Return normal values. If `mean` or `std` is a tensor, they give the shape."""
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if not tensors:
        if shape is None:
            raise ArgumentError("normal: needs a shape, unless mean or std is a Tensor")
        return gaussian(shape, mean, std)
    if len(tensors) == 2 and mean.meta.numel == std.meta.numel:
        std = reshape(std, mean.meta.shape)  # Paddle pairs them by position, whatever the shapes
    shape = broadcast_shapes(*(x.meta.shape for x in (mean, std) if isinstance(x, Tensor)))
    dtype = tensors[0].dtype
    dtype = dtypes.complex_of(dtype) if isinstance(mean, complex) else dtype
    noise = devices.beside(tensors[0], randn, shape, dtype)
    return as_type(noise * std + mean, noise.dtype)


@public
def log_normal(mean: Any = 1.0, std: Any = 2.0, shape: Any = None) -> Tensor:
    """Return values whose logarithms are `normal(mean, std, shape)`."""
    return exp(normal(mean, std, shape))


@factory()
def randint(low: Any = 0, high: Any = None, shape: Any = (1,), dtype: Any = None) -> Tensor:
    """Return integers that are uniform in `[low, high)`. A lone bound is `high`."""
    if isinstance(high, (list, tuple)):  # PyTorch's order: randint(high, size)
        high, shape = None, high
    low, high = (0, low) if high is None else (low, high)
    return draw_integers(random_key(), shape, dtype_or(dtype, int64), low, high)


@factory()
def randint_like(x: Tensor, low: Any = 0, high: Any = None, dtype: Any = None) -> Tensor:
    """Return `randint` in the shape of `x`, and by default its dtype."""
    return as_type(randint(low, high, meta_of(x).shape), dtype_or(dtype, x.dtype))


@factory()
def randperm(n: Any, dtype: Any = "int64") -> Tensor:
    """Return the integers from 0 to `n` - 1 in a random order."""
    return draw_order(random_key(), n, dtype_or(dtype, int64))


@public
def bernoulli(x: Tensor, p: Any = None) -> Tensor:
    """Return 1 with each probability in `x`, or with `p` if that is given, and otherwise 0."""
    if isinstance(p, Tensor):
        x = expand(as_type(p, meta_of(x).dtype), x.meta.shape)
    elif p is not None:
        x = full(meta_of(x).shape, p, x.dtype)
    return draw_bernoulli(detach(x), random_key())  # a taped call would be traced as its parts


@public
def binomial(count: Tensor, prob: Tensor) -> Tensor:
    """Return the number of successes in `count` trials of probability `prob`, as int64."""
    return draw_binomial(count, prob, random_key())


@public
def poisson(x: Tensor) -> Tensor:
    """Return a Poisson count for each rate in `x`."""
    return draw_poisson(x, random_key())


@public
def standard_gamma(x: Tensor) -> Tensor:
    """Return a gamma value of scale 1 for each concentration in `x`."""
    return draw_gamma(x, random_key())


@public
def multinomial(x: Tensor, num_samples: Any = 1, replacement: bool = False) -> Tensor:
    """Return `num_samples` indices for each row of weights, drawn in proportion to them."""
    weights = detach(x) if isinstance(x, Tensor) else x  # or it would be traced as its parts
    return draw_categories(weights, random_key(), num_samples, replacement)
