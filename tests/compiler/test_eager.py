import collections

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.compiler import eager
from piragua._src.dispatch.state import using
from piragua._src.ops.nn import convolution, pooling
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
    assert y._is_reordered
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


def test_a_decay_that_changes_with_every_step_is_not_compiled_each_time(monkeypatch):
    monkeypatch.setattr(eager, "_MOST_SETTINGS", 1)
    monkeypatch.setattr(eager, "_settings", collections.defaultdict(set))
    weight = p.nn.Parameter(p.ones([128, 128]))
    weight.grad = p.zeros([128, 128])
    optimizer = p.optimizer.SGD(1.0, [{"params": [weight], "weight_decay": 0.375}])
    optimizer.step()
    optimizer._param_groups[0]["weight_decay"] = 0.125
    with nothing_compiled():
        optimizer.step()
    np.testing.assert_allclose(weight.numpy(), 0.625 * 0.875)
