"""Recording a Program, and replaying it."""

import weakref

import numpy as np
import pytest

import piragua as paddle
from piragua._src.core.meta import Meta
from piragua._src.dispatch import OPS, cache
from piragua._src.dispatch.kernels import Kernel
from piragua._src.dispatch.tracer import trace
from piragua._src.runtime.interpreter import Interpreter, copy_program

VECTOR = Meta((-1,), paddle.float32)


def interpreted(function, *names):
    return Interpreter(trace(lambda *xs: [function(*xs)], dict.fromkeys(names or "x", VECTOR)))


@pytest.mark.parametrize("length", [0, 1, 5])
def test_sizes_are_computed_for_each_run(length):
    run = interpreted(lambda x: paddle.ones(paddle.shape(x) * 2 + 1))
    assert run(paddle.ones([length]))[0].shape == [2 * length + 1]


def test_shape_arithmetic_leaves_no_operations():
    program = interpreted(lambda x: paddle.ones(paddle.shape(x) * 2 + 1)).program
    assert [op.definition.label for op in program.block.ops] == ["data", "full", "fetch"]


def test_an_unknown_size_may_broadcast_and_has_the_right_gradient():
    x = paddle.ones([1], requires_grad=True)
    interpreted(paddle.multiply, "x", "y")(x, paddle.to_tensor([1.0, 2.0]))[0].backward()
    assert x.grad.tolist() == [3]


def test_no_grad_is_part_of_the_program():
    run, x = (
        interpreted(lambda x: x * paddle.no_grad(paddle.exp)(x)),
        paddle.zeros([1], requires_grad=True),
    )
    run(x + 1)[0].backward()
    assert x.grad.item() == pytest.approx(np.e)


def test_parameters_are_read_and_written_by_each_run():
    a, b = paddle.to_tensor([1.0]), paddle.to_tensor([2.0])

    def swap(x):
        old = a.clone()
        a.copy_(b), b.copy_(old)
        return x + a

    run = interpreted(swap)
    assert (a.item(), b.item()) == (1, 2)
    assert [run(paddle.zeros([1]))[0].item() for _ in range(3)] == [2, 1, 2]


def test_a_failed_run_points_at_the_line_and_writes_nothing():
    count = paddle.zeros([1])
    run = interpreted(lambda x, y: count.add_(paddle.ones([1])) + (x + y), "x", "y")
    with pytest.raises(ValueError, match=r"broadcast\n.*test_interpreter.py, line \d+"):
        run(paddle.ones([2]), paddle.ones([3]))
    assert count.item() == 0


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ([], "takes 1 inputs"),
        ([paddle.ones([1], "int32")], "'x' must be float32"),
        ([paddle.ones([1, 1])], "'x' must have the shape"),
    ],
)
def test_inputs_are_checked(inputs, words):
    with pytest.raises(ValueError, match=words):
        interpreted(paddle.exp)(*inputs)


def test_a_copy_infers_sizes_afresh():
    program = interpreted(lambda x: paddle.concat([x, x])).program
    ((_, output),) = copy_program(program, {"x": Meta((4,), paddle.float32)}).outputs()
    assert output.meta.shape == (8,)


def test_a_tensor_cannot_leave_its_program():
    leaked = []
    interpreted(lambda x: leaked.append(x) or x)
    with pytest.raises(ValueError, match="outside the Program"):
        interpreted(lambda x: x + leaked[0])


def test_a_result_is_dropped_after_its_last_use(monkeypatch, request):
    made, alive = [], []

    def watched(x):
        alive.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(result := np.sin(x)))
        return result

    monkeypatch.setattr(OPS["pd_op.sin"], "kernels", [Kernel(watched)])
    cache.clear()
    request.addfinalizer(cache.clear)
    interpreted(lambda x: x.sin().sin().sin().sin())(paddle.ones([1]))
    assert alive == [0, 1, 1, 1]
