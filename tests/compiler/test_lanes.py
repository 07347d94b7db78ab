"""Matmuls and convolutions that are rewritten, so that their vectors are full."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen.target import host
from tests.kernels.harness import Lowered, assert_same, on_reference_kernels
from tests.kernels.scenes import Scene, with_gradients


@pytest.mark.parametrize(
    ("left", "right", "flips"),
    [
        ([5, 70], [70], (False, False)),
        ([2, 70, 5], [70], (True, False)),
        ([5, 70], [3, 70, 1], (False, False)),
        ([2, 70, 5], [2, 1, 70], (True, True)),
        ([40, 9], [9], (False, False)),
        ([2, 5, 1], [1, 7], (False, False)),
        ([1, 5], [3, 7, 1], (True, True)),
    ],
)
def test_a_matmul_with_one_column_or_one_term_needs_no_tiles(left, right, flips):
    def product(x, y):
        return p.matmul(x, y, *flips)

    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(shape, np.float32) for shape in (left, right)]
    lowered = Lowered.of(product, [left, right], host())
    assert "gemm" not in lowered.kernels
    assert_same(lowered.run(arrays, generator), on_reference_kernels(product, arrays))


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_several_filters_for_each_channel_use_the_depthwise_kernels(layout):
    def convolve(x, weight):
        return F.conv2d(x, weight, padding=1, groups=5, data_format=layout)

    images = ["b", 5, "h", "w"] if layout == "NCHW" else ["b", "h", "w", 5]
    scene = with_gradients(Scene(convolve, [images, [15, 1, 3, 3]], 3, 12))
    lowered, generator = (
        Lowered.of(scene.function, scene.declared, host()),
        np.random.default_rng(0),
    )
    assert "gemm" not in lowered.kernels
    arrays = scene.draw(generator)
    assert_same(lowered.run(arrays, generator), on_reference_kernels(scene.function, arrays))
