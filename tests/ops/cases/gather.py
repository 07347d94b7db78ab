import numpy as np

import piragua
from piragua.nn import functional
from tests.ops.harness import Call, OpCase, Raises, booleans, integers, normal, ones


def indices(*shape, length):
    return integers(*shape, low=-length, high=length)


def case(name, reference, *samples, module=piragua, **options):
    return OpCase(getattr(module, name), reference, samples, name=name, **options)


def embedded(x, weight, padding_idx=None):
    table = weight.copy()
    if padding_idx is not None:
        table[padding_idx] = 0
    return table[x]


FOLDS = {
    "assign": lambda met: met[-1],
    "add": np.sum,
    "multiply": np.prod,
    "mean": np.mean,
    "amax": np.max,
    "amin": np.min,
}


def put(arr, index, values, axis, reduce="assign", include_self=True, broadcast=True):
    if broadcast:
        shape = list(arr.shape)
        shape[axis] = index.shape[axis]
        index, values = np.broadcast_to(index, shape), np.broadcast_to(values, shape)
    met = {}
    for source in np.ndindex(index.shape):
        target = list(source)
        target[axis] = index[source] % arr.shape[axis]
        start = [arr[tuple(target)]] if include_self else []
        met.setdefault(tuple(target), start).append(values[source])
    result = arr.copy()
    for target, each in met.items():
        result[target] = FOLDS[reduce](each)
    return result


def added(x, index, values):
    result = x.copy()
    np.add.at(result, index, values)
    return result


def assigned(x, index, values):
    result = x.copy()
    result[index] = values
    return result


def scattered(x, index, updates, overwrite=True):
    return (
        assigned(x, index, updates) if overwrite else added(assigned(x, index, 0), index, updates)
    )


def coordinates(index):
    return tuple(np.moveaxis(index, -1, 0))


WITH_ZEROS = np.array([[0.0, 2.0, 0.0], [3.0, 0.0, 1.5]])
CASES = [
    case(
        "gather",
        lambda x, index, axis=0: np.take(x, index, axis),
        Call(normal(5, 3), indices(9, length=5)),
        Call(normal(2, 3, 4), indices(7, length=3), -2),
        Call(normal(4), np.array(2, "int32")),
        Call(normal(4, 2), indices(0, length=4)),
        errors=[Raises(TypeError, "int32 or int64", ones(3), ones(2))],
    ),
    case(
        "index_select",
        lambda x, index, axis: np.take(x, index, axis),
        Call(normal(3, 4).T, indices(5, length=3), 1),
        errors=[Raises(ValueError, "vector", ones(3), ones((2, 2), "int64"))],
    ),
    case(
        "gather_nd",
        lambda x, index: x[coordinates(index)],
        Call(normal(3, 3, 2), indices(4, 5, 2, length=3)),
        Call(normal(3, 2), indices(4, 1, length=3)),
        errors=[Raises(ValueError, "cannot index 2 axes", ones(3), ones((1, 2), "int64"))],
    ),
    case(
        "take_along_axis",
        np.take_along_axis,
        Call(normal(3, 4), indices(3, 6, length=4), 1),
        Call(normal(3, 4), indices(2, 1, length=3), 0),
        Call(normal(1, 4), indices(3, 2, length=4), -1),
    ),
    case(
        "index_sample",
        lambda x, index: np.take_along_axis(x, index, 1),
        Call(normal(3, 4), indices(3, 2, length=4)),
    ),
    case(
        "take",
        np.take,
        Call(normal(2, 3), indices(2, 2, length=6)),
        Call(normal(2, 3), indices(9, length=20), mode="wrap"),
        Call(normal(2, 3), indices(9, length=20), mode="clip"),
    ),
    case(
        "multiplex",
        lambda inputs, index: np.where(index, inputs[1], inputs[0]),
        Call([normal(4, 2), normal(4, 2)], integers(4, 1, low=0, high=2)),
    ),
    case(
        "embedding",
        embedded,
        Call(integers(2, 5, low=0, high=4), normal(4, 3)),
        Call(np.array([3, 0, 3]), normal(4, 3), -1),
        errors=[Raises(ValueError, "matrix", ones(2, "int64"), ones(3))],
        module=functional,
    ),
    case(
        "one_hot",
        lambda x, count=None: np.eye(count or x.max() + 1)[x],
        Call(integers(2, 3, low=0, high=4), 5),
        Call(np.array([2, 0])),
        module=functional,
    ),
    case(
        "put_along_axis",
        put,
        *(
            Call(normal(2, 4), np.array([[1, -3, 0], [3, 3, 3]]), normal(2, 3), 1, fold, own)
            for fold in FOLDS
            for own in (True, False)
        ),
        Call(normal(3, 2), np.array([[1]]), normal(), 0),
        Call(normal(3, 3), indices(2, 2, length=3), normal(3, 4), 0, "add", broadcast=False),
        errors=[Raises(ValueError, "reduce must be", ones(2), ones(1, "int64"), 1, 0, "most")],
    ),
    OpCase(
        piragua.put_along_axis,
        put,
        [Call(normal(2, 3), np.array([[0, 0, 0], [1, 1, 2]]), WITH_ZEROS, 1, "multiply")],
        gradients=1,
        name="put_zero_factors",
    ),
    case(
        "scatter",
        scattered,
        Call(normal(4, 2), np.array([2, 0, 2]), normal(3, 2)),
        Call(normal(4, 2), np.array([2, -2, 2, 1, 2]), normal(5, 2), False),
        Call(normal(4, 2), np.array(1), normal(2)),
        errors=[Raises(ValueError, "need the shape", ones((3, 2)), ones(1, "int64"), ones((1, 1)))],
    ),
    case(
        "scatter_add",
        lambda x, dim, index, src: put(x, index, src, dim, "add", broadcast=False),
        Call(normal(3, 4), 1, indices(2, 6, length=4), normal(2, 6)),
    ),
    case(
        "scatter_reduce",
        lambda x, dim, index, src, _: put(x, index, src, dim, "multiply", broadcast=False),
        Call(integers(3), 0, indices(5, length=3), integers(5), "prod"),
    ),
    case(
        "scatter_nd_add",
        lambda x, index, updates: added(x, coordinates(index), updates),
        Call(normal(2, 2, 3), indices(9, 2, length=2), normal(9, 3)),
    ),
    case(
        "scatter_nd",
        lambda index, updates, shape: added(np.zeros(shape), coordinates(index), updates),
        Call(indices(5, 1, length=3), normal(5), [3]),
    ),
    case(
        "index_add",
        lambda x, index, _, value, alpha: added(x, (slice(None), index), alpha * value),
        Call(normal(2, 3, 2), indices(7, length=3), 1, normal(2, 7, 2), 0.5),
    ),
    case(
        "index_fill",
        lambda x, index, _, value: assigned(x, (..., index), value),
        Call(normal(2, 3), np.array([2, 0]), -1, 7),
    ),
    case(
        "index_put",
        lambda x, at, value, add=False: (added if add else assigned)(x, tuple(at), value),
        Call(normal(3, 3), [indices(5, length=3), indices(5, length=3)], normal(5), True),
        Call(normal(3, 2), [np.array([True, False, True])], normal(2)),
    ),
    case(
        "masked_fill",
        lambda x, mask, value: np.where(mask, np.squeeze(value), x),
        Call(normal(2, 3), booleans(3), -2.5),
        Call(normal(), booleans(), normal(1)),
        Call(normal(2, 3), booleans(2, 3), normal()),
    ),
    case(
        "masked_scatter",
        lambda x, mask, value: assigned(x, mask, value.ravel()[: mask.sum()]),
        Call(normal(2, 3), booleans(2, 3), normal(4, 2)),
    ),
    case(
        "masked_select",
        lambda x, mask: x[np.broadcast_to(mask, x.shape)],
        Call(normal(3, 4), booleans(4)),
        errors=[Raises(TypeError, "must be bool", ones(2), ones(2))],
    ),
    case(
        "shard_index",
        lambda *_: np.array([[-1], [0], [2]]),
        Call(np.array([[3], [4], [6]]), 7, 2, 1),
    ),
]
