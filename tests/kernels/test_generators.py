"""Every generator against the reference kernels, on random sizes, between guard pages."""

import numpy as np
import pytest

from piragua._src.codegen import machine, target
from tests.kernels.emulation import launches_of
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)
from tests.kernels.scenes import SCENES

THREADS = 1, 2, 3, 8, 64  # that the work is cut for


@needs_guard_pages
@each_target
@pytest.mark.parametrize("make", SCENES)
def test_matches_the_reference(make, isa, request):
    for seed in range(12 if request.config.getoption("thorough") else 2):
        generator = np.random.default_rng([seed, *isa.encode()])
        scene, machine = make(generator), target.available()[isa]
        first = scene.draw(generator)
        is_fixed = seed % 2 == 1
        threads = THREADS[(seed + SCENES.index(make)) % len(THREADS)]
        shapes = [x.shape for x in first] if is_fixed else scene.declared
        lowered = Lowered.of(scene.function, shapes, machine, scene.dtype, threads)
        for arrays in [first] if is_fixed else [first, *(scene.draw(generator) for _ in range(3))]:
            expected = on_reference_kernels(scene.function, arrays)
            assert_same(lowered.run(arrays, generator), expected)


@pytest.mark.parametrize("make", SCENES[::3])
def test_neon_comes_from_the_same_generators(make):
    scene, neon = make(np.random.default_rng(0)), target.TARGETS["neon"]
    launches = launches_of(Lowered.of(scene.function, scene.declared, neon, scene.dtype).schedule)
    text = "".join(machine.assembly(launch.source(neon), neon) for launch in launches)
    assert ".4s" in text or ".2d" in text
