"""The optimizers, derivatives and graph functions of `incubate`."""

import numpy as np
import pytest
from piragua.incubate.optimizer.functional import minimize_bfgs, minimize_lbfgs

import piragua as paddle
from piragua import incubate, static

# What Paddle gives for the mean and for the value, in turn, over the steps of `averaged`.
PADDLES = [
    0.8,
    0.8,
    0.749,
    0.698,
    0.5835,
    0.2524,
    0.3406,
    0.4289,
    0.206,
    -0.0633,
    0.0444,
    0.1521,
    -0.0589,
    -0.2655,
    -0.0617,
    -0.07,
    -0.2274,
    -0.3465,
]


def weight():
    start = paddle.nn.initializer.Constant(1.0)
    return paddle.create_parameter([1], "float32", default_initializer=start)


def averaged(w):
    inner = paddle.optimizer.Momentum(0.1, parameters=[w])
    return incubate.LookAhead(inner, 0.3, 2)


def test_averages_are_paddles_and_survive_a_restart():
    w, found = weight(), []
    optimizer, average = averaged(w), incubate.ModelAverage(0.4, [w], 2, 3)
    for step in range(9):
        if step == 3:
            state, optimizer = optimizer.state_dict(), averaged(w)
            optimizer.set_state_dict(state)
        (w * w).sum().backward()
        optimizer.step(), average.step(), optimizer.clear_grad()
        with average.apply():
            found.append(w.item())
        found.append(w.item())
    np.testing.assert_allclose(found, PADDLES, atol=1e-4)


@pytest.fixture
def executor():
    programs = static.program_guard(static.Program(), static.Program())
    with paddle.pir_utils.IrGuard(), programs, static.scope_guard(static.Scope()):
        yield static.Executor()


def test_a_program_averages_alike(executor):
    w = weight()
    averaged(w).minimize((w * w).sum())
    average = incubate.ModelAverage(0.4, None, 2, 3)
    executor.run(static.default_startup_program())
    for _ in range(9):
        executor.run()
    held = static.default_main_program().state_dict()[w.name]
    with average.apply(executor):
        mean = held.item()
    np.testing.assert_allclose([mean, held.item()], PADDLES[-2:], atol=1e-4)


def valley(x):
    return (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


@pytest.mark.parametrize("minimize", [minimize_bfgs, minimize_lbfgs])
def test_rosenbrocks_valley_is_followed(minimize, request):
    if minimize is minimize_lbfgs and not request.config.getoption("thorough"):
        pytest.skip("its inner loops take many ops")
    start = paddle.to_tensor([-1.2, 1.0], "float64")
    converged, calls, x, value, *_ = minimize(valley, start, dtype="float64")
    assert converged.tolist() == [True] and calls < 100 and value < 1e-12
    np.testing.assert_allclose(x, [1, 1], atol=1e-6)
    assert not minimize(valley, start, max_iters=3)[0] and start.tolist() == [-1.2, 1.0]
    with pytest.raises(ValueError, match="positive definite"):
        minimize(valley, start, initial_inverse_hessian_estimate=-paddle.eye(2))


@pytest.mark.parametrize("minimize", [minimize_bfgs, minimize_lbfgs])
def test_a_program_minimises(executor, minimize, request):
    if not request.config.getoption("thorough"):
        pytest.skip("it compiles nested loops")
    found = minimize(valley, static.data("x", [2], "float64"), dtype="float64")
    (x,) = executor.run(feed={"x": [-1.2, 1.0]}, fetch_list=[found[2]])
    np.testing.assert_allclose(x, [1, 1], atol=1e-6)


def test_derivatives_span_all_inputs():
    x, y = paddle.to_tensor([[1.0], [2.0]]), paddle.to_tensor([[3.0], [4.0]])
    first = incubate.autograd.Jacobian(lambda a, b: (a * b, a), [x, y], is_batched=True)
    assert first.shape == (2, 2, 2) and first[1].tolist() == [[4, 2], [1, 0]]
    second = incubate.autograd.Hessian(lambda a, b: (a * a * b).sum(), [x[1], y[1]])
    assert second[:].tolist() == [[8, 4], [4, 0]]
    with pytest.raises(RuntimeError, match="one number"):
        incubate.autograd.Hessian(lambda a: a, x)


def test_hops_are_numbered_from_the_input_nodes():
    row, starts = paddle.to_tensor([1, 2, 3, 0]), paddle.to_tensor([0, 2, 3, 3, 4])
    found = incubate.graph_khop_sampler(
        row, starts, paddle.to_tensor([3, 1]), [-1, -1], paddle.arange(4), True
    )
    sources, targets, nodes, inputs, ids = (x.flatten() for x in found)
    assert nodes.tolist() == [3, 1, 0, 2] and inputs.tolist() == [0, 1]
    assert ids.tolist() == [2, 3, 0, 1, 3]
    assert nodes[sources].tolist() == row[ids].tolist()
    assert nodes[targets].tolist() == [1, 3, 0, 0, 3]


def test_a_loss_is_reduced_by_name_or_number():
    x = paddle.to_tensor([1.0, 3.0])
    assert [incubate.identity_loss(x, how).tolist() for how in ("Sum", 1, "none")] == [4, 2, [1, 3]]
