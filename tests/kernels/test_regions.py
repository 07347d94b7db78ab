"""The kernels that read images under boxes and between pixels, beside the reference kernels."""

import numpy as np
import pytest

import piragua as paddle
from piragua._src.codegen import target
from piragua._src.dispatch.state import using
from piragua._src.ops.detection.regions import aligned_regions, region_peaks, spread_regions
from piragua._src.ops.detection.sensitive import cell_sums, spread_cells
from piragua._src.ops.nn.blending import blended_rows, row_products, spread_rows
from piragua.vision import ops
from tests.kernels.harness import (
    Lowered,
    assert_same,
    compiled,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)

pytestmark = needs_guard_pages


def boxes_over(generator, count):
    """Some are inverted, some tiny, and some lie partly or wholly outside the image."""
    corner = generator.uniform(-6, 14, (count, 2))
    sides = generator.uniform(-3, 25, (count, 2)) * generator.choice([0, 0.1, 1, 1], (count, 1))
    return np.hstack([corner, corner + sides]).astype("float32")


def scene(generator, channels, height=7, width=9):
    images = generator.normal(size=(3, channels, height, width)).astype("float32")
    return [images, boxes_over(generator, 30), np.array([11, 0, 19], "int32")]


def check(function, scenes, shapes, isa=None, threads=3):
    generator, machine = np.random.default_rng(0), target.TARGETS[isa] if isa else target.host()
    lowered = Lowered.of(function, shapes, machine, [x.dtype for x in scenes[0]], threads)
    for arrays in scenes:
        assert_same(lowered.run(arrays, generator), on_reference_kernels(function, arrays), 1e-5)


def there_and_back(ratio, aligned):
    def function(x, boxes, counts):
        cells = aligned_regions(x, boxes, counts, 2, 3, 0.7, ratio, aligned)
        return cells, spread_regions(cells, boxes, counts, x.meta.shape, 0.7, ratio, aligned)

    return function


@each_target
def test_aligned_regions_of_any_size(isa):
    generator = np.random.default_rng(1)
    scenes = [scene(generator, 70), scene(generator, 3, 1, 2)]
    check(there_and_back(-1, True), scenes, [[-1] * 4, [-1, 4], [-1]], isa)


@pytest.mark.parametrize(("ratio", "aligned"), [(2, True), (0, False)])
def test_aligned_regions_of_known_sizes(ratio, aligned):
    arrays = scene(np.random.default_rng(2), 19)
    check(there_and_back(ratio, aligned), [arrays], [x.shape for x in arrays], threads=64)


def test_peaks_are_the_first_of_equals_and_of_nans():
    generator = np.random.default_rng(3)
    x, boxes, counts = scene(generator, 19)
    x = generator.choice([-np.inf, 0, 1, np.nan], x.shape, p=[0.6, 0.2, 0.17, 0.03])
    boxes[:3, 2] = np.nan, np.inf, 1e30
    arrays = [x.astype("float32"), boxes, counts]
    check(lambda *xs: region_peaks(*xs, 3, 2, 0.6), [arrays], [[-1] * 4, [-1, 4], [-1]])


@pytest.mark.parametrize(
    ("counts", "side", "message"),
    [([1, 2], 3, "must share"), ([3, -1], 3, "negative"), ([1, 1], np.nan, "cannot sample")],
)
def test_bad_boxes_raise_what_they_do_eagerly(counts, side, message):
    def function(x, boxes, counts):
        return aligned_regions(x, boxes, counts.astype("int64"), 2, 2, 1.0, -1, True) + 1

    executable = compiled(function, [2, 3, 4, 4], [2, 4], [2])
    boxes, counts = (paddle.to_tensor(x, "float32") for x in ([[0, 0, side, 2]] * 2, counts))
    with pytest.raises(ValueError, match=message):
        executable(paddle.ones([2, 3, 4, 4]), boxes, counts)


def test_cells_are_brought_within_the_images():
    def function(x, *bounds):
        cells = cell_sums(x, *bounds)
        return cells, spread_cells(cells, *bounds, x.meta.shape)

    generator = np.random.default_rng(3)
    x = generator.normal(size=(2, 2, 2, 3, 5, 37)).astype("float32")
    rows, columns = generator.integers(-3, 9, (2, 9, 2)), generator.integers(-9, 50, (2, 9, 3))
    arrays = [x, generator.integers(-1, 3, 9), rows, columns]
    check(function, [arrays], [[-1] * 6, [-1], [2, -1, -1], [2, -1, -1]])


def blend_and_gradients(table, index, weight):
    points = blended_rows(table, index, weight)
    spread = spread_rows(points, index, weight, table.meta.shape[1])
    return points, spread, row_products(table, index, points)


def taps_of(generator, channels):
    """A tap outside the table reads nothing, whatever its weight and the rows hold."""
    table = generator.normal(size=(2, 6, channels)).astype("float32")
    index = generator.choice([-(2**40), -1, 1, 2, 3, 4, 5, 6], (4, 2, 9))
    weight = np.where((index < 0) | (index > 5), np.nan, generator.normal(size=index.shape))
    table[:, 0] = np.inf
    return [table, index, weight.astype("float32")]


@each_target
def test_blended_rows_of_any_size(isa):
    scenes = [taps_of(np.random.default_rng(4), channels) for channels in (1, 37)]
    check(blend_and_gradients, scenes, [[-1] * 3, [4, -1, -1], [4, -1, -1]], isa)


def test_blended_rows_of_few_channels():
    arrays = taps_of(np.random.default_rng(5), 3)
    check(blend_and_gradients, [arrays], [x.shape for x in arrays], threads=64)


def pooled_by(function):
    boxes = paddle.to_tensor(boxes_over(np.random.default_rng(6), 5))
    return lambda x: function(x, boxes, paddle.to_tensor([2, 3], "int32"), 2)


def deformed(x, offset, weight, mask):
    return ops.deform_conv2d(x, offset, weight, None, 4, 1, 1, 2, 1, mask)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (pooled_by(ops.roi_align), []),
        (pooled_by(ops.roi_pool), []),
        (paddle.nn.functional.grid_sample, [(2, 5, 6, 2)]),
        (deformed, [(2, 36, 8, 9), (5, 8, 3, 3), (2, 18, 8, 9)]),
    ],
    ids=["roi_align", "roi_pool", "grid_sample", "deform_conv2d"],
)
def test_large_eager_calls_have_the_gradients_of_small_ones(function, shapes):
    def with_gradients():
        generator = np.random.default_rng(7)
        arrays = [generator.normal(size=shape) for shape in [(2, 8, 32, 33), *shapes]]
        inputs = [paddle.to_tensor(x, "float32", stop_gradient=False) for x in arrays]
        result = function(*inputs)
        return [x.numpy() for x in (result, *paddle.grad(result, inputs, result.detach()))]

    with using(tuned=False):
        expected = with_gradients()
    assert_same(with_gradients(), expected)
