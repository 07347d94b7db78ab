"""The `inference` suite: the time of one run of each model on each engine."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from cases import CASES
from engines import ENGINES
from models import prepare
from processes import HERE, CommandError, call, peers_python, progress
from table import Table

# As a share of an output's largest value. Sums in another order stay inside; bfloat16 does not.
TOLERANCE = 1e-3

OVER_FASTEST, OVER_ONEDNN = "Fastest peer ÷ piragua", "Paddle, oneDNN ÷ piragua"


def measure(options: argparse.Namespace) -> Table:
    """Time the chosen engines on the chosen cases."""
    peers = options.peers or peers_python()
    engines = [engine for engine in ENGINES if engine in (options.engine or ENGINES)]
    columns = [*(ENGINES[engine].title for engine in engines), OVER_FASTEST, OVER_ONEDNN]
    table = Table(f"Median ms, float32, threads: {options.threads}", columns)
    for name in options.case or CASES:
        times, faults = _time_case(name, engines, peers, options)
        row = str(CASES[name])
        table.rows[row] = _by_title(times) | _ratios(times)
        table.faults[row] = _by_title(faults)
    return table


def _time_case(
    name: str, engines: list[str], peers: Path, options: argparse.Namespace
) -> tuple[dict[str, float], dict[str, str]]:
    """Return the milliseconds of the engines that give Paddle's outputs, and the others' faults."""
    case = CASES[name]
    threads = case.threads or options.threads
    model = prepare(name, case.model, case.shape, peers)
    samples: dict[str, list[float]] = {engine: [] for engine in engines}
    faults = {}
    with tempfile.TemporaryDirectory() as scratch:
        np.save(Path(scratch, "input.npy"), case.make_input(case.shape))

        def run(engine: str, repeats: int) -> tuple[list[float], list[np.ndarray]]:
            python = sys.executable if engine == "piragua" else peers
            arguments = [engine, model, scratch, threads, repeats]
            call(python, HERE / "worker.py", *arguments, threads=threads)
            with np.load(Path(scratch, "result.npz")) as result:
                arrays = dict(result)
            return arrays.pop("seconds").tolist(), list(arrays.values())

        _, expected = run("paddle", repeats=0)
        # Engines take turns, so that a slow spell of the machine falls on all of them.
        for number in range(1, options.rounds + 1):
            progress(f"{case}: round {number} of {options.rounds}")
            for engine in list(samples):
                try:
                    seconds, outputs = run(engine, options.repeats)
                    samples[engine] += seconds
                    fault = difference(outputs, expected)
                except CommandError as error:
                    progress(str(error))
                    fault = str(error).splitlines()[-1].strip()
                if fault:
                    faults[engine] = fault
                    del samples[engine]
    return {engine: 1000 * statistics.median(times) for engine, times in samples.items()}, faults


def difference(outputs: list[np.ndarray], expected: list[np.ndarray]) -> str | None:
    """Say how the outputs differ from Paddle's, if they do."""
    shapes, expected_shapes = ([array.shape for array in side] for side in (outputs, expected))
    if shapes != expected_shapes:
        return f"the outputs have shapes {shapes}, and Paddle's have {expected_shapes}"
    for output, right in zip(outputs, expected, strict=True):
        error, allowed = np.abs(output - right).max(), TOLERANCE * np.abs(right).max()
        if not error <= allowed:  # which a NaN fails too
            return f"an output is {error:.2g} away from Paddle's, where {allowed:.2g} is allowed"
    return None


def _ratios(times: dict[str, float]) -> dict[str, float]:
    peers = {engine: time for engine, time in times.items() if engine != "piragua"}
    if "piragua" not in times or not peers:
        return {}
    ratios = {OVER_FASTEST: min(peers.values()) / times["piragua"]}
    if "paddle-onednn" in peers:
        ratios[OVER_ONEDNN] = peers["paddle-onednn"] / times["piragua"]
    return ratios


def _by_title(values: dict) -> dict:
    return {ENGINES[engine].title: value for engine, value in values.items()}
