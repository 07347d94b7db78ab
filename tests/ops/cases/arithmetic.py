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
    OpCase(arithmetic.neg, np.negative, singles()),
    OpCase(elementwise.conj, np.conj, [*singles(complexes), Call(normal(2))]),
]
