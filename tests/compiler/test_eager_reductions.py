"""Large eager reductions and their gradients give what the reference kernels do."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from piragua._src.dispatch.state import using
from piragua._src.runtime import segment
from tests.kernels.harness import Lowered, assert_same, needs_guard_pages

SHAPE = 300, 450


def normal(shape=SHAPE):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def with_gradient(function, array):
    x = p.to_tensor(array, stop_gradient=False)
    y = function(x)
    return [y.numpy(), *([] if y.stop_gradient else [p.grad(y, x)[0].numpy()])]


CALLS = {
    "nanmean": lambda x: p.nanmean(p.where(x > 2, np.nan, x), [0]),
    "count_nonzero": lambda x: p.count_nonzero(x > 1, 1),
    "allclose": lambda x: p.allclose(x, x + 1e-3, atol=2e-3) ^ p.allclose(x, x + 1e-3),
    "normalize": lambda x: F.normalize(x * 1e30, 2.0, 0),
    "spectrum": lambda x: p.fft.rfft2(x[:, 1:]).abs(),
    "matrix_vector": lambda x: x[:, :16] @ x[0, :16],
    "turned_slice": lambda x: x.T[:16] @ x,
    "bincount": lambda x: p.bincount((x.flatten().abs() * 9).astype("int32")),
}


@pytest.mark.parametrize("name", CALLS)
def test_matches_the_reference(name):
    with using(tuned=False):
        expected = with_gradient(CALLS[name], normal())
    assert_same(with_gradient(CALLS[name], normal()), expected)


def test_a_large_bincount_refuses_a_negative_value():
    with pytest.raises(ValueError, match="negative"):
        p.bincount(p.arange(-1, 1 << 15))


def test_a_products_gradient_passes_over_its_own_factor():
    x = 1 + normal() / 100
    for row, odd in enumerate([[0], [0, 0], [-np.inf], [np.inf, 0], [np.nan], [1e-30, 1e-15, 1e9]]):
        x[row, 7 : 7 + len(odd)] = odd
    with using(tuned=False), np.errstate(all="ignore"):
        expected = with_gradient(lambda x: x.prod(1), x.astype(float))[1].astype("float32")
    np.testing.assert_allclose(with_gradient(lambda x: x.prod(1), x)[1], expected, 1e-6, 1e-44)


@needs_guard_pages
def test_a_long_row_is_shared_out_and_keeps_every_bit():
    def function(x):
        return F.softmax(x), x.sum(1)

    x, generator = normal((7, 70_001)), np.random.default_rng(0)
    alone, shared = (
        Lowered.of(function, [[-1, 70_001]], target.host(), threads=n) for n in (1, 64)
    )
    size = shared.evaluator([x[:1]])
    assert max(size(launch.units) for launch in shared.schedule.launches) > 16
    for results in zip(alone.run([x], generator), shared.run([x], generator), strict=True):
        np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_the_gradient_of_a_sum_is_read_without_being_stored(axis, monkeypatch):
    monkeypatch.setattr(segment, "copied", None)
    x = p.to_tensor(normal(), stop_gradient=False)
    total = x.square().sum(axis)
    seed = p.to_tensor(normal(total.shape))
    expected = 2 * normal() * seed.numpy().reshape((-1, 1) if axis else (1, -1))
    np.testing.assert_allclose(p.grad(total, x, seed)[0].numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize("function", [p.add, lambda x, y: x.T + y.T, lambda x, y: (x + y).sum(0)])
def test_gradients_that_start_in_one_memory_are_written_apart(function):
    x, y = (p.to_tensor(normal(), stop_gradient=False) for _ in range(2))
    seed = p.ones_like(result := function(x, y))
    first, second = p.grad(result, [x, y], seed)
    seed.zero_()
    first[0] = 5
    first.reshape([-1])[-1:].add_(p.ones([1]))
    assert (first.sum().item(), second.sum().item()) == (x.size + 4 * SHAPE[1] + 1, x.size)
    for _ in range(2):
        function(x, y).backward()
    x.grad.scale_(3)
    assert (x.grad.unique().item(), y.grad.unique().item()) == (6, 2)


def test_a_long_permutation_has_each_number_once_and_no_order():
    p.seed(0)
    order = p.randperm(count := 1 << 16).numpy()
    p.seed(0)
    with using(tuned=False):
        assert np.array_equal(p.randperm(count).numpy(), order)
    assert np.array_equal(np.sort(order), np.arange(count))
    assert abs(np.corrcoef(order, np.arange(count))[0, 1]) < 0.02
    assert abs((np.diff(order) > 0).mean() - 0.5) < 0.01


@pytest.mark.parametrize("is_viewed", [False, True])
def test_gradients_that_are_parts_of_a_seed_keep_their_values(is_viewed):
    x, y = (p.to_tensor(normal(), stop_gradient=False) for _ in range(2))
    seed, expected = p.to_tensor(normal((*SHAPE, 2))), normal((*SHAPE, 2))
    view = np.from_dlpack(seed) if is_viewed else None
    found = [p.grad(p.stack([x, y], 2), [x, y], seed) for _ in range(2)]
    assert np.may_share_memory(found[-1][0]._array, seed._array) != is_viewed
    (view if is_viewed else np.from_dlpack(seed))[:] = 0
    found[0][0].scale_(2)
    assert not seed.any()
    for gradients, factor in zip(found, (2, 1), strict=True):
        np.testing.assert_array_equal(p.stack(gradients, 2).numpy(), expected * [factor, 1])
