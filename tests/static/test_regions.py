"""Loops and branches in static mode: which tensors their writes reach, and their gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from piragua.tensor import array_read, array_write, create_array

import piragua
from piragua import static
from piragua.static.nn import cond, while_loop


def leaf(name, shape=(1,)):
    x = static.data(name, shape)
    x.stop_gradient = False
    return x


def number(value):
    return piragua.full([1], value, "int64")


def repeat(iterations, body, *start):
    step = lambda i, *values: [i + 1, *body(*values)]  # noqa: E731
    return while_loop(lambda i, *_: i < iterations, step, [number(0), *start])[1:]


@pytest.fixture
def iterations(main):
    return static.data("iterations", [1], "int64")


def test_an_input_that_was_incremented_is_differentiated_as_it_was_fed(run):
    x = leaf("x")
    before = x * x
    after = piragua.increment(x) * 10
    (slope,) = static.gradients(before + after, x)
    assert x.name == "x"
    assert_array_equal(run(slope, x, x=[3]), [[16], [4]])


def test_a_parameter_that_was_written_to_is_still_trained(run):
    start = piragua.nn.initializer.Constant(3)
    weight = static.create_parameter([1], "float32", default_initializer=start)
    loss = (weight * weight).sum()
    piragua.increment(weight)
    piragua.optimizer.SGD(0.25).minimize(loss)
    assert_array_equal(run(weight), [[2.5]])


def test_an_input_that_was_written_to_is_still_the_input_of_a_saved_model(run, tmp_path):
    x = static.data("x", [1])
    static.save_inference_model(tmp_path / "m", [x], [piragua.increment(x) * 2], None)
    program, names, outputs = static.load_inference_model(tmp_path / "m", None)
    assert names == ["x"]
    assert_array_equal(run(*outputs, program=program, x=[3]), [[8]])


def test_a_tensor_that_all_paths_hand_back_is_the_same_tensor(run, iterations):
    total = number(0)

    def outer(value):
        (value,) = repeat(2, lambda inner: [piragua.increment(inner)], value)
        value = cond(value > 2, lambda: piragua.increment(value, 10), lambda: value)
        return [piragua.increment(value, 100)]

    assert repeat(iterations, outer, total)[0] is total
    assert [run(total, iterations=[n])[0].item() for n in range(3)] == [0, 102, 214]


def test_only_the_first_iteration_writes_to_an_input_that_the_body_replaces(run, iterations):
    first = number(1)
    (last,) = repeat(iterations, lambda x: [piragua.increment(x) * 10], first)
    found = [np.ravel(run(first, last, iterations=[n])).tolist() for n in range(3)]
    assert found == [[1, 1], [2, 20], [2, 210]]


def test_writes_follow_swapped_variables(run, iterations):
    a, b = number(0), number(100)
    repeat(iterations, lambda x, y: [y, piragua.increment(x)], a, b)
    assert_array_equal(run(a, b, iterations=[5]), [[3], [102]])


def test_a_body_sees_a_write_to_its_variable_through_the_outer_name(run, iterations):
    counter = number(0)
    _, total = repeat(
        iterations, lambda c, t: [piragua.increment(c), t + counter], counter, number(0)
    )
    assert_array_equal(run(total, iterations=[3]), [[6]])


def test_a_counter_in_the_scope_gives_each_run_its_own_index(run):
    step = static.create_global_var([1], 0, "int64", persistable=True)
    picked = array_read(create_array("int64", [number(5), number(7)]), step)
    piragua.increment(step)
    assert [run(picked)[0].item() for _ in range(2)] == [5, 7]


def in_a_branch(steep, x, iterations):
    return cond(iterations > 0, lambda: steep * 2, lambda: x * 3)


def in_a_loop(steep, x, iterations):
    return repeat(iterations, lambda total: [total + steep], x * 3)[0]


def replaced_unless_skipped(steep, x, iterations):
    return repeat(1 - iterations, lambda _: [x * 3], steep)[0]


def only_on_the_last_iteration(steep, x, iterations):
    return repeat(1 + iterations, lambda a, b: [b, steep], x, x * 3)[0]


def in_an_array(steep, x, iterations):
    return array_read(array_write(steep, 1, array_write(x * 3, 0)), iterations)


def overwritten_in_both_branches(steep, x, iterations):
    def side(value):
        piragua.assign(piragua.full([1], value), steep)

    kept = steep * 1
    cond(iterations > 0, lambda: side(1.0), lambda: side(2.0))
    return steep + in_a_branch(kept, x, iterations)


@pytest.mark.parametrize(
    "use",
    [
        in_a_branch,
        in_a_loop,
        replaced_unless_skipped,
        only_on_the_last_iteration,
        in_an_array,
        overwritten_in_both_branches,
    ],
)
def test_an_infinite_slope_counts_only_in_runs_that_use_it(run, iterations, use):
    x = leaf("x")
    (slope,) = static.gradients(use(piragua.sqrt(x), x, iterations), x)
    (curve,) = static.gradients((slope + x) ** 2, x)
    assert_array_equal(run(slope, curve, x=[0], iterations=[0]), [[3], [6]])
    assert_array_equal(run(slope, x=[0], iterations=[1]), [[np.inf]])


def test_a_gradient_that_is_absent_inside_a_block_is_so_in_the_second_order(run, iterations):
    x = leaf("x")
    steep = piragua.sqrt(x)

    def body(total):
        scaled = steep * x
        return [cond(iterations > 1, lambda: total + scaled, lambda: total * x)]

    (total,) = repeat(iterations, body, x + 1)
    (slope,) = static.gradients(total, x)
    (curve,) = static.gradients(slope**2, x)
    assert_array_equal(run(slope, curve, x=[0], iterations=[1]), [[1], [4]])


def test_a_write_under_no_grad_in_a_region_keeps_the_gradient(run, iterations):
    x = leaf("x")
    y = x * 3

    @piragua.no_grad()
    def halve():
        y.scale_(0.5)

    cond(iterations > 0, halve)
    repeat(iterations, lambda: halve() or [])
    (slope,) = static.gradients(y * y, x)
    assert [run(slope, x=[4], iterations=[n])[0].item() for n in range(2)] == [72, 18]


def test_what_only_an_unused_result_needs_has_no_gradient(main, iterations):
    x, y = leaf("x"), leaf("y")
    used, _ = cond(iterations > 0, lambda: (x * 2, y * 2), lambda: (x * 3, y * 3))
    (used,) = repeat(iterations, lambda value: [value * y.detach()], used)
    assert static.gradients(used, [x, y])[1] is None


def test_a_gradient_does_not_call_or_print_again(run, iterations, capsys):
    x, factors = leaf("x", [None]), []

    def scaled(array):
        factors.append(len(factors) + 2)
        return array * factors[-1]

    def body(value):
        shown = static.Print(value, message="seen", print_phase="forward")
        result = static.py_func(scaled, shown, shown * 0, lambda a, b, grad: grad * b / a)
        return [result * result]

    (slope,) = static.gradients(repeat(iterations, body, x), x)
    assert_allclose(
        run(slope, x=[1, 2], iterations=[2])[0], [576, 4608]
    )  # of (3 * (2 * x) ** 2) ** 2
    assert factors == [2, 3]
    assert capsys.readouterr().out.count("seen") == 2
