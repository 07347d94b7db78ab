"""Functions whose gradient the user writes."""

import pytest

import piragua as paddle
from piragua._src.dispatch.tracer import trace
from piragua._src.runtime.interpreter import Interpreter, copy_program


class Cube(paddle.autograd.PyLayer):
    """Its gradient is wrong by `factor`, which shows that it is the one in use."""

    @staticmethod
    def forward(ctx, x, factor=10):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x * x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        return grad * 3 * x * x * ctx.factor


def layer_of(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Mine", (paddle.autograd.PyLayer,), members)


@pytest.fixture
def x():
    return paddle.to_tensor([2.0], stop_gradient=False)


def test_first_and_second_order(x):
    (slope,) = paddle.grad(Cube.apply(x, factor=2), x, create_graph=True)
    slope.backward()
    assert (slope.item(), x.grad.item()) == (24, 24)


def test_every_copy_of_a_program_has_the_users_gradient(x):
    program = copy_program(trace(lambda x: [Cube.apply(x)], {"x": x.meta}))
    (y,) = Interpreter(program)(x)
    y.backward()
    assert (y.item(), x.grad.item()) == (8, 120)


def test_a_saved_tensor_keeps_its_old_value(x):
    y = Cube.apply(inner := x * 1)
    inner.zero_()
    y.backward()
    assert x.grad.item() == 120


@pytest.mark.parametrize("materialize", [True, False])
def test_an_output_without_a_gradient(x, materialize):
    seen = []

    def forward(ctx, x):
        ctx.set_materialize_grads(materialize)
        ctx.mark_non_differentiable(constant := x + 1)
        return x * 2, constant

    y, constant = layer_of(forward, lambda ctx, a, b: seen.append(b) or a).apply(x)
    y.backward()
    assert constant.stop_gradient and (seen[0].item() == 0 if materialize else seen[0] is None)


def test_the_number_of_gradients_is_checked(x):
    y = layer_of(lambda ctx, a, b: a + b, lambda ctx, grad: grad).apply(x, x)
    with pytest.raises(ValueError, match="1 gradients, but forward took 2"):
        y.backward()


def test_backward_may_run_a_backward_of_its_own(x):
    weight = paddle.to_tensor([3.0], stop_gradient=False)

    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * weight

    def recompute(ctx, grad):
        again = ctx.saved_tensor()[0].detach().requires_grad_()
        with paddle.enable_grad():
            (again * weight).backward(grad)
        return again.grad

    layer_of(forward, recompute).apply(x).backward()
    assert (x.grad.item(), weight.grad.item()) == (3, 2)
