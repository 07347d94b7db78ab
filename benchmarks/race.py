"""Engines side by side on one job: each in a process of its own, with its result checked."""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from engines import ENGINES
from processes import CommandError, Worker, progress

# The first runs of an engine compile kernels, pack weights and grow its memory pools.
WARM_UP_RUNS = 3
# A slow engine makes fewer runs in a turn, and so does not hold up the others.
TURN_SECONDS = 0.3


def chosen_engines(options: argparse.Namespace, precision: str) -> list[str]:
    """Return the engines that were asked for, and that have this precision and instruction set."""
    return [
        name
        for name, engine in ENGINES.items()
        if name in (options.engine or ENGINES)
        and precision in engine.precisions
        and (options.isa == "host" or engine.avx2)
    ]


def start(engine: str, make: Callable, threads: int, options: argparse.Namespace) -> Worker:
    """Start a process in the environment that has this engine."""
    python = sys.executable if engine == "piragua" else options.peers
    variables = ENGINES[engine].avx2 if options.isa == "avx2" else None
    return Worker(python, make, threads, **(variables or {}))


def load(
    engine: str, model: Path, threads: int, precision: str, options: argparse.Namespace
) -> Worker:
    """Start a process in which this engine runs the model."""
    return start(engine, partial(ENGINES[engine].load, model, threads, precision), threads, options)


def race(
    workers: dict[str, Worker],
    arguments: tuple,
    fault_in: Callable[[Any], str | None],
    options: argparse.Namespace,
) -> tuple[dict[str, float], dict[str, str]]:
    """Return the median seconds of the engines whose results are right, and the others' faults."""
    samples: dict[str, list[float]] = {engine: [] for engine in workers}
    faults: dict[str, str] = {}
    # Engines take turns, so that a slow spell of the machine falls on all of them.
    for turn in range(1 + options.rounds):
        repeats = options.repeats if turn else WARM_UP_RUNS
        for engine in [engine for engine in workers if engine not in faults]:
            with noting(faults, engine):
                reply = workers[engine].run(*arguments, repeats=repeats, seconds=TURN_SECONDS)
                samples[engine] += reply.seconds if turn else []
                if fault := fault_in(reply.result):
                    faults[engine] = f"wrong: {fault}"
    right = (engine for engine in workers if engine not in faults)
    return {engine: statistics.median(samples[engine]) for engine in right}, faults


@contextlib.contextmanager
def noting(faults: dict[str, str], key: str) -> Iterator[None]:
    """Note a child's failure instead of raising it."""
    try:
        yield
    except CommandError as error:
        progress(f"{key}: {error}")
        faults[key] = f"cannot run it: {error.reason}"


def by_title(values: dict) -> dict:
    """Return the values under their engines' titles."""
    return {ENGINES[engine].title: value for engine, value in values.items()}


def relative_error(output: np.ndarray, expected: np.ndarray) -> float:
    """Return the root mean square of the error, over that of the expected values."""
    return float(np.linalg.norm(output - expected) / np.linalg.norm(expected))
