"""The kernels of non-maximum suppression, beside the reference kernels."""

import numpy as np
import pytest

import piragua as paddle
from piragua._src.codegen import target
from piragua._src.dispatch import wrap
from piragua._src.dispatch.state import using
from piragua._src.formats.table import proposals
from piragua._src.ops.detection.greedy import decays, survivors
from piragua._src.ops.detection.suppression import decayed_detections, multiclass_nms
from piragua.vision.ops import matrix_nms
from tests.kernels.harness import (
    Lowered,
    as_list,
    assert_same,
    compiled,
    each_target,
    needs_guard_pages,
    nothing_compiled,
    on_reference_kernels,
)

pytestmark = needs_guard_pages
COUNTS = 1, 17, 128, 300


def awkward_boxes(generator, count, dtype="float32"):
    """On a coarse grid, many boxes are equal, touch, have no area or are inverted."""
    corner = generator.integers(0, 12, (2, count, 2))
    boxes = np.concatenate([corner, corner + generator.integers(-1, 6, corner.shape)], 2)
    oddity = generator.choice([0, np.nan, np.inf], boxes.shape, p=[0.996, 0.002, 0.002])
    return (boxes + oddity).astype(dtype)


def polygons(generator, count, corners):
    angles = (np.arange(corners) + generator.random((2, count, corners))) * 2 * np.pi / corners
    points = np.exp(1j * angles) * generator.uniform(1, 4, angles.shape)
    points += generator.uniform(0, 20, (2, count, 2)).view(complex)
    points[:, ::7] = points[:, ::7, ::-1]
    points[0, count // 2] = np.nan
    return points.view(float).astype("float32")


def awkward_scores(generator, count, dtype="float32"):
    values = [*np.linspace(0, 1, 21), np.nan, np.inf, -np.inf]
    return generator.choice(values, (2, 3, count)).astype(dtype)


def check(function, arrays_of, isa=None):
    generator, lowered = np.random.default_rng(0), None
    for count in COUNTS:
        arrays = arrays_of(generator, count)
        if lowered is None:
            shapes = [[-1, -1, -1], *([-1, -1, x.shape[2]] for x in arrays[1:])]
            machine = target.TARGETS[isa] if isa else target.host()
            lowered = Lowered.of(function, shapes, machine, [x.dtype for x in arrays])
        assert_same(lowered.run(arrays, generator), on_reference_kernels(function, arrays), 1e-6)


def scored_boxes(generator, count, dtype="float32"):
    return awkward_scores(generator, count, dtype), awkward_boxes(generator, count, dtype)


@each_target
def test_boxes_at_each_vector_width(isa):
    check(lambda *xs: survivors(*xs, 0.2, 1, 200, 40, "corners", 0.3), scored_boxes, isa)


@pytest.mark.parametrize(
    ("measure", "limit", "eta", "dtype"),
    [("pixels", 0.9, 0.95, "float32"), ("plain", 0.25, 1, "float64"), ("plain", -1, 1, "float32")],
)
def test_each_measure(measure, limit, eta, dtype):
    check(
        lambda *xs: survivors(*xs, -np.inf, -1, -1, -1, measure, limit, eta),
        lambda generator, count: scored_boxes(generator, count, dtype),
    )


@pytest.mark.parametrize(("corners", "limit"), [(4, 0.1), (12, 0.0)])
def test_polygons(corners, limit):
    check(
        lambda *xs: survivors(*xs, 0.5, 0, -1, -1, "polygons", limit),
        lambda generator, n: (awkward_scores(generator, n), polygons(generator, n, corners)),
    )


def test_without_boxes_strided_scores_are_only_ranked():
    check(
        lambda scores: survivors(scores.transpose([0, 2, 1]), None, 0.1, -1, 150, -1),
        lambda generator, count: [awkward_scores(generator, count).transpose(0, 2, 1).copy()],
    )


@pytest.mark.parametrize(("measure", "sigma"), [("corners", None), ("pixels", 2.0)])
def test_decays_end_at_an_entry_that_is_no_box(measure, sigma):
    def arrays_of(generator, count):
        order = generator.integers(0, count, (2, 3, min(count, 40)))
        order[0, 1, -1], order[1, 0, count // 9], order[1, 2, 0] = -1, count, -(2**40)
        return order, awkward_boxes(generator, count)

    check(lambda *xs: decays(*xs, measure, sigma), arrays_of)


def test_an_eager_call_runs_generated_code_that_serves_other_sizes():
    def detect(count):
        scores, boxes = map(paddle.to_tensor, scored_boxes(np.random.default_rng(0), count))
        return [x.numpy() for x in multiclass_nms(boxes, scores, 0.3, -1, 50, 0.4, True, 1, 0)]

    with using(tuned=False):
        expected = detect(200)
    assert_same(detect(200), expected, 0)
    with nothing_compiled():
        detect(210)


def _lone_minus_one(boxes, scores):
    options = {"score_threshold": 0.5, "nms_top_k": 9, "keep_top_k": 5}
    return proposals._early_nms(True)(boxes, scores, None, **options)


def _matrix(boxes, scores):
    return decayed_detections(boxes, scores, 0.5, -1, 5, 0.1, False, 2.0, 0, True)


def _unbounded(boxes, scores):
    return multiclass_nms(boxes, scores, 0.5, -1, -1, 0.3, True, 1, 0)


@pytest.mark.parametrize("function", [_lone_minus_one, _matrix, _unbounded])
def test_one_executable_serves_many_detections_and_none(function):
    executable = compiled(function, [-1, -1, 4], [-1, 3, -1])
    for count, factor in ((30, 1), (30, 0), (0, 1)):
        scores, boxes = scored_boxes(np.random.default_rng(0), count)
        inputs = paddle.to_tensor(boxes), paddle.to_tensor(scores.clip(0, 1) * factor)
        with using(tuned=False):
            expected = as_list(function(*inputs))
        results = executable(*inputs)
        assert [x.meta for x in results] == [x.meta for x in expected]
        assert_same([x.numpy() for x in results], [x.numpy() for x in expected], 1e-6)


@pytest.mark.parametrize("use_gaussian", [False, True])
def test_a_large_eager_matrix_nms_matches_the_reference(use_gaussian):
    generator = np.random.default_rng(0)
    corners = generator.random((2, 200, 2, 2), "float32").cumsum(2).reshape(2, 200, 4)
    arrays = [corners, generator.random((2, 3, 200), "float32")]
    for floor in (0.1, 2.0):  # the second finds nothing

        def function(boxes, scores, floor=floor):
            return matrix_nms(boxes, scores, floor, 0.05, -1, 20, use_gaussian, return_index=True)

        results = [x.numpy() for x in function(*map(wrap, arrays))]
        assert_same(results, on_reference_kernels(function, arrays))
