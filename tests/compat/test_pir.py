"""What Paddle's own tests and passes use of PIR."""

import numpy as np
import pytest
from piragua.autograd.backward_utils import ValueDict, ValueSet
from piragua.base.core import call_vjp, has_vjp
from piragua.base.libpaddle.pir import get_used_external_value

import piragua
from piragua import static
from piragua.autograd import ir_backward


@pytest.fixture
def main():
    with piragua.pir_utils.IrGuard(), piragua.pir.core.program_guard(program := static.Program()):
        yield program
    assert piragua.in_dynamic_mode()


def number(value):
    x = piragua.tensor.fill_constant([1], "float32", value)
    x.stop_gradient = False
    return x


def run(*fetches):
    return [x.item() for x in static.Executor().run(fetch_list=fetches)]


def test_a_loop_captures_the_variables_that_it_does_not_change(main):
    i, limit, step = number(0), number(5), number(2)
    y, same = static.nn.while_loop(lambda a, b: a < b, lambda a, b: [a + step * b, b], [i, limit])
    loop = main.global_block().ops[-1]
    assert loop.num_results() == 1 and same is limit
    inside = get_used_external_value(loop.as_while_op().body())
    assert ValueSet(inside) == ValueSet([step, limit])
    assert ValueSet(get_used_external_value(loop)) == ValueSet([*loop.operands_source(), *inside])
    assert run(y, *ir_backward.grad(y, [i, limit, step])) == [10, 1, 2, 5]


def test_one_operation_is_differentiated(main):
    x, y = number(2), number(3)
    static.nn.cond(x < y, lambda: x * x * y, lambda: x - y)
    branch = main.global_block().ops[-1]
    assert has_vjp(branch) and not has_vjp(x.get_defining_op())
    inputs = [[value] for value in get_used_external_value(branch)]
    found = call_vjp(branch, inputs, [branch.results()], [[number(2)]], [[True], [False], [True]])
    assert found[0] == found[2] == [None] and run(*found[1]) == [24]


def test_gradients_are_listed_by_value(main):
    x, unused = number(3), number(1)
    found = ir_backward.calc_gradient_helper([x * x], [x, unused], [], ValueSet())
    assert run(found[x.get_defining_op().result(0)][0][0]) == [6] and found[unused] == []
    assert ir_backward.grad(x * x, x, no_grad_vars=x) == [None]
    with pytest.raises(KeyError):
        ValueDict({x: 1}).pop(unused)


def test_values_have_types(main):
    x = static.data("x", [None, 2])
    assert x.type() == piragua.exp(x).type() != x.sum().type()
    assert (x.type().shape, x.type().dtype) == ([-1, 2], piragua.float32)


def test_a_batch_is_shuffled_alike_for_one_seed():
    from piragua.incubate.layers.nn import shuffle_batch

    rows = piragua.arange(40).reshape([5, 4, 2])
    first, again = shuffle_batch(rows, 7).numpy(), shuffle_batch(rows, piragua.to_tensor([7]))
    assert first.tolist() == again.tolist() != rows.tolist()
    np.testing.assert_array_equal(np.sort(first.reshape(-1, 2), 0), rows.reshape([-1, 2]))


def test_a_float_counter_indexes_in_a_program(main):
    assert run(piragua.arange(5)[piragua.full([], 3.0)]) == [3]
