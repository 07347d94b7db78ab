"""Plans in a server: new sizes, bad inputs, threads, forks and idle time."""

import concurrent.futures
import gc
import multiprocessing
import os
import threading
import time
import tracemalloc

import numpy as np
import pytest

import piragua as p
import piragua.nn.functional as F
from piragua._src.codegen import pool
from piragua._src.compiler import lowering
from piragua._src.core import cores
from piragua._src.runtime import arena, plan, tables
from tests.kernels.harness import compiled, nothing_compiled


@pytest.fixture(scope="module")
def network():
    p.seed(0)
    first, second = p.nn.Conv2D(3, 32, 3, padding=1), p.nn.Conv2D(32, 16, 1)

    def forward(x):
        return F.softmax(second(F.relu(first(x))).mean([2, 3]))

    return forward


def image(seed, *shape):
    return p.to_tensor(np.random.default_rng(seed).normal(size=shape).astype("float32"))


def test_a_new_size_compiles_nothing_and_keeps_no_memory(network):
    program = compiled(network, [-1, 3, -1, -1], freeze_parameters=True)
    program(image(0, 2, 3, 40, 40))
    inputs = [image(0, 1 + n % 2, 3, 1 + n % 37, 1 + n // 37) for n in range(1000)]
    with nothing_compiled():
        tracemalloc.start()
        for x in inputs:
            program(x)
        gc.collect()  # which empties Python's lists of free tuples
        grown = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert grown < 50_000
    assert len(program.segments[0].plans) == 1


@pytest.mark.parametrize("threads", [2, 64])
def test_results_do_not_depend_on_the_threads(network, threads, monkeypatch):
    monkeypatch.setattr(cores, "budget", lambda: cores.Budget(threads, threads))
    own = pool.Pool()
    monkeypatch.setattr(pool, "shared", lambda: own)
    x = image(1, 8, 3, 180, 140)
    alone, shared = (compiled(network, x.shape, threads=n)(x)[0].numpy() for n in (1, threads))
    assert alone.tobytes() == shared.tobytes()
    assert len(own._scratch) == threads - 1  # one for each thread that was started


def test_threads_run_one_program_at_once(network):
    program = compiled(network, [-1, 3, -1, -1], freeze_parameters=True)
    inputs = [image(n, 1, 3, 30 + n, 60) for n in range(12)]
    expected = [program(x)[0].tolist() for x in inputs]
    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        assert list(threads.map(lambda x: program(x)[0].tolist(), inputs * 20)) == expected * 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_works_after_a_fork(network):
    program, x = compiled(network, [-1, 3, -1, -1]), image(2, 2, 3, 90, 70)
    expected = program(x)[0].tolist()

    def child():
        os._exit(0 if program(x)[0].tolist() == expected else 1)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_idle_threads_use_no_processor_time(network):
    compiled(network, [-1, 3, -1, -1])(image(3, 2, 3, 90, 70))
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


def test_a_bad_input_is_an_error_after_which_it_still_works():
    table = p.arange(12, dtype="float32").reshape([4, 3])
    program = compiled(lambda x, y: F.embedding(x + y, table), [-1], [-1], dtype="int64")
    with pytest.raises(ValueError, match=r"do not broadcast\n.*test_plan.py"):
        program(p.to_tensor([1, 2]), p.to_tensor([1, 2, 3]))
    with pytest.raises((IndexError, ValueError), match=r"out of range|must"):
        program(p.to_tensor([1, 2**40]), p.to_tensor([0, 0]))
    assert program(p.to_tensor([1]), p.to_tensor([2]))[0].tolist() == [[9, 10, 11]]


def test_sizes_that_overflow_are_refused():
    program = compiled(lambda x: (x.expand([x.meta.shape[0]] * 8) + 1).sum(), [-1])
    assert program(p.ones([2]))[0].item() == 512
    with pytest.raises((ValueError, MemoryError)):
        program(p.ones([256]))


def test_shrinking_gives_the_arena_back(network):
    program = compiled(network, [-1, 3, -1, -1])
    x = image(4, 1, 3, 20, 20)
    before = program(x)[0].tolist()
    arena.release()
    assert arena._idle.arena is None
    assert program(x)[0].tolist() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_works_after_a_fork_during_another_threads_first_run(monkeypatch):
    program, x = compiled(lambda x: x + 1, [3], checked=False), p.ones([3])
    lower, is_planning = lowering.lower, threading.Event()

    def lower_slowly(*args):
        is_planning.set()
        time.sleep(0.1)
        return lower(*args)

    monkeypatch.setattr(lowering, "lower", lower_slowly)
    first_run = threading.Thread(target=program, args=(x,))
    first_run.start()
    is_planning.wait()
    process = multiprocessing.get_context("fork").Process(target=program, args=(x,), daemon=True)
    process.start()
    process.join(20)
    first_run.join()
    assert process.exitcode == 0


def test_a_signal_handler_may_run_a_plan_in_the_middle_of_another(network, monkeypatch):
    program = compiled(network, [-1, 3, -1, -1])
    x, other = image(5, 1, 3, 20, 20), image(6, 1, 3, 20, 20)
    expected, execute = program(x)[0].tolist(), tables.execute

    def execute_then_handle(*args):
        position = execute(*args)
        with monkeypatch.context() as handler:
            handler.setattr(tables, "execute", execute)
            program(other)
        return position

    monkeypatch.setattr(plan, "_CYCLES_BETWEEN_SIGNALS", 0)
    monkeypatch.setattr(tables, "execute", execute_then_handle)
    assert program(x)[0].tolist() == expected
