import numpy as np

from piragua._src.ops import closeness, comparison, logic
from tests.ops.harness import (
    Call,
    OpCase,
    Raises,
    booleans,
    broadcast_pairs,
    complexes,
    integers,
    normal,
    ones,
    singles,
    special_value_pairs,
    special_values,
)


def ordering(function, reference):
    huge = np.array([2**63 - 1, 2**53 + 1, -4])
    return OpCase(
        function, reference, [*broadcast_pairs(), *special_value_pairs(), Call(huge, huge - 1)]
    )


def logical(function, reference):
    return OpCase(function, reference, [*broadcast_pairs(booleans), *special_value_pairs()])


def shift(function, on_ints):
    """Python's integers are the reference. A negative distance counts as a very long one."""

    def reference(x, y, is_arithmetic=True):
        values = x if is_arithmetic else x.view("uint8")
        shifted = on_ints(values.astype(object), np.where(y < 0, 99, y).astype(object))
        return (shifted % 256).astype("uint8").view(x.dtype)

    x, y = np.array([[-128], [-7], [0], [93]], "int8"), np.array([-1, 0, 1, 7, 8, 70], "int8")
    samples = [Call(x, y), Call(x, y, False), Call(x.view("uint8"), y.view("uint8"))]
    return OpCase(function, reference, samples)


def near_pairs():
    x = normal(8)
    return [
        *broadcast_pairs(rtol=0.5, atol=0.25),
        *special_value_pairs(),
        Call(x, x.copy()),
        Call(np.array([np.nan, 1]), np.array([np.nan, 1]), equal_nan=True),
        Call(complexes(9), complexes(9), atol=1.5),
        Call(np.array([0, 255], "uint8"), np.array([1, 0], "uint8"), atol=1),
    ]


CASES = [
    logical(logic.logical_and, np.logical_and),
    logical(logic.logical_or, np.logical_or),
    logical(logic.logical_xor, np.logical_xor),
    OpCase(logic.logical_not, np.logical_not, [*singles(booleans), *special_values()]),
    OpCase(logic.bitwise_xor, np.bitwise_xor, broadcast_pairs(integers)),
    shift(logic.bitwise_left_shift, np.left_shift),
    shift(logic.bitwise_right_shift, np.right_shift),
    OpCase(closeness.isclose, np.isclose, near_pairs()),
    OpCase(closeness.allclose, np.allclose, near_pairs()),
    OpCase(
        closeness.equal_all,
        np.array_equal,
        [
            *broadcast_pairs(),
            Call(ones(2), ones(2)),
            Call(ones(2), ones(1)),
            Call(ones(0), ones(0)),
        ],
        errors=[Raises(TypeError, "y is int32", ones(2), ones(2, "int32"))],
    ),
    OpCase(comparison.isinf, np.isinf, [*special_values(), Call(integers(2))]),
    OpCase(comparison.isfinite, np.isfinite, [*special_values(), Call(integers(2))]),
    OpCase(comparison.isposinf, np.isposinf, special_values()),
    OpCase(comparison.isneginf, np.isneginf, special_values()),
    OpCase(
        comparison.heaviside,
        np.heaviside,
        [*broadcast_pairs(), Call(np.zeros(2), np.inf)],
        smooth_where=lambda x, y: x != 0,
    ),
    OpCase(
        comparison.nan_to_num,
        np.nan_to_num,
        [*singles(), Call(np.array([np.nan, np.inf, -np.inf]), nan=1, posinf=2, neginf=3)],
    ),
    OpCase(
        comparison.clip,
        lambda x, min=None, max=None: np.clip(x, min, max),
        [
            *singles(min=-0.5, max=0.25),
            Call(np.array([np.nan, np.inf, -np.inf]), 0),
            Call(normal(9), max=normal()),
            Call(normal(9), -abs(normal(9)), 0.5),
            Call(integers(9), -2, 3),
            Call(integers(9), -2.5, 3),
        ],
        errors=[Raises(ValueError, "above max", ones(2), 2, 1)],
    ),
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
