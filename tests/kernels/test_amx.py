"""Tiles on the matrix registers, at every kind of edge."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import machine, target
from piragua._src.core.dtypes import bfloat16
from piragua._src.ops.quantized import dequantize_linear, quantize_linear
from tests.kernels.harness import (
    Lowered,
    assert_same,
    needs_guard_pages,
    on_reference_kernels,
    thorough,
)

AMX = target.TARGETS["avx512"]._replace(extras=("amx-bf16", "amx-int8", "avx512bf16", "avx512vnni"))
needs_amx = pytest.mark.skipif("amx-bf16" not in target.host().extras, reason="needs AMX")
pytestmark = needs_guard_pages


def tiles_of(lowered):
    launches = lowered.schedule.launches
    return [x for launch in launches for x in getattr(launch, "subroutines", ())]


def small_integers(generator, shape):
    """Their sums are exact in any order."""
    return generator.integers(-3, 4, shape).astype(np.float32)


def test_a_product_of_bfloat16_is_compiled_for_the_matrix_registers():
    (tile,) = tiles_of(Lowered.of(p.matmul, [(40, 64), (64, 64)], AMX, "bfloat16"))
    assert "tdpbf16ps" in machine.assembly(tile.source(AMX), AMX)


@needs_amx
def test_every_edge_of_a_tile():
    generator = np.random.default_rng(0)
    lowered = Lowered.of(p.matmul, [(-1, -1), (-1, -1)], target.host(), "bfloat16")
    assert tiles_of(lowered)
    for rows, k_size, columns in [
        (1, 1, 1),
        (16, 32, 64),
        (17, 33, 65),
        (49, 30, 7),
        (70, 1111, 130),
    ]:
        shapes = (rows, k_size), (k_size, columns)
        arrays = [small_integers(generator, shape).astype(bfloat16.numpy) for shape in shapes]
        (result,) = lowered.run(arrays, generator)
        np.testing.assert_array_equal(result, on_reference_kernels(p.matmul, arrays)[0])


@needs_amx
def test_a_product_of_integers():
    generator = np.random.default_rng(2)
    weight, one = p.to_tensor(generator.integers(-128, 128, (276, 40)), "float32"), p.ones([1])

    def function(x):
        left = dequantize_linear(quantize_linear(x, one, -1, 127, 0), one, -1, 127)
        return left @ dequantize_linear(weight, one, -1, 127)

    x = generator.uniform(-1, 1, (35, 276)).astype(np.float32)
    lowered = Lowered.of(function, [(-1, 276)], target.host(), precisions=["int8"])
    assert tiles_of(lowered)
    assert_same(lowered.run([x], generator), on_reference_kernels(function, [x]), 1e-5)


@thorough
@needs_amx
def test_a_convolution_in_bfloat16():
    generator = np.random.default_rng(1)
    weight = p.to_tensor(small_integers(generator, (90, 20, 3, 3)))

    def function(x):
        return F.conv2d(x, weight, stride=2, padding=1)

    x = small_integers(generator, (2, 20, 13, 15))
    lowered = Lowered.of(function, [(-1, 20, -1, -1)], target.host(), precisions=["bfloat16"])
    assert tiles_of(lowered)
    np.testing.assert_array_equal(lowered.run([x], generator), on_reference_kernels(function, [x]))
