"""The kernels of attention and of its gradient, between guard pages."""

from typing import NamedTuple

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.core.dtypes import as_dtype
from piragua._src.ops.nn.attention import attention
from piragua._src.ops.nn.blocked_attention import blocked_attention, blocked_attention_grad
from tests.kernels.harness import Lowered, assert_same, needs_guard_pages, on_reference_kernels

pytestmark = needs_guard_pages


class Case(NamedTuple):
    queries: int = 70
    keys: int = 135
    widths: tuple = (20, 7)
    batch: tuple = (2, 1)  # the last is the number of key heads
    groups: int = 1
    is_causal: bool = False
    mask: tuple | None = None
    bias: tuple | None = None
    bias_dtype: str = "float32"
    fill: float = -1e4
    dropout: float = 0.0
    dtype: str = "float32"
    is_turned: bool = False  # whether the features lie outside the positions
    is_known: bool = True
    has_gradient: bool = True

    def arrays(self, generator):
        heads = (*self.batch[:-1], self.batch[-1] * self.groups)
        shapes = [
            (*heads, self.queries, self.widths[0]),
            (*self.batch, self.keys, self.widths[0]),
            (*self.batch, self.keys, self.widths[1]),
            (*heads, self.queries, self.widths[1]),
        ]
        found = [generator.standard_normal(x).astype(as_dtype(self.dtype).numpy) for x in shapes]
        found = [x.swapaxes(-1, -2).copy() if self.is_turned else x for x in found]
        mask, bias = generator.random(self.mask or 1) < 0.8, generator.normal(size=self.bias or 1)
        bias = bias > -1 if self.bias_dtype == "bool" else bias.astype(self.bias_dtype)
        totals_grad = generator.normal(0, 0.1, shapes[0][:-1]).astype("float32")
        return [*found, mask, bias, np.array([3, 4]), totals_grad]

    def __call__(self, query, key, value, grad, mask, bias, seed, totals_grad):
        if self.is_turned:
            query, key, value, grad = (x.swapaxes(-1, -2) for x in (query, key, value, grad))
        dropout = (seed, p.full([], self.dropout)) if self.dropout else (None, None)
        masks = mask if self.mask else None, bias if self.bias else None
        args = query, key, value, p.full([], 0.25), *masks, *dropout
        args += self.fill, self.is_causal, self.groups
        results = blocked_attention(*args)
        if not self.has_gradient:
            return results
        totals_grad = totals_grad / results[2]  # as from the log-sum-exp, whatever the peaks are
        has_bias_grad = bool(self.bias) and self.bias_dtype != "bool" and self.dropout > 0
        return *results, *blocked_attention_grad(grad, totals_grad, *results, *args, has_bias_grad)

    def lowered(self, arrays, isa):
        shapes = [[n if self.is_known or n == 1 else -1 for n in x.shape] for x in arrays]
        shapes[6] = [2]
        return Lowered.of(self, shapes, target.available()[isa], [x.dtype.name for x in arrays])


def check(case, lowered, arrays, generator):
    tolerance = 2e-5 if case.dtype == "float32" else 6e-2
    expected = on_reference_kernels(case, arrays)
    results = lowered.run(arrays, generator)
    is_lost = np.isnan(expected[2])  # the peak and the total of such a row mean nothing
    for listed in results, expected:
        listed[1:3] = [np.where(is_lost, 0, listed[1] + np.log(np.where(is_lost, 1, listed[2])))]
    for found, wanted in zip(results, expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        found, wanted = found.astype(float), wanted.astype(float)
        is_finite = np.isfinite(wanted)
        np.testing.assert_array_equal(np.isfinite(found), is_finite)
        scale = np.median(np.abs(wanted[is_finite])) * 10 + 1 if is_finite.any() else 1
        np.testing.assert_allclose(found[is_finite], wanted[is_finite], 1e-3, tolerance * scale)


def unless_thorough(request, is_skipped=True):
    if is_skipped and not request.config.getoption("--thorough"):
        pytest.skip("needs --thorough")


DECODING = Case(1, 150, batch=(2, 2), groups=3, has_gradient=False)
QUICK = {
    "everything": Case(
        groups=2, is_causal=True, mask=(70, 135), bias=(2, 1, 1, 135), dropout=0.3, is_known=False
    ),
    "decoding": DECODING._replace(widths=(70, 83), bias=(2, 1, 1, 150), bias_dtype="bool"),
}
CASES = QUICK | {
    "plain": Case(),
    "whole_blocks": Case(128, 128, (64, 64), (8,), is_causal=True),
    "one_key": Case(5, 1, (1, 1)),
    "wide": Case(130, 65, (512, 500), (9,)),
    "long": Case(1100, 70, (40, 80), (1,), groups=2, is_causal=True),
    "bias": Case(bias=(2, 1, 70, 135), dropout=0.1),
    "bias_of_one_query": Case(1, bias=(1, 135), dropout=0.1, groups=2, batch=(9,)),
    "bias_by_query": Case(bias=(70, 1), mask=(135,)),
    "bools": Case(bias=(70, 135), bias_dtype="bool", is_known=False),
    "turned": Case(is_turned=True, batch=(2, 1, 2)),
    "bfloat16": Case(dtype="bfloat16", is_causal=True, groups=2),
    "bfloat16_odd": Case(
        83, 97, (70, 81), dtype="bfloat16", bias=(83, 97), dropout=0.2, is_known=False
    ),
    "bfloat16_wide": Case(30, 64, (512, 512), (1,), dtype="bfloat16", has_gradient=False),
    "bfloat16_turned": Case(9, 1, (1, 3), dtype="bfloat16", is_turned=True),
    "float16": Case(3, dtype="float16", is_causal=True, is_known=False),
    "all_dropped": Case(dropout=1.0),
    "few_unknown": Case(3, groups=3, is_causal=True, mask=(3, 135), is_known=False),
    "decoding_alone": DECODING._replace(groups=1, widths=(64, 64), mask=(150,)),
    "decoding_pairs": DECODING._replace(groups=2, keys=2100, dtype="bfloat16"),
    "decoding_turned": DECODING._replace(is_turned=True, groups=7),
}


@pytest.mark.parametrize("isa", target.available())
@pytest.mark.parametrize("name", CASES)
def test_it_matches_the_decomposition(name, isa, request):
    unless_thorough(request, name not in QUICK or isa != target.host().name)
    case, generator = CASES[name], np.random.default_rng([*name.encode()])
    arrays = case.arrays(generator)
    lowered = case.lowered(arrays, isa)
    assert ("attention_by_keys" in lowered.kernels) or not name.startswith("decoding")
    check(case, lowered, arrays, generator)


@pytest.mark.parametrize("order", [(2, 0, 1, 3), (0, 2, 1, 3)])
def test_a_cache_is_read_where_it_lies(order, request):
    unless_thorough(request, order[0] == 0)

    def decode(query, cache):
        keys = cache.transpose(np.argsort(order).tolist())
        return attention(query, keys, keys, None, None, 0.0, False, 2)

    generator = np.random.default_rng(0)
    cache = generator.standard_normal((2, 3, 200, 32), np.float32).transpose(order).copy()
    arrays = generator.standard_normal((2, 6, 1, 32), np.float32), cache
    shapes = arrays[0].shape, [-1 if length == 200 else length for length in cache.shape]
    lowered = Lowered.of(decode, shapes, target.host())
    assert lowered.kernels == ["attention_by_keys", "combine_attention"]
    assert_same(lowered.run(arrays, generator), on_reference_kernels(decode, arrays))


def test_blocks_that_a_mask_shows_or_hides_whole(request):
    unless_thorough(request)
    case = Case(140, 200, (4, 4), (1,), mask=(140, 200), bias=(200,), bias_dtype="bool")
    generator = np.random.default_rng(0)
    arrays = case.arrays(generator)
    arrays[4], arrays[5] = np.tri(140, 200, -3, dtype=bool), np.arange(200) < 190
    check(case, case.lowered(arrays, target.host().name), arrays, generator)


@pytest.mark.parametrize("number", [1.0, 1e9, np.nan])
def test_later_keys_are_left_unread_only_if_they_are_moderate(number, request):
    """Wide heads leave room for few strips, so the blocks are met several times."""
    unless_thorough(request)
    case = Case(400, 400, (2, 512), (1,), groups=2, is_causal=True)
    generator = np.random.default_rng(0)
    arrays = case.arrays(generator)
    arrays[1][0, -1] = number * 100
    lowered = case.lowered(arrays, target.host().name)
    found, expected = lowered.run(arrays, generator), on_reference_kernels(case, arrays)
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)


@pytest.mark.parametrize("queries", [140, 2])
def test_what_is_hidden_still_counts_where_it_would_in_the_decomposition(queries, request):
    """Blocks are skipped only if that changes nothing."""
    unless_thorough(request, queries == 2)
    case = Case(queries, 140, (4, 4), (1,), is_causal=True, bias=(queries, 140))
    generator = np.random.default_rng(0)
    lowered = case.lowered(case.arrays(generator), target.host().name)
    changes = [
        (1, (0, 139, 1), np.nan),
        (1, (0, 139, 1), 1e30),
        (2, (0, 130, 2), np.inf),
        (3, (0, 1, 2), np.inf),
        (0, (0, 1, 2), np.nan),
        (5, (0, 139), np.nan),
        (5, (1, 100), np.inf),
        (5, (1, 100), 2e9),
        (5, (1,), -np.inf),
        (5, (1,), np.finfo("float32").min),
        (5, (slice(None), slice(70)), -np.inf),
    ]
    for operand, index, number in changes:
        arrays = case.arrays(generator)
        arrays[operand][index] = number
        check(case, lowered, arrays, generator)
