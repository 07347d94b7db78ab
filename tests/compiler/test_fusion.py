"""Which kernels a function becomes. What they compute is tested in `tests/kernels`."""

import numpy as np

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from tests.kernels.harness import Lowered, assert_same, needs_guard_pages, on_reference_kernels

pytestmark = needs_guard_pages


def kernels(function, *shapes):
    generator = np.random.default_rng(0)
    lowered = Lowered.of(function, shapes, target.host())
    arrays = [generator.normal(size=[9 if n < 0 else n for n in s]).astype("f") for s in shapes]
    assert_same(lowered.run(arrays, generator), on_reference_kernels(function, arrays))
    return lowered


def test_a_chain_with_reductions_is_one_kernel():
    def function(x, y):
        return F.cosine_similarity(p.stanh(p.atan2(x, y)), p.fmax(x, y) + p.fmin(x, y))

    assert kernels(function, [-1, -1], [-1, -1]).kernels == ["reduce_rows"]


def test_softmax_and_layer_norm_fuse_with_their_neighbours():
    def function(x, mask):
        return F.relu(F.layer_norm(F.softmax(x * 0.5 + mask), [20]))

    assert kernels(function, [-1, 4, 20], [20]).kernels == ["reduce_rows"]


def test_batch_norm_and_affine_steps_fold_into_the_weights():
    convolution = p.nn.Conv2D(8, 16, 1, data_format="NHWC")
    norm = p.nn.BatchNorm2D(16, data_format="NHWC")
    norm(p.randn([2, 3, 3, 16]) * 3 + 1)
    norm.eval()
    lowered = kernels(lambda x: (norm(convolution(x)) - 2) / 3, [-1, -1, -1, 8])
    (launch,) = lowered.schedule.launches
    assert repr(launch.specialisation).count("Apply") == 1  # the one bias


def test_a_block_needs_no_pass_but_its_products():
    expand, project = p.nn.Conv2D(16, 32, 1), p.nn.Conv2D(32, 16, 1)
    spread = p.nn.Conv2D(32, 32, 3, padding=1, groups=32)

    def function(x):
        x = x.transpose([0, 3, 1, 2])
        return (x + project(F.relu6(spread(F.hardswish(expand(x)))))).transpose([0, 2, 3, 1])

    assert kernels(function, [-1, -1, -1, 16]).kernels == ["gemm", "gemm"]


def test_parts_are_computed_into_their_concatenation():
    lowered = kernels(lambda x, y: p.concat([x + 1, F.relu(y)], 1), [-1, 5], [-1, 7])
    assert lowered.kernels == ["elementwise", "elementwise"]


def test_shape_arithmetic_and_repeated_work_disappear():
    def function(x):
        rows = p.shape(x)[0] * 2
        return (p.exp(x) + p.exp(x)).reshape([rows, 3])

    (launch,) = kernels(function, [-1, 6]).schedule.launches
    assert repr(launch.specialisation).count("Apply") == 2
