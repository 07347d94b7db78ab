"""The native threads that share the work of all kernels.

A kernel is `kernel(arguments, start, stop, scratch)`, and does the units of work in that range. The
caller cuts the range into chunks and deals a few to each thread's seat. A thread takes its own
first, so that it meets the data it wrote last, and then the others'. So nothing waits for a thread
that is asleep or has lost its core. Results never depend on who does a chunk.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from typing import Any

import numpy as np

from piragua._src.codegen import machine, target
from piragua._src.codegen.flow import branches, call_address, leave, loop, pause, when, while_
from piragua._src.codegen.language import Expr, Index, clamp, minimum
from piragua._src.codegen.memory import Pointer, Variable
from piragua._src.core.dtypes import int64

SCRATCH_BYTES = 2 << 20  # for each thread; only the pages that kernels touch take memory
_SPINS = 20_000  # about half a millisecond, which bridges the Python between two calls
_CYCLES_A_THREAD = 5_000  # below this, handing work over costs more than it saves
_CYCLES_A_CHUNK, _MOST_CHUNKS = 40_000, 8

# The shared state is rows of int64, two cache lines each: the job, two counters, then the seats.
_ROW = 16
_KERNEL, _ARGUMENTS, _UNITS, _THREADS, _CHUNKS, _WAIT, _WAKE, _YIELD, _CORES = range(9)
_UNFINISHED, _BUSY, _RUNNING, _SEATS = _ROW, 2 * _ROW, 2 * _ROW + 1, 3 * _ROW
_LEFT, _ASLEEP, _LOCK, _SCRATCH, _NUMBER = range(5)


def _take_chunks(state: Pointer, number: Index, scratch: Index) -> None:
    """Do the chunks that are left at one seat. The job is read only while one of them is held."""
    left = state + (_SEATS + _LEFT) + number * _ROW
    with while_(lambda: left.acquire() > 0):
        claimed = left.atomic("add", -1)
        with when(claimed > 0):
            chunk = (number + 1) * state[_CHUNKS] - claimed
            total = state[_THREADS] * state[_CHUNKS]
            start, stop = (state[_UNITS] * edge // total for edge in (chunk, chunk + 1))
            with when(start < stop):
                call_address(state[_KERNEL], state[_ARGUMENTS], start, stop, scratch)
            (state + _UNFINISHED).atomic("add", -1)


def _take_all_chunks(state: Pointer, own: Index, threads: Index, scratch: Index) -> None:
    for step in loop(0, threads):
        _take_chunks(state, (own + step) % threads, scratch)


def _worker(address: Expr) -> None:
    seat = Pointer.at(address, int64)
    state = seat + (-_SEATS - seat[_NUMBER] * _ROW)
    spins = Variable(0)
    with while_(lambda: True):
        for has_work in branches((seat + _LEFT).acquire() > 0):
            if has_work:
                threads = (state + _THREADS).acquire()
                _take_all_chunks(state, seat[_NUMBER], threads, seat[_SCRATCH])
                spins.value = 0
            else:
                pause()
                spins.value += 1
        with when(spins.value > _SPINS):  # a job that starts just now is done by the others
            (seat + _ASLEEP).release(1)
            call_address(state[_WAIT], seat[_LOCK], 1)
            spins.value = 0


def _share(
    address: Expr, kernel: Expr, args: Expr, units: Expr, cycles: Expr, most: Expr, scratch: Expr
) -> None:
    state = Pointer.at(address, int64)
    free_cores = state[_CORES] + 1 - (state + _RUNNING).acquire()
    threads = minimum(minimum(most, free_cores), minimum(units, cycles // _CYCLES_A_THREAD))
    with when(threads > 1), when((state + _BUSY).atomic("xchg", 1) == 0):
        chunks = clamp(cycles // (threads * _CYCLES_A_CHUNK), 1, _MOST_CHUNKS)
        state[_KERNEL], state[_ARGUMENTS], state[_UNITS] = kernel, args, units
        state[_CHUNKS], state[_UNFINISHED] = chunks, threads * chunks
        (state + _THREADS).release(threads)
        for number in loop(0, threads):
            seat = state + _SEATS + number * _ROW
            (seat + _LEFT).release(chunks)
            with when((seat + _ASLEEP).acquire() == 1):
                (seat + _ASLEEP).release(0)
                call_address(state[_WAKE], seat[_LOCK])
        _take_all_chunks(state, 0, threads, scratch)
        spins = Variable(0)
        with while_(lambda: (state + _UNFINISHED).acquire() > 0):
            pause()
            spins.value += 1
            with when(spins.value > _SPINS):
                call_address(state[_YIELD])
        (state + _BUSY).release(0)
        leave()
    with when(units > 0):
        call_address(kernel, args, 0, units, scratch)


def count_run(state: Index, change: int) -> None:
    """Generate the note that a plan starts (1) or ends (-1). Each takes a core from the pool."""
    (Pointer.at(state, int64) + _RUNNING).atomic("add", change)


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
        self._state = aligned_bytes(8 * (_SEATS + self.cores * _ROW)).view(np.int64)
        self._state[:] = 0
        system = ctypes.windll.kernel32 if os.name == "nt" else ctypes.CDLL(None)  # type: ignore[attr-defined]
        self._state[_WAIT] = _address(ctypes.pythonapi["PyThread_acquire_lock"])
        self._state[_WAKE] = _address(ctypes.pythonapi["PyThread_release_lock"])
        self._state[_YIELD] = _address(
            system["SwitchToThread" if os.name == "nt" else "sched_yield"]
        )
        self._state[_CORES] = self.cores
        self._scratch: list[object] = [None]  # the caller has seat 0, and brings its own
        self._lock = threading.Lock()
        self.address = self._state.ctypes.data
        # share(pool, kernel, arguments, units, cycles, most threads, scratch)
        self.share = machine.load("share", _share, 7, target.plainest())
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
        seat = self._state[_SEATS + number * _ROW :]
        seat[_LOCK], seat[_SCRATCH], seat[_NUMBER] = lock, scratch.ctypes.data, number
        # If the system refuses a thread, the others take the chunks at its seat.
        start = _python_function("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)
        start(machine.load("worker", _worker, 1, target.plainest()), seat.ctypes.data)
        self._scratch.append(scratch)


@functools.cache
def shared() -> Pool:
    """Return this process's pool."""
    return Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=shared.cache_clear)  # threads do not survive a fork
