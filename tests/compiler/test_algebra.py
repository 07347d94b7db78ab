"""Ops that the compiler writes in other terms keep the values of their reference kernels."""

import itertools
import math

import numpy as np
import pytest

import piragua as p
from piragua._src.autograd.engine import gradients
from piragua._src.codegen import target
from piragua._src.dispatch import wrap
from piragua._src.dispatch.state import using
from tests.kernels.harness import Lowered, assert_same, compiled, on_reference_kernels


@pytest.mark.parametrize("order", [2, 1, 0, 0.5, 30, -2, math.inf, -math.inf])
def test_a_norm_holds_at_any_magnitude(order):
    def norm(x):
        return p.linalg.vector_norm(x, order, 1)

    scales = np.float32([0, 1e-42, 1e-30, 1e-9, 1, 50, 1e9, 1e30, np.inf, np.nan])
    run = compiled(norm, [-1, -1])
    for x in scales[:, None] * np.float32([1, -2, 3]), np.zeros([2, 0], np.float32):
        (result,), (expected,) = run(wrap(x)), on_reference_kernels(norm, [x])
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5, atol=1e-44)


@pytest.mark.parametrize(
    ("edges", "kernels"),
    [([0, 3, 8], 2), ([0, -2, 99], 2), ([0, 2, 5, 8], 3), ([0, 3, 7], 0), ([0, 5, 2, 8], 0)],
)
def test_the_gradients_of_parts_that_tile_a_tensor_are_joined(edges, kernels):
    def gradient(x):
        x.stop_gradient = False
        with using(grad_enabled=True):
            parts = [x[:, a:b] for a, b in itertools.pairwise(edges)]
            return gradients([p.sin(part) for part in parts], [x])

    x = np.random.default_rng(0).normal(size=(4, 8)).astype("float32")
    (result,) = compiled(gradient, [-1, 8])(p.to_tensor(x))
    assert_same([result.numpy()], on_reference_kernels(gradient, [x]))
    if kernels:
        assert len(Lowered.of(gradient, [[-1, 8]], target.host()).kernels) == kernels
