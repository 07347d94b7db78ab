import itertools

import numpy as np

import piragua as pg
from tests.ops.harness import Call, OpCase, Raises, integers, normal, ones


def windows(x, axis, size, step):
    starts = range(0, x.shape[axis] - size + 1, step)
    taken = [np.moveaxis(x.take(range(n, n + size), axis), axis, -1) for n in starts]
    return np.stack(taken, axis)


def strided(x, shape, stride, offset=0):
    return x.ravel()[offset // x.itemsize + np.tensordot(stride, np.indices(shape), 1)]


def combinations(x, r, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.reshape(list(choose(x, r)), (-1, r))


CASES = [
    OpCase(
        pg.unfold,
        windows,
        [Call(normal(7, 2), 0, 3, 2), Call(normal(5, 2).T, 1, 4, 1), Call(normal(0, 3), 1, 2, 1)],
        errors=[Raises(ValueError, "does not fit", ones(2), 0, 3, 1)],
    ),
    OpCase(
        pg.as_strided,
        strided,
        [
            Call(normal(2, 4), [3, 3], [1, 2]),
            Call(normal(4), [2, 2], [0, 3]),
            Call(integers(6), [2], [2], 16),
        ],
        errors=[
            Raises(ValueError, "reaches the element 6", ones(4), [3, 3], [2, 1]),
            Raises(ValueError, "negative", ones(4), [2], [-1]),
            Raises(ValueError, "counts bytes", ones(4), [2], [1], 1),
        ],
    ),
    OpCase(
        pg.view,
        lambda x, how: x.copy().view(how) if isinstance(how, str) else x.reshape(how),
        [
            Call(normal(2, 6), [3, -1]),
            Call(integers(2, 3), "uint8"),
            Call(integers(4, 2, dtype="int32").T, "int64"),
        ],
        errors=[Raises(ValueError, "does not divide", ones(3), "int64")],
    ),
    OpCase(pg.view_as, lambda x, y: x.reshape(y.shape), [Call(normal(2, 3), normal(6))]),
    OpCase(
        pg.repeat_interleave,
        np.repeat,
        [
            Call(normal(2, 3), 2),
            Call(normal(2, 3), 3, 0),
            Call(normal(2, 3), 0, 1),
            Call(normal(3, 2), np.array([2, 0, 3]), 0),
            Call(normal(2, 3), np.array(2), -1),
        ],
        errors=[
            Raises(ValueError, "for a length of 3", ones(3), ones(2, "int64")),
            Raises(ValueError, "must be 6", ones(3), 2, output_size=5),
        ],
    ),
    OpCase(
        pg.cartesian_prod,
        lambda x: np.array(list(itertools.product(*x))),
        [Call([normal(2), normal(3), normal(1)])],
    ),
    OpCase(
        pg.combinations,
        combinations,
        [Call(normal(4), 2), Call(normal(3), 3, True), Call(normal(2), 3)],
        errors=[Raises(ValueError, "too many", ones(100), 50)],
    ),
    OpCase(
        pg.vander,
        np.vander,
        [
            Call(normal(3)),
            Call(np.array([0.0, 2.0]), 4, True),
            Call(integers(3), 2),
            Call(normal(2), 0),
        ],
    ),
]
