"""The distributions of what a GPU draws."""

import numpy as np
import pytest
from scipy import stats

import piragua as pg
from piragua._src.ops import work

COUNT = 20000


@pytest.fixture(autouse=True)
def seeded(cupy):
    pg.set_device("gpu")
    pg.seed(1)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_draws(dtype):
    unit, normal = pg.rand([COUNT], dtype).numpy(), pg.randn([COUNT], dtype).numpy()
    assert stats.kstest(unit, "uniform").pvalue > 0.001
    assert stats.kstest(normal, "norm").pvalue > 0.001
    for a, b in ((unit[1:], unit[:-1]), (unit, normal), (unit, pg.rand([COUNT], dtype).numpy())):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.03


def test_discrete_draws():
    weights = pg.to_tensor([1.0, 3.0, 0.0, 4.0])
    first = pg.multinomial(weights.tile([COUNT, 1]), 2)[:, 0]
    for drawn in (first, pg.multinomial(weights, COUNT, replacement=True)):
        np.testing.assert_allclose(np.bincount(drawn.numpy()) / COUNT, weights / 8, atol=0.015)
    assert stats.chisquare(np.bincount(pg.randint(-3, 4, [COUNT]).numpy() + 3)).pvalue > 0.001
    assert (pg.randint(-(2**63), 2**63 - 1, [COUNT]).numpy() < 0).mean() == pytest.approx(
        0.5, abs=0.02
    )
    order = pg.randperm(100).tolist()
    assert sorted(order) == list(range(100)) != order
    kept = pg.nn.functional.dropout(pg.ones([COUNT]), 0.25) > 0
    assert float(kept.astype("float32").mean()) == pytest.approx(0.75, abs=0.02)


def test_a_state_repeats_the_draws():
    state = pg.get_cuda_rng_state()
    first = pg.randn([3]).tolist()
    assert pg.randn([3]).tolist() != first
    pg.set_cuda_rng_state(state)
    assert pg.randn([3]).tolist() == first


def noisy(x):
    x.stop_gradient = False
    dropped = pg.nn.functional.dropout(x, 0.3)
    drawn = pg.rand(x.shape), pg.randn(x.shape), pg.bernoulli(x), pg.randint(0, 9, x.shape)
    return [dropped, *pg.grad(dropped.sum(), x), *drawn, pg.randperm(7)]


@pytest.mark.parametrize("how", ["small", "large", "to_static"])
def test_a_gpu_draws_what_the_cpu_does(how, monkeypatch):
    if how == "large":
        monkeypatch.setattr(work, "MIN_STREAMED_ON_GPU", 1)
    function = pg.jit.to_static(noisy, full_graph=True) if how == "to_static" else noisy
    shape = [129, 131] if how == "large" else [5, 12]
    results = function(pg.full(shape, 0.4))
    assert all(x.place.is_gpu_place() for x in results)
    pg.set_device("cpu")
    pg.seed(1)
    for result, expected in zip(results, noisy(pg.full(shape, 0.4)), strict=True):
        np.testing.assert_allclose(result.numpy(), expected.numpy(), rtol=2e-6)
