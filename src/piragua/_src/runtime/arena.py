"""The memory for intermediate results. Nothing outlives a run, so a thread's plans share one."""

from __future__ import annotations

import threading

from piragua._src.codegen import pool
from piragua._src.core import buffers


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
