"""The native threads that share the work of all kernels. `workers` generates their code."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from typing import Any

import numpy as np

from piragua._src.codegen import machine, queues
from piragua._src.codegen.queues import QUEUES, ROW, WORKERS
from piragua._src.core import cores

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


def _zeros(words: int) -> np.ndarray[tuple[int, ...], np.dtype[np.int64]]:
    array = aligned_bytes(8 * words).view(np.int64)
    array[:] = 0
    return array


def _system_functions() -> dict[int, Any]:
    """Return what the pool's code calls, by its place in the pool's memory."""
    if sys.platform == "win32":
        give_way, clock = (
            ctypes.windll.kernel32.SwitchToThread,
            ctypes.cdll.ucrtbase._timespec64_get,
        )
    else:
        give_way, clock = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).timespec_get
    functions = {
        queues.WAIT: ctypes.pythonapi["PyThread_acquire_lock"],
        queues.WAKE: ctypes.pythonapi["PyThread_release_lock"],
        queues.YIELD: give_way,
        queues.CLOCK: clock,
    }
    if sys.platform == "linux":
        functions[queues.GET_CPU] = ctypes.CDLL(None).sched_getcpu
    return functions


class Pool:
    """The threads of this process. They start when callers first ask for them."""

    def __init__(self) -> None:
        self.share = machine.routine(_CODE, "share", 8).address
        self._worker = machine.routine(_CODE, "worker", 1).address
        self._capacity = max(os.cpu_count() or 1, cores.budget().most)  # threads in one launch
        # A worker that is late for a launch may look for its children beyond the last worker.
        self._state = _zeros(WORKERS + 2 * self._capacity * ROW)
        self._values, self.address = self._state.data, self._state.ctypes.data
        for place, function in _system_functions().items():
            self._state[place] = _address(function)
        self._jobs = self._new_jobs(min(self._capacity, queues.MAX_JOBS))
        self._scratch: list[object] = []  # of each worker; a caller brings its own
        self._may_grow = True  # until a thread is refused, as at a container's limit on tasks
        self._lock = threading.RLock()  # a signal handler may run a plan
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # its threads run until the very end

    def _new_jobs(self, count: int) -> np.ndarray[Any, np.dtype[np.int64]]:
        words = QUEUES + self._capacity * ROW
        jobs = _zeros(count * words).reshape(count, words)
        jobs[:, queues.BIT] = 1 << np.arange(count, dtype=np.int64)
        jobs[:, QUEUES + queues.NUMBER :: ROW] = np.arange(self._capacity)
        self._state[queues.JOBS] = jobs.ctypes.data
        self._state[queues.JOB_WORDS], self._state[queues.JOB_COUNT] = words, count
        return jobs

    def threads(self, wanted: int | None) -> int:
        """Return how many threads can share a plan, the caller included, and start any missing."""
        budget, values = cores.budget(), self._values
        count = budget.granted(wanted)
        if values[queues.CORES] != budget.default:
            values[queues.CORES] = budget.default
        if values[queues.STARTED] + 1 < (total := max(count, budget.default)):
            for_each_plan = (values[queues.RUNNING] + 1) * (count - 1)
            if values[queues.STARTED] < for_each_plan:
                self._start_workers(min(for_each_plan, total - 1))
        return count

    def _start_workers(self, count: int) -> None:
        with self._lock:
            while self._may_grow and len(self._scratch) < min(count, self._capacity - 1):
                self._may_grow = self._start_worker(len(self._scratch))
                self._values[queues.STARTED] += self._may_grow

    def _start_worker(self, number: int) -> bool:
        """Tell whether the system gave the thread."""
        self._scratch.append(scratch := aligned_bytes(SCRATCH_BYTES))
        pointer = ctypes.c_void_p
        lock = _python_function("PyThread_allocate_lock", pointer)()
        _python_function("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
        row = self._state[WORKERS + number * ROW :]
        row[queues.LOCK], row[queues.SCRATCH] = lock, scratch.ctypes.data
        row[queues.POOL] = self.address
        row[queues.ASSIGNED] = self._jobs[0, QUEUES:].ctypes.data  # a caller's, so it has no owner
        start = _python_function("PyThread_start_new_thread", ctypes.c_long, pointer, pointer)
        return start(self._worker, row.ctypes.data) != -1


@functools.cache
def shared() -> Pool:
    """Return this process's pool."""
    return Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.cache_clear)  # threads do not survive a fork
