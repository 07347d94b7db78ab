"""Collectives in a group of one. `tests/distributed` runs them on several ranks."""

import numpy as np
import scipy.special

from piragua._src.ops import collectives as ops
from piragua._src.ops.nn import parallel
from tests.ops.harness import Call, OpCase, Raises, integers, normal, ones


def same(x, *_):
    return x


def to_itself(x):
    return ops.send(x) + ops.recv(x)


def cross_entropy(x, label, ignored, *_):
    picked = np.take_along_axis(scipy.special.log_softmax(x, -1), label[:, None], -1)
    return np.where(label[:, None] == ignored, 0, -picked)


def looked_up(table, ids, start):
    return np.pad(table, ((start, 9), (0, 0)))[ids]


def case(function, *options, errors=(), **more):
    samples = [Call(normal(3, 2).T, *options), Call(normal(0, 2), *options)]
    return OpCase(function, same, samples, errors, **more)


CASES = [
    case(
        ops.all_reduce,
        errors=[
            Raises(ValueError, "ReduceOp", ones(2), 0, 9),
            Raises(TypeError, "AVG does not take int32", ones(2, "int32"), 0, 4),
        ],
    ),
    case(ops.reduce, 0, 0, 4),
    case(ops.broadcast),
    case(ops.all_gather, errors=[Raises(ValueError, "axis", ones(()))]),
    case(ops.reduce_scatter, errors=[Raises(ValueError, "cannot share", ones(3), 0, 2)]),
    case(ops.gather),
    case(ops.scatter),
    case(ops.all_to_all, errors=[Raises(ValueError, "add up", ones(3), 0, [2], [2])]),
    OpCase(ops.all_to_all, same, [Call(normal(2, 3), 0, [2], [2])], name="uneven_all_to_all"),
    case(to_itself, gradients=1),
    OpCase(lambda x: ops.stand_in(x * 1, x), same, [Call(normal(3))], name="stand_in"),
    case(parallel.c_identity),
    case(parallel.mp_allreduce_sum),
    case(parallel.c_concat, 0, 1),
    case(parallel.c_split, 0, 1, errors=[Raises(ValueError, "cannot share", ones(3), 0, 2)]),
    OpCase(parallel.partial_embedding, looked_up, [Call(normal(3, 2), integers(9, low=0), 2)]),
    OpCase(
        parallel.partial_cross_entropy,
        cross_entropy,
        [Call(normal(4, 3), np.array([0, 2, 1, 2]), 1, 0, 1, 0)],
    ),
]
