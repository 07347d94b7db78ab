"""Generates the code of the thread pool.

A kernel is `kernel(arguments, start, stop, scratch)`, and does the units of work in that range. The
caller cuts the range into chunks and deals a few to each thread's queue. A thread takes its own
first, so that it meets the data it wrote last, and then the others'. So nothing waits for a thread
that is asleep or has lost its core. Results never depend on who does a chunk.
"""

from __future__ import annotations

from piragua._src.codegen.flow import branches, call_address, leave, loop, pause, when, while_
from piragua._src.codegen.language import Expr, Index, clamp, minimum
from piragua._src.codegen.memory import Local, Pointer
from piragua._src.codegen.queues import (
    ARGUMENTS,
    ASLEEP,
    BUSY,
    CHUNKS,
    CORES,
    KERNEL,
    LEFT,
    LOCK,
    NUMBER,
    QUEUES,
    ROW,
    RUNNING,
    SCRATCH,
    THREADS,
    UNFINISHED,
    UNITS,
    WAIT,
    WAKE,
    YIELD,
)
from piragua._src.core.dtypes import int64

_SPINS = 20_000  # about half a millisecond, which bridges the Python between two calls
_CYCLES_A_THREAD = 5_000  # below this, handing work over costs more than it saves
_CYCLES_A_CHUNK, _MAX_CHUNKS = 40_000, 8


def _take_chunks(state: Pointer, number: Index, scratch: Index) -> None:
    """Do the chunks that are left at one queue. The job is read only while one of them is held."""
    left = state + (QUEUES + LEFT) + number * ROW
    with while_(lambda: left.acquire() > 0):
        claimed = left.atomic("add", -1)
        with when(claimed > 0):
            chunk = (number + 1) * state[CHUNKS] - claimed
            total = state[THREADS] * state[CHUNKS]
            start, stop = (state[UNITS] * edge // total for edge in (chunk, chunk + 1))
            with when(start < stop):
                call_address(state[KERNEL], state[ARGUMENTS], start, stop, scratch)
            (state + UNFINISHED).atomic("add", -1)


def _take_all_chunks(state: Pointer, own: Index, threads: Index, scratch: Index) -> None:
    for step in loop(0, threads):
        _take_chunks(state, (own + step) % threads, scratch)


def worker(address: Expr) -> None:
    """Generate the loop of the thread whose queue is at `address`."""
    queue = Pointer.at(address, int64)
    state = queue + (-QUEUES - queue[NUMBER] * ROW)
    spins = Local(0)
    with while_(lambda: True):
        for has_work in branches((queue + LEFT).acquire() > 0):
            if has_work:
                threads = (state + THREADS).acquire()
                _take_all_chunks(state, queue[NUMBER], threads, queue[SCRATCH])
                spins.value = 0
            else:
                pause()
                spins.value += 1
        with when(spins.value > _SPINS):  # a job that starts just now is done by the others
            (queue + ASLEEP).release(1)
            call_address(state[WAIT], queue[LOCK], 1)
            spins.value = 0


def share(
    address: Expr, kernel: Expr, args: Expr, units: Expr, cycles: Expr, most: Expr, scratch: Expr
) -> None:
    """Generate the call of a kernel on at most `most` threads. It returns when all are done."""
    state = Pointer.at(address, int64)
    free_cores = state[CORES] + 1 - (state + RUNNING).acquire()
    threads = minimum(minimum(most, free_cores), minimum(units, cycles // _CYCLES_A_THREAD))
    with when(threads > 1), when((state + BUSY).atomic("xchg", 1) == 0):
        chunks = clamp(cycles // (threads * _CYCLES_A_CHUNK), 1, _MAX_CHUNKS)
        state[KERNEL], state[ARGUMENTS], state[UNITS] = kernel, args, units
        state[CHUNKS], state[UNFINISHED] = chunks, threads * chunks
        (state + THREADS).release(threads)
        for number in loop(0, threads):
            queue = state + QUEUES + number * ROW
            (queue + LEFT).release(chunks)
            with when((queue + ASLEEP).acquire() == 1):
                (queue + ASLEEP).release(0)
                call_address(state[WAKE], queue[LOCK])
        _take_all_chunks(state, 0, threads, scratch)
        spins = Local(0)
        with while_(lambda: (state + UNFINISHED).acquire() > 0):
            pause()
            spins.value += 1
            with when(spins.value > _SPINS):
                call_address(state[YIELD])
        (state + BUSY).release(0)
        leave()
    with when(units > 0):
        call_address(kernel, args, 0, units, scratch)


def count_run(state: Index, change: int) -> None:
    """Generate the note that a plan starts (1) or ends (-1). Each takes a core from the pool."""
    (Pointer.at(state, int64) + RUNNING).atomic("add", change)
