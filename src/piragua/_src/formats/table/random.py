"""Ops that draw random numbers. Paddle's take no key, and use its own generator."""

from __future__ import annotations

from typing import Any

from piragua._src.core import dtypes
from piragua._src.core.dtypes import DType
from piragua._src.core.meta import Meta
from piragua._src.core.sizes import Size
from piragua._src.dispatch import Sizes, Tensor
from piragua._src.formats.forms import number_in, reads, same, writes, written
from piragua._src.formats.kinds import F32, I32, Bool, I32s, Place, Text, Type
from piragua._src.formats.rows import attr, legacy
from piragua._src.formats.table.creation import SHAPE, with_batch_of
from piragua._src.ops import generator, random, sampling
from piragua._src.ops.basic import as_type, filled_like, full, reshape
from piragua._src.ops.exponential import log1p
from piragua._src.ops.gather import positions
from piragua._src.ops.indexing import with_item
from piragua._src.ops.reduction import reduce_sum

same("bernoulli", random.bernoulli, "x")
same("poisson", random.poisson, "x")
same("standard_gamma", random.standard_gamma, "x")
same("binomial", random.binomial, "count", "prob")
same("multinomial", random.multinomial, "x", "num_samples", replacement=Bool)


@reads("top_p_sampling", results=4)
def _top_p_sampling(
    x: Tensor,
    ps: Tensor,
    threshold: Any = None,
    topp_seed: Any = None,
    *,
    seed: I32 = -1,
    k: I32 = 0,
    mode: Text = "truncate",
) -> Any:
    kind: Any = "truncated" if mode == "truncate" else mode  # the op's default is spelled so
    return sampling.top_p_sampling(x, ps, threshold, topp_seed, seed, k, kind, return_top=True)


@reads("uniform")
def _uniform(
    shape: Any, min: Any = -1, max: Any = 1, *, dtype: Type, seed: I32 = 0, place: Place = None
) -> Any:
    return random.uniform(shape, dtype, number_in(min), number_in(max), seed)


@reads("gaussian")
def _gaussian(
    shape: Any, *, mean: F32 = 0, std: F32 = 1, seed: I32 = 0, dtype: Type, place: Place = None
) -> Any:
    return random.gaussian(shape, mean, std, seed, dtype)


@reads("randint")
def _randint(shape: Any, *, low: I32, high: I32, dtype: Type, place: Place = None) -> Any:
    return random.randint(low, high, shape, dtype)


@reads("randperm")
def _randperm(*, n: I32, dtype: Type = dtypes.int64, place: Place = None) -> Any:
    return random.randperm(n, dtype)


@reads("uniform_random_batch_size_like")
def _uniform_like_batch(
    input: Tensor,
    *,
    shape: I32s,
    input_dim_idx: I32 = 0,
    output_dim_idx: I32 = 0,
    min: F32 = -1,
    max: F32 = 1,
    seed: I32 = 0,
    diag_num: I32 = 0,
    diag_step: I32 = 0,
    diag_val: F32 = 1,
    dtype: Type = dtypes.float32,
) -> Tensor:
    lengths = with_batch_of(input, shape, input_dim_idx, output_dim_idx)
    return _with_diagonal(
        random.uniform(lengths, dtype, min, max, seed), diag_num, diag_step, diag_val
    )


def _with_diagonal(x: Tensor, count: int, step: int, value: float) -> Tensor:
    """Return `x` with `value` in `count` elements, with `step` others between each two."""
    if count <= 0:
        return x
    flat = reshape(x, (x.meta.numel,))
    marked = with_item(flat, positions(count) * (step + 1), value)
    return reshape(marked, x.meta.shape)


@reads("uniform_inplace")
def _uniform_like(
    x: Tensor,
    *,
    min: F32 = -1,
    max: F32 = 1,
    seed: I32 = 0,
    diag_num: I32 = 0,
    diag_step: I32 = 0,
    diag_val: F32 = 1,
) -> Tensor:
    drawn = random.uniform(x.meta.shape, x.dtype, min, max, seed)
    return _with_diagonal(drawn, diag_num, diag_step, diag_val)


@reads("gaussian_inplace")
def _normal_like(x: Tensor, *, mean: F32 = 0, std: F32 = 1, seed: I32 = 0) -> Tensor:
    return random.gaussian(x.meta.shape, mean, std, seed, x.dtype)


@reads("exponential")
def _exponential_like(x: Tensor, *, lam: F32 = 1) -> Tensor:
    unit = random.uniform(x.meta.shape, dtypes.widened(x.dtype), 0.0, 1.0)
    return as_type(log1p(-unit) / -lam, x.dtype)


@reads("dirichlet")
def _dirichlet(alpha: Tensor) -> Tensor:
    shares = random.standard_gamma(alpha)
    return shares / reduce_sum(shares, -1, True)


def _normal_like_batch(
    input: Tensor,
    *,
    shape: I32s,
    input_dim_idx: I32 = 0,
    output_dim_idx: I32 = 0,
    mean: F32 = 0,
    std: F32 = 1,
    seed: I32 = 0,
    dtype: Type = dtypes.float32,
) -> Tensor:
    lengths = with_batch_of(input, shape, input_dim_idx, output_dim_idx)
    return random.gaussian(lengths, mean, std, seed, dtype)


@writes(generator.random_key)
def _() -> Any:
    return full(generator.KEY.shape, 0, generator.KEY.dtype)  # nothing will read it


@writes(random.draw_uniform)
def _(key: Tensor, shape: Sizes, dtype: DType, min: float, max: float) -> Any:
    return written("uniform", shape, min, max, dtype=dtype)


@writes(random.draw_normal)
def _(key: Tensor, shape: Sizes, dtype: DType, mean: float, std: float) -> Any:
    return written("gaussian", shape, mean=mean, std=std, dtype=dtype)


@writes(random.draw_integers)
def _(key: Tensor, shape: Sizes, dtype: DType, low: Size, high: Size) -> Any:
    if not all(isinstance(bound, int) and abs(bound) < 2**31 for bound in (low, high)):
        raise NotImplementedError("with a bound that is unknown or beyond 32 bits")
    return written("randint", shape, low=low, high=high, dtype=dtype)


writes(random.draw_order)(lambda key, n, dtype: written("randperm", n=n, dtype=dtype))
writes(random.draw_bernoulli)(lambda x, key: written("bernoulli", x))
writes(random.draw_poisson)(lambda x, key: written("poisson", x))
writes(random.draw_gamma)(lambda x, key: written("standard_gamma", x))


@writes(random.draw_binomial)
def _(count: Tensor, prob: Tensor, key: Tensor) -> Any:
    # Paddle's op counts in floats, and does not broadcast.
    counts = as_type(count, prob.dtype)
    return written("binomial", counts + filled_like(prob, 0), prob + filled_like(counts, 0))


@writes(random.draw_categories)
def _(x: Tensor, key: Tensor, num_samples: Size, replacement: bool) -> Any:
    return written("multinomial", x, num_samples, replacement=replacement)


@writes(sampling.draw_top_p)
def _(x: Tensor, ps: Tensor, floor: Any, seeds: Any, key: Any, seed: int, mode: str) -> Any:
    if abs(seed) >= 2**31:
        raise NotImplementedError("with a seed beyond 32 bits")
    floor = None if floor is None else as_type(floor, x.dtype)
    operands = x, as_type(ps, x.dtype), floor, seeds
    scores, ids = (Meta(ps.meta.shape, dtype) for dtype in (x.dtype, dtypes.int64))
    drawn = written("top_p_sampling", *operands, seed=seed, k=1, mode=mode)
    return drawn.then(lambda scores, ids, *top: ids, scores, ids, scores, ids)


def _legacy_uniform(
    shape: Any,
    min: Any = -1,
    max: Any = 1,
    *,
    dtype: Type,
    seed: I32 = 0,
    diag_num: I32 = 0,
    diag_step: I32 = 0,
    diag_val: F32 = 1,
) -> Any:
    drawn = _uniform(shape, min, max, dtype=dtype, seed=seed)
    return _with_diagonal(drawn, diag_num, diag_step, diag_val)


def _seeded_randint(
    shape: Any, *, low: I32, high: I32, dtype: Type = dtypes.int64, seed: I32 = 0
) -> Tensor:
    return random.draw_integers(random.key_for(seed), shape, dtype, low, high)


def _seeded_randperm(*, n: I32, dtype: Type = dtypes.int64, seed: I32 = 0) -> Tensor:
    return random.draw_order(random.key_for(seed), n, dtype)


legacy("uniform_random", _legacy_uniform, shape=SHAPE)
legacy("gaussian_random", "gaussian", shape=SHAPE)
legacy("randint", _seeded_randint, shape=SHAPE)
legacy("randperm", _seeded_randperm)
legacy("uniform_random_inplace", "uniform_inplace")
legacy("exponential", lam=attr("lambda"))
legacy("dirichlet")
for _name in ("gaussian_inplace", "binomial", "standard_gamma"):
    legacy(_name, outputs=["out"])
legacy("bernoulli")
legacy("multinomial")
legacy("top_p_sampling", outputs=["out", "ids", "topk_scores", "topk_ids"])
legacy("poisson")
legacy("gaussian_random_batch_size_like", _normal_like_batch)
legacy("uniform_random_batch_size_like")
