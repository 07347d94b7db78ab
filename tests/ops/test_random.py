"""Distributions, and what a seed promises."""

import pickle

import numpy as np
import pytest
from scipy import stats

import piragua as pg
from piragua._src.ops import counting
from piragua._src.runtime.interpreter import Interpreter
from piragua.nn import functional
from tests.ops.harness import program_of

COUNT = 4000


@pytest.fixture(autouse=True)
def seeded():
    pg.seed(7)


def filled(value, dtype="float32"):
    return pg.full([COUNT], value, dtype)


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: pg.rand([COUNT]), stats.uniform()),
        (lambda: pg.uniform([COUNT], "float64", -2, 3), stats.uniform(-2, 5)),
        (lambda: pg.uniform([COUNT], "complex64").imag(), stats.uniform(-1, 2)),
        (lambda: pg.randn([COUNT], "float16"), stats.norm()),
        (lambda: pg.randn([COUNT], "complex64").imag(), stats.norm(0, 0.5**0.5)),
        (lambda: pg.normal(1, 3, [COUNT]), stats.norm(1, 3)),
        (lambda: pg.normal(filled(-1), filled(2)), stats.norm(-1, 2)),
        (lambda: pg.log_normal(0, 0.5, [COUNT]), stats.lognorm(0.5)),
        (lambda: pg.standard_gamma(filled(0.7)), stats.gamma(0.7)),
    ],
)
def test_continuous_distributions(draw, law):
    assert stats.kstest(draw().numpy().astype(float), law.cdf).pvalue > 1e-3


WEIGHTS = stats.rv_discrete(values=(range(4), [0.1, 0, 0.6, 0.3]))


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda: pg.randint(2, 7, [COUNT]), stats.randint(2, 7)),
        (lambda: pg.bernoulli(filled(0.2)), stats.bernoulli(0.2)),
        (lambda: pg.poisson(filled(2.5)), stats.poisson(2.5)),
        (lambda: pg.binomial(filled(6, "int64"), filled(0.3)), stats.binom(6, 0.3)),
        (lambda: pg.multinomial(pg.to_tensor([1.0, 0, 6, 3]), COUNT, True), WEIGHTS),
        (lambda: pg.multinomial(pg.to_tensor([[1.0, 0, 6, 3]] * COUNT), 2)[:, 0], WEIGHTS),
    ],
)
def test_discrete_distributions(draw, law):
    shares = np.bincount(draw().numpy().astype(int)) / COUNT
    np.testing.assert_allclose(shares, law.pmf(range(len(shares))), atol=0.03)


@pytest.mark.parametrize("count", [2, 5])
def test_a_second_draw_without_replacement_lacks_the_first(count):
    weights = pg.to_tensor([[6.0, 0, 3, 1, 1e-9, 1e-9]] * COUNT)
    drawn = pg.multinomial(weights, count).numpy()
    shares = np.bincount(drawn[drawn[:, 0] == 0, 1]) / (drawn[:, 0] == 0).sum()
    np.testing.assert_allclose(shares, [0, 0, 0.75, 0.25], atol=0.03)


def test_a_wide_range_of_integers_has_no_bias():
    drawn = pg.randint(0, 3 * 2**61, [COUNT]).numpy()
    np.testing.assert_allclose(np.bincount(drawn >> 61) / COUNT, 1 / 3, atol=0.025)


def test_the_hash_is_split_mix():
    bits = counting.random_bits(pg.to_tensor([1, 2]), pg.to_tensor(1234567))
    assert bits.tolist() == [6457827717110365317, 3203168211198807973]


def test_neighbouring_seeds_and_draws_share_no_numbers():
    drawn = []
    for seed in range(4):
        pg.seed(seed)
        drawn += [pg.rand([COUNT], "float64").numpy() for _ in range(4)]
    assert len(np.unique(drawn)) == 16 * COUNT
    assert np.abs(np.corrcoef(drawn) - np.eye(16)).max() < 0.07


def test_draws_without_replacement_are_distinct():
    assert sorted(pg.randperm(50).tolist()) == list(range(50))
    assert sorted(pg.multinomial(pg.to_tensor([1e-30, 0, 1e30, 1]), 3).tolist()) == [0, 2, 3]
    with pytest.raises(ValueError, match="2 positive weights"):
        pg.multinomial(pg.to_tensor([1.0, 0]), 2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rounding_never_reaches_the_open_end(dtype):
    assert pg.rand([20000], dtype).astype("float32").numpy().max() < 1


def test_a_seed_or_a_state_repeats_the_draws():
    first, state, second = pg.rand([4]).tolist(), pg.get_rng_state(), pg.rand([4]).tolist()
    assert first != second
    pg.set_rng_state(pickle.loads(pickle.dumps(state)))
    assert pg.rand([4]).tolist() == second
    pg.seed(7)
    assert pg.rand([4]).tolist() == first
    pg.seed(8)
    assert pg.rand([4]).tolist() not in (first, second)


def test_an_ops_own_seed_leaves_the_generator_alone():
    state = pg.get_rng_state()
    assert pg.uniform([3], seed=5).tolist() == pg.uniform([3], seed=5).tolist()
    assert pg.get_rng_state() == state


def test_a_program_draws_anew_in_each_run_and_as_eager_code_does():
    def noisy(x):
        return [functional.dropout(x) + pg.randn_like(x)]

    run = Interpreter(program_of(noisy, [np.ones(9, "float32")], unknown_sizes=True))
    drawn = [run(pg.ones([n]))[0].tolist() for n in (5, 5, 2)]
    pg.seed(7)
    assert drawn == [noisy(pg.ones([n]))[0].tolist() for n in (5, 5, 2)]
    assert drawn[0] != drawn[1]


def test_dropout_and_its_gradient_share_one_mask():
    x = pg.ones([COUNT], requires_grad=True)
    y = functional.dropout(x, 0.75)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()
    assert set(y.tolist()) == {0, 4}
    assert y.mean().item() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("drop", "shape", "spatial"),
    [
        (functional.dropout1d, [5, 6, 3], 2),
        (lambda x: functional.dropout2d(x, data_format="NHWC"), [5, 2, 3, 6], (1, 2)),
        (functional.dropout3d, [5, 6, 2, 2, 2], (2, 3, 4)),
        (functional.feature_alpha_dropout, [5, 6, 3], 2),
    ],
)
def test_channels_are_dropped_whole(drop, shape, spatial):
    y = drop(pg.ones(shape)).numpy()
    assert not np.ptp(y, spatial).any()
    assert len(np.unique(y)) == 2


def test_alpha_dropout_keeps_mean_and_variance():
    y = functional.alpha_dropout(pg.randn([5 * COUNT]), 0.3).numpy()
    assert (y.mean(), y.var()) == pytest.approx((0, 1), abs=0.05)
