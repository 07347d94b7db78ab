"""Repeats of an eager call, which run a thunk."""

import numpy as np
import pytest

import piragua as p
from piragua._src.compiler.bound import Bound
from piragua._src.dispatch import cache, dispatcher
from piragua._src.dispatch.state import using
from piragua._src.ops.nn.alignment import with_scaled_gradient

CALLS = [
    lambda x, y: x + y,
    lambda x, y: y - x,
    lambda x, y: x * x,
    lambda x, y: x / y.detach(),
    lambda x, y: 2 / x,
    lambda x, y: x**1.5,
    lambda x, y: x @ y,
    lambda x, y: p.tanh(x),
    lambda x, y: p.subtract(x, y),
    lambda x, y: p.nn.functional.leaky_relu(x, 0.25),
    lambda x, y: x.sum(),
    lambda x, y: x.sum(axis=[1]),
    lambda x, y: x.reshape([9]),
    lambda x, y: p.concat([x, y], axis=1),
    lambda x, y: x.split([1, 2], 1)[1],
    lambda x, y: x.scale(2.5, 1),
    lambda x, y: x.tile([2, 1, 2]),
    lambda x, y: p.nn.functional.linear(x, y),
]


def operands(seed):
    values = np.random.default_rng(seed).uniform(1, 2, (2, 3, 3))
    return [p.to_tensor(part, stop_gradient=False) for part in values]


@pytest.mark.parametrize("call", CALLS)
def test_a_repeat_gives_the_values_and_gradients_of_a_first_call(call, monkeypatch):
    def outcome(result, x, y):
        with p.no_grad():
            for written in (x, y, result):
                written.add_(p.ones_like(written))  # the tape must keep the old values
        grads = p.grad(result, [x, y], allow_unused=True)
        return [x if x is None else x.numpy() for x in (result, *grads)]

    cache.clear()
    inputs = operands(1)
    first = outcome(call(*inputs), *inputs)
    call(*operands(0))
    inputs = operands(1)
    with monkeypatch.context() as patch:
        patch.delattr(dispatcher, "apply")
        result = call(*inputs)
    np.testing.assert_equal(outcome(result, *inputs), first)


def test_a_repeated_view_tapes_its_other_operands():
    for seed in range(4):
        x, factor = operands(seed)
        with_scaled_gradient(x, factor).sum().backward()
        np.testing.assert_array_equal(x.grad.numpy(), factor.numpy())


def test_a_float_operand_is_an_argument_of_one_thunk():
    x = p.to_tensor([3.0], stop_gradient=False)
    for _ in range(2):
        x * 0.5
    count, numbers = len(cache.entries), [0.5, 0.0, -0.0, 1e300, 0.1, np.nan]
    results = [x * number for number in numbers]
    assert len(cache.entries) == count
    with np.errstate(over="ignore"):
        expected = np.float32(numbers)
    np.testing.assert_equal([y.item() for y in results], list(3 * expected))
    np.testing.assert_equal([p.grad(y, x)[0].item() for y in results], list(expected))


def test_hooks_see_what_a_repeat_saves():
    x, packed = p.ones([2], requires_grad=True), []
    for _ in range(3):
        x.exp()
    with p.autograd.saved_tensors_hooks(lambda y: packed.append(y) or y, lambda y: y):
        x.exp()
    assert len(packed) == 1


def test_numbers_that_are_equal_as_keys_are_told_apart():
    x = p.ones([2], "int64")
    for _ in range(3):
        assert [(x * n).dtype for n in (1, 1.0, True)] == [p.int64, p.float32, p.int64]
        assert [np.signbit((x * n).numpy()[0]) for n in (0.0, -0.0)] == [False, True]


def test_a_repeated_view_shares_memory_and_notices_writes():
    for _ in range(3):
        scale = p.to_tensor(2.0, stop_gradient=False)
        x = p.ones([2, 2]) * scale
        flat = x.reshape([4])
        total = (x * x).sum()
        flat[0] = 5
        assert x[0, 0].item() == 5
        total.backward()
        assert scale.grad.item() == 16  # from the values before the write


@pytest.mark.parametrize("call", [CALLS[0], CALLS[4], CALLS[6], CALLS[11]])
def test_reference_kernels_can_be_had_after_a_generated_one_has_run(call, monkeypatch):
    runs, run = [], Bound.kernel
    monkeypatch.setattr(Bound, "kernel", lambda *args: runs.append(1) or run(*args))
    cache.clear()
    x, y = p.ones([256, 256]), p.ones([256, 256])
    for _ in range(3):
        call(x, y)
    assert len(runs) == 3
    with using(tuned=False):
        call(x, y)
    assert len(runs) == 3
    cache.clear()


def test_a_number_that_a_function_works_on_is_part_of_the_key():
    x = p.to_tensor([1.1])
    for _ in range(3):
        assert [p.add(x, y, alpha=2.0).item() for y in (1.0, 2.0)] == pytest.approx([3.1, 5.1])
        assert (x**1.5).item() == pytest.approx(1.1**1.5)
    y = p.to_tensor([1.1], stop_gradient=False)
    assert [(y**2.0).grad_fn.name() for _ in range(3)] == ["SquareGradNode"] * 3
