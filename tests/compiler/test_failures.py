"""A failure of the compiler on a valid model is a logged fall-back."""

import numpy as np
import pytest

import piragua as p
from piragua._src.compiler import passes
from piragua._src.compiler.lowering import regions
from piragua._src.kernels.schedule import Schedule
from piragua.static import InputSpec


def fail(*args):
    raise KeyError("a bug")


@pytest.fixture(params=["early pass", "late pass", "lowering", "LLVM"])
def broken(request, monkeypatch):
    """Break one stage. A late pass fails when the weights have been folded."""
    early = [passes.Pass("broken", fail), *passes.PASSES]
    late = [*passes.PASSES, passes.Pass("broken", fail)]
    targets = {
        "early pass": (passes, "PASSES", early),
        "late pass": (passes, "PASSES", late),
        "lowering": (regions, "lower_block", fail),
        "LLVM": (Schedule, "object_code", fail),
    }
    return lambda: monkeypatch.setattr(*targets[request.param])


def through_predictor(layer, x, folder):
    config = p.inference.Config(str(folder / "net.json"), str(folder / "net.pdiparams"))
    return p.inference.create_predictor(config).run([x])[0]


def through_to_static(layer, x, folder):
    return p.jit.to_static(lambda x: layer(x), full_graph=True)(x)


@pytest.mark.parametrize("run", [through_predictor, through_to_static])
def test_the_model_still_runs_unless_the_compiler_is_checked(
    broken, run, tmp_path, monkeypatch, caplog
):
    layer = p.nn.Sequential(p.nn.Linear(3, 4), p.nn.BatchNorm1D(4), p.nn.Tanh())
    layer.eval()
    layer[0].weight.set_value(np.random.default_rng().random((3, 4), "float32"))  # not yet cached
    p.jit.save(layer, str(tmp_path / "net"), [InputSpec([None, 3])])
    x = p.randn([2, 3])
    expected = layer(x).numpy()
    broken()
    with pytest.raises(AssertionError, match="the compiler failed"):
        run(layer, x, tmp_path)
    monkeypatch.setenv("PIRAGUA_CHECK_COMPILER", "0")
    with caplog.at_level("WARNING", "piragua.compile"):
        np.testing.assert_allclose(run(layer, x, tmp_path).numpy(), expected, atol=1e-6)
    assert "a bug" in caplog.text
