"""A process that may not make executable memory, as under systemd's MemoryDenyWriteExecute."""

import subprocess
import sys

import pytest

SCRIPT = """
import ctypes, sys, piragua as p
x, double = p.ones([400, 400]), p.jit.to_static(lambda x: x * 2)
if sys.argv[1] == "late":
    double(x)
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
    sys.exit(77)
layer = p.nn.Linear(400, 400, p.nn.initializer.Constant(1))
p.jit.save(layer, "m", [p.static.InputSpec([None, 400])])
predictor = p.inference.create_predictor(p.inference.Config("m"))
layer(x).sum().backward()
p.optimizer.SGD(1.0, layer.parameters()).step()
for result in double(x), predictor.run([x])[0], x @ x, p.concat([x, x]), layer.weight:
    print(int(result.max()), end=" ")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prctl")
@pytest.mark.parametrize("when", ["early", "late"])
def test_all_runs_on_reference_kernels_with_one_warning(when, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py", when]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("it needs Linux 6.3")
    assert done.stdout == "2 400 400 1 -399 ", done.stderr
    (warning,) = done.stderr.splitlines()
    assert "denies executable memory" in warning
