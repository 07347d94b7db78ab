import numpy as np

import piragua as pg
from tests.ops.harness import Call, OpCase, Raises, normal, ones, singles


def flattened(x, start=0, stop=-1):
    stop %= max(x.ndim, 1)
    return x.reshape(
        *x.shape[:start], np.prod(x.shape[start : stop + 1], dtype=int), *x.shape[stop + 1 :]
    )


def parts(x, sections, axis=0):
    if isinstance(sections, int):
        return np.split(x, sections, axis)
    lengths = [x.shape[axis] - sum(sections) - 1 if n == -1 else n for n in sections]
    return np.split(x, np.cumsum(lengths)[:-1], axis)


def with_selected(x, values, axis, index):
    result = x.copy()
    np.moveaxis(result, axis, 0)[index] = values
    return result


def padded(x, widths, mode="constant", value=0, data_format=None):
    pairs = np.reshape(widths, (-1, 2)).tolist()
    if len(pairs) < x.ndim:
        pairs = pairs[::-1] + [[0, 0]] * (data_format == "NHWC")
        pairs = [[0, 0]] * (x.ndim - len(pairs)) + pairs
    options = {"constant_values": value} if mode == "constant" else {}
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    whole = np.pad(x, np.maximum(pairs, 0), mode, **options)
    return whole[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)]


MIXED = [
    Call([normal(3), normal(3)]),
    Call([normal(2, 3), normal(2, 3)]),
    Call([normal(), normal()]),
]
CUTS = [Call(normal(4, 2, 6), 2), Call(normal(4, 3, 6), [1, 9])]

CASES = [
    OpCase(pg.shape, lambda x: np.array(x.shape, int), singles(), gradients=0),
    OpCase(pg.numel, np.size, singles(), gradients=0),
    OpCase(pg.rank, np.ndim, singles(), gradients=0),
    OpCase(pg.is_empty, lambda x: x.size == 0, singles(), gradients=0),
    OpCase(
        pg.squeeze,
        lambda x, axis=None: x.squeeze(axis and tuple(n for n in axis if x.shape[n] == 1)),
        [Call(normal(2, 1, 3, 1)), Call(normal(1, 2, 1), [0, 1]), Call(normal(0, 1), [-1])],
    ),
    OpCase(
        pg.unsqueeze,
        np.expand_dims,
        [Call(normal(2, 3), -1), Call(normal(2), [0, 2]), Call(normal(2, 0), 0), Call(normal(), 0)],
        errors=[Raises(ValueError, "out of range", ones(2), 3)],
    ),
    OpCase(
        pg.flatten,
        flattened,
        [
            *singles(),
            Call(normal(2, 3, 4), 1),
            Call(normal(0, 3, 4), 1),
            Call(normal(2, 3, 0), 0, 1),
        ],
        errors=[Raises(ValueError, "comes after", ones((2, 2)), 1, 0)],
    ),
    OpCase(
        pg.unflatten,
        lambda x, axis, shape: x.reshape(2, 3, 2),
        [Call(normal(2, 6), 1, [3, -1]), Call(normal(6, 2), 0, [-1, 3])],
    ),
    OpCase(
        pg.unflatten,
        lambda x, axis, shape: np.zeros((2, 3, 0)),
        [Call(np.zeros((6, 0)), 0, [2, -1])],
        fixed_sizes=True,
        name="unflatten_empty",
    ),
    OpCase(pg.swapaxes, np.swapaxes, [Call(normal(2, 3, 4), 0, -1)], name="swapaxes"),
    OpCase(pg.permute, np.ndarray.transpose, [Call(normal(2, 3, 4), 2, 0, 1)]),
    OpCase(
        pg.t, np.transpose, singles(), errors=[Raises(ValueError, "at most 2", ones((1, 1, 1)))]
    ),
    OpCase(
        pg.moveaxis,
        np.moveaxis,
        [Call(normal(2, 3, 4), 0, -1), Call(normal(2, 3, 4), [0, 1], [2, 0])],
        errors=[Raises(ValueError, "distinct", ones((2, 2)), [0, 0], [0, 1])],
    ),
    OpCase(
        pg.expand_as, lambda x, y: np.broadcast_to(x, y.shape), [Call(normal(1, 3), normal(4, 3))]
    ),
    OpCase(
        pg.broadcast_tensors,
        lambda x: np.broadcast_arrays(*x),
        [Call([normal(2, 1), normal(1, 3)])],
    ),
    OpCase(pg.reduce_as, lambda x, y: x.sum(0), [Call(normal(4, 3), normal(3))]),
    OpCase(
        pg.tile,
        np.tile,
        [
            Call(normal(2, 3), [2]),
            Call(normal(3), [2, 1, 2]),
            Call(normal(2, 2), [0, 2]),
            Call(normal(), [2]),
        ],
        errors=[Raises(ValueError, "negative", ones(2), [-1])],
    ),
    OpCase(
        pg.stack,
        np.stack,
        [*MIXED, Call([normal(2, 0), normal(2, 0)], -1)],
        errors=[
            Raises(ValueError, "differ", [ones(2), ones(3)]),
            Raises(ValueError, "at least", []),
        ],
    ),
    *(
        OpCase(getattr(pg, f), getattr(np, f), MIXED)
        for f in ("hstack", "vstack", "dstack", "column_stack")
    ),
    *(
        OpCase(getattr(pg, f), getattr(np, f), [Call(normal(), normal(2), normal(2, 3))])
        for f in ("atleast_1d", "atleast_2d", "atleast_3d")
    ),
    OpCase(
        pg.split,
        parts,
        [Call(normal(6, 2), 3), Call(normal(6, 2), [1, -1, 0, 2]), Call(normal(0, 4), 2, -1)],
        errors=[
            Raises(ValueError, "divide", ones(5), 2),
            Raises(ValueError, "make up", ones(5), [1, 2]),
        ],
    ),
    OpCase(pg.chunk, np.split, [Call(normal(2, 6), 3, 1)]),
    OpCase(pg.tensor_split, np.array_split, [*CUTS, Call(normal(7), 3), Call(normal(2), 4)]),
    *(OpCase(getattr(pg, f), getattr(np, f), CUTS) for f in ("hsplit", "vsplit", "dsplit")),
    *(
        OpCase(
            f,
            lambda x, axis: tuple(np.moveaxis(x, axis, 0)),
            [Call(normal(2, 3), 1), Call(normal(0, 2), -1)],
        )
        for f in (pg.unbind, pg.unstack)
    ),
    OpCase(pg.slice, lambda x, *_: x[1:-1, :9], [Call(normal(4, 3), [0, 1], [1, 0], [-1, 9])]),
    OpCase(
        pg.narrow,
        lambda x, axis, start, length: np.take(x, range(start, start + length), axis),
        [Call(normal(5, 2), 0, 1, 3), Call(normal(5, 2), 0, -2, 2)],
        errors=[Raises(ValueError, "do not fit", ones(3), 0, 2, 2)],
    ),
    OpCase(pg.crop, lambda x, *_: x[1:, 1:3], [Call(normal(3, 4), [-1, 2], [1, 1])]),
    OpCase(
        pg.select_scatter,
        with_selected,
        [Call(normal(3, 2), normal(2), 0, -1), Call(normal(3, 2), normal(3), 1, 0)],
        errors=[Raises(IndexError, "out of range", ones((2, 2)), ones(2), 0, 2)],
    ),
    OpCase(
        pg.flip,
        np.flip,
        [Call(normal(3, 4), 0), Call(normal(3, 4), [0, -1]), Call(normal(0, 2), 0)],
    ),
    OpCase(
        pg.roll,
        np.roll,
        [Call(normal(3, 4), 5), Call(normal(3, 4), [-1, 9], [0, 1]), Call(normal(0, 2), 1, 0)],
    ),
    OpCase(pg.rot90, np.rot90, [Call(normal(2, 3, 4), k, (2, 0)) for k in range(-1, 3)]),
    OpCase(
        pg.nn.functional.pad,
        padded,
        [
            Call(normal(2, 3), [1, 0, 2, 1], value=1.5),
            Call(normal(4, 3), [-1, 2, 1, -2]),
            Call(normal(0, 2, 3), [1, 1]),
            Call(normal(2, 3, 4, 2), [1, 2, 0, 1], data_format="NHWC"),
            *(
                Call(normal(1, 2, 3, 4), [3, 1, 0, 2], m)
                for m in ("reflect", "replicate", "circular")
            ),
        ],
        errors=[Raises(ValueError, "cannot reflect", ones((1, 1, 2)), [2, 0], "reflect")],
    ),
]
