import numpy as np
from scipy.spatial import distance

import piragua as pg
from piragua import linalg
from tests.ops.harness import Call, OpCase, Raises, complexes, integers, normal, ones, singles


def einsum(equation, *shapes, draw=normal):
    return Call(equation, *(draw(*shape) for shape in shapes))


def vector_norm(x, p=2, axis=None, keepdim=False):
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis) % x.ndim)
    last = np.moveaxis(x, axes, range(-len(axes), 0))
    kept = last.shape[: x.ndim - len(axes)]
    vectors = last.reshape(*kept, int(np.prod(last.shape[len(kept) :])))
    norms = np.linalg.norm(vectors, p, -1)
    return np.expand_dims(norms, axes) if keepdim else norms


def renorm(x, p, axis, max_norm):
    rows = [row * min(1, max_norm / vector_norm(row, p)) for row in np.moveaxis(x, axis, 0)]
    return np.stack(rows, axis)


def cdist(x, y, p=2, compute_mode=None):
    return np.linalg.norm(x[..., None, :] - y[..., None, :, :], p, -1)


def fp8_product(x, y, bias):
    x, y = (operand.astype("float8_e4m3fn") for operand in (x, y))
    return linalg.fp8_fp8_half_gemm_fused(x, y, False, True, bias, 0.5, act="relu")


CASES = [
    OpCase(
        pg.mm,
        np.matmul,
        [Call(normal(2, 3), normal(3, 4)), Call(normal(2, 3), complexes(3, 2))],
        dtypes=(),
    ),
    OpCase(
        pg.bmm,
        np.matmul,
        [Call(normal(2, 3, 4), normal(2, 4, 2)), Call(normal(0, 3, 4), normal(0, 4, 2))],
        errors=[Raises(ValueError, "1 matrices", ones((1, 2, 2)), ones((2, 2, 2)))],
    ),
    OpCase(pg.mv, np.matmul, [Call(normal(2, 3), normal(3))]),
    OpCase(
        pg.addmm,
        lambda z, x, y, beta=1, alpha=1: (beta and beta * z) + (alpha and alpha * x @ y),
        [
            Call(normal(4), normal(2, 3), normal(3, 4)),
            Call(normal(2, 1), normal(2, 3), normal(3, 4), 0.5, -2),
            Call(np.array([np.nan]), normal(2, 3), normal(3, 4), 0),
            Call(normal(1, 4), np.array([[np.nan]]), normal(1, 4), 2, 0),
        ],
        errors=[Raises(ValueError, "does not broadcast", ones((3, 1)), ones((1, 2)), ones((2, 2)))],
    ),
    OpCase(
        pg.baddbmm,
        lambda z, x, y: z.reshape(2, -1, 2) + x @ y,
        [Call(z, normal(2, 2, 3), normal(2, 3, 2)) for z in (normal(2, 2, 2), normal(2, 2))],
    ),
    OpCase(
        pg.dot,
        lambda x, y: (x * y).sum(-1),
        [
            Call(normal(3), normal(3)),
            Call(complexes(2, 3), complexes(2, 3)),
            Call(normal(0), normal(0)),
        ],
        errors=[Raises(ValueError, "of one shape", ones(2), ones(1))],
    ),
    OpCase(pg.vecdot, lambda x, y: (x.conj() * y).sum(-1), [Call(complexes(2, 3), complexes(3))]),
    OpCase(pg.inner, np.inner, [Call(normal(2, 3), normal(4, 1, 3)), Call(normal(), normal(2))]),
    OpCase(pg.outer, np.outer, [Call(normal(2, 2), normal(3)), Call(normal(0), normal(2))]),
    OpCase(pg.kron, np.kron, [Call(normal(2, 3), normal(3, 2)), Call(normal(2), normal(2, 1, 3))]),
    OpCase(
        pg.cross,
        lambda x, y, axis=1: np.cross(x, y, axis=axis),
        [Call(normal(2, 3, 3), normal(2, 3, 3)), Call(normal(3, 3), normal(3, 3), 0)],
        errors=[Raises(ValueError, "length 3", ones(2), ones(2))],
    ),
    OpCase(
        pg.tensordot,
        np.tensordot,
        [
            Call(normal(2, 3, 4), normal(3, 4, 2)),
            Call(normal(2), normal(3), 0),
            Call(normal(2, 3, 4), normal(4, 5, 2), [[0, -1], [2, 0]]),
            Call(normal(2, 0), normal(0, 3), 1),
        ],
        errors=[Raises(ValueError, "cannot contract", ones(2), ones(3), 1)],
    ),
    OpCase(
        linalg.multi_dot,
        np.linalg.multi_dot,
        [
            Call([normal(5, 2), normal(2, 5), normal(5, 1), normal(1, 4)]),
            Call([normal(2), normal(2, 3), normal(3)]),
            Call([normal(2), normal(2)]),
        ],
    ),
    OpCase(
        fp8_product,
        lambda x, y, bias: np.maximum(x @ y.T / 2 + bias, 0),
        [Call(integers(2, 3), integers(4, 3), integers(4))],
    ),
    OpCase(
        pg.einsum,
        np.einsum,
        [
            einsum("ij,jk", (2, 3), (3, 4)),
            einsum("bhqd,bhkd->bhqk", (2, 2, 3, 4), (2, 2, 5, 4)),
            einsum("...ij, ...j -> ...i", (2, 1, 3, 4), (5, 4)),
            einsum("i,j->ji", (2,), (3,)),
            einsum("ij,ij->i", (2, 3), (2, 1)),
            einsum("i,i", (1,), (3,)),
            einsum("iji->j", (3, 2, 3)),
            einsum("ii", (3, 3)),
            einsum("ba", (2, 3)),
            einsum(",i", (), (2,)),
            einsum("ij,jk->ik", (2, 0), (0, 3)),
            einsum("ab,bc,cd,e->da", (2, 3), (3, 4), (4, 2), (2,), draw=complexes),
            einsum("ij,kj", (2, 3), (2, 3), draw=integers),
        ],
        errors=[
            Raises(ValueError, "lengths 2 and 3", "i,i", ones(2), ones(3)),
            Raises(ValueError, "does not label", "ij", ones(2)),
            Raises(ValueError, "has 2 operands", "i,i", ones(2)),
            Raises(ValueError, "no operand has", "i->j", ones(2)),
            Raises(ValueError, "cannot read", "i->i->i", ones(2)),
        ],
    ),
    OpCase(
        linalg.vector_norm,
        vector_norm,
        [
            *singles(),
            *(Call(normal(3, 4), p, 0) for p in (0, 1, 3, 0.5, -1, np.inf, -np.inf)),
            Call(complexes(2, 3, 2), 2, (0, 2), True),
        ],
        errors=[Raises(TypeError, "int64", ones(2, "int64"))],
    ),
    OpCase(pg.dist, lambda x, y, p: vector_norm(x - y, p), [Call(normal(2, 3), normal(3), 3)]),
    OpCase(
        pg.cdist,
        cdist,
        [
            Call(normal(2, 3, 4), normal(5, 4), 1),
            Call(normal(2, 3, 4), normal(5, 4), compute_mode="use_mm_for_euclid_dist"),
            Call(normal(2, 0, 4), normal(2, 3, 4)),
        ],
        errors=[Raises(ValueError, "rows of one length", ones((2, 3)), ones((2, 1)))],
    ),
    OpCase(pg.pdist, distance.pdist, [Call(normal(4, 3)), Call(normal(1, 3))]),
    OpCase(pg.renorm, renorm, [Call(normal(2, 4, 3), 2, 1, 2.4), Call(normal(5), 1, 0, 0.5)]),
]
