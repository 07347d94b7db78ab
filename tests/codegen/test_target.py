import numpy as np
import pytest

import piragua as p
from piragua._src.codegen import machine, target
from tests.kernels.harness import Lowered, compiled, each_target


@each_target
def test_each_instruction_set_can_be_forced(isa, monkeypatch):
    monkeypatch.setenv("PIRAGUA_ISA", isa.upper())
    assert target.host().name == isa
    x = np.arange(600, dtype="float32").reshape(20, 30) / 600
    (result,) = compiled(lambda x: x @ x.T, [-1, 30])(p.to_tensor(x))
    np.testing.assert_allclose(result.numpy(), x @ x.T, rtol=1e-5)


def test_an_unknown_instruction_set_is_refused(monkeypatch):
    monkeypatch.setenv("PIRAGUA_ISA", "mmx")
    with pytest.raises(ValueError, match="PIRAGUA_ISA is 'mmx', but this machine runs only"):
        target.host()


@pytest.mark.parametrize(
    ("isa", "used", "unused"), [("sse2", "xmm", "ymm"), ("avx2", "ymm", "zmm")]
)
def test_code_keeps_to_its_instruction_set(isa, used, unused):
    chosen = target.TARGETS[isa]
    (launch,) = Lowered.of(p.tanh, [[-1]], chosen).schedule.launches
    text = machine.assembly(launch.source(chosen), chosen)
    assert used in text and unused not in text
