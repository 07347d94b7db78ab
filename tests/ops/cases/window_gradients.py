"""The primitives that only gradients reach. Each is the transpose of a linear map."""

import numpy as np

from piragua._src.ops.nn.convolution import convolution_weight_grad
from piragua._src.ops.nn.pooling import avg_pool_grad, max_pool_grad
from piragua._src.ops.nn.resize import resize_grad
from tests.ops.cases.convolution import convolve
from tests.ops.cases.images import interpolate
from tests.ops.cases.pooling import avg_pool, distinct, max_pool
from tests.ops.harness import Call, OpCase, Raises, normal, ones


def transposed(linear, shape, y):
    units = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.reshape([np.vdot(linear(unit), y) for unit in units], shape)


def to_maxima(x, y, *windows):
    places = max_pool(x, *windows[:3], return_mask=True)[1]
    return transposed(lambda unit: unit.ravel()[places], x.shape, y)


WINDOWS = ([2, 2], [1, 2], [0, 0, 1, 0], False)

CASES = [
    OpCase(
        convolution_weight_grad,
        lambda x, y, *options: transposed(
            lambda w: convolve(x, w, None, *options[:4]), options[-1], y
        ),
        [
            Call(
                normal(2, 2, 3, 3),
                normal(2, 2, 2, 2),
                *WINDOWS[1:3],
                [1, 1],
                2,
                False,
                [2, 1, 2, 2],
            )
        ],
    ),
    OpCase(
        avg_pool_grad,
        lambda y, shape, *windows: transposed(lambda x: avg_pool(x, *windows[:3]), shape, y),
        [Call(normal(1, 2, 2, 2), [1, 2, 3, 3], *WINDOWS, True, False)],
        errors=[
            Raises(ValueError, "y must", ones((1, 2, 2, 3)), [1, 2, 3, 3], *WINDOWS, True, False)
        ],
    ),
    OpCase(
        max_pool_grad, to_maxima, [Call(distinct(1, 1, 3, 3), normal(1, 1, 2, 2), *WINDOWS, False)]
    ),
    OpCase(
        resize_grad,
        lambda y, size, *_: transposed(
            lambda x: interpolate(x, y.shape[2:], mode="linear"), (1, 2, *size), y
        ),
        [Call(normal(1, 2, 7), [3], "linear", False, 0, None, False)],
    ),
]
