import numpy as np
import pytest

import piragua
from piragua import geometric, to_tensor
from piragua._src.runtime.interpreter import Interpreter
from tests.ops.harness import assert_close, program_of


def pooled(rows, ids, count, reduce):
    groups = [rows[ids == n] for n in range(count)]
    return np.stack([getattr(np, reduce)(g, 0) if len(g) else rows[0] * 0 for g in groups])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_reductions_match_a_loop(reduce):
    generator = np.random.default_rng(0)
    x, weights = generator.normal(size=(5, 3)), generator.normal(size=6)
    sources, targets = np.array([0, 1, 4, 4, 2, 3]), np.array([0, 0, 0, 2, 3, 3])
    arrays = [x, weights, sources, targets]

    def function(x, weights, sources, targets):
        return [
            getattr(geometric, f"segment_{reduce}")(x[sources], targets),
            geometric.send_u_recv(x, sources, targets, reduce),
            geometric.send_ue_recv(x, weights, sources, targets, "div", reduce, 7),
            geometric.send_uv(x, x, sources, targets, "sub"),
        ]

    expected = [
        pooled(x[sources], targets, 4, reduce),
        pooled(x[sources], targets, 5, reduce),
        pooled(x[sources] / weights[:, None], targets, 7, reduce),
        x[sources] - x[targets],
    ]
    for run in (function, Interpreter(program_of(function, arrays, True))):
        for result, wanted in zip(run(*map(to_tensor, arrays)), expected, strict=True):
            assert_close(result, wanted)


def test_bad_ids_are_refused():
    with pytest.raises(ValueError, match="segment_ids must lie"):
        geometric.segment_sum(piragua.ones([2, 1]), to_tensor([-1, 0]))
    with pytest.raises(ValueError, match="data must have 1 rows"):
        geometric.segment_sum(piragua.ones([2, 1]), to_tensor([0]))


def test_nodes_are_numbered_as_they_appear():
    found = geometric.reindex_graph(to_tensor([5, 1]), to_tensor([9, 1, 3, 9]), to_tensor([1, 3]))
    assert [each.tolist() for each in found] == [[2, 1, 3, 2], [0, 1, 1, 1], [5, 1, 9, 3]]


def test_neighbors_are_drawn_without_replacement_and_by_weight():
    piragua.seed(0)
    row, colptr = to_tensor([10, 11, 12, 13]), to_tensor([0, 3, 3, 4])
    nodes = to_tensor([2, 1] + [0] * 2000)
    found, counts, eids = geometric.sample_neighbors(row, colptr, nodes, 2, row - 10, True)
    assert (counts[:3].tolist(), found[0].item()) == ([1, 0, 2], 13)
    assert (found[1::2] != found[2::2]).all()
    assert_close(eids, found - 10)
    weights = to_tensor([1.0, 0.0, 3.0, 1.0])
    found, _ = geometric.weighted_sample_neighbors(row, colptr, weights, nodes[2:], 1)
    assert_close(np.bincount(found.numpy() - 10) / 2000, [0.25, 0.0, 0.75], 0.03)
