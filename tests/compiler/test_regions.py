"""Loops and branches that run without Python."""

import signal

import numpy as np
import pytest

import piragua as p
from piragua.static.nn import cond, while_loop
from tests.kernels.harness import compiled


def native(program):
    """Tell whether it ran as one plan, with jumps."""
    (segment,) = program.segments
    return all("jump" in plan.launches for plan in segment.plans.values())


@pytest.mark.parametrize("trips", [0, 1, 7])
def test_variables_may_trade_places_and_branch(trips):
    def function(count, x):
        outside = p.exp(x)

        def trip(i, a, b):
            return [i + 1, b, cond(i > 2, lambda: a + outside, lambda: p.tanh(a) * b)]

        results = while_loop(lambda i, *_: i < count, trip, [p.zeros([]), x, p.ones_like(x)])
        return [*results, outside + 1]

    program, inputs = (
        compiled(function, [], [-1, 5]),
        (p.full([], trips, "float32"), p.randn([3, 5])),
    )
    for result, wanted in zip(program(*inputs), function(*inputs), strict=True):
        np.testing.assert_allclose(result.numpy(), wanted.numpy(), 1e-5, 1e-6)
    assert native(program)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrence_is_one_plan(kind):
    layer = getattr(p.nn, kind)(6, 20, direction="bidirect")
    with p.no_grad():
        program = compiled(lambda x: layer(x)[0], [-1, -1, 6], freeze_parameters=True)
    for shape in [3, 9, 6], [1, 1, 6]:
        x = p.randn(shape)
        np.testing.assert_allclose(program(x)[0].numpy(), layer(x)[0].numpy(), atol=1e-5)
    assert native(program)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer signal")
def test_an_endless_loop_can_be_interrupted():
    program = compiled(lambda x: while_loop(lambda x: x > 0, lambda x: [x * 1], [x]), [])
    program(p.zeros([]))
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            program(p.ones([]))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert native(program)
