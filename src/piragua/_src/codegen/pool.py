"""The native threads that share the work of all kernels. `workers` generates their code."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from typing import Any

import numpy as np

from piragua._src.codegen import machine, target
from piragua._src.codegen.queues import (
    CORES,
    LOCK,
    NUMBER,
    QUEUES,
    ROW,
    SCRATCH,
    WAIT,
    WAKE,
    YIELD,
)

SCRATCH_BYTES = 2 << 20  # for each thread; only the pages that kernels touch take memory
_CODE = "piragua._src.codegen.workers"


def aligned_bytes(count: int) -> np.ndarray[tuple[int, ...], np.dtype[np.uint8]]:
    """Return uninitialised memory that starts on a cache line."""
    block = np.empty(count + 128, np.uint8)
    return block[-block.ctypes.data % 128 :][:count]


def _python_function(name: str, result: type | None, *parameters: type) -> Any:
    """CPython's own threads and locks exist on every platform, and need no GIL."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class Pool:
    """The threads of this process. They start when a caller first asks for them."""

    def __init__(self) -> None:
        self.cores = target.core_count()
        self._state = aligned_bytes(8 * (QUEUES + self.cores * ROW)).view(np.int64)
        self._state[:] = 0
        system = ctypes.windll.kernel32 if os.name == "nt" else ctypes.CDLL(None)  # type: ignore[attr-defined]
        self._state[WAIT] = _address(ctypes.pythonapi["PyThread_acquire_lock"])
        self._state[WAKE] = _address(ctypes.pythonapi["PyThread_release_lock"])
        self._state[YIELD] = _address(
            system["SwitchToThread" if os.name == "nt" else "sched_yield"]
        )
        self._state[CORES] = self.cores
        self._scratch: list[object] = [None]  # the caller has queue 0, and brings its own
        self._lock = threading.Lock()
        self.address = self._state.ctypes.data
        self.share = machine.routine(_CODE, "share", 7).address
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # its threads run until the very end

    def threads(self, wanted: int | None) -> int:
        """Return how many threads can share a job, the caller included, and start any missing."""
        count = min(wanted or self.cores, self.cores)
        if len(self._scratch) < count:
            with self._lock:
                while len(self._scratch) < count:
                    self._start(len(self._scratch))
        return count

    def _start(self, number: int) -> None:
        pointer = ctypes.c_void_p
        lock = _python_function("PyThread_allocate_lock", pointer)()
        _python_function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
        scratch = aligned_bytes(SCRATCH_BYTES)
        queue = self._state[QUEUES + number * ROW :]
        queue[LOCK], queue[SCRATCH], queue[NUMBER] = lock, scratch.ctypes.data, number
        # If the system refuses a thread, the others take the chunks at its queue.
        start = _python_function("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
        start(machine.routine(_CODE, "worker", 1).address, queue.ctypes.data)
        self._scratch.append(scratch)


@functools.cache
def shared() -> Pool:
    """Return this process's pool."""
    return Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.cache_clear)  # threads do not survive a fork
