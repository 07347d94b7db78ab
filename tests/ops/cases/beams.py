import numpy as np

from piragua._src.ops import arrays, beams
from piragua._src.ops.basic import from_data
from piragua._src.ops.lod import with_lod
from tests.ops.harness import Call, OpCase

# One source. Its first word has two extensions, and both of the last rows extend the second.
TREES = [([0, 1], [0, 1]), ([0, 1], [0, 2]), ([0, 2], [0, 0, 2])]


def paths(ids, scores):
    def as_steps(steps):
        array = arrays.create_array(steps[0].dtype)
        for time, (step, tree) in enumerate(zip(steps, TREES, strict=True)):
            array = arrays.array_write(array, with_lod(step, list(map(from_data, tree))), time)
        return array

    return beams.beam_paths(as_steps(ids), as_steps(scores), 0)


def best_first(ids, scores):
    rows = np.argsort(-scores[2])
    return [np.ravel([[x[0][0], x[1][1], x[2][row]] for row in rows]) for x in (ids, scores)]


IDS = [np.array(step) for step in ([1], [2, 3], [4, 5])]
SCORES = [np.array(step) for step in ([-1.0], [-2.0, -3.0], [-5.0, -4.0])]

CASES = [OpCase(paths, best_first, [Call(IDS, SCORES)], gradients=0, name="beam_paths")]
