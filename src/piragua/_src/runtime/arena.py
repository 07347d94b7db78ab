"""The memory for intermediate results. Nothing outlives a run, so a thread's plans share one."""

from __future__ import annotations

import threading
from collections.abc import Collection, Sequence

from piragua._src.codegen import pool
from piragua._src.core import buffers
from piragua._src.kernels.schedule import Jump, Launch
from piragua._src.kernels.views import Address, Storage, estimate


def assign_places(
    launches: Sequence[Launch | Jump], elsewhere: Collection[Storage]
) -> list[list[Storage]]:
    """Return groups of storages that are never in use together, and so can share one place.

    The grouping holds for all sizes: a place is as large as the largest of its group.
    """
    used = [
        dict.fromkeys(x.storage for x in launch.arguments if isinstance(x, Address))
        for launch in launches
    ]
    last_use = {storage: step for step, storages in enumerate(used) for storage in storages}
    first_use = {x: step for step, storages in reversed(list(enumerate(used))) for x in storages}
    for end, jump in enumerate(launches):
        if isinstance(jump, Jump) and jump.target < end:  # a loop needs older values on each trip
            older = [
                x for inner in used[jump.target : end] for x in inner if first_use[x] < jump.target
            ]
            used[end] = dict.fromkeys(older)
            last_use |= {x: max(last_use[x], end) for x in older}
    places: list[list[Storage]] = []
    capacities: list[int] = []
    place_of: dict[Storage, int] = {}
    free: list[int] = []  # the one that was freed last, and is likeliest to be cached, comes first
    for step, storages in enumerate(used):
        for storage in storages:
            if storage in place_of or storage in elsewhere or storage.constant:
                continue
            wanted = estimate(storage.count) * storage.dtype.itemsize
            # Growing a place costs memory now. Wasting one may cost it later.
            costs = [max(wanted - capacities[n], (capacities[n] - wanted) // 16) for n in free]
            if free and min(costs) <= 8 * wanted:
                place = free.pop(costs.index(min(costs)))
            else:
                place = len(places)
                places.append([])
                capacities.append(0)
            places[place].append(storage)
            capacities[place], place_of[storage] = max(capacities[place], wanted), place
        free[:0] = [place_of[x] for x in storages if x in place_of and last_use[x] == step]
    return places


class Arena:
    """Memory for one run at a time."""

    def __init__(self, size: int) -> None:
        self._block = pool.aligned_bytes(size)
        self.address, self.size = self._block.ctypes.data, size


class _Idle(threading.local):
    arena: Arena | None = None


_idle = _Idle()


def take(size: int) -> Arena:
    """Return at least `size` bytes. A signal handler that runs a plan meanwhile gets others."""
    arena, _idle.arena = _idle.arena, None
    if arena is not None and arena.size >= size:
        return arena
    del arena  # so that the two are never held together
    return Arena(size)


def keep(arena: Arena) -> None:
    """Hold what `take` gave for this thread's next run."""
    _idle.arena = arena


def release() -> None:
    """Give back this thread's arena, and the memory that is kept for results."""
    buffers.release()
    _idle.arena = None
