"""Sampling the neighbours of nodes, and numbering the subgraph that they make."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.core.dtypes import float64, int32, int64
from piragua._src.dispatch import Tensor, public
from piragua._src.geometric.messages import as_ids, check_rows
from piragua._src.ops.basic import as_type, reshape
from piragua._src.ops.comparison import minimum, where
from piragua._src.ops.exponential import log1p
from piragua._src.ops.gather import gather_slices
from piragua._src.ops.random import rand
from piragua._src.ops.repeating import repeated_indices, runs
from piragua._src.ops.search import masked_select
from piragua._src.ops.slicing import concat, slice_axis
from piragua._src.ops.sorting import argsort, equal_slices

__all__ = ["reindex_graph", "reindex_heter_graph", "sample_neighbors", "weighted_sample_neighbors"]

Results = tuple[Tensor, ...]


@public
def reindex_heter_graph(
    x: Tensor,
    neighbors: Sequence[Tensor],
    count: Sequence[Tensor],
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
) -> Results:
    """Do `reindex_graph` for several graphs on the same nodes, and join their edges."""
    nodes, targets = as_ids(x, "x"), []
    for ids, counts in zip(neighbors, count, strict=True):
        check_rows(counts, nodes.meta.shape[0], "count")
        targets.append(repeated_indices(as_ids(counts, "count"), nodes.meta.shape[0]))
        check_rows(ids, targets[-1].meta.shape[0], "neighbors")
    named = concat([nodes, *(as_ids(ids, "neighbors") for ids in neighbors)])
    first, group, _ = equal_slices(named, 0, False)
    order = argsort(first)
    number = as_type(gather_slices(argsort(order), group), nodes.dtype)
    sources = slice_axis(number, 0, nodes.meta.shape[0], named.meta.shape[0])
    distinct = gather_slices(named, gather_slices(first, order))
    return sources, gather_slices(number, concat(targets)), distinct


@public
def reindex_graph(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
) -> Results:
    """Number the nodes `x` and then their `neighbors` from 0, in the order that they appear.

    Return the sources and the targets of the edges, and the node that has each number.
    """
    return reindex_heter_graph(x, [neighbors], [count])


def _sampled(
    row: Tensor,
    colptr: Tensor,
    weights: Tensor | None,
    nodes: Tensor,
    size: int,
    eids: Tensor | None,
    return_eids: bool,
) -> Results:
    if return_eids and eids is None:
        raise ValueError("return_eids needs eids")
    bounds, nodes = as_type(reshape(colptr, (-1,)), int64), as_ids(nodes, "input_nodes")
    starts = gather_slices(bounds, nodes)
    counts = gather_slices(bounds, nodes + 1) - starts
    owner, place = runs(counts)
    edges = gather_slices(starts, owner) + place
    if size >= 0:  # a race, whose first finishers are a draw without replacement
        times = -log1p(-rand(edges.meta.shape, float64))
        if weights is not None:
            times = times / as_type(gather_slices(reshape(weights, (-1,)), edges), float64)
        order = argsort(where(gather_slices(counts, owner) > size, times, 0.0))
        order = gather_slices(order, argsort(gather_slices(owner, order), stable=True))
        edges = masked_select(gather_slices(edges, order), place < size)
        counts = minimum(counts, size)
    found = gather_slices(reshape(row, (-1,)), edges), as_type(counts, int32)
    return (*found, gather_slices(reshape(eids, (-1,)), edges)) if return_eids else found


@public
def sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
    perm_buffer: Tensor | None = None,
) -> Results:
    """Draw up to `sample_size` neighbours of each input node, or all for -1, from a CSC graph.

    Return them, how many each node got, and with `return_eids` the `eids` of their edges.
    """
    return _sampled(row, colptr, None, input_nodes, sample_size, eids, return_eids)


@public
def weighted_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    edge_weight: Tensor,
    input_nodes: Tensor,
    sample_size: int = -1,
    eids: Tensor | None = None,
    return_eids: bool = False,
) -> Results:
    """Do `sample_neighbors`, and draw each edge in proportion to its weight."""
    return _sampled(row, colptr, edge_weight, input_nodes, sample_size, eids, return_eids)
