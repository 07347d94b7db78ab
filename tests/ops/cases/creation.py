import numpy as np

import piragua as pg
from tests.ops.harness import Call, OpCase, Raises, integers, normal, ones, singles


def like(value):
    return lambda x: np.full(x.shape, value, x.dtype)


CASES = [
    OpCase(pg.zeros, lambda *shape: np.zeros(np.ravel(shape)), [Call([2, 0]), Call(2, 3)]),
    OpCase(pg.ones, np.ones, [Call([2, 3], "int32"), Call([], "bool")]),
    OpCase(
        pg.full,
        lambda shape, value, dtype=None: np.full(shape, value, dtype),
        [Call([2], 1.5), Call([2], True), Call([1], 2j), Call([2, 2], normal(1), "float64")],
        gradients=0,
        fixed_sizes=True,
    ),
    OpCase(pg.zeros_like, like(0), [*singles(), Call(integers(2))], gradients=0),
    OpCase(pg.ones_like, like(1), singles(), gradients=0),
    OpCase(pg.full_like, np.full_like, [Call(normal(3, 2), 7), Call(integers(2), 3)], gradients=0),
    OpCase(pg.clone, np.copy, singles()),
    OpCase(
        pg.to_tensor,
        np.array,
        [Call([[1, 2], [3, 4]]), Call([1.5, 2]), Call([normal(2), normal(2)]), Call([])],
        errors=[Raises(TypeError, "must hold numbers", ["a"])],
        gradients=0,
    ),
    OpCase(
        pg.arange,
        lambda *bounds: np.arange(*bounds),
        [
            *(Call(*bounds) for bounds in [(5,), (2, 11, 3), (5, 0, -2), (3, 1), (0, 1, 0.3)]),
            Call(2**60, 2**60 + 3),
            Call(np.array(1), np.array(8), np.array(3)),
            Call(np.array(9), np.array(1), np.array(-3)),
            Call(np.array(0.5), np.array(2.0), np.array(0.5)),
        ],
        errors=[Raises(ValueError, "cannot be 0", 0, 1, 0), Raises(ValueError, "no range", np.inf)],
        gradients=0,
    ),
    OpCase(pg.range, lambda a, b, c: np.arange(a, b + c / 2, c), [Call(1, 7, 2), Call(0, 1, 0.25)]),
    OpCase(
        pg.linspace,
        np.linspace,
        [Call(0, 1, 5), Call(3, -2, 2), Call(2, 9, 1), Call(0, 1, 0), Call(0, 1, np.array(4))],
    ),
    OpCase(pg.logspace, lambda a, b, n, base: base ** np.linspace(a, b, n), [Call(0, 3, 4, 2.0)]),
    OpCase(pg.eye, np.eye, [Call(3), Call(2, 4), Call(0), Call(np.array(2), 3)]),
    OpCase(
        pg.meshgrid,
        lambda *vectors, indexing="ij": np.meshgrid(*vectors, indexing=indexing),
        [Call(normal(2), normal(3), normal(1)), Call(normal(2), normal(3), indexing="xy")],
        errors=[Raises(ValueError, "vector", ones((2, 2)), ones(2))],
    ),
]
