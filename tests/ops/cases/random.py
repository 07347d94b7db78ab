"""Draws from a fixed key. `tests/ops/test_random.py` tests the distributions."""

import numpy as np

import piragua as pg
from piragua._src.ops import counting, random, sampling
from piragua._src.ops.nn.dropout import thinned
from tests.ops.harness import Call, OpCase, Raises, ones, uniform

KEY = np.array([3, 4])
BITS = np.random.default_rng(0).integers(-(2**63), 2**63, (2, 5))


def stream(key=KEY):
    return np.random.default_rng(key)


def split_mix(position, start):
    """Return an output of SplitMix64, in NumPy's unsigned integers."""
    position, start = (np.array(x, ndmin=1).astype(np.uint64) for x in (position, start))
    z = start + position * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> 31)


def bits_of(key, shape):
    start = split_mix(key[1], split_mix(1, key[0]))
    return split_mix(np.arange(np.prod(shape)), start).reshape(shape)


def fraction(bits, digits=52):
    return (bits.astype(np.uint64) >> 64 - digits) / 2**digits


def normal(bits):
    angle = 2 * np.pi * fraction(split_mix(1, bits))
    return np.sqrt(-2 * np.log1p(-fraction(bits))) * np.sin(angle)


def normal_float32(bits):
    radius = np.sqrt(-2 * np.log(fraction(bits, 31) + 2**-32))
    return (radius * np.sin(bits.astype(np.int32) / 2**32 * np.pi)).astype(np.float32)


def below(bits, count):
    return (bits.astype(np.uint64).astype(object) * int(count) >> 64).astype(np.int64)


def top_p_tokens(x, ps):
    return sampling.top_p_sampling(x, ps)[1]


def case(function, reference, *samples, errors=()):
    return OpCase(function, reference, samples, errors, dtypes=(), gradients=0, fixed_sizes=True)


CASES = [
    case(counting.flat_indices, lambda shape: np.arange(6).reshape(shape), Call([2, 3])),
    case(
        counting.random_bits,
        lambda position, start: split_mix(position, start).view(np.int64),
        Call(np.arange(5), BITS),
    ),
    case(counting.unit_float32, lambda bits: fraction(bits, 24).astype("float32"), Call(BITS)),
    case(counting.unit_float64, fraction, Call(BITS)),
    case(counting.normal_float32, normal_float32, Call(BITS)),
    case(counting.normal_float64, normal, Call(BITS)),
    case(
        counting.shuffled_positions,
        lambda picks: np.array([1, 4, 0, 2, 3]),
        Call(np.array([0, -5, 1, 1, 1])),
    ),
    case(counting.integer_below, below, Call(BITS, np.array(2**31 - 1))),
    OpCase(
        thinned,
        lambda x, key, p, divisor, axes: (fraction(bits_of(key, [4]), 24) >= p) * x / divisor,
        [Call(uniform(3, 4), KEY, 0.5, 0.25, [1])],
        fixed_sizes=True,
    ),
    case(
        random.draw_uniform,
        lambda key, shape, dtype, low, high: low + (high - low) * fraction(bits_of(key, shape)),
        Call(KEY, [2, 3], "float64", -1, 3),
        errors=[Raises(TypeError, "cannot draw int32", KEY, [2], "int32", 0, 1)],
    ),
    case(
        random.draw_normal,
        lambda key, shape, dtype, mean, std: mean + std * normal(bits_of(key, shape)),
        Call(KEY, [2, 3], "float64", 1, 2),
        errors=[Raises(ValueError, "negative", KEY, [-2], "float32", 0, 1)],
    ),
    case(
        random.draw_integers,
        lambda key, shape, dtype, low, high: low + below(bits_of(key, shape), high - low),
        Call(KEY, [5], "int64", -3, 4),
        errors=[
            Raises(ValueError, "less than high", KEY, [2], "int64", 1, 1),
            Raises(ValueError, "int8 cannot hold", KEY, [2], "int8", 0, 129),
        ],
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
    case(
        top_p_tokens,
        lambda x, ps: x.argmax(-1)[:, None],
        Call(np.array([[0.1, 0.7, 0.2], [0.6, 0, 0.4]]), np.array([0.5, 0.1])),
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
