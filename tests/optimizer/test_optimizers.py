"""What the values recorded from Paddle do not show: resuming, precision, and refusals."""

import copy
import gc
import tracemalloc

import numpy as np
import pytest

import piragua as paddle
from piragua._src.dispatch.tracer import trace
from piragua._src.runtime.interpreter import Interpreter
from tests.recorded.scenarios.optimizers import (
    CASES,
    INPUTS,
    TARGETS,
    loss_of,
    make_parameters,
    train,
)
from tests.recorded.scenarios.schedules import SCHEDULES, rates_after


def build(case, **changes):
    with paddle.utils.unique_name.guard():
        parameters = make_parameters(paddle)
    return parameters, getattr(paddle.optimizer, case[0])(
        parameters=parameters, **case[1] | changes
    )


def as_arrays(state):
    return {key: x.numpy() if paddle.is_tensor(x) else x for key, x in state.items()}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_resuming_equals_never_stopping(case):
    (parameters, optimizer), (fresh, resumed) = build(case), build(case)
    train(paddle, parameters, optimizer, range(4))
    resumed.set_state_dict(as_arrays(optimizer.state_dict()))
    for target, value in zip(fresh, parameters, strict=True):
        target.set_value(value)
    later = range(4, 8)
    assert train(paddle, fresh, resumed, later) == train(paddle, parameters, optimizer, later)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_program_trains_as_eager_steps_do(case):
    parameters, optimizer = build(case)

    def step(x, y):
        optimizer.minimize(loss := loss_of(paddle, parameters, x, y))
        return [loss]

    batches = [(paddle.to_tensor(INPUTS[n]), paddle.to_tensor(TARGETS[n])) for n in range(7)]
    run = Interpreter(trace(step, {"x": batches[0][0].meta, "y": batches[0][1].meta}))
    with paddle.no_grad():
        losses = [run(*batch)[0].item() for batch in batches]
    np.testing.assert_allclose(losses, train(paddle, *build(case), range(7)), rtol=1e-6)


@pytest.mark.parametrize("make", SCHEDULES.values(), ids=SCHEDULES)
def test_a_schedule_resumes(make):
    first, second = make(paddle.optimizer.lr), make(paddle.optimizer.lr)
    rates_after(first, [None] * 9)
    second.set_state_dict(first.state_dict())
    assert rates_after(second, [None] * 9) == rates_after(first, [None] * 9)


def test_a_state_that_does_not_fit_changes_nothing():
    parameters, optimizer = build(CASES["Adam"])
    train(paddle, parameters, optimizer, range(2))
    before = as_arrays(optimizer.state_dict())
    wrong = {key: value * 2 for key, value in before.items()} | {list(before)[-1]: np.zeros(7)}
    with pytest.raises(ValueError, match="has the shape"):
        optimizer.set_state_dict(wrong)
    np.testing.assert_equal(as_arrays(optimizer.state_dict()), before)


def test_the_state_of_other_parameters_is_not_silently_dropped():
    parameters, optimizer = build(CASES["Momentum"])
    optimizer.set_state_dict({"linear_9.w_0_velocity_0": np.zeros((4, 5))})
    with pytest.raises(ValueError, match="fits no parameter"):
        train(paddle, parameters, optimizer, [0])


def test_accumulators_that_paddle_numbered_from_one_load():
    parameters, optimizer = build(CASES["Momentum"])
    optimizer.set_state_dict({f"{parameters[1].name}_velocity_1": np.ones(5, "float32")})
    assert [x.tolist() for x in optimizer.state_dict().values()] == [[1] * 5]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("has_master", [True, False])
def test_master_weights_keep_steps_too_small_for_the_parameter(dtype, has_master):
    weight = paddle.ones([1], dtype, requires_grad=True)
    optimizer = paddle.optimizer.Adam(2e-4, parameters=[weight], multi_precision=has_master)
    weight.sum().backward()
    for _ in range(50):
        optimizer.step()
    assert weight.item() == pytest.approx(0.99 if has_master else 1, abs=3e-3)
    state = optimizer.state_dict()
    assert (f"{weight.name}_fp32_master_0_moment1_0" in state) == has_master
    resumed = paddle.optimizer.Adam(2e-4, parameters=[weight], multi_precision=has_master)
    resumed.set_state_dict(state)
    assert str(resumed.state_dict()) == str(state)


@pytest.mark.parametrize(("sparse", "lazy"), [(True, True), (True, False), (False, True)])
def test_lazy_mode_leaves_the_unused_rows_of_a_sparse_embedding(sparse, lazy):
    table = paddle.zeros([2, 3], requires_grad=True)
    optimizer = paddle.optimizer.Adam(1.0, parameters=[table], lazy_mode=lazy)
    for row in (0, 1):
        before = table[0].tolist()
        paddle.nn.functional.embedding(paddle.to_tensor([row]), table, sparse=sparse).backward()
        optimizer.step()
        optimizer.clear_grad()
    assert (table[0].tolist() == before) == (sparse and lazy)


def test_factors_on_the_rate_and_on_the_gradient():
    a, b = paddle.zeros([1], requires_grad=True), paddle.zeros([1], requires_grad=True)
    (a + b).backward()
    paddle.optimizer.AdamW(1.0, parameters=[a], lr_ratio=lambda param: 0.25).step()
    paddle.optimizer.Momentum(1.0, parameters=[b, b], rescale_grad=0.5).step()
    assert [a.item(), b.item()] == pytest.approx([-0.25, -0.5], abs=1e-5)


def test_a_deep_copy_has_its_own_rate():
    parameters, optimizer = build(CASES["SGD"])
    train(paddle, parameters, optimizer, [0])
    fresh, twin = copy.deepcopy((parameters, optimizer))
    twin.set_lr(0)
    assert len(set(train(paddle, fresh, twin, [0, 0]))) == 1


def test_memory_is_flat_over_many_steps():
    parameters, optimizer = build(CASES["AdamW"])

    def objects_after(steps):
        for step in steps:
            optimizer.set_lr(1 / step)
            train(paddle, parameters, optimizer, [0])
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(1, 5))
    assert objects_after(range(5, 105)) - before < 50


def test_lbfgs_solves_rosenbrock_across_a_resume():
    x = paddle.to_tensor([-1.2, 1.0], "float64", stop_gradient=False)

    def closure():
        x.clear_grad()
        loss = (1 - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2
        loss.backward()
        return loss

    state = {"state": {}}
    for _ in range(12):
        optimizer = paddle.optimizer.LBFGS(1.0, 5, line_search_fn="strong_wolfe", parameters=[x])
        optimizer.set_state_dict(state)
        optimizer.step(closure)
        state = optimizer.state_dict()
    assert x.tolist() == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"beta1": 1.0}, ValueError, "beta1"),
        ({"epsilon": -1.0}, ValueError, "epsilon"),
        ({"learning_rate": "fast"}, TypeError, "learning_rate"),
        ({"grad_clip": 1.0}, TypeError, "grad_clip"),
        ({"weight_decay": "some"}, TypeError, "weight_decay"),
        ({"parameters": None}, AttributeError, "parameters"),
        ({"parameters": paddle.ones([1])}, TypeError, "parameters"),
        ({"parameters": [{"params": paddle.ones([1])}] * 2}, ValueError, "more than one group"),
    ],
)
def test_bad_settings_are_named(changes, error, words):
    with pytest.raises(error, match=words):
        paddle.optimizer.Adam(**{"parameters": [paddle.ones([1])]} | changes)


@pytest.mark.parametrize(
    ("name", "settings"), [("SGD", {}), ("Adagrad", {}), ("Adam", {"lazy_mode": True})]
)
def test_a_step_of_a_sparse_embedding_costs_only_its_rows(name, settings):
    table, clip = paddle.zeros([100_000, 16]).requires_grad_(), paddle.nn.ClipGradByNorm(1.0)
    optimizer = getattr(paddle.optimizer, name)(1.0, parameters=[table], grad_clip=clip, **settings)

    def step():
        for ids in ([3, 3], [7]):
            paddle.nn.functional.embedding(paddle.to_tensor(ids), table, sparse=True).backward()
        optimizer.step()
        optimizer.clear_grad()

    step()
    tracemalloc.start()
    try:
        step()
        assert tracemalloc.get_traced_memory()[1] < table.numpy().nbytes / 20
    finally:
        tracemalloc.stop()
    assert np.flatnonzero(table.numpy()[:, 0]).tolist() == [3, 7]


@pytest.mark.parametrize("ids", [2, [[2, 0], [2, 3]], np.zeros(0, "int64")])
def test_a_sparse_gradient_reads_as_the_dense_one(ids):
    def gradients(sparse):
        table = paddle.arange(8.0).reshape([4, 2]).requires_grad_()
        loss = (paddle.nn.functional.embedding(paddle.to_tensor(ids), table, 0, sparse=sparse)) ** 3
        loss.backward(retain_graph=True)
        table.grad.scale_(0.5)
        loss.backward(retain_graph=True)
        [first] = paddle.grad(loss, table, create_graph=True)
        return table.grad.tolist(), paddle.grad(first, table)[0].tolist()

    assert gradients(True) == gradients(False)
