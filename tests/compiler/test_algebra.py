"""Ops that the compiler writes in other terms keep the values of their reference kernels."""

import math

import numpy as np
import pytest

import piragua as p
from piragua._src.dispatch import wrap
from tests.kernels.harness import compiled, on_reference_kernels


@pytest.mark.parametrize("order", [2, 1, 0, 0.5, 30, -2, math.inf, -math.inf])
def test_a_norm_holds_at_any_magnitude(order):
    def norm(x):
        return p.linalg.vector_norm(x, order, 1)

    scales = np.float32([0, 1e-42, 1e-30, 1e-9, 1, 50, 1e9, 1e30, np.inf, np.nan])
    run = compiled(norm, [-1, -1])
    for x in scales[:, None] * np.float32([1, -2, 3]), np.zeros([2, 0], np.float32):
        (result,), (expected,) = run(wrap(x)), on_reference_kernels(norm, [x])
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5, atol=1e-44)
