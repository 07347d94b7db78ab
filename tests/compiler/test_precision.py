import contextlib
import re

import ml_dtypes
import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import machine, target
from piragua._src.ops.quantized import (
    dequantize_linear,
    fake_quantize,
    largest_size,
    quantize_linear,
)
from tests.kernels import emulation
from tests.kernels.harness import Lowered, assert_same, needs_guard_pages, on_reference_kernels
from tests.kernels.scenes import pick, weights

pytestmark = needs_guard_pages


def network(generator, left, right):
    """Products of every kind of source, whose operands go through `left` and `right`."""
    inputs, middle = pick(generator, 16, 36, 128), pick(generator, 20, 64)
    size, stride = pick(generator, (1, 1), (1, 2), (3, 2), (5, 1))
    first, second = (
        weights(generator, middle, inputs, size, size),
        weights(generator, 33, inputs, 1, 1),
    )
    taps, dense = weights(generator, inputs, 1, 3, 3), weights(generator, inputs, 50)
    first, second, dense = right(first, 0), right(second, 0), right(dense, 1)

    def function(x):
        spread = F.conv2d(x, taps.sign() / 4, padding=1, groups=inputs)
        rows = left(x.transpose([0, 2, 3, 1]) * 2) @ dense()
        return (
            F.conv2d(left(x), first(), None, stride, 2) * 2 + 1,
            F.conv2d(left(spread), second()),
            rows,
        )

    return function, inputs


# A target with one kind of dot product, and its mnemonic. The ARM ones run in an emulator.
INT8 = {
    "avx512 avx512vnni": "vpdpbusd.*zmm",
    "avx2 avxvnni": r"\{vex\}\s+vpdpbusd.*ymm",
    "neon dotprod": r"\bsdot",
    "neon dotprod i8mm": "usdot",
}
BFLOAT16 = {"avx512 avx512bf16": "vdpbf16ps", "neon bf16": "bfdot"}


@pytest.fixture
def check(request, tmp_path):
    def run(processor, precisions, generator, function, reference, channels):
        isa, *extras = processor.split()
        here = target.available().get(isa)
        is_native = here is not None and set(extras) <= set(here.extras)
        is_thorough = request.config.getoption("thorough")
        if not (is_native or (isa == "neon" and is_thorough and emulation.is_installed())):
            pytest.skip(f"this processor is no {processor}")
        chosen = (here or target.TARGETS[isa])._replace(extras=tuple(extras))
        lowered = Lowered.of(function, [[-1, channels, -1, -1]], chosen, precisions=precisions)
        products = [x for x in lowered.schedule.launches if x.name == "gemm"]
        assert len(products) == 3 and all(re.search("dot|dpb", x.source(chosen)) for x in products)
        if is_thorough:
            text = machine.assembly(products[0].source(chosen), chosen)
            assert re.search((INT8 | BFLOAT16)[processor], text)
        # Neoverse N1 has DotProd, and neither I8MM nor BF16.
        cpu = "neoverse-n1" if extras == ["dotprod"] else "max"
        emulator = emulation.emulated(lowered.schedule, tmp_path, cpu)
        with contextlib.nullcontext() if is_native else emulator as host:
            for _ in range(3):
                shape = generator.integers(1, 3), channels, *generator.integers(3, 20, 2)
                x = generator.integers(-24, 25, shape).astype("float32") / 8  # exact in bfloat16
                assert_same(lowered.run([x], generator, host), on_reference_kernels(reference, [x]))

    return run


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("processor", BFLOAT16)
def test_bfloat16_rounds_only_the_operands(processor, seed, check):
    def rounded(w, axis):
        return lambda: w.astype("bfloat16").astype("float32")

    function, channels = network(
        np.random.default_rng(seed), lambda x: x, lambda w, axis: lambda: w
    )
    reference, _ = network(np.random.default_rng(seed), lambda x: x, rounded)
    check(processor, ["bfloat16"], np.random.default_rng(seed), function, reference, channels)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("processor", INT8)
def test_int8_gives_what_the_quantized_model_does(processor, seed, check):
    def left(x):
        return fake_quantize(x, p.full([1], 2.4), -1, 127, 0)

    def right(w, axis):
        scale = largest_size(w, axis)
        steps = quantize_linear(w, scale, axis, 127, 0)
        return lambda: dequantize_linear(steps, scale, axis, 127)

    generator = np.random.default_rng(seed)
    function, channels = network(generator, left, right)
    check(processor, ["int8"], generator, function, function, channels)


def test_a_processor_without_the_instructions_keeps_float32():
    assert not target.TARGETS["avx2"].precisions


@pytest.mark.skipif("not config.getoption('thorough')", reason="runs with --thorough")
@pytest.mark.skipif(not emulation.is_installed(), reason="needs an emulator of ARM")
def test_bfloat16_tensors_are_multiplied_by_arms_dot_product(tmp_path):
    generator, chosen = np.random.default_rng(0), target.TARGETS["neon"]._replace(extras=("bf16",))
    weight = weights(generator, 301, 70).astype("bfloat16")

    def function(x):
        return [y.astype("float32") for y in (x @ weight, x @ x.T)]

    lowered = Lowered.of(function, [[-1, 301]], chosen, "bfloat16")
    assert any("bfdot" in x.source(chosen) for x in emulation.launches_of(lowered.schedule))
    with emulation.emulated(lowered.schedule, tmp_path, "max") as host:
        for rows in (1, 3, 29):
            x = generator.normal(size=(rows, 301)).astype(ml_dtypes.bfloat16)
            expected = on_reference_kernels(function, [x])
            assert_same(lowered.run([x], generator, host), expected, 2**-7)
