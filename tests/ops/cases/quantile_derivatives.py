import numpy as np
import scipy.stats

from piragua._src.ops.quantile_derivatives import gamma_derivative
from tests.ops.harness import Call, OpCase, uniform


def moved_quantile(concentration, value):
    concentration, value = np.float64(concentration), np.float64(value)
    share, step = scipy.stats.gamma.sf(value, concentration), 1e-5 * concentration
    low, high = (scipy.stats.gamma.isf(share, concentration + side * step) for side in (-1, 1))
    return (high - low) / (2 * step)


CASES = [
    OpCase(
        gamma_derivative,
        moved_quantile,
        [
            Call(uniform(2, 3), uniform(2, 3)),
            Call(
                np.array([0.01, 0.01, 3, 3, 50, 9e4, 2e5]),
                np.array([1e-20, 2, 0, 30, 40, 9e4, 2.01e5]),
            ),
        ],
        dtypes=["float32"],
        gradients=0,
    )
]
