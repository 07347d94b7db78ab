"""Constants move into the weights of a product only where that changes no more than rounding."""

import numpy as np
import pytest

import piragua as p
from piragua._src.compiler import Options, backends, compile, passes
from piragua._src.dispatch.state import using
from piragua._src.dispatch.tracer import trace


def product(x, weight):
    return x @ p.full([9, 2], weight)


CASES = {
    "a count stays exact": (1, lambda x: p.floor(product(x[:, :9], 1) / 41 * 41)),
    "the weights would overflow": (1e-30, lambda x: product(x, 0.5e5 + 0.5) * 1e35),
    "the weights would underflow": (1e30, lambda x: product(x, 1e-30) * 1e-20),
    "the bias would overflow": (-1, lambda x: (product(x, 100.5) + 904.5) * 1e36),
    "a bias rounds on purpose": (1, lambda x: product(x, 0.3) + 12582912 - 12582912),
    "a negative factor of zero": (0, lambda x: 1 / (product(x, 0.5) * -2)),
    "a factor that is zero": (-1, lambda x: 1 / (product(x, 0.5) * 0)),
    "an infinity times zero": (np.inf, lambda x: product(x, 0.5) * 0 + 1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_value_survives(name):
    fill, function = CASES[name]
    x = p.full([3, 9], fill)
    with using(tuned=False):
        expected = function(x)
    program = trace(lambda x: [function(x)], {"x": x.meta})
    (found,) = compile(program, options=Options(freeze_parameters=True))(x)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-5)


def test_factors_of_either_sign_move_where_a_term_follows():
    def function(x):
        return [(product(x, 0.3) + 0.5) * p.to_tensor([-2.0, 3.0]) + 0.25]

    program = trace(function, {"x": p.ones([3, 9]).meta})
    passes.run_passes(program, backends.for_device(None), Options(freeze_parameters=True))
    steps = [op.definition.label for op in program.block.ops if op.operands]
    assert steps == ["matmul", "add", "fetch"]
