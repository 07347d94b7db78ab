import numpy as np

from piragua._src.ops import rounding
from tests.ops.harness import (
    Call,
    OpCase,
    broadcast_pairs,
    complexes,
    integers,
    normal,
    singles,
    special_value_pairs,
    special_values,
)

SIGNED = Call(np.array([[7], [-7], [6], [0], [2**53 + 1]]), np.array([2, -2, 3, -1]))


def steps(function, reference, *samples):
    return OpCase(function, reference, [*singles(), *special_values(), *samples])


def clear_of_zero(*shape):
    """A tiny divisor would put a step within reach of the numerical gradient."""
    values = normal(*shape)
    return np.asarray(values + np.sign(values) / 4)


def division(function, reference):
    samples = [*broadcast_pairs(clear_of_zero), *special_value_pairs(), SIGNED]
    return OpCase(function, reference, samples, dtypes=["float32"])


def truncated(x, y):
    if x.dtype.kind == "f":
        return np.trunc(x / y)
    return abs(x) // abs(y) * np.sign(x) * np.sign(y)


CASES = [
    steps(rounding.floor, np.floor),
    steps(rounding.ceil, np.ceil),
    steps(rounding.trunc, np.trunc),
    steps(rounding.signbit, np.signbit, Call(integers(5))),
    steps(rounding.round, np.round, Call(normal(5), 1), Call(np.arange(-30, 30, 5), -1)),
    OpCase(rounding.frac, lambda x: np.modf(x)[0], singles()),
    division(rounding.floor_divide, np.floor_divide),
    division(rounding.remainder, np.remainder),
    OpCase(
        rounding.remainder,
        lambda x, y: x - y * np.round(x / y),
        [Call(3 * complexes(4), complexes(4))],
    ),
    division(rounding.trunc_divide, truncated),
    OpCase(rounding.gcd, np.gcd, broadcast_pairs(integers)),
    OpCase(rounding.lcm, np.lcm, broadcast_pairs(integers)),
    OpCase(rounding.copysign, np.copysign, [*broadcast_pairs(), *special_value_pairs()]),
    OpCase(rounding.nextafter, np.nextafter, broadcast_pairs(), gradients=0),
    OpCase(
        rounding.ldexp,
        np.ldexp,
        [Call(normal(3, 1), integers(4)), Call(np.array([0.0, np.inf]), np.array([9000, -9000]))],
    ),
    steps(rounding.frexp, lambda x: (np.frexp(x)[0], np.frexp(x)[1] * 1.0)),
]
