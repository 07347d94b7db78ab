"""Products with a Jacobian."""

from piragua.incubate.autograd import jvp, vjp

import piragua


def test_products_with_a_matrix():
    matrix = piragua.to_tensor([[1.0, 2.0], [3.0, 4.0]])
    x, v = piragua.ones([2]), piragua.to_tensor([1.0, 10.0])
    assert jvp(matrix.matmul, x, v)[1].tolist() == [21, 43]
    assert vjp(matrix.matmul, x, v)[1].tolist() == [31, 42]


def test_one_tensor_can_be_two_arguments():
    x = piragua.to_tensor([2.0], stop_gradient=False)
    value, parts = vjp(lambda a, b: a * b * b, [x, x])
    assert (value.item(), [part.item() for part in parts]) == (8, [4, 8])


def test_forward_products_nest_and_can_be_trained():
    weight = piragua.to_tensor([5.0], stop_gradient=False)
    _, second = jvp(lambda x: jvp(lambda y: weight * y**3, x)[1], piragua.to_tensor([2.0]))
    second.backward()
    assert (second.item(), weight.grad.item()) == (60, 12)
