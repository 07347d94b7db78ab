import numpy as np

from piragua._src.ops import comparison, logic
from tests.ops.harness import (
    Call,
    OpCase,
    booleans,
    broadcast_pairs,
    integers,
    normal,
    singles,
    special_value_pairs,
    special_values,
)


def ordering(function, reference):
    huge = np.array([2**63 - 1, 2**53 + 1, -4])
    return OpCase(
        function, reference, [*broadcast_pairs(), *special_value_pairs(), Call(huge, huge - 1)]
    )


CASES = [
    ordering(comparison.equal, np.equal),
    ordering(comparison.not_equal, np.not_equal),
    ordering(comparison.less_than, np.less),
    ordering(comparison.less_equal, np.less_equal),
    ordering(comparison.greater_than, np.greater),
    ordering(comparison.greater_equal, np.greater_equal),
    ordering(comparison.maximum, np.maximum),
    ordering(comparison.minimum, np.minimum),
    ordering(comparison.fmax, lambda x, y: np.where(np.isnan(x) | (y > x), y, x)),
    ordering(comparison.fmin, lambda x, y: np.where(np.isnan(x) | (y < x), y, x)),
    OpCase(comparison.isnan, np.isnan, special_values()),
    OpCase(
        comparison.where,
        np.where,
        [Call(booleans(3, 1), normal(4), normal(3, 4)), Call(booleans(5), normal(5), 0.5)],
    ),
    OpCase(
        logic.bitwise_and, np.bitwise_and, broadcast_pairs(integers) + broadcast_pairs(booleans)
    ),
    OpCase(logic.bitwise_or, np.bitwise_or, broadcast_pairs(integers) + broadcast_pairs(booleans)),
    OpCase(logic.bitwise_not, np.invert, singles(integers) + singles(booleans)),
]
