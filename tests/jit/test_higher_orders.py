"""Derivatives that are taken inside a compiled function."""

import numpy as np
import pytest

import piragua as paddle


@pytest.mark.parametrize("full_graph", [True, False])
def test_a_loss_of_second_derivatives_is_compiled_and_trained(full_graph):
    rate = paddle.to_tensor([2.0], "float64", stop_gradient=False)

    @paddle.jit.to_static(full_graph=full_graph)
    def loss(x):
        assert not paddle.in_dynamic_mode()
        (slope,) = paddle.grad(paddle.sin(rate * x), x, create_graph=True)
        (curvature,) = paddle.grad(slope, x, create_graph=True)
        return (curvature**2).sum()

    for x in np.random.default_rng(0).random((3, 5)):
        rate.clear_grad()
        value = loss(paddle.to_tensor(x, stop_gradient=False))
        value.backward()
        # The loss is the sum of rate⁴ sin²(rate x).
        assert value.item() == pytest.approx((16 * np.sin(2 * x) ** 2).sum())
        expected = 32 * np.sin(2 * x) ** 2 + 16 * x * np.sin(4 * x)
        assert rate.grad.item() == pytest.approx(expected.sum())
