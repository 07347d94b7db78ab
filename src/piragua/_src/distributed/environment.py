"""Joining the other processes, and dividing them into groups."""

from __future__ import annotations

import contextlib
import datetime
import functools
import importlib.util
import itertools
import os
import socket
from collections.abc import Sequence

import numpy as np

from piragua._src.core import gpu, groups, ranks
from piragua._src.core.cores import get_num_threads, recount
from piragua._src.core.errors import require
from piragua._src.core.groups import Group
from piragua._src.core.process_state import side_effect, state_query

__all__ = [
    "ParallelEnv",
    "destroy_process_group",
    "get_backend",
    "get_group",
    "get_rank",
    "get_world_size",
    "init_parallel_env",
    "is_available",
    "is_initialized",
    "new_group",
]

_ids = itertools.count(1)


def get_rank(group: Group | None = None) -> int:
    """Return the number of this process, from 0, among all or in `group`."""
    return ranks.rank() if group is None else group.rank


def get_world_size(group: Group | None = None) -> int:
    """Return the number of processes, in all or in `group`."""
    return ranks.world_size() if group is None else group.world_size


def is_available() -> bool:
    """Tell whether processes can train together, for which they need mpi4py."""
    return importlib.util.find_spec("mpi4py") is not None


@state_query
def is_initialized() -> bool:
    """Tell whether this process has joined others."""
    return 0 in groups.GROUPS and groups.GROUPS[0].nranks > 1


class ParallelEnv:
    """This process's place among the others. As in Paddle, `local_rank` is `rank`'s old name."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.current_endpoint = os.environ.get("PADDLE_CURRENT_ENDPOINT", "")
        self.trainer_endpoints = os.environ.get("PADDLE_TRAINER_ENDPOINTS", "").split(",")

    @property
    def device_id(self) -> int:
        """The number of this process's GPU."""
        return ranks.own_gpu(max(gpu.count(), 1))

    dev_id = device_id
    device_type = ""  # Paddle names only a plug-in's device here


def _cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def keep_to_share(index: int, count: int) -> None:
    """Keep every thread to one of `count` shares of the cores that this process may use."""
    if (cores := _cores()) and count > 1:
        share = np.array_split(cores, min(count, len(cores)))[index % len(cores)].tolist()
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), share)


@functools.cache
def _settle_on_machine() -> None:
    """Find the ranks of this machine, and divide the cores that no launcher has divided."""
    import threadpoolctl

    world, host = groups.by_id(0), socket.gethostname()
    places = world.gathered((host, _cores()))
    hosts = [name for name, _ in places]
    endpoints = [f"{name}:{rank}" for rank, name in enumerate(hosts)]
    os.environ.update(
        PADDLE_LOCAL_SIZE=str(hosts.count(host)),
        PADDLE_NNODES=str(len(set(hosts))),
        PADDLE_CURRENT_ENDPOINT=endpoints[world.rank],
        PADDLE_TRAINER_ENDPOINTS=",".join(endpoints),
    )
    own = places[world.rank]
    keep_to_share(places[: world.rank].count(own), places.count(own))
    recount()
    threads = get_num_threads()
    for library in threadpoolctl.ThreadpoolController().lib_controllers:
        library.set_num_threads(min(library.num_threads, threads))


def init_parallel_env(nccl_config: None = None) -> Group:
    """Join the other processes, if there are any, and return the group of all."""
    require(nccl_config is None, "nccl_config", nccl_config, "None")
    world = groups.by_id(0)
    if world.nranks > 1:
        _settle_on_machine()
    return world


def as_group(group: Group | None) -> Group:
    """Return `group`, or that of all processes for None."""
    require(isinstance(group, Group | None), "group", group, "a Group")
    return group or init_parallel_env()


@side_effect
def new_group(
    ranks: Sequence[int] | None = None,
    backend: str | None = None,
    timeout: datetime.timedelta | float | None = None,
    nccl_comm_init_option: int = 0,
    nccl_config: None = None,
) -> Group:
    """Return a group of some processes. Every process must make it, and all in the same order.

    The place of a tensor decides the library that moves it, whatever `backend` is. A member that
    waits for the others for longer than `timeout` raises an error.
    """
    world = init_parallel_env(nccl_config)
    members = sorted(world.ranks if ranks is None else map(int, ranks))
    is_valid = members and len(set(members) & set(world.ranks)) == len(members)
    require(is_valid, "ranks", ranks, f"distinct numbers below {world.nranks}")
    seconds = groups.as_seconds(timeout)
    world.barrier()
    return Group(next(_ids), members, seconds)


@state_query
def get_group(id: int = 0) -> Group:
    """Return the group with this id. That of all processes has 0."""
    return groups.by_id(id) if id else init_parallel_env()


def get_backend(group: Group | None = None) -> str:
    """Return the name of the library that connects the group."""
    return as_group(group).backend


@side_effect
def destroy_process_group(group: Group | None = None) -> None:
    """Forget a group, or all of them. MPI itself ends when the process does."""
    for id in list(groups.GROUPS) if group is None else (group.id, ~group.id):
        groups.GROUPS.pop(id, None)
