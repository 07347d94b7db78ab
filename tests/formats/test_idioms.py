"""Runs of a file's ops that stand for one of ours."""

import numpy as np

import piragua as pg
from piragua._src.formats.idioms import with_idioms
from piragua._src.formats.model import FileVariable, Step
from piragua._src.ops.arithmetic import neg, subtract
from piragua._src.ops.special import gammaincc
from piragua.static import InputSpec


def test_a_loaded_gammainc_has_its_gradient_inside_a_program(tmp_path):
    prefix, a = str(tmp_path / "model"), pg.to_tensor([2.0, 30.0])
    pg.jit.save(pg.jit.to_static(lambda a, y: pg.gammainc(a, y * 2)), prefix, [InputSpec([2])] * 2)
    loaded = pg.jit.load(prefix)

    def gradient(y):
        return pg.grad(loaded(a, y), y)[0]

    y = pg.to_tensor([0.5, 1.0], stop_gradient=False)
    expected = pg.grad(pg.gammainc(a, y * 2), y)[0]
    np.testing.assert_allclose(pg.jit.to_static(gradient, full_graph=True)(y), expected, 1e-4)


def test_an_operand_that_has_changed_since_is_not_read_again():
    one, x, y, upper, lower = map(FileVariable, ["one", "x", "y", "upper", "lower"])
    first, last = (
        Step(gammaincc, [x, y], {}, [upper], ""),
        Step(subtract, [one, upper], {}, [lower], ""),
    )
    assert list(with_idioms([first, last]))[-1].args == [one, upper, x, y]
    for changed in (y, upper):
        assert list(with_idioms([first, Step(neg, [changed], {}, [changed], ""), last]))[-1] is last
