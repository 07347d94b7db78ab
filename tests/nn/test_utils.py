import copy

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua.nn import utils


def test_clipping():
    a, b = paddle.zeros([1], requires_grad=True), paddle.zeros([1], requires_grad=True)
    (a * 3 - b * 4).backward()
    assert utils.clip_grad_norm_(iter([a, b]), 10, float("inf")).item() == 4
    assert utils.clip_grad_norm_([a, b], 1).item() == 5
    utils.clip_grad_value_(b, 0.7)
    assert [a.grad.item(), b.grad.item()] == pytest.approx([0.6, -0.7], rel=1e-5)
    a.grad = a.grad / 0
    with pytest.raises(RuntimeError, match="inf"):
        utils.clip_grad_norm_(a, 1, error_if_nonfinite=True)


def test_vectors():
    layer = nn.Linear(2, 2)
    utils.vector_to_parameters(paddle.arange(7.0), layer.parameters())
    assert layer.weight.tolist() == [[0, 1], [2, 3]]
    assert utils.parameters_to_vector(layer.parameters()).tolist() == [0, 1, 2, 3, 4, 5]
    with pytest.raises(ValueError, match="vector of 6"):
        utils.vector_to_parameters(paddle.zeros([5]), layer.parameters())


@pytest.mark.parametrize(("dim", "lengths"), [(0, [2]), (1, [3]), (None, [])])
def test_weight_norm(dim, lengths):
    layer, x = nn.Linear(2, 3), paddle.randn([4, 2])
    expected = layer(x).numpy()
    assert utils.weight_norm(layer, dim=dim).weight_g.shape == lengths
    assert list(layer.state_dict()) == ["bias", "weight_v", "weight_g"]
    layer.weight_v.set_value(layer.weight_v * 5)
    layer.weight_g.set_value(layer.weight_g * 2)
    np.testing.assert_allclose(layer(x).numpy(), 2 * expected, atol=1e-5)
    layer(x).sum().backward()
    assert all(parameter.grad is not None for parameter in layer.parameters())
    assert list(utils.remove_weight_norm(layer).state_dict()) == ["bias", "weight"]
    np.testing.assert_allclose(layer(x).numpy(), 2 * expected, atol=1e-5)


def test_spectral_norm_converges_alike_under_to_static():
    paddle.seed(0)
    eager = utils.spectral_norm(nn.Linear(3, 4), n_power_iterations=10)
    static = paddle.jit.to_static(nn.Sequential(copy.deepcopy(eager)), full_graph=True)
    for net in (eager, static):
        sum((net(paddle.eye(3)) ** 2).sum() for _ in range(4)).backward()
    assert np.linalg.norm(static[0].weight.numpy(), 2) == pytest.approx(1, rel=1e-3)
    np.testing.assert_allclose(static[0].weight_orig.grad, eager.weight_orig.grad, atol=1e-4)
