"""Loops and branches that are written as `with` blocks."""

import numpy as np
import pytest
from piragua.static.nn.control_flow import Assert, Switch, While
from piragua.tensor import array_read, array_write, fill_constant

import piragua
from piragua import static

X = np.array([1.0, 2.0, 3.0], "float32")


def counter(value):
    return fill_constant([1], "int64", value)


def test_nested_loops_write_to_arrays_and_have_gradients(run):
    x = static.data("x", [None])
    x.stop_gradient = False
    i, j = counter(0), counter(0)
    powers = array_write(x, j)
    outer, inner = i < 2, j < 0
    with While(outer).block():
        piragua.increment(i)
        piragua.assign(j < 2 * i, inner)
        with While(inner).block():
            power = array_read(powers, j) * x
            array_write(power, piragua.increment(j), powers)
            piragua.assign(j < 2 * i, inner)
        piragua.assign(i < 2, outer)
    y = array_read(powers, j)
    np.testing.assert_allclose(run(y, *static.gradients(y, x), x=X), [X**5, 5 * X**4])


def test_a_counter_is_not_taken_for_a_constant(run):
    x, i, total = static.data("x", [3]), counter(0), piragua.zeros([])
    goes_on = i < 3
    with While(goes_on).block():
        piragua.assign(total + piragua.slice(x, [0], [i], [i + 1]).sum(), total)
        piragua.assign(piragua.increment(i) < 3, goes_on)
    assert run(total, x=X)[0] == 6


def test_a_body_makes_its_parameters_once_and_has_a_test_form(main, run):
    h, i = static.data("x", [1, 3]) * 1, counter(0)
    goes_on, ones = i < 2, piragua.nn.initializer.Constant(1.0)
    with While(goes_on).block():
        layer = static.nn.fc(h, 3, weight_attr=ones, bias_attr=False)
        piragua.assign(piragua.nn.functional.dropout(layer, 0.9), h)
        piragua.assign(piragua.increment(i) < 2, goes_on)
    assert len(main.all_parameters()) == 1
    assert run(h, program=main.clone(for_test=True), x=X[None])[0].tolist() == [[18] * 3]


def test_a_loop_refuses_what_it_cannot_repeat(main):
    with pytest.raises(TypeError, match="one element"):
        While(piragua.ones([2], "bool"))
    x = piragua.ones([1])
    with pytest.raises(ValueError, match=r"change \[1\] to \[2\]"), While(x > 0).block():
        piragua.assign(piragua.concat([x, x]), x)


def test_the_first_case_that_holds_runs(run):
    step = static.data("step", [1])
    rate = static.create_global_var([1], 0.0, "float32", persistable=True)
    with Switch() as switch:
        for limit, value in ((10, 1.0), (20, 0.5)):
            with switch.case(step < limit):
                fill_constant([1], "float32", value, out=rate)
        with switch.default():
            piragua.assign(rate / 2, rate)
    assert [run(rate, step=[n])[0].item() for n in (0, 15, 30, 30)] == [1, 0.5, 0.25, 0.125]


def test_an_assertion_shows_its_data_only_if_it_fails(run, capsys):
    x = static.data("x", [3])
    Assert(x.sum() > 0, [x], summarize=2, name="positive")
    run(x=X)
    assert not capsys.readouterr().out
    with pytest.raises(ValueError, match="positive does not hold"):
        run(x=-X)
    assert "[-1.0 -2.0]" in capsys.readouterr().out
