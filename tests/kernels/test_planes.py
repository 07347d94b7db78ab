"""The kernels whose vectors lie along the rows of images, between guard pages."""

import math

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.ops.nn import pooling
from piragua._src.ops.nn.blending import blended_rows, row_products
from piragua._src.ops.nn.resize import resize_grad
from piragua._src.ops.nn.sampling import sampled_planes, spread_planes
from piragua.nn import functional as F
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)

WINDOWS = (3, 9), (2, 5), (1, 1, 4, 4)


def wide_averages(x):
    pooled = F.avg_pool2d(x, *WINDOWS[:2], [1, 4], exclusive=False, ceil_mode=True)
    parts = F.adaptive_avg_pool2d(x, [3, 2]) + 1
    options = *pooling.ADAPTIVE, False, True, False
    return [pooled, pooling.avg_pool_grad(parts, x.meta.shape, *options)]


def wide_maxima(x):
    tied = p.where(x > 2.5, math.nan, p.where(x < 0, -math.inf, x.round()))
    pooled = F.max_pool2d(tied, *WINDOWS[:2], [1, 4])
    grad = F.avg_pool2d(x, *WINDOWS[:2], [1, 4])
    return [
        p.nan_to_num(pooled, 9, 9, -9),
        pooling.max_pool_grad(tied, grad, *WINDOWS, False, False),
    ]


def resize_gradients(x):
    options = False, 0, None, False
    return [
        resize_grad(x, [7, 50], "cubic", *options),
        resize_grad(x, [12, 19], "linear", *options),
    ]


def blended_points(x):
    table = x.flatten(2).transpose([0, 2, 1])
    index = (x[:, :, 0] * 40).astype("int64").transpose([1, 0, 2])
    points = blended_rows(table, index, x[:, :, 1].transpose([1, 0, 2]))
    return [points, row_products(table, index, points)]


def sampled_points(x):
    rows, columns = x[:, 0, 0] * 9, p.where(x[:, 1, 0] > 1.5, math.nan, x[:, 1, 0] * 20)
    found = [sampled_planes(x, rows, columns, slopes) for slopes in [(), (0, 1)]]
    return [*found, spread_planes(found[0], rows, columns, x.meta.shape[2:], (1,))]


def pixels(x):
    turned = p.rot90(x, 1, [2, 3])
    return [x.transpose([0, 2, 3, 1]), (x[:, :2] > 0).transpose([0, 2, 3, 1]), turned]


KERNELS = {
    wide_averages: {"pool_planes", "pool_planes_gradient"},
    wide_maxima: {"pool_planes", "pool_planes_gradient"},
    resize_gradients: {"resize_planes_gradient"},
    blended_points: {"blend_points", "point_products"},
    sampled_points: {"sample_planes", "spread_planes"},
    pixels: {"interleave", "transpose"},
}


@needs_guard_pages
@each_target
@pytest.mark.parametrize("function", KERNELS)
def test_matches_the_reference(function, isa):
    generator = np.random.default_rng(0)
    lowered = Lowered.of(function, [[-1, 3, -1, -1]], target.available()[isa], threads=3)
    assert KERNELS[function] <= set(lowered.kernels)
    for shape in [(2, 3, 12, 19), (2, 3, 3, 9), (3, 3, 41, 64)]:
        arrays = [generator.normal(size=shape).astype("float32")]
        assert_same(lowered.run(arrays, generator), on_reference_kernels(function, arrays))
