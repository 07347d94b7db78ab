"""The older forms, in `paddle.incubate`, of what `paddle.geometric` has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from piragua._src.core.errors import require
from piragua._src.dispatch import Tensor, public
from piragua._src.geometric.messages import send_u_recv
from piragua._src.geometric.neighbors import reindex_graph, sample_neighbors
from piragua._src.ops.basic import full, reshape
from piragua._src.ops.slicing import concat


@public
def graph_send_recv(
    x: Tensor, src_index: Tensor, dst_index: Tensor, pool_type: str = "sum", out_size: Any = None
) -> Tensor:
    """Do what `geometric.send_u_recv` does."""
    return send_u_recv(x, src_index, dst_index, pool_type, out_size)


@public
def graph_reindex(
    x: Tensor,
    neighbors: Tensor,
    count: Tensor,
    value_buffer: Tensor | None = None,
    index_buffer: Tensor | None = None,
    flag_buffer_hashtable: bool = False,
) -> tuple[Tensor, ...]:
    """Do what `geometric.reindex_graph` does. `count` may cover several kinds of edge in turn."""
    nodes = x.meta.shape[0]
    kinds = count.meta.shape[0] // nodes if isinstance(nodes, int) and nodes else 1
    return reindex_graph(x.tile([kinds]), neighbors, count)


@public
def graph_sample_neighbors(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    eids: Tensor | None = None,
    perm_buffer: Tensor | None = None,
    sample_size: int = -1,
    return_eids: bool = False,
    flag_perm_buffer: bool = False,
) -> tuple[Tensor, ...]:
    """Do what `geometric.sample_neighbors` does."""
    return sample_neighbors(row, colptr, input_nodes, sample_size, eids, return_eids)


@public
def graph_khop_sampler(
    row: Tensor,
    colptr: Tensor,
    input_nodes: Tensor,
    sample_sizes: Sequence[int],
    sorted_eids: Tensor | None = None,
    return_eids: bool = False,
) -> tuple[Tensor, ...]:
    """Sample the neighbours of some nodes, then those of the neighbours, and so on.

    Return the sources and the targets of the edges in new numbers, the node that has each number,
    the numbers of `input_nodes`, and with `return_eids` the ids of the edges.
    """
    require(len(sample_sizes), "sample_sizes", sample_sizes, "one number or more")
    given = frontier = reshape(input_nodes, (-1,))
    hops = []
    for size in sample_sizes:
        frontier = frontier.unique()
        sampled = sample_neighbors(row, colptr, frontier, size, sorted_eids, return_eids)
        hops.append((frontier.repeat_interleave(sampled[1]), sampled[0], *sampled[2:]))
        frontier = sampled[0]
    targets, sources, *ids = (concat(list(parts)) for parts in zip(*hops, strict=True))
    # Numbers go by first appearance, so the rest are listed as neighbours of one input node.
    rest = concat([sources, targets, given])
    counts = concat([full((1,), rest.meta.shape[0], given.dtype), given[1:] * 0])
    numbers, _, nodes = reindex_graph(given, rest, counts)
    edges = sources.meta.shape[0]
    ends = (reshape(numbers[start : start + edges], (-1, 1)) for start in (0, edges))
    return *ends, nodes, numbers[2 * edges :], *(reshape(x, (-1, 1)) for x in ids)
