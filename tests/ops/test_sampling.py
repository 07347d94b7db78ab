"""Drawing tokens: `top_p_sampling`, and `multinomial` on generated code."""

import numpy as np
import pytest
from piragua.tensor import top_p_sampling

import piragua as pg
from piragua._src.dispatch.state import using

ROWS = 4000
SHARES = [0.1, 0.5, 0.0, 0.25, 0.15]


def rows_of(value):
    return pg.to_tensor([value] * ROWS)


@pytest.mark.parametrize(
    ("top_p", "options", "weights"),
    [
        (1.0, {}, SHARES),
        (0.6, {}, [0, 0.5, 0, 0.25, 0]),
        (0.6, {"mode": "non-truncated"}, [0, 0.5, 0, 0.1, 0]),
        (0.0, {}, [0, 1, 0, 0, 0]),
        (1.0, {"threshold": 0.12}, [0, 0.5, 0, 0.25, 0.15]),
        (1.0, {"threshold": 0.9}, [0, 1, 0, 0, 0]),
    ],
)
def test_top_p_draws_in_proportion_from_the_nucleus(top_p, options, weights):
    options = {name: rows_of(x) if name == "threshold" else x for name, x in options.items()}
    scores, ids = top_p_sampling(rows_of(SHARES), rows_of(top_p), seed=3, **options)
    shares = np.bincount(ids.numpy()[:, 0], minlength=5) / ROWS
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.03)
    assert (shares > 0).tolist() == [weight > 0 for weight in weights]
    np.testing.assert_array_equal(scores, np.float32(SHARES)[ids.numpy()])


def test_seeds_fix_the_draws():
    x, ps = pg.full([3, 1000], 1e-3), pg.ones([3, 1])
    assert x.top_p_sampling(ps, seed=0)[1].tolist() == x.top_p_sampling(ps, seed=0)[1].tolist()
    assert x.top_p_sampling(ps)[1].tolist() != x.top_p_sampling(ps)[1].tolist()
    first, second, third = x.top_p_sampling(ps, topp_seed=pg.to_tensor([7, 8, 7]))[1].tolist()
    assert first == third != second


def test_the_top_tokens_and_bad_arguments():
    x, ps = pg.to_tensor([SHARES]), pg.to_tensor([0.5])
    assert top_p_sampling(x, ps, k=2, return_top=True)[3].tolist() == [[1, 3]]
    with pytest.raises(ValueError, match="ps needs 1 elements"):
        top_p_sampling(x, pg.ones([2]))
    with pytest.raises(ValueError, match="mode must be"):
        top_p_sampling(x, ps, mode="greedy")


@pytest.mark.parametrize("replacement", [False, True])
def test_generated_multinomial_draws_what_numpy_does(replacement):
    weights = np.random.default_rng(0).random((30, 500), np.float32).round(1)
    pg.seed(1)
    with using(tuned=False):
        expected = pg.multinomial(pg.to_tensor(weights), 3, replacement)
    pg.seed(1)
    np.testing.assert_array_equal(pg.multinomial(pg.to_tensor(weights), 3, replacement), expected)
    for bad, message in ((0, "positive weights"), (-1, "negative"), (np.nan, "NaN")):
        weights[7] = bad
        with pytest.raises(ValueError, match=message):
            pg.multinomial(pg.to_tensor(weights), 3, replacement)


@pytest.mark.parametrize("seed", [-1, 5])
def test_a_saved_model_draws_with_paddles_op(seed, tmp_path):
    def draw(x, ps):
        return top_p_sampling(x, ps, seed=seed, k=2, mode="non-truncated", return_top=True)

    specs = [pg.static.InputSpec([None, 5]), pg.static.InputSpec([None])]
    pg.jit.save(pg.jit.to_static(draw), str(tmp_path / "m"), specs)
    assert "top_p_sampling" in (tmp_path / "m.json").read_text()
    results = []
    for function in (draw, pg.jit.load(str(tmp_path / "m"))):
        pg.seed(1)
        results.append([x.tolist() for x in function(rows_of(SHARES)[:50], rows_of(0.8)[:50])])
    assert results[0] == results[1]
