"""A compiled call shares memory, and gives gradients, as the same ops in eager code do."""

import itertools
import weakref

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src import control
from piragua._src.compiler import compile, splitting
from piragua._src.compiler.runner import Runner
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace


def leaf(*values):
    return p.to_tensor(values, "float32", stop_gradient=False)


def compiled(function, *examples):
    return Runner(trace(function, {str(n): x.meta for n, x in enumerate(examples)}))


def sharing(tensors):
    pairs = itertools.combinations([x._contiguous() for x in tensors], 2)
    return [np.shares_memory(a, b) for a, b in pairs]


def doubled(x, count):
    start = [p.zeros([], "int64"), x]
    return control.while_loop(lambda n, _: n < count, lambda n, y: [n + 1, y * 2], start)[1]


def swapped(x, y, count):
    start = [p.zeros([], "int64"), x, y]
    return control.while_loop(lambda n, *_: n < count, lambda n, a, b: [n + 1, b, a], start)[1:]


WEIGHT = p.ones([2, 3], requires_grad=True)
RESULTS = {
    "copies": lambda x, n: [x.clone(), x.cast("float32"), WEIGHT.clone(), x.T.clone()],
    "equal results": lambda x, n: [x.square(), x.square(), x.square().reshape([-1])],
    "constants": lambda x, n: [p.arange(3.0) * 2, p.arange(3.0) * 2, p.ones([2])],
    "views of sources": lambda x, n: [x, (x + 1).sum(), x.T[1:], WEIGHT[:1].detach()],
    "views of results": lambda x, n: [(y := x * 2)[:1], y.T, y[1:]],
    "an index that is a tensor": lambda x, n: [x[:, n], p.gather(x, n)],
    "a branch": lambda x, n: [control.cond(n > 0, lambda: x[::-1], lambda: x.clone())],
    "a loop and its view": lambda x, n: [(y := doubled(x * 1, n)), y[n]],
    "a loop": lambda x, n: [doubled(x, n)],
    "a loop that passes memory on": lambda x, n: [y[n] for y in swapped(x, x * 2, n)],
}


@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.parametrize("name", RESULTS)
def test_results_share_memory_as_eager_ones_do(name, needs_grad):
    x, function = p.ones([2, 3], requires_grad=needs_grad), RESULTS[name]
    runner = compiled(function, x, p.to_tensor(0))
    for count in map(p.to_tensor, (0, 1)):
        found, expected = ([*f(x, count), *f(x, count)] for f in (runner, function))
        assert sharing([x, WEIGHT, *found]) == sharing([x, WEIGHT, *expected])
        assert [y.tolist() for y in found] == [y.tolist() for y in expected]
        assert [y.stop_gradient for y in found] == [y.stop_gradient for y in expected]


@pytest.mark.parametrize("rows", [0, 2])  # no plan serves an empty tensor
def test_every_result_of_a_compiled_program_is_new_memory(rows):
    def function(x):
        return [x.clone(), x.T, (y := x * 2), y.clone(), y.T]

    x = p.ones([rows, 3])
    results = compile(trace(function, {"x": x.meta._replace(shape=(-1, 3))}))(x)
    assert len({id(y._counter()) for y in (x, *results)}) == 6
    assert not any(sharing([x, *results]))


def test_a_result_is_from_before_the_update_of_its_parameter():
    total = p.ones([2])

    def function():
        before = total.clone()
        total.scale_(2)
        return [before]

    (before,) = compile(trace(function, {}))()
    assert (before.tolist(), total.tolist()) == ([1, 1], [2, 2])


def heads(x, a, b):
    return [(x * a).sum(), (x * b).sqrt().sum()]


@pytest.mark.parametrize("most", [1, 16])
def test_an_unused_result_gives_no_gradient(most, monkeypatch):
    monkeypatch.setattr(splitting, "_MAX_BACKWARDS", most)
    x, a, b = leaf(0), leaf(3), leaf(4)
    compiled(heads, x, a, b)(x, a, b)[0].backward()
    assert (x.grad.item(), b.grad) == (3, None)


def test_results_that_share_no_step_are_walked_once_each():
    x, a, b = leaf(1), leaf(3), leaf(4)
    first, second = compiled(heads, x, a, b)(x, a, b)
    first.backward()
    second.backward()
    assert (x.grad.item(), a.grad.item(), b.grad.item()) == (4, 1, 0.25)
    with pytest.raises(RuntimeError, match="retain_graph"):
        first.backward()


def test_values_are_freed_although_a_result_is_unused():
    x = leaf(1, 2) * 1
    hidden, loss = compiled(lambda x: [(y := x.sin()), y.sum()], x)(x)
    memory = weakref.ref(x._array)
    del x
    loss.backward()
    assert memory() is None and hidden.shape == [2]


def test_a_result_that_feeds_another_has_its_gradient():
    x = leaf(1, 2)
    runner = compiled(lambda x: [(y := x * 3), (y * y).sum()], x)
    features, score = runner(x)
    assert p.grad(score, features)[0].tolist() == [6, 12]
    features, score = runner(x)
    features.register_hook(lambda grad: grad * 0.5)
    score.backward()
    assert x.grad.tolist() == [9, 18]


def test_a_view_of_an_input_that_feeds_another_result_has_its_gradient():
    x = leaf(1, 2)
    tail, score = compiled(lambda x: [(y := x[1:]), (y * y).sum()], x)(x)
    assert p.grad(score, tail)[0].tolist() == [4] and sharing([x, tail]) == [True]


def test_the_branch_that_is_not_taken_gives_no_gradient():
    def function(x, a, flag):
        steep = (x * 0).sqrt()
        return [control.cond(flag, lambda: x * 2, lambda: a + steep)]

    x, a, flag = leaf(1), leaf(1), p.to_tensor(True)
    runner = compiled(function, x, a, flag)
    for _ in range(2):
        runner(x, a, flag)[0].backward()
    assert (x.grad.item(), a.grad) == (4, None)


@pytest.mark.parametrize(
    "function",
    [
        lambda w, n: [control.cond(n > 0, lambda: w * 2, lambda: p.ones([1]))],
        lambda w, n: control.while_loop(
            lambda i, _: i < n, lambda i, y: [i + 1, y + w], [n * 0, p.ones([1])]
        )[1:],
    ],
)
def test_the_path_decides_whether_a_result_has_a_gradient(function):
    w = leaf(1)
    runner = compiled(function, w, p.to_tensor(0))
    assert [runner(w, p.to_tensor(n))[0].stop_gradient for n in (0, 1)] == [True, False]


@pytest.mark.parametrize("rows", [2, 256])
@pytest.mark.parametrize("write", [p.Tensor.zero_, lambda x: x.set_value(x * 0)])
def test_logits_may_be_written_before_backward(rows, write):
    source, labels = p.randn([rows, 128]).requires_grad_(), p.arange(rows) % 128
    with using(tuned=False):
        (expected,) = p.grad(F.cross_entropy(source, labels), source)
    loss = F.cross_entropy(logits := source * 1, labels)
    write(logits)
    np.testing.assert_allclose(p.grad(loss, source)[0].numpy(), expected.numpy(), atol=1e-6)


def test_a_step_does_not_change_what_a_gradient_computes_again():
    weight = p.nn.Parameter(p.zeros([128, 128]))
    (loss,) = compiled(lambda: [weight.exp().sum()])()
    weight.grad = p.ones([128, 128])
    p.optimizer.SGD(1.0, [weight]).step()
    assert p.grad(loss, weight)[0].unique().tolist() == [1]


def test_to_static_leaves_stop_gradient_as_eager_code_does():
    def cleared(x):
        x.zero_()
        return x + 1, (x.detach() * 2).requires_grad_()

    x = leaf(1) * 1
    plain, watched = p.jit.to_static(cleared, full_graph=True)(x)
    assert [y.stop_gradient for y in (x, plain, watched)] == [True, True, False]
