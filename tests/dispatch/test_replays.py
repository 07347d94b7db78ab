"""Repeats of an eager call that comes to several kernels."""

import numpy as np
import pytest

import piragua as p
from piragua._src.dispatch import cache, dispatcher
from piragua._src.dispatch.calls import cached


def floats(seed, dtype="float32", shape=(2, 3)):
    return p.to_tensor(np.random.default_rng(seed).uniform(1, 2, shape)).astype(dtype)


@pytest.mark.parametrize(
    ("call", "make"),
    [
        (lambda x: x * 0.3, lambda seed: [floats(seed, "bfloat16")]),
        (lambda x, y: x * y, lambda seed: [floats(seed), floats(seed + 1, "bfloat16")]),
        (lambda x: p.nn.functional.softmax(x, -1, "float32"), lambda n: [floats(n, "float16")]),
        (p.nn.functional.swiglu, lambda seed: [floats(seed), floats(seed + 1)]),
        (p.nn.functional.linear, lambda seed: [floats(seed), floats(seed, shape=(3, 6000))]),
    ],
)
def test_a_replay_gives_what_a_first_call_does(call, make, monkeypatch):
    cache.clear()
    inputs = make(1)
    first = call(*inputs)
    call(*make(0))
    with monkeypatch.context() as patch:
        patch.delattr(dispatcher, "apply")
        again = call(*inputs)
    assert again.dtype == first.dtype and again.tolist() == first.tolist()


def test_another_number_is_not_replayed():
    x = floats(0, "bfloat16")
    for factor in (2.0, 2.0, 2.0, 4.0, 0.0, 0.0, 0.0, -0.0):
        expected = x.astype("float32").numpy() * np.float32(factor)
        assert (x * factor).astype("float32").numpy().tobytes() == expected.tobytes()


def _written(x):
    y = x + 1
    y[0] = 5
    return y * 2


@pytest.mark.parametrize(
    "function",
    [
        _written,
        lambda x: x * (x[0, 0] + 1),
        lambda x: x * p.exp(x[0]),
        lambda x: x + p.rand([2, 3]),
    ],
)
def test_what_the_ops_do_not_tell_is_done_each_time(function):
    repeated = cached(function)
    for seed in range(4):
        p.seed(seed)
        expected = function(floats(seed))
        p.seed(seed)
        assert repeated(floats(seed)).tolist() == expected.tolist()


def test_a_call_that_was_watched_off_the_tape_still_has_a_gradient():
    shortcut = cached(lambda x: (x.detach() if x.stop_gradient else x) * 2 + 1)
    x = floats(0)
    for _ in range(3):
        shortcut(x)
    x.stop_gradient = False
    assert p.grad(shortcut(x), x)[0].tolist() == [[2] * 3] * 2
