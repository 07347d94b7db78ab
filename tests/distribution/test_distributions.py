import numpy as np
import pytest
from scipy import stats

import piragua
from piragua import distribution as d
from piragua import to_tensor
from piragua._src.runtime.interpreter import Interpreter
from tests.ops.harness import assert_close, program_of

A, B = np.array([0.3, 0.8]), np.array([1.5, 2.5])

# How to make each distribution from `a` in (0, 1) and a positive `b`, here and in SciPy.
SCALARS = {
    "Normal": (d.Normal, stats.norm),
    "Laplace": (d.Laplace, stats.laplace),
    "Gumbel": (d.Gumbel, stats.gumbel_r),
    "Cauchy": (d.Cauchy, stats.cauchy),
    "LogNormal": (d.LogNormal, lambda a, b: stats.lognorm(b, scale=np.exp(a))),
    "Uniform": (lambda a, b: d.Uniform(-b, b + a), lambda a, b: stats.uniform(-b, 2 * b + a)),
    "Exponential": (lambda a, b: d.Exponential(b), lambda a, b: stats.expon(scale=1 / b)),
    "Gamma": (lambda a, b: d.Gamma(b, a), lambda a, b: stats.gamma(b, scale=1 / a)),
    "Chi2": (lambda a, b: d.Chi2(b), lambda a, b: stats.chi2(b)),
    "StudentT": (lambda a, b: d.StudentT(b, a, b), lambda a, b: stats.t(b, a, b)),
    "Beta": (lambda a, b: d.Beta(b, a + 1), lambda a, b: stats.beta(b, a + 1)),
    "Bernoulli": (lambda a, b: d.Bernoulli(a), lambda a, b: stats.bernoulli(a)),
    "Geometric": (lambda a, b: d.Geometric(a), lambda a, b: stats.geom(a, loc=-1)),
    "Binomial": (lambda a, b: d.Binomial(300, a), lambda a, b: stats.binom(300, a)),
    "Poisson": (lambda a, b: d.Poisson(b), lambda a, b: stats.poisson(b)),
}


def pair(name, a=A, b=B):
    ours, theirs = SCALARS[name]
    return ours(to_tensor(a), to_tensor(b)), theirs(a, b)


def log_density(frozen, x):
    return frozen.logpmf(x) if hasattr(frozen.dist, "pmf") else frozen.logpdf(x)


@pytest.fixture(autouse=True)
def seeded():
    piragua.seed(1)


@pytest.mark.parametrize("name", SCALARS)
def test_formulas_and_draws_match_scipy(name):
    ours, theirs = pair(name)
    points = theirs.ppf([[0.1], [0.5], [0.9]])
    assert_close(ours.log_prob(to_tensor(points)), log_density(theirs, points))
    assert_close(ours.entropy(), theirs.entropy(), 1e-7)
    if name != "Cauchy":
        assert_close(ours.mean, theirs.mean())
        assert_close(ours.variance, theirs.var())
    if hasattr(ours, "cdf"):
        assert_close(ours.cdf(to_tensor(points)), theirs.cdf(points))
    draws = ours.sample([5000]).numpy()
    assert_close((draws[:, None] <= points).mean(0), theirs.cdf(points), 0.025)


@pytest.mark.parametrize("name", sorted(SCALARS.keys() - {"Gumbel", "StudentT"}))
def test_divergence_is_the_mean_log_ratio(name):
    (p, own), (q, other) = pair(name), pair(name, A + 0.1, B * 1.5)
    points = own.ppf((np.arange(5000)[:, None] + 0.5) / 5000)
    expected = (log_density(own, points) - log_density(other, points)).mean(0)
    assert_close(d.kl_divergence(p, q), expected, 2e-3)


@pytest.mark.parametrize("name", SCALARS)
def test_programs_take_a_batch_of_unknown_size(name):
    def function(a, b):
        made = SCALARS[name][0](a, b)
        return [made.entropy(), made.log_prob(a * 0 + 1), made.sample([3]) * 0]

    results = Interpreter(program_of(function, [A, B], True))(to_tensor(A), to_tensor(B))
    for result, wanted in zip(results, function(to_tensor(A), to_tensor(B)), strict=True):
        assert_close(result, wanted)


@pytest.mark.parametrize("p", [0.1, 0.498, 0.5, 0.5005, 0.9])
def test_continuous_bernoulli_matches_its_integrals(p):
    x = (np.arange(2000) + 0.5) / 2000
    density = p**x * (1 - p) ** (1 - x)
    density /= density.mean()
    made, mean = d.ContinuousBernoulli(p), (x * density).mean()
    assert_close(made.prob(to_tensor(x)), density)
    assert_close(made.mean, [mean])
    assert_close(made.variance, [((x - mean) ** 2 * density).mean()])
    assert_close(made.cdf(to_tensor(0.25)), [density[:500].sum() / 2000])
    assert_close(made.icdf(made.cdf(to_tensor(0.25))), [0.25])


def test_distributions_of_vectors_match_scipy():
    weights, shares = np.array([1.0, 2.0, 5.0]), np.array([0.2, 0.3, 0.5])
    cov = np.array([[2.0, 0.5, 0.0], [0.5, 1.0, 0.2], [0.0, 0.2, 3.0]])
    loc, normal = to_tensor(weights), stats.multivariate_normal(weights, cov)
    for ours, theirs, point in [
        (d.Dirichlet(loc), stats.dirichlet(weights), shares),
        (d.Multinomial(8, to_tensor(shares)), stats.multinomial(8, shares), weights),
        (d.MultivariateNormal(loc, to_tensor(cov)), normal, shares),
        (d.MultivariateNormal(loc, None, to_tensor(np.linalg.inv(cov))), normal, shares),
    ]:
        density = theirs.logpmf if isinstance(ours, d.Multinomial) else theirs.logpdf
        assert_close(ours.log_prob(to_tensor(np.stack([point] * 2))), [density(point)] * 2)
        assert_close(ours.entropy(), theirs.entropy())
        draws = ours.sample([4000])
        assert_close(draws.mean(0), ours.mean, 0.06)
        assert_close(draws.var(0), ours.variance, 0.06)


def test_a_small_concentration_does_not_underflow():
    draws = d.Dirichlet(to_tensor([1e-4, 1e-4])).sample([100])
    assert_close(draws.sum(-1), np.ones(100))


def test_lkj_correlations_have_a_beta_marginal():
    factors = d.LKJCholesky(4, 2.0).sample([4000]).numpy()
    matrices = factors @ factors.swapaxes(1, 2)
    assert_close(matrices.diagonal(0, 1, 2), np.ones((4000, 4)))
    for row, column in [(0, 1), (2, 3)]:
        assert stats.kstest(matrices[:, row, column], stats.beta(3, 3, -1, 2).cdf).pvalue > 0.01
    density = d.LKJCholesky(2, 2.0).log_prob(to_tensor([[1, 0], [0.6, 0.8]]))
    assert_close(density, stats.beta(2, 2, -1, 2).logpdf(0.6))


def test_categorical_keeps_both_of_paddles_meanings():
    made = d.Categorical(to_tensor([[1.0, 3.0], [2.0, 2.0]]))
    assert_close(made.probs(to_tensor([[1], [0]])), [[0.75], [0.5]])
    assert_close(made.sample([4000]).astype("float32").mean(0), [0.881, 0.5], 0.02)
    assert_close(d.Categorical([0.0, 0.0, -np.inf]).entropy(), np.log(2))


def test_gradients_reach_parameters():
    loc = to_tensor([1.0], stop_gradient=False)
    made = d.Normal(loc, to_tensor([1.0, 2.0]))
    for _ in range(2):
        made.rsample([3]).sum().backward()
    assert_close(loc.grad, [12.0])


def test_a_subclass_gets_entropy_and_divergence_from_its_normalizer():
    class Waiting(d.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            self._natural_parameters = (-rate,)
            super().__init__(rate.shape)

        def _log_normalizer(self, x):
            return -(-x).log()

    a, b = to_tensor(A), to_tensor(B)
    assert_close(Waiting(a).entropy(), 1 - np.log(A))
    assert_close(d.kl_divergence(Waiting(a), Waiting(b)), np.log(A / B) + B / A - 1)
    with pytest.raises(NotImplementedError, match="Waiting and Normal"):
        d.kl_divergence(Waiting(a), d.Normal(0, 1))
    d.register_kl(Waiting, d.Normal)(lambda p, q: "registered")
    assert d.kl_divergence(Waiting(a), d.Normal(0, 1)) == "registered"


AFFINE = d.AffineTransform(to_tensor(np.array(1.0)), to_tensor(np.array(-2.0)))
TRANSFORMS = [
    AFFINE,
    d.ExpTransform(),
    d.PowerTransform(to_tensor(np.array(3.0))),
    d.SigmoidTransform(),
    d.TanhTransform(),
    d.StickBreakingTransform(),
    d.ReshapeTransform((2,), (1, 2)),
    d.StackTransform([AFFINE, d.TanhTransform()]),
    d.IndependentTransform(AFFINE, 1),
    d.ChainTransform([AFFINE, d.StickBreakingTransform()]),
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda each: type(each).__name__)
def test_a_transform_divides_density_by_its_jacobian(transform):
    def image(x):
        return transform(to_tensor(x)).numpy().ravel()[:2]

    jacobian = np.array([(image(A + step) - image(A - step)) / 2e-6 for step in np.eye(2) * 1e-6])
    y = transform(to_tensor(A))
    assert_close(transform.inverse(y), A)
    assert transform.inverse_shape(y.shape) == (2,)
    moved = transform(d.Independent(d.Normal(np.zeros(2), 1), 1))
    assert (moved.batch_shape, moved.event_shape) == ((), tuple(y.shape))
    expected = stats.norm.logpdf(A).sum() - np.linalg.slogdet(jacobian)[1]
    assert_close(moved.log_prob(y), expected, 1e-6)


def test_to_static_takes_and_returns_distributions():
    moved = piragua.jit.to_static(lambda p, x: d.Normal(p.loc + x, p.scale), full_graph=True)
    for loc in (A, B):
        result = moved(d.Normal(to_tensor(loc), to_tensor(B)), to_tensor(A))
        assert_close(result.log_prob(to_tensor(A)), stats.norm(loc + A, B).logpdf(A))
