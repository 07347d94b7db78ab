import numpy as np
import scipy.linalg

import piragua as pg
from tests.ops.harness import Call, OpCase, Raises, booleans, integers, normal, ones


def diag(x, offset=0, padding=0):
    if x.ndim == 2:
        return x.diagonal(offset)
    return np.where(np.diag(np.ones(len(x)), offset), np.diag(x, offset), padding)


def embedded(x, offset=0, dim1=-2, dim2=-1):
    return np.moveaxis(np.apply_along_axis(np.diag, -1, x, offset), (-2, -1), (dim1, dim2))


def with_diagonal(x, y, *where):
    result = x.flatten()
    result[np.arange(x.size).reshape(x.shape).diagonal(*where)] = y
    return result.reshape(x.shape)


DIAGONALS = [
    Call(normal(3, 4)),
    Call(normal(4, 2, 3), -1, 2, 0),
    Call(normal(2, 3), 5),
    Call(normal(0, 3)),
    Call(integers(3, 3).T, 1),
]
TRIANGLES = [
    Call(normal(3, 4)),
    Call(normal(2, 4, 3), -1),
    Call(np.full((2, 2), np.nan), 1),
    Call(booleans(3, 3)),
    Call(normal(0, 2)),
]
SIDES = [Call(*sides, k) for sides in [(3, 5), (5, 2), (0, 2)] for k in (-6, -1, 0, 2, 6)]
SIDES.append(Call(np.array(4), np.array(3), 1))

CASES = [
    OpCase(
        pg.diagonal,
        np.diagonal,
        DIAGONALS,
        errors=[Raises(ValueError, "distinct", ones((2, 2)), 0, 1, -1)],
    ),
    OpCase(pg.trace, np.trace, DIAGONALS),
    OpCase(pg.diag, diag, [Call(normal(3)), Call(normal(2), -1, 9), Call(normal(3, 4), 2)]),
    OpCase(pg.diagflat, np.diagflat, [Call(normal(2, 2), 1), Call(normal())]),
    OpCase(pg.diag_embed, embedded, [Call(normal(2, 3)), Call(normal(2, 3), 1, 2, 0)]),
    OpCase(
        pg.diagonal_scatter,
        with_diagonal,
        [Call(normal(3, 4), normal(3), 1), Call(normal(3, 2, 4), normal(2, 2), 1, 2, 0)],
        errors=[Raises(ValueError, "diagonal's shape", ones((2, 2)), ones(1))],
    ),
    OpCase(
        pg.block_diag,
        lambda blocks: scipy.linalg.block_diag(*blocks),
        [Call([normal(2, 3), normal(2), normal(), normal(0, 2), normal(1, 1)])],
    ),
    OpCase(pg.tril, np.tril, TRIANGLES, errors=[Raises(ValueError, "at least 2", ones(3))]),
    OpCase(pg.triu, np.triu, TRIANGLES),
    OpCase(pg.tril_indices, lambda n, m, k: np.stack(np.tril_indices(n, k, m)), SIDES),
    OpCase(pg.triu_indices, lambda n, m, k: np.stack(np.triu_indices(n, k, m)), SIDES),
]
