import operator

import numpy as np

from tests.ops.harness import Call, OpCase, Raises, booleans, normal, ones

ROWS = np.array([2, -3, 2])
INDICES = [
    1,
    (-1, 2, 0),
    np.s_[::-2, None, ..., 1:],
    np.s_[5:-9:-1, 1],
    ROWS,
    np.s_[:, [[0], [3]], [1, 0]],
    (ROWS, slice(None), [1, 0, 1]),
    np.array(1),
    np.array([True, False, True]),
    (slice(1, None), booleans(4, 2)),
    True,
    (),
]


def written(x, index, value):
    x = x * 1
    x[index] = value
    return x


def cut(x, start, end):
    return x[start:end]


CASES = [
    OpCase(
        operator.getitem,
        operator.getitem,
        [Call(normal(3, 4, 2), index) for index in INDICES],
        [
            Raises(IndexError, "out of range", ones(2), 2),
            Raises(IndexError, "too many", ones(2), (0, 0)),
            Raises(IndexError, "mask", ones(2), ones(3, "bool")),
            Raises(ValueError, "signed integers", ones(2), ones(1)),
        ],
    ),
    OpCase(
        written,
        written,
        [
            *(
                Call(normal(3, 4, 2), index, normal(*ones((3, 4, 2))[index].shape))
                for index in INDICES
            ),
            Call(normal(3, 2), booleans(3), normal()),
            Call(normal(3, 2), np.s_[1:], normal(1, 1, 2)),
            Call(normal(3, 2), 0, 7),
        ],
        [Raises(ValueError, "cannot write", ones((2, 2)), 0, ones(3))],
    ),
    OpCase(cut, cut, [Call(normal(6), np.array(a), np.array(b)) for a, b in [(1, -2), (-9, 99)]]),
]
