"""Each function must give the same as a Program as it does eagerly, where it is plain Python."""

import numpy as np
import pytest

import piragua
from piragua._src import control
from piragua._src.autograd.engine import gradients
from piragua._src.control import cond, while_loop
from piragua._src.core import dtypes
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS, wrap
from piragua._src.dispatch.mutation import overwrite
from piragua._src.dispatch.tracer import trace
from piragua._src.ir.parser import parse_program
from piragua._src.ir.printer import print_program
from piragua._src.ir.verifier import verify
from piragua._src.ops.basic import assign, full
from piragua._src.runtime.interpreter import Interpreter, copy_program

X, K = np.array([0.5, -1.25]), np.array([0.75, 1.5])
METAS = {
    "x": Meta((-1,), dtypes.float64),
    "k": Meta((2,), dtypes.float64),
    "n": Meta((), dtypes.int64),
}


def repeat(n, body, *start):
    return while_loop(lambda i, *_: i < n, lambda i, *v: [i + 1, *body(i, *v)], [0, *start])[1:]


def carried_and_captured(x, k, n):
    return repeat(n, lambda i, v: [piragua.tanh(v * k)], x)[0]


def swapping(x, k, n):
    return repeat(n, lambda i, a, b: [b, a * b], x, k)[0]


def growing(x, k, n):
    return repeat(n, lambda i, v: [piragua.concat([v * v, k])], k * x)[0]


def number_becomes_tensor(x, k, n):
    return repeat(n, lambda i, total: [total + x * k], 0)[0] + x * k


def nested(x, k, n):
    def inner(j, u):
        return [cond(piragua.sum(u) > 0, lambda: u * k - 1, lambda: piragua.tanh(u) + x)]

    return repeat(n, lambda i, v: repeat(i, inner, v), x)[0]


def structures(x, k, n):
    def body(i, state):
        return [{"b": (state["a"] * k, "text"), "a": state["b"][0] + state["a"]}]

    return repeat(n, body, {"a": x, "b": (k, "text")})[0]["a"]


def written_in_place(x, k, n):
    total, count = assign(x), full((), 0, dtypes.int64)

    def body(i):
        cond(i != 1, lambda: [overwrite(total, piragua.tanh(total) + k), None][1])
        overwrite(count, count + 1)
        return []

    repeat(n, body)
    return total * piragua.cast(count + 1, "float64")


def branches_of_other_shapes(x, k, n):
    return cond(n > 1, lambda: piragua.concat([x * k, x]), lambda: k * k)


def switched(x, k, n):
    return control.switch_case(n, {1: lambda: x * x, 0: lambda: k * k}, lambda: x * k)


def recurrence(x, k, n):
    seen = control.create_array("float64", [x, k])

    def body(i):
        before, last = control.array_read(seen, -2), control.array_read(seen, -1)
        control.array_append(seen, piragua.tanh(before * last))
        return []

    repeat(n, body)
    return control.tensor_array_to_tensor(seen, 1, True)[0]


def ragged_array(x, k, n):
    array = control.create_array("float64")

    def body(i, v):
        control.array_write(v * v, i, array)
        return [piragua.concat([v, k])]

    repeat(n + 2, body, x)
    control.array_write(x * k, 1, array)
    first = control.array_pop(array, 0)
    return piragua.concat([control.tensor_array_to_tensor(array, 0)[0], first * first])


def unused_infinite_slope(x, k, n):
    return repeat(n, lambda i, v, w: [v * k, piragua.sqrt(w * k * 0)], x, x)[0]


FUNCTIONS = [
    carried_and_captured,
    swapping,
    growing,
    number_becomes_tensor,
    nested,
    structures,
    written_in_place,
    branches_of_other_shapes,
    switched,
    recurrence,
    ragged_array,
    unused_infinite_slope,
]


def with_gradients(function, order):
    def run(x, k, n):
        x.stop_gradient = k.stop_gradient = False
        results = [function(x, k, n)]
        loss = piragua.sum(piragua.tanh(results[0]))
        for remaining in reversed(range(order)):
            found = gradients([loss], [x, k], create_graph=remaining > 0)
            results += [x * 0 if grad is None else grad for grad in found]
            loss = piragua.sum(results[-1] * results[-1] + piragua.tanh(results[-2]))
        return results

    return run


def inputs(n):
    return wrap(X.copy()), wrap(K.copy()), wrap(np.array(n))


def assert_same(program, function):
    for n in (0, 1, 3):
        for got, expected in zip(
            Interpreter(program)(*inputs(n)), function(*inputs(n)), strict=True
        ):
            np.testing.assert_allclose(got._array, expected._array, 1e-10, 1e-12, strict=True)


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_program_gives_what_python_does(function, order):
    run = with_gradients(function, order)
    program = trace(run, METAS)
    verify(program)
    assert_same(program, run)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_copies_and_printed_forms_give_the_same(function):
    run = with_gradients(function, 1)
    program = trace(run, METAS)
    assert_same(copy_program(program), run)
    assert_same(parse_program(print_program(program), OPS), run)


def test_nested_loops_are_not_traced_exponentially():
    calls = []

    def deep(depth, x, n):
        def body(i, v):
            calls.append(depth)
            inner = deep(depth - 1, full((1,), 1, v.dtype), n) if depth else v
            return [piragua.concat([v, inner])]

        return repeat(n, body, x)[0]

    trace(lambda x, k, n: [deep(9, k, n)], METAS)
    assert len(calls) < 100


def test_a_loop_takes_nothing_from_another_that_an_earlier_trace_had_in_its_place():
    starts, found = iter([0.5, True]), []

    def function(x, k, n):
        def inner(j, value):
            return [~value if found else value * k]

        def body(i, v):
            found.extend(repeat(n, inner, next(starts)))
            return [piragua.concat([v, k])]

        return repeat(n, body, k)

    trace(function, METAS)
    assert found[-1].meta == Meta((), dtypes.bool_)


def test_an_eager_buffer_is_carried_out_of_a_loop():
    buffer = wrap(np.zeros(2))

    def function(x, k, n):
        repeat(n, lambda i: [overwrite(buffer, buffer + k)][:0])
        return [buffer * 2]

    run = Interpreter(trace(function, METAS))
    np.testing.assert_allclose(run(*inputs(3))[0]._array, 6 * K)
    run(*inputs(1))
    np.testing.assert_allclose(buffer._array, 4 * K)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda i, v: [piragua.cast(v, "float32")], "both float64 and float32"),
        (lambda i, v: [piragua.reshape(v, [1, 2])], "both 1 and 2 axes"),
        (lambda i, v: ["text"], "both a Tensor and 'text'"),
        (lambda i, v: [[v]], "not nested alike"),
    ],
)
def test_a_variable_keeps_its_kind(body, message):
    with pytest.raises(ValueError, match=message):
        trace(lambda x, k, n: repeat(n, body, k), METAS)


def test_reading_past_the_end_names_the_index():
    program = trace(lambda x, k, n: [control.array_read(control.array_write(x, 0), n)], METAS)
    with pytest.raises(IndexError, match="at 3 in an array of 1"):
        Interpreter(program)(*inputs(3))
