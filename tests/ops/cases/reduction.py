import numpy as np
import scipy.special

from piragua._src.ops import reduction, statistics
from tests.ops.harness import Call, OpCase, Raises, booleans, complexes, integers, normal, ones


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
ZEROS = np.array([[2.0, 0.0, 5.0], [0.0, 3.0, 0.0]])
NANS = np.array([[1.0, np.nan, 4.0], [np.nan, 2.0, np.inf]])
SPREADS = [Call(normal(3, 7)), Call(normal(4, 3, 2), (0, 2)), Call(complexes(5)), Call(integers(6))]
CASES = [
    over_axes(reduction.sum, np.sum, Call(booleans(9)), Call(normal(2, 0), 1)),
    over_axes(reduction.mean, np.mean),
    over_axes(reduction.amax, np.max, Call(integers(2, 3), 0), errors=EMPTY_AXIS),
    over_axes(reduction.amin, np.min, Call(np.array([1, np.nan, 0])), errors=EMPTY_AXIS),
    over_axes(reduction.prod, np.prod, Call(ZEROS, 1), Call(complexes(3)), Call(normal(2, 0), 1)),
    over_axes(reduction.all, np.all, Call(ZEROS, 0), Call(booleans(0))),
    over_axes(reduction.any, np.any, Call(ZEROS, 0), Call(booleans(0))),
    over_axes(
        reduction.logsumexp,
        scipy.special.logsumexp,
        Call(np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]]), 1),
    ),
    over_axes(statistics.nansum, np.nansum, Call(NANS, 1)),
    over_axes(statistics.nanmean, np.nanmean, Call(NANS, 0)),
    over_axes(statistics.count_nonzero, np.count_nonzero, Call(ZEROS, 1)),
    OpCase(statistics.var, lambda x, axis=None: np.var(x, axis, ddof=1), SPREADS),
    OpCase(statistics.std, lambda x, axis=None: np.std(x, axis, ddof=1), SPREADS),
]
