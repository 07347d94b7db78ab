"""The child's side of the `bound` suite: a pool that has one thread, and times each share alone."""

import ctypes
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from piragua._src.codegen import flow, machine, pool, queues, target, workers
from piragua._src.codegen.language import Expr, clamp
from piragua._src.codegen.memory import Pointer
from piragua._src.core import cores
from piragua._src.core.dtypes import int64
from piragua._src.runtime.plan import Plan
from piragua._src.runtime.transfers import Copier

_LOG, _LOG_END = queues.ROW - 2, queues.ROW - 1  # words that the real pool does not use
_COLUMNS, _MAX_SHARES = 5, 1 << 20
_SHARE_NANOSECONDS, _LAUNCHES = 5_000, 200  # of the kernel that the barrier is timed around


class Launch(NamedTuple):
    """One call of a kernel, and the seconds of each thread's share in it."""

    name: str
    units: int
    cycles: int
    shares: np.ndarray


class Run(NamedTuple):
    """One call of a job. `serial` is the time outside its kernels, which Python takes most of."""

    launches: list[Launch]
    serial: float


def _load(body: Callable[..., Any]) -> machine.Function:
    """The cache does not know of this file, so the code itself serves as its description."""
    arity, plain = body.__code__.co_argcount, target.plainest()
    return machine.load(machine.source(body, arity, plain), body, arity, plain)


def _timed_shares(
    address: Expr,
    job: Expr,
    kernel: Expr,
    args: Expr,
    units: Expr,
    cycles: Expr,
    most: Expr,
    scratch: Expr,
) -> None:
    """Generate a stand-in for `workers.share`, which cuts the work as that does."""
    state = Pointer.at(address, int64)
    threads = clamp(workers.useful_threads(units, cycles), 1, most)
    chunks = workers.chunks_a_thread(cycles, threads)
    for number in flow.loop(0, threads):
        before = workers.now(state)
        for chunk in flow.loop(number * chunks, (number + 1) * chunks):
            start, stop = (units * edge // (threads * chunks) for edge in (chunk, chunk + 1))
            with flow.when(start < stop):
                flow.call_address(kernel, args, start, stop, scratch)
        row = number, workers.now(state) - before, kernel, units, cycles
        with flow.when(state[_LOG] < state[_LOG_END]):
            for column, value in enumerate(row):
                Pointer.at(state[_LOG], int64)[column] = value
            state[_LOG] += 8 * _COLUMNS


class _SimulatedPool(pool.Pool):
    def __init__(self) -> None:
        super().__init__()
        self._function = _load(_timed_shares)
        self.share = self._function.address
        self._log = np.zeros((_MAX_SHARES, _COLUMNS), np.int64)
        self._state[_LOG_END] = self._log.ctypes.data + self._log.nbytes
        self._state[_LOG] = self._log.ctypes.data

    def threads(self, wanted: int | None) -> int:
        return cores.budget().granted(wanted)

    def take_log(self) -> np.ndarray:
        """Return a row for each share since the last call."""
        count = (self._state[_LOG] - self._log.ctypes.data) // (8 * _COLUMNS)
        assert count < _MAX_SHARES, "the job has too many launches"
        self._state[_LOG] = self._log.ctypes.data
        return self._log[:count].copy()


def simulated(make: Callable[[], Callable[..., Any]], threads: int) -> Callable[..., Run]:
    """Return a function that runs the job of `make` with its work cut for `threads`."""
    cores.budget = lambda: cores.Budget(threads, threads)
    simulated_pool, load = _SimulatedPool(), Plan.__init__
    names = {Copier(None)._kernel: "a handle's copy"}  # of the kernels, by address
    pool.shared = lambda: simulated_pool

    def load_and_note_names(plan: Plan, data: Any) -> None:
        load(plan, data)
        names.update({plan._launches[at]: data.names[step] for at, step in plan._steps.items()})

    Plan.__init__ = load_and_note_names
    job = make()

    def run(*arguments: object) -> Run:
        simulated_pool.take_log()
        start = time.perf_counter()
        job(*arguments)
        seconds, log = time.perf_counter() - start, simulated_pool.take_log()
        launches = [
            Launch(names.get(rows[0, 2], "an eager call"), *rows[0, 3:].tolist(), rows[:, 1] / 1e9)
            for rows in np.split(log, np.flatnonzero(log[:, 0] == 0)[1:])
        ]
        return Run(launches, seconds - log[:, 1].sum() / 1e9)

    return run


def _wait(address: Expr, start: Expr, stop: Expr, scratch: Expr) -> None:
    """Generate a kernel that takes a known time, long enough for every thread to get a share."""
    state = Pointer.at(address, int64)
    end = workers.now(state) + (stop - start) * _SHARE_NANOSECONDS
    with flow.while_(lambda: workers.now(state) < end):
        pass


def _launch_often(address: Expr, share: Expr, kernel: Expr, threads: Expr) -> None:
    job = workers.begin_run(address, threads)
    cycles = threads * 40_000  # which gives each thread one chunk
    for _ in flow.loop(0, _LAUNCHES):
        flow.call_address(share, address, job, kernel, address, threads, cycles, threads, 0)
    workers.end_run(address, job)


def barrier() -> Callable[[], tuple[int, float]]:
    """Return a function that gives the real pool's threads, and what a launch on them costs."""
    shared, kernel, driver = pool.shared(), _load(_wait), _load(_launch_often)

    def seconds(threads: int) -> float:
        call, best = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(driver.address), math.inf
        for _ in range(50):
            start = time.perf_counter()
            call(shared.address, shared.share, kernel.address, threads)
            best = min(best, time.perf_counter() - start)
        return best / _LAUNCHES

    return lambda: (threads := shared.threads(None), seconds(threads) - seconds(1))
