import numpy as np

import piragua as p
import piragua.nn.functional as F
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
    monkeypatch.delattr(convolution, "_patches")  # which all reference kernels of these need
    monkeypatch.delattr(pooling, "_window_taps")
    monkeypatch.delattr(pooling, "peak_places")
    results = [step(inputs[0], weight)]
    with nothing_compiled():
        results.append(step(inputs[1], weight))
    for result, wanted in zip(sum(results, []), sum(expected, []), strict=True):  # noqa: RUF017
        np.testing.assert_allclose(
            result.numpy(), wanted.numpy(), atol=1e-4 * float(wanted.abs().max())
        )
