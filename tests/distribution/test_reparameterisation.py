"""The gradient of a mean of `rsample`'s draws is that of the expected value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import piragua as paddle
from piragua import distribution as d

FAMILIES = {
    "Gamma": lambda a, b: d.Gamma(a, b),
    "Gamma of a small concentration": lambda a, b: d.Gamma(a / 10, b),
    "Gamma of a large concentration": lambda a, b: d.Gamma(a * 1e6, b * 1e6),
    "Chi2": lambda a, b: d.Chi2(a * b),
    "Beta": lambda a, b: d.Beta(a, b),
    "Dirichlet": lambda a, b: d.Dirichlet(paddle.stack([a, b / 4, a * b])),
    "StudentT": lambda a, b: d.StudentT(3 * a, b, b),
    "Exponential": lambda a, b: d.Exponential(a * b),
    "Normal": lambda a, b: d.Normal(a, b),
    "LogNormal": lambda a, b: d.LogNormal(a / 4, b / 4),
    "Laplace": lambda a, b: d.Laplace(a, b),
    "Gumbel": lambda a, b: d.Gumbel(a, b),
    "Uniform": lambda a, b: d.Uniform(b, a),
    "ContinuousBernoulli": lambda a, b: d.ContinuousBernoulli(b / a),
    "MultivariateNormal": lambda a, b: d.MultivariateNormal(a[None], b[None, None]),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient_of_the_second_moment(family):
    paddle.seed(0)
    parameters = [paddle.to_tensor(x, "float64", stop_gradient=False) for x in (3.0, 2.0)]
    law = FAMILIES[family](*parameters)
    moment = (law.variance + law.mean.square()).sum()
    expected = paddle.grad(moment, parameters, retain_graph=True)
    found = paddle.grad(law.rsample([100_000]).square().mean(0).sum(), parameters)
    assert_allclose(found, expected, rtol=0.05, atol=1e-3)
    assert law.rsample([2]).shape == law.sample([2]).shape


def test_draws_of_a_tiny_concentration_have_a_finite_density():
    law = d.Gamma(1e-4, 1.0)
    assert law.log_prob(law.rsample([100])).isfinite().all()


def test_a_compiled_call_gives_the_same_gradient():
    def gradient(wrap):
        paddle.seed(0)
        concentration = paddle.to_tensor([1e-4, 0.5, 7.0], stop_gradient=False)
        total = wrap(lambda x: d.Gamma(x, paddle.ones([3])).rsample([50]).sum())(concentration)
        return paddle.grad(total, concentration)[0].numpy()

    expected = gradient(lambda function: function)
    assert np.isfinite(expected).all()
    assert_allclose(gradient(lambda f: paddle.jit.to_static(f, full_graph=True)), expected, 1e-5)
