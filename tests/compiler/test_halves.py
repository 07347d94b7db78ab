import re

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from piragua._src.codegen.machine import assembly
from piragua._src.core.dtypes import as_dtype
from piragua._src.dispatch.state import using
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
    thorough,
)

pytestmark = needs_guard_pages
ONE_STEP = {"bfloat16": 2**-7, "float16": 2**-10}
each_dtype = pytest.mark.parametrize("dtype", ["bfloat16", pytest.param("float16", marks=thorough)])


def check(function, declared, shapes, isa, dtype, generator):
    lowered = Lowered.of(function, declared, target.available()[isa], dtype)
    arrays = [generator.standard_normal(shape).astype(as_dtype(dtype).numpy) for shape in shapes]
    results, expected = lowered.run(arrays, generator), on_reference_kernels(function, arrays)
    assert [x.dtype for x in results] == [x.dtype for x in expected]
    wide = ([x.astype(np.float32) for x in side] for side in (results, expected))
    assert_same(*wide, ONE_STEP[dtype])


@each_target
def test_rounding_is_numpys(isa):
    generator = np.random.default_rng(0)
    ties = np.arange(1 << 16, dtype=np.uint32) << 16 | 0x8000
    bits = np.concatenate([ties, ties - 1, ties + 1, ties - 0x8000])
    lowered = Lowered.of(lambda x: x.astype("bfloat16"), [[-1]], target.available()[isa])
    (result,) = lowered.run([bits.view(np.float32)], generator)
    with np.errstate(invalid="ignore"):
        expected = bits.view(np.float32).astype(as_dtype("bfloat16").numpy)
    np.testing.assert_array_equal(result.astype(np.float32), expected.astype(np.float32))


def converted(values, dtype, isa):
    machine = target.available()[isa]
    lowered = Lowered.of(lambda x: x.astype(dtype), [[-1]], machine, values.dtype.name)
    return lowered.run([values], np.random.default_rng(0))[0]


def assert_identical(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))


@each_target
def test_every_float16_is_widened_exactly(isa):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_identical(converted(values, "float32", isa), values.astype(np.float32))


@each_target
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_float16_is_rounded_once_and_to_even(source, isa):
    finite = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(source)
    ties = (finite + np.append(finite[1:], finite.dtype.type(65536))) / 2
    extremes = np.array([1e-40, 65536, 1e5, np.finfo(source).max, np.inf, np.nan], source)
    sizes = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e5), extremes])
    values = np.concatenate([sizes, -sizes])
    with np.errstate(over="ignore"):
        assert_identical(converted(values, "float16", isa), values.astype(np.float16))


@pytest.mark.parametrize("isa", ["avx512", "avx2", "sse2", "neon"])
@pytest.mark.parametrize("other", ["float64", "int64", "uint8"])
def test_float16_needs_no_function_of_a_compilers_library(other, isa):
    machine = target.TARGETS[isa]
    lowered = Lowered.of(lambda x: (x.astype("float16") + 1).astype(other), [[23]], machine, other)
    (launch,) = lowered.schedule.launches
    assert not re.search(r"__\w*hf", assembly(launch.source(machine), machine))


@each_dtype
@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("turns", [(False, False), (False, True), (True, False), (True, True)])
def test_products_of_any_depth_and_layout(turns, is_known, dtype):
    generator = np.random.default_rng([is_known, *turns])

    def function(x, y):
        return p.matmul(x, y, *turns) * 2

    for depth in (1, 2, 37, 64):
        pairs = zip([(19, depth), (depth, 45)], turns, strict=True)
        shapes = [(2, *(shape[::-1] if turn else shape)) for shape, turn in pairs]
        declared = shapes if is_known else [[-1, -1, -1]] * 2
        check(function, declared, shapes, target.host().name, dtype, generator)


@each_dtype
@each_target
def test_a_network_and_its_gradients(isa, dtype):
    generator = np.random.default_rng(1)
    dense = p.to_tensor(generator.standard_normal((17, 9)), dtype)

    def function(x, weight):
        x.stop_gradient = weight.stop_gradient = False
        with using(grad_enabled=True):
            y = F.max_pool2d(F.conv2d(x, weight, padding=1), 2)
            rows = y.transpose([0, 2, 3, 1])[..., 1:] @ dense
            return [rows, F.softmax(y, 1), *p.grad(rows.sum(), [x, weight])]

    shapes = [(2, 5, 8, 6), (18, 5, 3, 3)]
    check(function, [(-1, 5, 8, 6), shapes[1]], shapes, isa, dtype, generator)
