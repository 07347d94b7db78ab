"""Which convolutions multiply every pixel by every tap, and add the products afterwards."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen.target import TARGETS
from tests.kernels.harness import Lowered, on_reference_kernels


@pytest.mark.parametrize(
    ("convolve", "images", "weight", "is_chosen"),
    [
        (F.conv2d_transpose, [32, 128, 98, 1], [128, 1, 3, 128], True),
        (F.conv2d, [1, 64, 80, 80], [1, 64, 3, 3], True),
        (F.conv2d, [1, 64, 80, 80], [64, 64, 3, 3], False),
        (F.conv2d, [1, 32, 80, 80], [3, 32, 9, 9], False),  # its products would be too many
        (F.conv2d_transpose, [1, 64, 80, 80], [64, 64, 3, 3], False),
    ],
)
def test_it_serves_shapes_that_would_waste_lanes(convolve, images, weight, is_chosen):
    lowered = Lowered.of(convolve, [images, weight], TARGETS["avx512"])
    assert ("col2im" in lowered.kernels) is is_chosen


def test_an_infinite_weight_still_meets_the_padding():
    x, weight = np.ones([1, 64, 20, 20], "float32"), np.ones([1, 64, 3, 3], "float32")
    weight[0, 0, 0, 0] = np.inf
    (expected,) = on_reference_kernels(lambda x, w: F.conv2d(x, w, padding=1), [x, weight])
    assert np.isnan(expected[0, 0, 0, 0])
    np.testing.assert_equal(
        F.conv2d(p.to_tensor(x), p.to_tensor(weight), padding=1).numpy(), expected
    )
