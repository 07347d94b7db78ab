"""The tape and the walk over it."""

import gc
import threading
import weakref

import numpy as np
import pytest

import piragua as paddle
from piragua._src.dispatch.mutation import overwrite


def leaf(*values):
    return paddle.to_tensor(values, "float64", stop_gradient=False)


def test_gradients_add_up_over_uses_and_over_calls():
    x = leaf(1, 2)
    for _ in range(2):
        (x * x + x).backward()
    assert x.grad.tolist() == [6, 10]
    x.clear_grad()
    assert x.grad.tolist() == [0, 0]


def test_two_leaves_never_share_a_gradient():
    x, y, seed = leaf(1), leaf(1), paddle.ones([1], "float64")
    (x + y).backward(seed)
    x.grad.scale_(5)
    assert (y.grad.item(), seed.item()) == (1, 1)


def test_a_second_pass_needs_retain_graph():
    y = leaf(1).exp()
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_grad_frees_the_graph_only_when_told_to(is_compiled):
    def product(a, b):
        return a * b

    a, b = leaf(2), leaf(3)
    y = (paddle.jit.to_static(product) if is_compiled else product)(a, b)
    assert paddle.grad(y, a)[0].item() == 3
    assert paddle.grad(y, b, retain_graph=False)[0].item() == 2
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()


def test_fifth_order():
    found = (x := leaf(0.3)).sin()
    for _ in range(5):
        (found,) = paddle.grad(found, x, create_graph=True)
    assert found.item() == pytest.approx(np.cos(0.3)) and x.grad is None


def test_unused_and_blocked_inputs():
    x, unused = leaf(3), leaf(1)
    with pytest.raises(ValueError, match="allow_unused"):
        paddle.grad(x * 2, unused)
    square = x * x
    found = paddle.grad(square + x, [x, unused], allow_unused=True, no_grad_vars=square)
    assert found[0].item() == 1 and found[1] is None


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.add_(y),
        lambda y: y.__setitem__(0, 5.0),
        lambda y: y[:1].zero_(),
        lambda y: y.detach().zero_(),
    ],
)
def test_a_write_leaves_the_gradient_its_old_values(write):
    y = (x := leaf(1, 2)) * 1
    z = y.sin()
    write(y)
    z.backward()
    np.testing.assert_allclose(x.grad.numpy(), np.cos([1, 2]))


def test_in_place_forms_have_the_gradients_of_pure_ones():
    x = leaf(0.5)
    (x * 2).sin_().square_().backward()
    assert x.grad.item() == pytest.approx(2 * np.sin(2))


def test_a_leaf_is_written_to_only_under_no_grad():
    x = leaf(1)
    with pytest.raises(ValueError, match="leaf"):
        x.exp_()
    with paddle.no_grad():
        x.scale_(3)
    (x * x).backward()
    assert x.is_leaf and x.grad.item() == 6


def test_grad_modes_as_decorators_and_in_generators_and_threads():
    @paddle.no_grad()
    def modes():
        yield paddle.is_grad_enabled()
        yield paddle.enable_grad(paddle.is_grad_enabled)()

    assert [(mode, paddle.is_grad_enabled()) for mode in modes()] == [(False, True), (True, True)]
    seen = []
    with paddle.set_grad_enabled(False):
        thread = threading.Thread(target=lambda: seen.append(paddle.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True] and paddle.is_grad_enabled()


def test_a_graph_is_freed_without_the_collector():
    gc.disable()
    try:
        y = leaf(1).exp()
        y.retain_grads()
        memory = weakref.ref(y._array)
        z = y.sin()
        del y, z
        assert memory() is None
    finally:
        gc.enable()


def test_a_graph_100_000_ops_deep_is_walked_and_freed():
    y = x = leaf(1)
    for _ in range(100_000):
        y = -y
    y.backward()
    del y
    assert x.grad.item() == 1


def test_saved_tensor_hooks():
    x, packed = leaf(3), []
    with paddle.autograd.saved_tensors_hooks(
        lambda t: packed.append(t) or t.numpy(), paddle.to_tensor
    ):
        y = x.square()
    y.backward()
    assert len(packed) == 1 and x.grad.item() == 6


def test_a_hook_cannot_change_the_shape():
    x = leaf(1, 2)
    x.register_hook(lambda grad: grad[:1])
    with pytest.raises(ValueError, match="shape"):
        (x * 2).backward()


def test_grad_fn_leads_back_to_the_leaves():
    x = leaf(1)
    assert x.exp().grad_fn.name() == "ExpGradNode"
    assert x.exp().grad_fn.next_functions == [x.grad_fn] and x.detach().grad_fn is None


def test_a_jacobian_works_as_a_tensor():
    x = leaf(1, 2)
    jacobian = paddle.autograd.jacobian(x * x, x)
    assert (jacobian + 1).tolist() == [[3, 1], [1, 5]] and jacobian[-1, 1].item() == 4


def test_the_gradient_of_a_long_broadcast_keeps_its_digits():
    bias = paddle.to_tensor([0.0, 0.0], stop_gradient=False)
    ((paddle.zeros([1_000_000, 2]) + bias) * 0.1).sum().backward()
    np.testing.assert_allclose(bias.grad.numpy(), [1e5, 1e5], rtol=1e-6)


def test_a_write_under_no_grad_leaves_a_leaf_a_leaf():
    target, source = leaf(1, 2), leaf(3, 4)
    with paddle.no_grad():
        overwrite(target, source)
    (target * target).sum().backward()
    assert target.grad.tolist() == [6, 8] and source.grad is None
