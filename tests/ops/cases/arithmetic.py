import numpy as np

from piragua._src.ops import arithmetic, elementwise
from tests.ops.harness import (
    Call,
    OpCase,
    Raises,
    broadcast_pairs,
    complexes,
    integers,
    normal,
    ones,
    singles,
    special_value_pairs,
)


def binary(function, reference):
    return OpCase(
        function,
        reference,
        [
            *broadcast_pairs(),
            *special_value_pairs(),
            Call(complexes(3), complexes(3)),
            Call(integers(4), integers(4, low=1)),
            Call(integers(4), 0.25),
            Call(2, normal(3)),
        ],
        errors=[
            Raises(ValueError, "broadcast", ones(2), ones(3)),
            Raises(TypeError, "promotion", ones(2, "int32"), ones(2)),
        ],
    )


CASES = [
    binary(arithmetic.add, np.add),
    binary(arithmetic.subtract, np.subtract),
    binary(arithmetic.multiply, np.multiply),
    binary(arithmetic.divide, np.divide),
    OpCase(arithmetic.square, np.square, [*singles(), Call(complexes(3)), Call(integers(3))]),
    OpCase(arithmetic.reciprocal, lambda x: x**-1.0, [*singles(), Call(complexes(3))]),
    OpCase(arithmetic.deg2rad, np.deg2rad, [Call(normal(3)), Call(integers(3))]),
    OpCase(arithmetic.rad2deg, np.rad2deg, [Call(normal(3)), Call(integers(3))]),
    OpCase(
        arithmetic.scale,
        lambda x, scale=1, bias=0, after=True: x * scale + bias * (1 if after else scale),
        [
            *singles(scale=2.5, bias=-1.0),
            Call(normal(3)),
            Call(normal(3), 3.0, 0.5, False),
            Call(normal(3), normal(), 1.0),
            Call(np.array([2**53 + 1]), 3, 2),
        ],
        errors=[Raises(ValueError, "one element", ones(2), ones(2))],
    ),
    OpCase(
        arithmetic.lerp,
        lambda x, y, weight: (1 - weight) * x + weight * y,
        [*broadcast_pairs(weight=0.75), Call(normal(3), normal(3), normal(4, 1))],
    ),
    OpCase(
        arithmetic.add_n,
        sum,
        [Call([normal(2, 3), normal(2, 3), normal(2, 3)]), Call([integers(2)])],
        errors=[Raises(ValueError, "differ", [ones(2), ones(1)])],
    ),
    OpCase(arithmetic.neg, lambda x: (-1 * x).astype(x.dtype), [*singles(), Call(normal(5) > 0)]),
    OpCase(elementwise.conj, np.conj, [*singles(complexes), Call(normal(2))]),
]
