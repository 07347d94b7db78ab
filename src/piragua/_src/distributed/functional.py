"""Collectives that return their result and have a gradient. Ranks are those of the whole job.

A gradient is that of the sum of the members' losses, so every member must ask for it.
"""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.core.groups import Group, ReduceOp
from piragua._src.dispatch import Tensor
from piragua._src.distributed.environment import as_group
from piragua._src.ops import collectives

__all__ = [
    "all_gather",
    "all_reduce",
    "alltoall",
    "broadcast",
    "gather",
    "recv",
    "reduce",
    "reduce_scatter",
    "scatter",
    "send",
]


def located(group: Group | None, rank: int, name: str) -> tuple[int, int]:
    """Return the id of a group, and the place in it of the argument `name`."""
    group = as_group(group)
    if rank not in group.ranks:
        raise ValueError(f"{name} must be one of the ranks {group.ranks}, not {rank!r:.40}")
    return group.id, group.get_group_rank(rank)


def all_reduce(x: Tensor, op: int = ReduceOp.SUM, group: Group | None = None) -> Tensor:
    """Return the combination of every member's `x`."""
    return collectives.all_reduce(x, as_group(group).id, op)


def reduce(x: Tensor, dst: int, op: int = ReduceOp.SUM, group: Group | None = None) -> Tensor:
    """Return the combination of every member's `x` on `dst`, and zeros on the others."""
    return collectives.reduce(x, *located(group, dst, "dst"), op)


def broadcast(x: Tensor, src: int, group: Group | None = None) -> Tensor:
    """Return the `x` of `src`."""
    return collectives.broadcast(x, *located(group, src, "src"))


def all_gather(x: Tensor, group: Group | None = None) -> Tensor:
    """Return every member's `x`, joined along the first axis."""
    return collectives.all_gather(x, as_group(group).id, as_group(group).nranks)


def reduce_scatter(x: Tensor, op: int = ReduceOp.SUM, group: Group | None = None) -> Tensor:
    """Return this member's share of the rows of the combination of every `x`."""
    return collectives.reduce_scatter(x, as_group(group).id, as_group(group).nranks, op)


def gather(x: Tensor, dst: int, group: Group | None = None) -> Tensor:
    """Return what `all_gather` does on `dst`, and zeros on the others."""
    return collectives.gather(x, *located(group, dst, "dst"), as_group(group).nranks)


def scatter(x: Tensor, src: int, group: Group | None = None) -> Tensor:
    """Return this member's share of the rows of the `x` of `src`."""
    return collectives.scatter(x, *located(group, src, "src"), as_group(group).nranks)


def alltoall(
    x: Tensor, sent: Sequence[int] = (), received: Sequence[int] = (), group: Group | None = None
) -> Tensor:
    """Return the rows that the members send here. Without counts, all get equal shares of `x`."""
    return collectives.all_to_all(x, as_group(group).id, sent, received)


def send(x: Tensor, dst: int, group: Group | None = None) -> Tensor:
    """Send `x`, and return a zero. A backward walk through that receives the gradient of `x`."""
    return collectives.send(x, *located(group, dst, "dst"))


def recv(x: Tensor, src: int, group: Group | None = None) -> Tensor:
    """Return what `src` sends, which is like `x`. If `x` needs a gradient, `src` is sent one."""
    return collectives.recv(x, *located(group, src, "src"))
