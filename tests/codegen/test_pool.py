"""The pool, with more threads than the machine has, on kernels that are Python functions."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from piragua._src.codegen import flow, machine, pool, queues, target, workers
from piragua._src.codegen.memory import Pointer
from piragua._src.core import cores
from piragua._src.core.dtypes import int64

KERNEL = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)
COSTLY, PATIENCE = 10**9, 20


def native(body):
    arity = body.__code__.co_argcount
    function = machine.load(f"{__name__}.{body.__name__}", body, arity, target.plainest())
    call = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + arity))(function.address)
    call.function = function
    return call


def count_units(counts, start, stop, scratch):
    for unit in flow.loop(start, stop):
        (Pointer.at(counts, int64) + unit).atomic("add", 1)


class Driver:
    """Does with a pool of its own what plans do."""

    def __init__(self):
        self.pool = pool.Pool()
        self._begin, self._end = native(workers.begin_run), native(workers.end_run)
        self._share = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)(self.pool.share)

    def begin(self, wanted=None):
        most = self.pool.threads(wanted)
        return self._begin(self.pool.address, most), most

    def end(self, run):
        self._end(self.pool.address, run[0])

    def launch(self, run, kernel, units, cycles=COSTLY, arguments=0):
        address = ctypes.cast(kernel, ctypes.c_void_p).value
        self._share(self.pool.address, run[0], address, arguments, units, cycles, run[1], 0)

    def team(self, run, size):
        """Return the scratch addresses of `size` threads, which are all in one launch at once."""
        found, everyone = set(), threading.Barrier(size, timeout=PATIENCE)

        def meet(arguments, start, stop, scratch):
            found.add(scratch)
            everyone.wait()

        self.launch(run, KERNEL(meet), size)
        assert not everyone.broken
        return found


@pytest.fixture
def driver_of(monkeypatch):
    def make(default, most=None):
        monkeypatch.setattr(cores, "budget", lambda: cores.Budget(default, most or default))
        return Driver()

    return make


def test_a_launch_wakes_all_the_sleeping_workers(driver_of):
    driver = driver_of(20)
    run = driver.begin()
    asleep = driver.pool._state[queues.WORKERS + queues.ASLEEP :: queues.ROW]
    for _ in range(2):
        deadline = time.monotonic() + PATIENCE
        while asleep.sum() < 19:
            assert time.monotonic() < deadline
            time.sleep(0.001)
        assert len(driver.team(run, 20)) == 20


def test_plans_that_run_at_once_divide_the_workers(driver_of):
    driver = driver_of(8)
    first, second = driver.begin(), driver.begin()
    teams = [driver.team(run, 4) for run in (first, second)]
    assert teams[0] & teams[1] == {0}  # which stands for the caller
    driver.end(first)
    assert driver.team(second, 8) > teams[0] | teams[1]


def test_workers_start_as_plans_need_them(driver_of):
    driver, started = driver_of(8, 16), []
    for wanted in (1, 3, 3, 3, 12):
        driver.begin(wanted)
        started.append(len(driver.pool._scratch))
    assert started == [0, 4, 6, 7, 11]


@pytest.mark.parametrize(
    ("cycles", "shares"), [(9_000, 1), (15_000, 3), (320_000, 40), (2_000_000, 64)]
)
def test_small_launches_take_few_threads(cycles, shares, driver_of):
    driver, starts = driver_of(64), []
    driver.launch(driver.begin(), KERNEL(lambda _, start, *rest: starts.append(start)), 640, cycles)
    assert sorted(starts) == [640 * n // shares for n in range(shares)]


def test_the_caller_does_it_all_if_the_system_refuses_threads(driver_of, monkeypatch):
    driver, ranges = driver_of(4), []
    monkeypatch.setattr(driver.pool, "_start_worker", lambda number: False)
    driver.launch(driver.begin(), KERNEL(lambda _, *rest: ranges.append(rest)), 9)
    assert ranges == [(0, 9, 0)]


def test_each_unit_is_done_once_while_plans_come_and_go(driver_of, pytestconfig):
    driver, kernel = driver_of(12), native(count_units)

    def request(seed):
        generator = np.random.default_rng(seed)
        run = driver.begin(int(generator.integers(1, 13)))
        for units in generator.integers(0, 3000, 10).tolist():
            counts = np.zeros(units + 1, np.int64)
            driver.launch(run, kernel, units, units * 1000, counts.ctypes.data)
            assert (counts[:-1] == 1).all() and counts[-1] == 0
        driver.end(run)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(request, range(5000 if pytestconfig.getoption("thorough") else 100)))
    assert driver.pool._state[[queues.RUNNING, queues.TAKEN]].tolist() == [0, 0]
