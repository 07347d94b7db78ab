import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from piragua._src.ops.quantized import (
    dequantize_linear,
    fake_quantize,
    largest_size,
    quantize_linear,
)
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


def check(name, generator, function, reference, channels):
    if name not in target.host().precisions:
        pytest.skip(f"this processor has no dot product of {name}")
    lowered = Lowered.of(function, [[-1, channels, -1, -1]], target.host(), precisions=[name])
    sources = [x.source(target.host()) for x in lowered.schedule.launches if x.name == "gemm"]
    assert len(sources) == 3 and all("llvm.x86.avx512" in source for source in sources)
    for _ in range(3):
        shape = generator.integers(1, 3), channels, *generator.integers(3, 20, 2)
        arrays = [generator.integers(-24, 25, shape).astype("float32") / 8]  # exact in bfloat16
        assert_same(lowered.run(arrays, generator), on_reference_kernels(reference, arrays))


@pytest.mark.parametrize("seed", range(3))
def test_bfloat16_rounds_only_the_operands(seed):
    def rounded(w, axis):
        return lambda: w.astype("bfloat16").astype("float32")

    function, channels = network(
        np.random.default_rng(seed), lambda x: x, lambda w, axis: lambda: w
    )
    reference, _ = network(np.random.default_rng(seed), lambda x: x, rounded)
    check("bfloat16", np.random.default_rng(seed), function, reference, channels)


@pytest.mark.parametrize("seed", range(3))
def test_int8_gives_what_the_quantized_model_does(seed):
    def left(x):
        return fake_quantize(x, p.full([1], 2.4), -1, 127, 0)

    def right(w, axis):
        scale = largest_size(w, axis)
        steps = quantize_linear(w, scale, axis, 127, 0)
        return lambda: dequantize_linear(steps, scale, axis, 127)

    generator = np.random.default_rng(seed)
    function, channels = network(generator, left, right)
    check("int8", generator, function, function, channels)


def test_a_processor_without_the_instructions_keeps_float32():
    assert not target.TARGETS["avx2"].precisions
