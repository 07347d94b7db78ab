"""What a function calls is compiled, even when the function itself runs eagerly."""

import itertools

import numpy as np
import pytest

import piragua as paddle
from piragua import nn
from piragua.jit import to_static

pytestmark = pytest.mark.filterwarnings("ignore:to_static")


def marked(x):
    """Return `x`, plus one if this is compiled."""
    return x + (not paddle.in_dynamic_mode())


class Marking(nn.Layer):
    def forward(self, x):
        return marked(x)


class Valued(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = Marking()

    def forward(self, x):
        return self.inner(x) + x.numpy().sum() * 0


def test_layers_and_functions_are_compiled_at_every_depth():
    steps, net = itertools.count(), nn.Sequential(Marking(), Valued(), Marking())

    @to_static
    def outer(x):
        next(steps)
        return marked(net(x)), paddle.in_dynamic_mode()

    for _ in range(3):
        y, is_eager = outer(paddle.zeros([1]))
        assert y.item() == 4 and is_eager
    assert next(steps) == 3


def test_gradients_pass_through_them():
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))

    def outer(x):
        return net(x * float(x.max())).sum()

    x = paddle.to_tensor([1.0, 2.0])
    expected = paddle.grad(outer(x), net.parameters())
    for found, wanted in zip(
        paddle.grad(to_static(outer)(x), net.parameters()), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_an_array_stays_an_array():
    def kind_of(x, array):
        return type(array)

    assert to_static(lambda x: kind_of(x, x.numpy()))(paddle.ones([1])) is np.ndarray


def test_shapes_that_the_data_decide_are_not_traced_for_ever():
    def unrolled(x):
        return sum(x[row] for row in range(len(x))) + (not paddle.in_dynamic_mode())

    for callee, count in ((marked, 11), (unrolled, 4)):
        static = to_static(lambda x, callee=callee: callee(paddle.zeros([int(x)])))
        compiled = [static(paddle.to_tensor(length)).max().item() for length in range(1, 12)]
        assert compiled == [1] * count + [0] * (11 - count)


def test_a_function_that_each_call_makes_anew_is_not_traced_in_each():
    @to_static
    def outer(x):
        x.numpy()
        return (lambda y: y + (not paddle.in_dynamic_mode()))(x)

    assert [outer(paddle.zeros([])).item() for _ in range(3)] == [1, 0, 0]
