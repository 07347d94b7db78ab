import numpy as np
import pytest

import piragua as p
from piragua._src.compiler import Executable
from piragua._src.dispatch.state import using

CALLS = [
    lambda x, y: x + y,
    lambda x, y: y - x,
    lambda x, y: x * x,
    lambda x, y: 2 / x,
    lambda x, y: x @ y,
    lambda x, y: p.tanh(x),
    lambda x, y: x.sum(axis=1),
    lambda x, y: x.reshape([9]),
]


@pytest.mark.parametrize("call", CALLS)
def test_a_repeat_gives_the_values_and_gradients_of_a_first_call(call):
    from piragua._src.dispatch import shortcuts

    def run(seed):
        values = np.random.default_rng(seed).uniform(1, 2, (2, 3, 3))
        x, y = (p.to_tensor(part, stop_gradient=False) for part in values)
        result = call(x, y)
        return [result.numpy(), p.grad(result.sum(), x)[0].numpy()]

    shortcuts.forget()
    first = run(1)
    shortcuts.forget()
    run(0)
    np.testing.assert_equal(run(1), first)


def test_numbers_that_are_equal_as_keys_are_told_apart():
    x = p.ones([2], "int64")
    for _ in range(2):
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


@pytest.mark.parametrize("call", CALLS[:-1])
def test_reference_kernels_can_be_had_after_a_generated_one_has_run(call, monkeypatch):
    runs, run = [], Executable.__call__
    monkeypatch.setattr(Executable, "__call__", lambda *xs: runs.append(1) or run(*xs))
    x, y = p.ones([256, 256]), p.ones([256, 256])
    for _ in range(3):
        call(x, y)
    assert len(runs) >= 3
    runs.clear()
    with using(tuned=False):
        call(x, y)
    assert not runs
