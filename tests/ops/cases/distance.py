import numpy as np

from piragua._src.ops.nn import distance
from tests.ops.harness import Call, OpCase, normal


def cosine(x1, x2, axis=1, eps=1e-8):
    x1, x2 = np.broadcast_arrays(x1.astype(float), x2.astype(float))
    norms = np.linalg.norm(x1, axis=axis) * np.linalg.norm(x2, axis=axis)
    return (x1 * x2).sum(axis) / np.maximum(norms, eps)


CASES = [
    OpCase(
        distance.cosine_similarity,
        cosine,
        [
            Call(normal(3, 37), normal(3, 37)),
            Call(normal(2, 3, 4), normal(2, 3, 4), axis=0),
            Call(normal(1, 3), normal(2, 1)),
            Call(np.zeros((1, 2)), normal(1, 2)),
            Call(normal(2, 3).astype("float32") * 1e10, normal(2, 3).astype("float32") * 1e10),
        ],
        smooth_where=lambda x1, x2, axis=1: x1 != 0,
    ),
]
