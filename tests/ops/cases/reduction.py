import numpy as np

from piragua._src.ops import reduction
from tests.ops.harness import Call, OpCase, Raises, booleans, integers, normal, ones


def over_axes(function, reference, *more_samples, errors=()):
    def with_paddles_keywords(x, axis=None, keepdim=False):
        return reference(x, tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdim)

    samples = [
        Call(normal(3, 37)),
        Call(normal(3, 37), -1),
        Call(normal(2, 3, 4, 2, 3), [0, 3], keepdim=True),
        Call(normal(5, 18), 0),
        Call(normal(0, 3), 1),
        Call(normal()),
        *more_samples,
    ]
    errors = [Raises(ValueError, "out of range", ones(2), 1), *errors]
    return OpCase(function, with_paddles_keywords, samples, errors)


EMPTY_AXIS = [Raises(ValueError, "empty axis", ones((2, 0)), 1)]
CASES = [
    over_axes(reduction.sum, np.sum, Call(booleans(9)), Call(normal(2, 0), 1)),
    over_axes(reduction.mean, np.mean),
    over_axes(reduction.amax, np.max, Call(integers(2, 3), 0), errors=EMPTY_AXIS),
    over_axes(reduction.amin, np.min, Call(np.array([1, np.nan, 0])), errors=EMPTY_AXIS),
]
