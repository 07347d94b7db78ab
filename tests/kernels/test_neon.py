"""The NEON kernels against the reference, between guard pages, in an emulated ARM process."""

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import target
from piragua._src.ops.weight_only import weight_only_linear, weight_quantize
from tests.kernels.emulation import emulated, is_installed
from tests.kernels.harness import Lowered, assert_same, on_reference_kernels
from tests.kernels.scenes import SCENES

NEON = target.TARGETS["neon"]

pytestmark = [
    pytest.mark.skipif("not config.getoption('thorough')", reason="runs with --thorough"),
    pytest.mark.skipif(
        not is_installed(),
        reason="needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user",
    ),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", SCENES)
def test_matches_the_reference(make, seed, tmp_path):
    generator = np.random.default_rng([seed, *b"neon"])
    scene = make(generator)
    inputs = [scene.draw(generator) for _ in range(2 if seed else 1)]
    shapes = scene.declared if seed else [x.shape for x in inputs[0]]
    lowered = Lowered.of(scene.function, shapes, NEON, scene.dtype, threads=1 + seed)
    with emulated(lowered.schedule, tmp_path, "cortex-a53") as host:  # one of the oldest
        for arrays in inputs:
            expected = on_reference_kernels(scene.function, arrays)
            assert_same(lowered.run(arrays, generator, host), expected)


@pytest.mark.parametrize("rows", [1, 20])
def test_narrow_weights(rows, tmp_path):
    generator = np.random.default_rng(rows)
    x, weight = (generator.standard_normal((n, 320)).astype(np.float16) for n in (rows, 208))
    codes = p.to_tensor(generator.integers(-8, 8, (10, 32, 209), np.int8))
    scales = p.to_tensor(generator.standard_normal((10, 1, 209)), "float32")
    tiled = [t.numpy() for t in weight_quantize(p.to_tensor(weight).T, "weight_only_int4")]

    def function(x, weight, *tiled):
        results = (
            p.matmul(x, weight, transpose_y=True),
            x[:, :208] @ weight,
            x.astype("float32") @ (codes.astype("float32") * scales).reshape([320, -1]),
            weight_only_linear(x, tiled[0], None, tiled[1], "int4"),
        )
        return [result.astype("float32") for result in results]

    arrays = [x, weight, *tiled]
    shapes, dtypes = [(-1, 320), *(a.shape for a in arrays[1:])], [a.dtype for a in arrays]
    lowered = Lowered.of(function, shapes, NEON, dtypes)
    assert {"dot_products", "weighted_rows", "coded_panels", "tiled_products"} < {*lowered.kernels}
    with emulated(lowered.schedule, tmp_path, "cortex-a53") as host:
        results = lowered.run(arrays, generator, host)
    assert_same(results, on_reference_kernels(function, arrays), 2**-10)
