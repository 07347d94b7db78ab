"""Matmuls of a few rows with a large matrix, in each form that it may have."""

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.core.dtypes import as_dtype
from piragua._src.kernels.views import Address
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
    thorough,
)

pytestmark = needs_guard_pages
TOLERANCES = {"float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


def normal(generator, shape, dtype="float32"):
    return generator.standard_normal(shape, np.float32).astype(as_dtype(dtype).numpy)


def check(lowered, function, arrays, generator, dtype="float32"):
    sides = lowered.run(arrays, generator), on_reference_kernels(function, arrays)
    assert sides[0][0].dtype == sides[1][0].dtype
    assert_same(*([x.astype(np.float32) for x in side] for side in sides), TOLERANCES[dtype])


def held_bytes(lowered):
    arguments = (x for launch in lowered.schedule.launches for x in launch.arguments)
    constants = {x.storage.constant for x in arguments if isinstance(x, Address)} - {None}
    return sum({x.key: x.size * x.dtype.itemsize for x in constants}.values())


@each_target
@pytest.mark.parametrize(
    ("is_transposed", "dtype"),
    [
        (False, "float32"),
        (True, "float16"),
        pytest.param(True, "float32", marks=thorough),
        pytest.param(False, "float16", marks=thorough),
        pytest.param(False, "bfloat16", marks=thorough),
        pytest.param(True, "bfloat16", marks=thorough),
    ],
)
def test_a_matrix_is_read_as_it_lies(is_transposed, dtype, isa):
    generator = np.random.default_rng(0)
    k_size, columns = (261, 2051) if dtype == "float32" else (525, 141)
    shape = (columns, k_size) if is_transposed else (k_size, columns)

    def function(x, weight):
        return p.matmul(x, weight, transpose_y=is_transposed) * 2

    lowered = Lowered.of(function, [(-1, k_size), shape], target.available()[isa], dtype, 64)
    assert ("dot_products" if is_transposed else "weighted_rows") in lowered.kernels
    for rows in (1, 16, 17):
        arrays = [normal(generator, each, dtype) for each in ((rows, k_size), shape)]
        check(lowered, function, arrays, generator, dtype)


@each_target
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_few_and_many_rows_share_one_packed_weight(dtype, isa):
    generator = np.random.default_rng(1)
    weight = p.to_tensor(normal(generator, (251, 525), dtype))

    def function(x):
        return p.matmul(x, weight, transpose_y=True).abs()

    lowered = Lowered.of(function, [(1, -1, 525)], target.available()[isa], dtype)
    assert {"weighted_rows", "coded_panels"} & set(lowered.kernels)
    assert held_bytes(lowered) < 1.2 * weight._array.nbytes
    for rows in (1, 4, 8, 9):
        check(lowered, function, [normal(generator, (1, rows, 525), dtype)], generator, dtype)


# The lowest code, the shape of the codes and that of the scales, and the most bits a weight.
CODES = {
    "int8_by_column": (-128, (1, 523, 141), (1, 1, 141), 8.3),
    "int4_in_groups": (-8, (35, 32, 141), (35, 1, 141), 4.7),
    "int8_in_odd_groups": (-128, (30, 17, 141), (30, 1, 141), 9.3),
    "int4_by_column": (-8, (1, 520, 141), (1, 1, 141), 4.2),
    "int4_in_odd_groups": (-8, (30, 20, 141), (30, 1, 141), 9.2),
    "int8_by_row": (-128, (523, 1, 141), (523, 1, 1), 8.5),
}


@each_target
@pytest.mark.parametrize("form", CODES)
def test_codes_are_decoded_in_the_kernel(form, isa):
    generator = np.random.default_rng(2)
    lowest, shape, scales_shape, bits = CODES[form]
    codes = p.to_tensor(generator.integers(lowest, -lowest, shape, np.int8))
    scales = p.to_tensor(normal(generator, scales_shape, "bfloat16"))
    k_size = shape[0] * shape[1]

    def function(x):
        weight = codes.astype("float32") * scales.astype("float32")
        return x @ weight.reshape([k_size, -1]) - 1

    lowered = Lowered.of(function, [(-1, k_size)], target.available()[isa], threads=3)
    assert ("coded_panels" in lowered.kernels) == (form != "int8_by_row")
    assert 8 * held_bytes(lowered) < bits * codes.size
    for rows in (1, 4, 5, 30):
        check(lowered, function, [normal(generator, (rows, k_size))], generator)


def test_known_rows_get_only_their_own_kernel():
    def kernels(rows):
        return Lowered.of(p.matmul, [(rows, 256), (256, 256)], target.host()).kernels

    assert kernels(16) == ["weighted_rows", "sum_of_parts"]
    assert kernels(17) == ["gemm"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_an_infinite_weight_reaches_only_its_own_column(is_transposed, dtype):
    weight = np.ones((301, 301), np.float32)
    weight[300, 300] = np.inf
    x = p.ones([301], dtype)
    result = p.matmul(x, p.to_tensor(weight, dtype), transpose_y=is_transposed)
    assert result.isfinite().tolist() == [True] * 300 + [False]


@each_target
def test_the_steps_of_a_sequence_become_the_rows_of_one_matmul(isa):
    generator = np.random.default_rng(3)

    def function(x, weight):
        return p.matmul(x.transpose([1, 0, 2]), weight) * 2

    lowered = Lowered.of(function, [(-1, -1, 19), (19, 70)], target.available()[isa])
    assert lowered.kernels == ["elementwise", "pack", "gemm"]  # the first is a copy
    for batch, steps in (1, 7), (3, 20), (14, 1):
        arrays = [normal(generator, (batch, steps, 19)), normal(generator, (19, 70))]
        check(lowered, function, arrays, generator)


@each_target
def test_a_weight_that_is_too_large_to_pack_is_read_as_it_lies(isa, monkeypatch):
    monkeypatch.setattr("piragua._src.kernels.cpu.gemm.MAX_PACKED_BYTES", 1 << 16)
    generator = np.random.default_rng(4)
    weight = p.to_tensor(normal(generator, (261, 301)))

    def function(x):
        return p.matmul(x, weight) * 2

    lowered = Lowered.of(function, [(-1, 261)], target.available()[isa])
    assert held_bytes(lowered) == 261 * 301 * 4  # a packed one would be padded
    for rows in (1, 3, 30):
        check(lowered, function, [normal(generator, (rows, 261))], generator)
