"""However the work is cut for threads, each result has the same bits."""

import numpy as np
import pytest

from piragua._src.codegen import target
from piragua.nn import functional as F
from tests.kernels.harness import Lowered, assert_same, needs_guard_pages, on_reference_kernels
from tests.kernels.scenes import Scene, with_gradients


def _padded(x, w):
    return F.conv2d(x, w / 16, padding=1)


def _strided(x, w):
    return F.conv2d(x, w / 16, stride=2)


def _pools(x):
    return F.max_pool2d(x, 3, 2, 1) + F.avg_pool2d(x, 5, 2, 2)


CASES = {
    "overlapping_pools": (_pools, [(2, 70, 13, 9)]),
    "winograd": (_padded, [(2, 64, 13, 17), (96, 64, 3, 3)]),
    "im2col": (_strided, [(3, 64, 21, 15), (130, 64, 3, 3)]),
    "long_matmul": (lambda x, y: x @ y, [(90, 2500), (2500, 70)]),
}


@needs_guard_pages
@pytest.mark.parametrize("name", CASES)
def test_results_and_gradients_do_not_depend_on_the_threads(name, request):
    is_thorough = request.config.getoption("thorough")
    if name != "overlapping_pools" and not is_thorough:
        pytest.skip("only under --thorough")
    function, shapes = CASES[name]
    function = with_gradients(Scene(function, shapes, 1, 1)).function
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, "float32") for shape in shapes]
    arrays[0][:, ::3] *= generator.random(arrays[0][:, ::3].shape) < 0.002  # seldom active
    first, *others = (
        Lowered.of(function, shapes, target.host(), threads=threads).run(arrays, generator)
        for threads in ((1, 6, 64) if is_thorough else (1, 64))
    )
    assert_same(first, on_reference_kernels(function, arrays), 2e-3)
    for results in others:
        for result, expected in zip(results, first, strict=True):
            np.testing.assert_array_equal(result, expected)
