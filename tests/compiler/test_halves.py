import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from piragua._src.core.dtypes import bfloat16
from piragua._src.dispatch.state import using
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)

pytestmark = needs_guard_pages
ONE_STEP = 2**-7  # of a bfloat16


def check(function, declared, shapes, isa, generator):
    lowered = Lowered.of(function, declared, target.available()[isa], "bfloat16")
    arrays = [generator.standard_normal(shape).astype(bfloat16.numpy) for shape in shapes]
    results, expected = lowered.run(arrays, generator), on_reference_kernels(function, arrays)
    assert [x.dtype for x in results] == [x.dtype for x in expected]
    assert_same(*([x.astype(np.float32) for x in side] for side in (results, expected)), ONE_STEP)


@each_target
def test_rounding_is_numpys(isa):
    generator = np.random.default_rng(0)
    ties = np.arange(1 << 16, dtype=np.uint32) << 16 | 0x8000
    bits = np.concatenate([ties, ties - 1, ties + 1, ties - 0x8000])
    lowered = Lowered.of(lambda x: x.astype("bfloat16"), [[-1]], target.available()[isa])
    (result,) = lowered.run([bits.view(np.float32)], generator)
    with np.errstate(invalid="ignore"):
        expected = bits.view(np.float32).astype(bfloat16.numpy)
    np.testing.assert_array_equal(result.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("turns", [(False, False), (False, True), (True, False), (True, True)])
def test_products_of_any_depth_and_layout(turns, is_known):
    generator = np.random.default_rng([is_known, *turns])

    def function(x, y):
        return p.matmul(x, y, *turns) * 2

    for depth in (1, 2, 37, 64):
        pairs = zip([(19, depth), (depth, 45)], turns, strict=True)
        shapes = [(2, *(shape[::-1] if turn else shape)) for shape, turn in pairs]
        declared = shapes if is_known else [[-1, -1, -1]] * 2
        check(function, declared, shapes, target.host().name, generator)


@each_target
def test_a_network_and_its_gradients(isa):
    generator = np.random.default_rng(1)
    dense = p.to_tensor(generator.standard_normal((17, 9)), "bfloat16")

    def function(x, weight):
        x.stop_gradient = weight.stop_gradient = False
        with using(grad_enabled=True):
            y = F.max_pool2d(F.conv2d(x, weight, padding=1), 2)
            rows = y.transpose([0, 2, 3, 1])[..., 1:] @ dense
            return [rows, F.softmax(y, 1), *p.grad(rows.sum(), [x, weight])]

    shapes = [(2, 5, 8, 6), (18, 5, 3, 3)]
    check(function, [(-1, 5, 8, 6), shapes[1]], shapes, isa, generator)
