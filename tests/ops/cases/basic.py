import numpy as np

from piragua._src.ops import basic, matmul, slicing
from tests.ops.harness import Call, OpCase, Raises, complexes, integers, normal, ones, singles


def sliced(x, axes, starts, ends, strides):
    for axis, *bounds in zip(axes, starts, ends, strides, strict=True):
        x = np.take(x, np.arange(x.shape[axis])[slice(*bounds)], axis)
    return x


def with_slice(x, value, *where):
    result = x.copy().ravel()
    result[sliced(np.arange(x.size).reshape(x.shape), *where)] = value
    return result.reshape(x.shape)


def product(x, y, transpose_x=False, transpose_y=False):
    return (x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x) @ (
        y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y
    )


SLICES = [
    ([0], [1], [3], [1]),
    ([0, -1], [-1, 0], [-100, 2**31 - 1], [-2, 2]),
    ([0], [3], [1], [1]),
    ([1, 0], [-3, -9], [-1, 9], [1, 3]),
]

CASES = [
    OpCase(basic.assign, np.copy, singles()),
    OpCase(basic.detach, np.copy, singles(), gradients=0),
    OpCase(
        basic.full,
        lambda shape, value, dtype: np.full(shape, value, dtype),
        [Call([2, 3], 1.5, "float32"), Call([], 2**60 + 1, "int64"), Call([0], True, "bool")],
        errors=[Raises(ValueError, "negative", [-2], 0, "float32")],
    ),
    OpCase(basic.full_int_array, np.array, [Call([3, -1]), Call(integers(2))], fixed_sizes=True),
    OpCase(
        basic.cast,
        lambda x, dtype: x.real.astype(dtype),
        [Call(normal(5) * 9, "int32"), Call(integers(4), "float32"), Call(complexes(3), "float64")],
        errors=[Raises(TypeError, "not a supported dtype", ones(2), "float7")],
    ),
    OpCase(
        basic.reshape,
        lambda x, shape: x.reshape([x.shape[n] if s == 0 else s for n, s in enumerate(shape)]),
        [Call(normal(2, 3, 4), [0, -1]), Call(normal(4, 3).T, [2, 6]), Call(normal(1), [])],
        errors=[
            Raises(ValueError, "cannot make", ones(5), [2, -1]),
            Raises(ValueError, "more than one", ones(4), [-1, -1]),
            Raises(TypeError, "integers", ones(4), [2.0, 2]),
        ],
    ),
    OpCase(
        basic.transpose,
        np.transpose,
        [Call(normal(2, 3, 4), [2, 0, 1]), Call(normal(2, 3), [-1, 0]), Call(normal(), [])],
        errors=[Raises(ValueError, "not an order", ones((2, 2)), [0, 0])],
    ),
    OpCase(
        basic.expand,
        np.broadcast_to,
        [Call(normal(3, 1), [2, 3, 4]), Call(normal(1, 2), [0, 2]), Call(normal(), [2])],
        errors=[Raises(ValueError, "does not broadcast", ones(2), [3])],
    ),
    OpCase(basic.sum_to, lambda x, shape: x.sum((0, 2))[:, None], [Call(normal(2, 3, 4), [3, 1])]),
    OpCase(
        slicing.strided_slice,
        sliced,
        [Call(normal(5, 4), *where) for where in SLICES],
        errors=[Raises(ValueError, "cannot be 0", ones(2), [0], [0], [1], [0])],
    ),
    OpCase(
        slicing.set_slice, with_slice, [Call(normal(5, 4), normal(1), *where) for where in SLICES]
    ),
    OpCase(
        slicing.concat,
        np.concatenate,
        [Call([normal(2, 3), normal(0, 3), normal(1, 3)]), Call([normal(2, 3), normal(2, 1)], -1)],
        errors=[Raises(ValueError, "differ", [ones((2, 3)), ones((2, 2))])],
    ),
    OpCase(
        matmul.matmul,
        product,
        [
            Call(normal(3, 4), normal(4, 5)),
            Call(normal(2, 3, 4), normal(5, 4), transpose_y=True),
            Call(normal(2, 1, 4, 3), normal(3, 5, 4), True, True),
            Call(normal(4), normal(2, 4, 3)),
            Call(normal(4), normal(2, 3, 4), True, True),
            Call(normal(2, 3, 4), normal(4)),
            Call(normal(2, 4, 3), normal(4), True),
            Call(normal(4), normal(4)),
            Call(normal(2, 0), normal(0, 3)),
            Call(complexes(2, 3), complexes(3, 2)),
            Call(integers(2, 3), integers(3, 2)),
        ],
        errors=[Raises(ValueError, "3 columns, 2 rows", ones((2, 3)), ones((2, 3)))],
    ),
]
