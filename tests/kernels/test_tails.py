"""The spare lanes of a row's last vector must not reach a result."""

import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import language, machine, target
from piragua._src.codegen.memory import Lanes
from tests.fuzz.fuzzers._machines import machines
from tests.kernels.harness import Lowered, compiled, needs_guard_pages


def sum_of_quotients(x, y):
    return (x / y).sum(1)


@needs_guard_pages
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("isa", machines(), ids=lambda isa: f"{isa.name}-{isa.vector_bytes}")
def test_zero_over_zero_stays_out_of_a_sum(isa, dtype):
    for length in (2, 3, 4, 8, 17, 18, 20, 24):
        lowered = Lowered.of(sum_of_quotients, [[2, length]] * 2, isa, dtype)
        (result,) = lowered.run([np.ones((2, length), dtype)] * 2, np.random.default_rng(0))
        assert result.tolist() == [length, length]


@pytest.mark.parametrize("name", target.TARGETS)
def test_llvm_keeps_the_mask_on_every_target(name, monkeypatch):
    isa = target.TARGETS[name]
    (launch,) = Lowered.of(sum_of_quotients, [[2, 18]] * 2, isa).schedule.launches
    masked = machine.assembly(launch.source(isa), isa)
    monkeypatch.setattr(Lanes, "mask", lambda lanes: language.constant(True, p.bool, lanes.width))
    assert machine.assembly(launch.source(isa), isa) != masked


def test_the_next_bfloat16_is_a_whole_step_away():
    x, y = p.ones([3], "bfloat16"), p.full([3], 2, "bfloat16")
    (result,) = compiled(p.nextafter, [3], [3], dtype="bfloat16")(x, y)
    assert result.tolist() == [1 + 2**-7] * 3
