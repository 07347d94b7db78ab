"""The NEON kernels against the reference, between guard pages, in an emulated ARM process."""

import numpy as np
import pytest

from piragua._src.codegen import target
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
