"""Random numbers in generated code are those of the reference kernels."""

import numpy as np
import pytest

import piragua as pg
from piragua._src.codegen import target
from piragua._src.dispatch.state import using
from piragua._src.ops import random
from piragua._src.ops.nn.dropout import dropout_op
from piragua.nn import functional
from tests.kernels.harness import (
    Lowered,
    each_target,
    needs_guard_pages,
    nothing_compiled,
    on_reference_kernels,
)

KEY = np.array([-5, 2**40])
LARGE = [3, 151, 149]
WEIGHT = pg.arange(19 * 21, dtype="float32").reshape([19, 21])


def dropped(x, key, axes=None):
    return dropout_op(x, key, 0.3, axes, True)


# Each with its tolerance, and the kernels that follow the one that hashes the key.
SCENES = {
    "uniform": (lambda x, key: x + random.draw_uniform(key, x.meta.shape, x.dtype, -1, 2), 1e-6, 1),
    "normal": (lambda x, key: random.draw_normal(key, x.meta.shape, x.dtype, 0, 1), 2e-6, 1),
    "transposed": (lambda x, key: dropped(x.transpose([2, 0, 1]), key).transpose([1, 2, 0]), 0, 1),
    "channels": (lambda x, key: dropped(x, key, [0, 2]), 0, 2),
    "after_softmax": (lambda x, key: dropped(functional.softmax(x), key), 1e-6, 1),
    "after_matmul": (lambda x, key: dropped(x @ WEIGHT, key), 1e-5, 1),
}


@needs_guard_pages
@each_target
@pytest.mark.parametrize("name", SCENES)
def test_a_draw_fuses_and_gives_the_same_numbers(name, isa):
    function, tolerance, kernels = SCENES[name]
    generator = np.random.default_rng(0)
    arrays = [generator.uniform(1, 2, (3, 5, 19)).astype("float32"), KEY]
    lowered = Lowered.of(function, [[-1, -1, 19], [2]], target.TARGETS[isa], ["float32", "int64"])
    assert len(lowered.kernels) == 1 + kernels
    (expected,) = on_reference_kernels(function, arrays)
    (result,) = lowered.run(arrays, generator)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance / 10)


def dropout_and_gradient(shape, dtype, p=0.3):
    x = pg.arange(np.prod(shape)).reshape(shape).astype(dtype) + 1
    x.stop_gradient = False
    y = functional.dropout(x, p)
    return pg.stack([y, *pg.grad(y, x, x.detach())])


@pytest.mark.parametrize(
    ("draw", "tolerance"),
    [
        (lambda shape: pg.uniform(shape, "float32", -3, 0.1), 0),
        (lambda shape: pg.rand(shape, "bfloat16"), 0),
        (lambda shape: pg.rand(shape, "float16"), 0),
        (lambda shape: pg.rand(shape, "float64"), 0),
        (lambda shape: pg.randn(shape), 2e-6),
        (lambda shape: pg.randn(shape, "float64"), 1e-14),
        (lambda shape: pg.randint(-7, 1000, shape, "int32"), 0),
        (lambda shape: pg.bernoulli(pg.rand(shape)), 0),
        (lambda shape: dropout_and_gradient(shape, "float32"), 0),
        (lambda shape: dropout_and_gradient(shape, "float32", 1.0), 0),
        (lambda shape: dropout_and_gradient(shape, "bfloat16"), 0),
    ],
)
def test_a_large_eager_draw_gives_what_numpy_does(draw, tolerance):
    pg.seed(3)
    result = draw(LARGE)
    pg.seed(3)
    with using(tuned=False):
        expected = draw(LARGE)
    assert result.dtype == expected.dtype
    result, expected = (x.astype("float64").numpy() for x in (result, expected))
    np.testing.assert_allclose(result, expected, rtol=tolerance)


def test_new_shapes_and_settings_compile_nothing():
    def draw(shape, p):
        return pg.normal(p, 2 * p, shape), functional.dropout(pg.ones(shape), p)

    draw(LARGE, 0.2)
    with nothing_compiled():
        draw([4, 150, 153], 0.4)


def test_a_large_bernoulli_refuses_what_is_no_probability():
    chances = pg.zeros(LARGE)
    chances[-1, -1, -1] = float("nan")
    with pytest.raises(ValueError, match="not between 0 and 1"):
        pg.bernoulli(chances)
