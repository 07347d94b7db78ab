import numpy as np
import scipy.integrate

import piragua
from piragua._src.ops import scans
from tests.ops.harness import Call, OpCase, Raises, booleans, complexes, integers, normal, ones

ALONG = [Call(normal(3, 7), 1), Call(normal(5, 2), -2), Call(normal(2, 3)), Call(normal(0, 2), 1)]
ZEROS = np.array([[2.0, 0.0, 5.0, 3.0], [0.0, 3.0, 0.0, 1.5]])
SAMPLED = [Call(normal(3, 4)), Call(normal(4, 2), normal(4), axis=0), Call(normal(5), dx=0.5)]


def log_running_sum(x, axis=None):
    return np.log(np.cumsum(np.exp(x), axis))


def step_by_step(factors, terms, _):
    result = terms.copy()
    for n in range(1, len(terms)):
        result[n] += factors[n] * result[n - 1]
    return result


CASES = [
    OpCase(
        scans.recurrence, step_by_step, [Call(normal(n, 2), normal(n, 2), 0) for n in (1, 6, 7)]
    ),
    OpCase(piragua.cumsum, np.cumsum, [*ALONG, Call(booleans(5)), Call(integers(5, dtype="int8"))]),
    OpCase(piragua.cumprod, np.cumprod, [*ALONG, Call(ZEROS, 1), Call(complexes(4), 0)]),
    OpCase(
        piragua.logcumsumexp, log_running_sum, [*ALONG, Call(np.array([-np.inf, -np.inf, 1.0]))]
    ),
    OpCase(
        piragua.diff,
        np.diff,
        [
            Call(normal(3, 5), 2),
            Call(normal(3, 2), axis=0, prepend=normal(1, 2), append=normal(2, 2)),
            Call(booleans(6)),
            Call(normal(2), 3),
        ],
        [Raises(ValueError, "at least 1", ones(2), 0)],
    ),
    OpCase(piragua.trapezoid, scipy.integrate.trapezoid, SAMPLED),
    OpCase(piragua.cumulative_trapezoid, scipy.integrate.cumulative_trapezoid, SAMPLED),
]
