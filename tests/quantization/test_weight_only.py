"""`nn.quant.weight_quantize` and its kin."""

import zlib

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.ops.weight_only import (
    llm_int8_linear,
    weight_dequantize,
    weight_only_linear,
    weight_quantize,
)
from piragua.static import InputSpec
from tests.kernels.harness import Lowered, assert_same, each_target, needs_guard_pages, thorough

WEIGHT = (np.arange(192 * 64) * 7919 % 1009 / 500 - 1).reshape(192, 64).astype("float32")
# The CRC-32 of the codes and then the scales that Paddle 3.3.1 makes of it, in float16.
RECORDED = {
    ("weight_only_int8", 80, -1): 26266138,
    ("weight_only_int8", 70, 64): 354101672,
    ("weight_only_int4", 90, 128): 372567840,
    ("weight_only_int4", 70, -1): 2173544977,
    ("llm.int8", 80, -1): 746881407,
}


@pytest.mark.parametrize("settings", RECORDED)
def test_the_bytes_are_paddles(settings):
    codes, scale = weight_quantize(p.to_tensor(WEIGHT, "float16"), *settings)
    assert zlib.crc32(codes.numpy().tobytes() + scale.numpy().tobytes()) == RECORDED[settings]


@pytest.mark.parametrize("group_size", [-1, 64, 128])
@pytest.mark.parametrize(
    ("algo", "top"), [("weight_only_int8", 127), ("weight_only_int4", 7), ("llm.int8", 127)]
)
def test_dequantizing_is_within_half_a_step(algo, top, group_size):
    weight = WEIGHT * np.repeat([1, 0.1, 0.01], 64)[:, None].astype("float32")
    stored = weight_quantize(p.to_tensor(weight), algo, group_size=group_size)
    error = np.abs(weight_dequantize(*stored, algo, group_size=group_size).numpy() - weight)
    assert error.max() < 0.51 / top
    assert (error[128:].max() < 0.0051 / top) == (group_size > 0)


def quantized(bits, group_size, shape, dtype="float32"):
    weight = p.to_tensor(np.random.default_rng(0).standard_normal(shape), dtype)
    algo = f"weight_only_int{bits}"
    codes, scale = weight_quantize(weight, algo, group_size=group_size)
    return codes, scale, weight_dequantize(codes, scale.astype("float32"), algo, None, group_size)


@needs_guard_pages
@each_target
@pytest.mark.parametrize(("bits", "group_size"), [pytest.param(8, -1, marks=thorough), (4, 128)])
def test_codes_are_read_where_they_lie(bits, group_size, isa):
    generator = np.random.default_rng(1)
    codes, scale, matrix = quantized(bits, group_size, (192, 48), "float16")

    def function(x, codes, scale):
        return weight_only_linear(x, codes, None, scale, f"int{bits}", None, group_size) * 2

    shapes, dtypes = [(-1, 192), codes.shape, scale.shape], ["float32", "int8", "float16"]
    lowered = Lowered.of(function, shapes, target.available()[isa], dtypes)
    assert "tiled_products" in lowered.kernels
    for rows in (1, 16, 17):
        x = generator.standard_normal((rows, 192), np.float32)
        results = lowered.run([x, codes.numpy(), scale.numpy()], generator)
        assert_same(results, [x @ matrix.numpy() * 2], 1e-5)


@pytest.mark.parametrize("arch", [pytest.param(70, marks=thorough), 80])
def test_a_constant_weight_is_packed_as_other_codes_are(arch):
    weight = p.randn([576, 1024], "float16")
    codes, scale = weight_quantize(weight, "weight_only_int4", arch, 128)

    def function(x):
        return weight_only_linear(x, codes, None, scale, "int4", arch, 128)

    kernels = Lowered.of(function, [(1, 576)], target.host(), "float16").kernels
    assert kernels == ["elementwise", "coded_panels"]


@thorough
def test_a_layer_trains_its_input_and_is_saved_with_paddles_op(tmp_path):
    codes, scale, matrix = quantized(4, 64, (256, 128), "bfloat16")
    bias = p.ones([128], "bfloat16")

    def layer(x):
        return weight_only_linear(x, codes, bias, scale, "int4", group_size=64)

    x = p.randn([2, 3, 256], "bfloat16")
    x.stop_gradient = False
    layer(x).sum().backward()
    p.jit.save(p.jit.to_static(layer), str(tmp_path / "m"), [InputSpec([None, 3, 256], "bfloat16")])
    assert "weight_only_linear" in (tmp_path / "m.json").read_text()
    results = layer(x), p.jit.load(str(tmp_path / "m"))(x), x.grad[0, 0]
    expected = *[x.astype("float32") @ matrix + 1] * 2, matrix.sum(1)
    assert_same([x.astype("float32").numpy() for x in results], [x.numpy() for x in expected], 0.01)


def test_llm_int8_rounds_all_but_the_columns_with_outliers():
    x = np.zeros((2, 64), "float32")
    x[:, :4] = [[100.3, 1.27, 0.014, -0.016], [0.123, 2.54, 0.025, 0]]
    rounded = [[100.3, 1.27, 0.01, -0.02], [0.123, 2.54, 0.02, 0]]
    codes, scale = weight_quantize(p.eye(64) * 2, "llm.int8")
    found = llm_int8_linear(p.to_tensor(x[None]), codes, p.ones([64]), scale)
    np.testing.assert_allclose(found[0, :, :4], np.multiply(rounded, 2) + 1, rtol=1e-5)
    with pytest.raises(ValueError, match="scales must have the shape"):
        llm_int8_linear(p.to_tensor(x), codes, None, scale[:3])
