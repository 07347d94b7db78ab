"""The distributions of what a GPU draws."""

import numpy as np
import pytest
from scipy import stats

import piragua as pg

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
