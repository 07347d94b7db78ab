"""The suites on many cores: a `bound` by simulation, the real `speed-up`, and `crowding`."""

import argparse
import contextlib
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import simulation
import steps
from cases import CASES, model_folder
from engines import ENGINES
from inference import difference
from processes import CommandError, Worker, progress
from race import WARM_UP_RUNS, by_title, chosen_engines, load, race
from simulation import Launch, Run
from table import Table

MODELS, TRAINED = ("resnet50", "detection", "bert"), "ResNet-18"
SIMULATED_THREADS = {1: 16, 8: 64}  # by the batch
BOUND_COLUMNS = ["Threads", "One thread", "All shares", "Longest shares", "Barriers", "Serial"]
LOSS_COLUMNS = ["Count", "Units", "Threads", "All shares, µs", "Longest share, µs", "Loss, %"]
LOSSES_LISTED = 5  # for each job
CROWD, CROWD_SECONDS = 4, 1.0


def _batch_of(name: str, batch: int) -> tuple[str, np.ndarray]:
    """Return a row's title and its input."""
    case = CASES[name]
    shape = batch * case.shape[0], *case.shape[1:]
    return f"{case.title}, {'×'.join(map(str, shape))}", case.make_input(shape)


def bound(options: argparse.Namespace) -> dict[str, Table]:
    """Cut the work for many threads, time each share alone, and add the longest of each launch."""
    with Worker(sys.executable, simulation.barrier, len(os.sched_getaffinity(0))) as worker:
        real_threads, cost = worker.run().result
    if real_threads < 2:
        raise CommandError("a barrier cannot be timed on one core")
    a_doubling = cost / math.log2(real_threads)
    bounds = Table("A bound by simulation, ms", [*BOUND_COLUMNS, "Speed-up"])
    bounds.notes.append(
        f"A barrier of {real_threads} threads took {1e6 * cost:.2f} µs. One of T threads is "
        f"taken to cost {1e6 * a_doubling:.2f} µs × log₂ T."
    )
    losses = Table("The launches that lose most", LOSS_COLUMNS)

    def add(row: str, threads: int, make: Callable[[int], Callable], *arguments: object) -> None:
        progress(f"Simulating {threads} threads: {row}")
        alone, cut = _simulate(make, threads, arguments, options.rounds)
        one = alone.serial + sum(x.shares.sum() for x in alone.launches)
        work = sum(x.shares.sum() for x in cut.launches)
        longest = sum(x.shares.max() for x in cut.launches)
        barriers = a_doubling * sum(math.log2(len(x.shares)) for x in cut.launches)
        total = longest + barriers + cut.serial
        times = [1000 * x for x in (one, work, longest, barriers, cut.serial)]
        bounds.rows[row] = dict(zip(bounds.columns, [threads, *times, one / total], strict=True))
        losses.rows |= {f"{row}: {x}": y for x, y in _losses(alone, cut, threads, total).items()}

    for batch, threads in SIMULATED_THREADS.items():
        for name in options.case or ([] if options.job else MODELS):
            folder = model_folder(name, "float32", options.peers)
            row, array = _batch_of(name, batch)
            add(row, threads, partial(ENGINES["piragua"].load, folder, precision="float32"), array)
    for name in options.job or ([] if options.case else [TRAINED]):
        make = partial(steps.prepare, name, "piragua", True)
        add(f"{name}, a training step", max(SIMULATED_THREADS.values()), make)
    return {"": bounds, "losses": losses}


def _simulate(
    make: Callable[[int], Callable], threads: int, arguments: tuple, rounds: int
) -> list[Run]:
    """Return the job cut for one thread and for many, with the least time that each share took."""
    with contextlib.ExitStack() as stack:
        jobs = [partial(simulation.simulated, partial(make, n), n) for n in (1, threads)]
        workers = [stack.enter_context(Worker(sys.executable, job, 1)) for job in jobs]
        twice = {"repeats": 2, "seconds": math.inf}  # the first run of a turn finds cold caches
        turns = [[x.run(*arguments, **twice).result for x in workers] for _ in range(1 + rounds)]
    return [_least(runs) for runs in zip(*turns[1:], strict=True)]


def _least(runs: tuple[Run, ...]) -> Run:
    launches = [
        repeats[0]._replace(shares=np.min([x.shares for x in repeats], axis=0))
        for repeats in zip(*(run.launches for run in runs), strict=True)
    ]
    return Run(launches, min(run.serial for run in runs))


def _losses(alone: Run, cut: Run, threads: int, total: float) -> dict[str, dict[str, float]]:
    """A launch loses what its longest share takes beyond a Tth of its time on one thread."""
    is_alike = [x.name for x in alone.launches] == [x.name for x in cut.launches]
    kinds: dict[tuple, list[tuple[int, Launch, float]]] = defaultdict(list)
    for number, launch in enumerate(cut.launches):
        ideal = (alone.launches[number] if is_alike else launch).shares.sum() / threads
        kinds[launch[:3]].append((number, launch, launch.shares.max() - ideal))
    rows = {}
    for members in kinds.values():
        number, worst, _ = max(members, key=lambda member: member[2])
        times = [1e6 * worst.shares.sum(), 1e6 * worst.shares.max()]
        percent = 100 * sum(loss for *_, loss in members) / total
        figures = [len(members), worst.units, len(worst.shares), *times, percent]
        rows[f"launch {number}, {worst.name}"] = dict(zip(LOSS_COLUMNS, figures, strict=True))
    return dict(sorted(rows.items(), key=lambda row: -row[1]["Loss, %"])[:LOSSES_LISTED])


def speed_up(options: argparse.Namespace) -> dict[str, Table]:
    """Time each engine on one thread and on `--threads`, which this machine must have."""
    if options.threads > (cpus := len(os.sched_getaffinity(0))):
        raise CommandError(f"--threads is {options.threads}, but this machine has {cpus} CPUs")
    engines = chosen_engines(options, "float32")
    titles = [ENGINES[engine].title for engine in engines]
    gains = Table(f"Speed-up from one thread to {options.threads}", titles)
    times = Table(f"Median ms, threads: {options.threads}", titles)
    for batch in SIMULATED_THREADS:
        for name in options.case or MODELS:
            row, array = _batch_of(name, batch)
            progress(f"Speed-up: {row}")
            (one, faults), (many, more_faults) = _race_twice(name, array, engines, options)
            gains.rows[row] = by_title({x: one[x] / many[x] for x in many if x in one})
            times.rows[row] = by_title({x: 1000 * seconds for x, seconds in many.items()})
            gains.faults[row] = by_title(faults | more_faults)
    return {"": gains, "times": times}


def _race_twice(
    name: str, array: np.ndarray, engines: list[str], options: argparse.Namespace
) -> list[tuple[dict[str, float], dict[str, str]]]:
    folder, results = model_folder(name, "float32", options.peers), []
    with load("paddle", folder, options.threads, "float32", options) as judge:
        fault_in = partial(difference, expected=judge.run(array).result, rough=None)
    for threads in (1, options.threads):
        with contextlib.ExitStack() as stack:
            workers = {
                engine: stack.enter_context(load(engine, folder, threads, "float32", options))
                for engine in engines
            }
            results.append(race(workers, (array,), fault_in, options))
    return results


def crowding(options: argparse.Namespace) -> Table:
    """Count the runs of one process, and of several that each start a thread for every core."""
    cpus = len(os.sched_getaffinity(0))
    columns = ["One process", f"{CROWD} processes", "Ratio"]
    table = Table(f"Runs a second, with {cpus} threads in each process", columns)
    for name in options.case or ("mobilenetv3", *MODELS):
        (row, array), folder = _batch_of(name, 1), model_folder(name, "float32", options.peers)
        progress(f"Crowding: {row}")
        with contextlib.ExitStack() as stack:
            start, workers = partial(load, "piragua", folder, cpus, "float32", options), []
            for _ in range(CROWD):
                workers.append(stack.enter_context(start()))
                workers[-1].run(array, repeats=WARM_UP_RUNS, seconds=math.inf)
            turns = [
                [_throughput(workers[:count], array) for count in (1, CROWD)]
                for _ in range(options.rounds)
            ]
        one, many = np.median(turns, axis=0).tolist()
        table.rows[row] = dict(zip(columns, [one, many, many / one], strict=True))
    return table


def _throughput(workers: list[Worker], array: np.ndarray) -> float:
    def count_runs(worker: Worker) -> int:
        return len(worker.run(array, repeats=sys.maxsize, seconds=CROWD_SECONDS).seconds)

    with ThreadPoolExecutor(len(workers)) as threads:
        start = time.perf_counter()
        return sum(threads.map(count_runs, workers)) / (time.perf_counter() - start)
