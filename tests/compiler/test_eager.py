import logging
import math

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.compiler import eager, traces
from piragua._src.dispatch import cache
from piragua._src.dispatch.fusing import fused
from piragua._src.dispatch.state import using
from piragua._src.ops.nn import convolution, pooling
from piragua._src.runtime.interpreter import Interpreter
from tests.kernels.harness import nothing_compiled


def step(x, weight):
    y = F.avg_pool2d(F.max_pool2d(F.conv2d(x, weight, padding=1), 3, 2, 1), 2)
    return [y, *p.grad((y * y).sum(), [x, weight])]


def test_convolution_and_pooling_run_on_generated_kernels_both_ways(monkeypatch):
    weight = p.randn([24, 8, 3, 3]) / 8
    inputs = [p.randn([2, 8, 40, 44]), p.randn([2, 8, 36, 42])]
    for tensor in (weight, *inputs):
        tensor.stop_gradient = False
    with using(tuned=False):
        expected = [step(x, weight) for x in inputs]
    monkeypatch.delattr(convolution, "_parts")  # which all reference kernels of these need
    monkeypatch.delattr(pooling, "_window_taps")
    monkeypatch.delattr(pooling, "peak_places")
    results = [step(inputs[0], weight)]
    with nothing_compiled():
        results.append(step(inputs[1], weight))
    for result, wanted in zip(sum(results, []), sum(expected, []), strict=True):  # noqa: RUF017
        np.testing.assert_allclose(
            result.numpy(), wanted.numpy(), atol=1e-4 * float(wanted.abs().max())
        )


def test_a_result_in_another_order_looks_like_any_other():
    y = F.conv2d(p.randn([2, 8, 40, 44]), p.randn([24, 8, 3, 3]))
    assert y._is_strided
    expected = (y + 0).numpy()
    flat = y.reshape([-1])
    np.testing.assert_array_equal(flat.numpy(), expected.ravel())
    flat[0] = 7
    assert y[0, 0, 0, 0].item() == 7 and y.is_contiguous()


def test_a_step_in_place_leaves_what_was_read_before_it_alone():
    layer = p.nn.Linear(200, 200)
    optimizer = p.optimizer.AdamW(0.1, parameters=layer.parameters())
    layer(p.ones([2, 200])).sum().backward()
    copies, before = [layer.weight.numpy(), layer.weight.clone()], layer.weight.numpy().copy()
    optimizer.step()
    for copy in copies:
        np.testing.assert_array_equal(np.asarray(copy), before)
    np.testing.assert_allclose(layer.weight.numpy(), before * 0.999 - 0.1, atol=1e-6)


def test_a_fused_call_has_second_derivatives():
    def bend():
        p.seed(0)
        x, weight = p.randn([128, 160]), p.randn([160, 130]) / 12
        x.stop_gradient = False
        (slope,) = p.grad((F.softmax(F.linear(x, weight)) ** 2).sum(), x, create_graph=True)
        return p.grad((slope * slope).sum(), x)[0].numpy()

    with using(tuned=False):
        expected = bend()
    np.testing.assert_allclose(bend(), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("share", [p.Tensor, p.nn.Parameter])
def test_a_handle_on_a_result_in_another_order_shares_its_memory(share):
    y = F.conv2d(p.randn([2, 8, 40, 44]), p.randn([24, 8, 3, 3]))
    twin = share(y)
    y[0, 0, 0, 0] = 7
    assert twin[0, 0, 0, 0].item() == 7 and twin.is_contiguous()


def test_moving_the_running_statistics_leaves_graphs_walkable():
    def penalty():
        p.seed(0)
        x, norm = p.randn([4, 8, 32, 32]), p.nn.BatchNorm2D(8)
        frozen = p.nn.BatchNorm2D(8, momentum=1.0)
        x.stop_gradient = False
        frozen.eval()
        y = frozen(x)
        frozen.train()
        frozen(x)
        (slope,) = p.grad((norm(y) ** 3).sum(), x, create_graph=True)
        return p.grad((slope * slope).sum(), norm.weight)[0].numpy()

    with using(tuned=False):
        expected = penalty()
    np.testing.assert_allclose(penalty(), expected, rtol=1e-3)


def stepped(kind, x, **settings):
    weight = p.nn.Parameter(x.detach().clone())
    optimizer = kind(0.5, parameters=[weight], **settings)
    for _ in range(2):
        weight.grad = x.detach().cos()
        optimizer.step()
    return weight.detach()


def normed(x, value):
    mean, variance = p.zeros([256]), p.ones([256])
    y = F.batch_norm(x, mean, variance, training=True, momentum=value, epsilon=value / 2)
    return y + mean + variance


WITH_SETTINGS = {
    "leaky_relu": lambda x, v: F.leaky_relu(x, v),
    "celu": lambda x, v: F.celu(x, v),
    "softplus": lambda x, v: F.softplus(x, v, 3 * v),
    "clip": lambda x, v: x.clip(-v, v),
    "logit": lambda x, v: p.logit(x, v / 4),
    "layer_norm": lambda x, v: F.layer_norm(x, 256, epsilon=v),
    "batch_norm": normed,
    "cosine": lambda x, v: F.cosine_similarity(x, x + 1, eps=1000 * v),
    "smoothing": lambda x, v: F.cross_entropy(x, p.arange(256), label_smoothing=v),
    "SGD": lambda x, v: stepped(p.optimizer.SGD, x, weight_decay=v),
    "AdamW": lambda x, v: stepped(p.optimizer.AdamW, x, beta1=v, epsilon=v, weight_decay=v),
    "Rprop": lambda x, v: stepped(p.optimizer.Rprop, x, etas=(v, 1 + v)),
}


@pytest.mark.parametrize("name", WITH_SETTINGS)
def test_a_new_value_of_a_float_setting_is_neither_traced_nor_compiled(name, monkeypatch):
    x = p.to_tensor(np.random.default_rng(0).normal(size=(256, 256)), "float32", None, False)

    def outcome(value):
        y = WITH_SETTINGS[name](x, value)
        return [y] if y.stop_gradient else [y, *p.grad(y, x, y.detach().cos())]

    outcome(0.375)
    monkeypatch.delattr(eager, "trace")
    with nothing_compiled():
        results = outcome(0.625)
    with using(tuned=False):
        for result, wanted in zip(results, outcome(0.625), strict=True):
            np.testing.assert_allclose(result.numpy(), wanted.numpy(), rtol=1e-4, atol=1e-5)


def test_what_a_function_asks_of_a_setting_is_checked_for_each_value():
    @fused()
    def scaled(x, scale):
        if scale < 0:
            raise ValueError(f"scale is {scale}")
        return x * math.sqrt(scale) if scale > 2 else x * (1 - scale)

    x = p.ones([128, 128])
    assert [scaled(x, v)[0, 0].item() for v in (0.5, 4.0, 0.25, 9.0)] == [0.5, 2, 0.75, 3]
    with pytest.raises(ValueError, match=r"scale is -1\.0"):
        scaled(x, -1.0)


def test_an_error_of_the_compiler_fails_in_tests_and_is_logged_otherwise(monkeypatch, caplog):
    def fail(*args, **options):
        raise ValueError("a bug")

    monkeypatch.setattr(traces, "compile", fail)
    x, doubled = p.ones([256, 256]), fused()(lambda x: x + x)
    cache.clear()
    for call in (p.exp, doubled):
        with pytest.raises(AssertionError, match="the compiler failed"):
            call(x)
    monkeypatch.setenv("PIRAGUA_CHECK_COMPILER", "0")
    with caplog.at_level(logging.WARNING, "piragua.compile"):
        assert [doubled(x)[0, 0].item() for _ in range(2)] == [2, 2]
    assert ["a bug" in line for line in caplog.messages] == [True, True]  # it, and then its `add`
    cache.clear()


def test_gradients_of_any_order_repeat_no_forward_op(monkeypatch):
    def third_order():
        p.seed(0)
        x, net = p.randn([256, 128]), [p.nn.Linear(128, 128) for _ in range(2)]
        x.stop_gradient = False
        (slope,) = p.grad(net[1](F.celu(net[0](x).tanh(), 0.5)), x, create_graph=True)
        (bend,) = p.grad(slope * slope, x, create_graph=True)
        return p.grad((bend * x).sum(), [x, net[0].weight, net[0].bias, net[1].weight])

    with using(tuned=False):
        expected = third_order()
    monkeypatch.delattr(Interpreter, "repeat")
    for result, wanted in zip(third_order(), expected, strict=True):
        np.testing.assert_allclose(
            result.numpy(), wanted.numpy(), atol=1e-4 * float(wanted.abs().max())
        )


@pytest.mark.parametrize("rows", [2, 512])
def test_the_tape_is_the_same_for_small_and_large_calls(rows):
    x, weight = p.ones([rows, 64], requires_grad=True), p.ones([64, 64], requires_grad=True)
    hidden, seed = x * 1, p.ones([rows, 64], requires_grad=True)
    y = F.linear(hidden, weight)
    hidden[0] = 5  # the tape must keep the old values
    for_x, for_weight = p.grad(y, [x, weight], seed, create_graph=True)
    assert for_weight[0, 0].item() == rows
    for_x.sum().backward()
    for_weight.sum().backward()  # it is no part of the graph that has just been freed
    assert seed.grad[0, 0].item() == 128
    with pytest.raises(RuntimeError, match="retain_graph"):
        for_x.sum().backward()


def test_gradients_that_meet_at_one_input_add_up():
    def gradients():
        p.seed(0)
        x, weight = p.randn([256, 256], requires_grad=True), p.randn([256, 256], requires_grad=True)
        y = F.linear(x, x) / 16 + F.linear(x, weight).tanh() * x + F.linear(weight, x) * x.T
        return p.grad(y, [x, weight])

    with using(tuned=False):
        expected = gradients()
    for result, wanted in zip(gradients(), expected, strict=True):
        np.testing.assert_allclose(
            result.numpy(), wanted.numpy(), atol=1e-4 * float(wanted.abs().max())
        )
