"""Draws from a fixed key. `tests/ops/test_random.py` tests the distributions."""

import numpy as np

import piragua as pg
from piragua._src.ops import random
from tests.ops.harness import Call, OpCase, Raises, ones, uniform

KEY = np.array([3, 4])


def stream(key=KEY):
    return np.random.default_rng(key)


def case(function, reference, *samples, errors=()):
    return OpCase(function, reference, samples, errors, dtypes=(), gradients=0, fixed_sizes=True)


CASES = [
    case(
        random.draw_uniform,
        lambda key, shape, dtype, low, high: stream(key).uniform(low, high, shape),
        Call(KEY, [2, 3], "float64", -1, 3),
        errors=[Raises(TypeError, "cannot draw int32", KEY, [2], "int32", 0, 1)],
    ),
    case(
        random.draw_normal,
        lambda key, shape, dtype, mean, std: stream(key).normal(mean, std, shape),
        Call(KEY, [2, 3], "float64", 1, 2),
        errors=[Raises(ValueError, "negative", KEY, [-2], "float32", 0, 1)],
    ),
    case(
        random.draw_integers,
        lambda key, shape, dtype, low, high: stream(key).integers(low, high, shape),
        Call(KEY, [5], "int64", -3, 4),
        errors=[Raises(ValueError, "less than high", KEY, [2], "int64", 1, 1)],
    ),
    case(random.draw_order, lambda key, n, _: stream(key).permutation(n), Call(KEY, 6, "int32")),
    case(random.draw_poisson, lambda x, key: stream(key).poisson(x) * 1.0, Call(uniform(4), KEY)),
    case(random.draw_gamma, lambda x, key: stream(key).gamma(x), Call(uniform(4), KEY)),
    case(
        random.draw_binomial,
        lambda count, prob, key: stream(key).binomial(count, prob),
        Call(np.array([5, 9]), np.array([0.3, 0.6]), KEY),
    ),
    # What follows is certain, whatever the key.
    case(pg.bernoulli, np.copy, Call(np.array([0.0, 1.0, 1.0]))),
    case(
        pg.multinomial,
        lambda x, count, *_: x.argmax(-1)[:, None].repeat(count, 1),
        Call(np.array([[0, 3.0, 0], [1e-300, 0, 0]]), 4, True),
        Call(np.array([[0, 0, 2.0]]), 1),
        errors=[Raises(ValueError, "1 or 2 axes", ones((1, 1, 1)))],
    ),
    OpCase(
        pg.nn.functional.dropout,
        lambda x, p, training=True, mode=None: x * (1 - p if mode or training else 1),
        [
            Call(uniform(3, 2), 1.0),
            Call(uniform(3, 2), 0.3, training=False),
            Call(uniform(3, 2), 0.3, training=False, mode="downscale_in_infer"),
        ],
        errors=[Raises(ValueError, "between 0 and 1", ones(2), 1.5)],
    ),
]
