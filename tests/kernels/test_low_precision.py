"""Kernels that widen or transform their weights as they run, between guard pages."""

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import target
from piragua._src.kernels.views import Address
from tests.kernels.harness import (
    Lowered,
    assert_same,
    each_target,
    needs_guard_pages,
    on_reference_kernels,
)

pytestmark = needs_guard_pages

# The function, and the shapes of its input, its weight and the weight's scales.
USES = {
    "by_column": (p.matmul, (7, 1500), (1500, 37), (37,)),
    "by_row": (p.matmul, (2, 3, 130), (130, 37), (130, 1)),
    "batched": (p.matmul, (3, 5, 70), (3, 70, 21), (3, 1, 1)),
    "transposed": (lambda x, w: x @ w.T[:, 2:], (5, 130), (37, 130), (37, 1)),
    "strided": (lambda x, w: F.conv2d(x, w, stride=2), (1, 20, 7, 7), (26, 20, 3, 3), (1,)),
    "phases": (lambda x, w: F.conv2d_transpose(x, w, stride=2), (1, 40, 3, 3), (40, 30, 2, 2), ()),
    "winograd": (
        lambda x, w: F.conv2d(x, w, padding=1, groups=2),
        (1, 300, 17, 18),
        (42, 150, 3, 3),
        (42, 1, 1, 1),
    ),
    "many_tiles": (F.conv2d, (2, 24, 26, 27), (21, 24, 3, 3), (21, 1, 1, 1)),
}


def lowered_use(use, dtype, machine, generator):
    operation, shape, weight_shape, scales_shape = USES[use]
    codes = p.to_tensor(generator.uniform(1, 127, weight_shape), "float32").astype(dtype)
    scales = p.to_tensor(generator.uniform(-2, 2, scales_shape), "float32")

    def function(x):
        return operation(x, scales * codes.astype("float32") / 127)

    return function, Lowered.of(function, [shape], machine)


@each_target
@pytest.mark.parametrize("use", USES)
def test_matches_the_reference_and_reads_no_wide_copy(use, isa):
    generator = np.random.default_rng([*use.encode(), *isa.encode()])
    dtype = generator.choice(["int8", "uint8", "bfloat16"]).item()
    function, lowered = lowered_use(use, dtype, target.available()[isa], generator)
    x = generator.standard_normal(USES[use][1], np.float32)
    assert ("transform_filters" in lowered.kernels) == (use == "many_tiles")
    if use in ("winograd", "many_tiles"):
        assert "winograd" in lowered.kernels
        x[0, :, 5, 5] = 1000  # which makes some tiles take the plain sum
    assert_same(lowered.run([x], generator), on_reference_kernels(function, [x]))
    arguments = (x for launch in lowered.schedule.launches for x in launch.arguments)
    constants = {x.storage.constant for x in arguments if isinstance(x, Address)} - {None}
    assert max(constants, key=lambda x: x.size).dtype.name == dtype


@pytest.mark.parametrize("isa", target.TARGETS)
def test_scratch_memory_holds_the_widest_winograd_layer(isa):
    machine = target.TARGETS[isa]._replace(level2_bytes=2 << 20)
    codes = p.ones([32, 1024, 3, 3], "int8")
    lowered = Lowered.of(
        lambda x: F.conv2d(x, codes.astype("float32")), [(1, 1024, 28, 28)], machine
    )
    (launch,) = (x for x in lowered.schedule.launches if x.name == "winograd")
    assert "define" in launch.source(machine)
