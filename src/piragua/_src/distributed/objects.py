"""Collectives for any objects.

They travel as pickles, so the members must trust each other, as processes of one job do.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from piragua._src.core import ranks
from piragua._src.core.errors import require
from piragua._src.core.groups import Group
from piragua._src.distributed import functional
from piragua._src.distributed.environment import as_group

__all__ = [
    "all_gather_object",
    "broadcast_object_list",
    "recv_object_list",
    "scatter_object_list",
    "send_object_list",
]


def all_gather_object(object_list: list[Any], obj: Any, group: Group | None = None) -> None:
    """Fill `object_list` with the `obj` of each member."""
    if as_group(group).is_member():
        object_list[:] = as_group(group).gathered(obj)


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    """Give `object_list` the entries that it has on `src`."""
    if (group := as_group(group)).is_member():
        root = functional.located(group, src, "src")[1]
        data = np.frombuffer(pickle.dumps(object_list if group.rank == root else None), np.uint8)
        length = group.collective("broadcast", np.array(data.size), np.empty((), int), root)
        data = group.collective("broadcast", data, np.empty(length, np.uint8), root)
        if group.rank != root:
            object_list[:] = pickle.loads(data)


def scatter_object_list(
    out_object_list: list[Any],
    in_object_list: Sequence[Any] | None = None,
    src: int = 0,
    group: Group | None = None,
) -> None:
    """Make each member's `out_object_list` hold its entry in the `in_object_list` of `src`."""
    if (group := as_group(group)).is_member():
        group = group.twin  # or it could be taken for a message that is on its way
        if src == ranks.rank():
            is_complete = len(in_object_list or ()) == group.nranks
            require(is_complete, "in_object_list", in_object_list, f"a list of {group.nranks}")
            for member, obj in zip(group.ranks, in_object_list or (), strict=True):
                send_object_list([obj], member, group)
        recv_object_list(out_object_list, src, group)


def send_object_list(
    object_list: Sequence[Any],
    dst: int | None = None,
    group: Group | None = None,
    dst_in_group: int | None = None,
) -> None:
    """Send a list to a rank, or to the one at a place in the group."""
    if (group := as_group(group)).is_member():
        rank = dst or 0 if dst_in_group is None else group.ranks[dst_in_group]
        peer = functional.located(group, rank, "dst")[1]
        data = np.frombuffer(pickle.dumps(object_list), np.uint8)
        for message in (np.array(data.size), data):
            group.exchange({peer: message}, {}, (group.rank, peer))


def recv_object_list(
    object_list: list[Any],
    src: int | None = None,
    group: Group | None = None,
    src_in_group: int | None = None,
) -> None:
    """Give `object_list` the entries that `send_object_list` sends."""
    if (group := as_group(group)).is_member():
        rank = src or 0 if src_in_group is None else group.ranks[src_in_group]
        peer, length = functional.located(group, rank, "src")[1], np.empty((), int)
        group.exchange({}, {peer: length}, (peer, group.rank))
        group.exchange({}, {peer: (data := np.empty(length, np.uint8))}, (peer, group.rank))
        object_list[:] = pickle.loads(data.data)
