"""The `startup` suite: the time from the start of a process to its first results."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from cases import CASES, model_folder
from engines import ENGINES
from inference import TOLERANCE
from processes import HERE, call, progress
from table import Table

WARM = "First detection and recognition, warm cache"
EMPTY = "First detection and recognition, empty cache"
IMPORT = "An import and one op"
RATIO = "Peer ÷ piragua"
# For each row, the peer that it is measured against.
PEERS = {WARM: "onnxruntime", EMPTY: "paddle", IMPORT: "paddle"}
MODELS = ("detection", "recognition")

# Each prints the time at which it is done. All processes of a machine share that clock.
FIRST_RESULTS = """
import sys, time
from pathlib import Path
here, engine, threads, scratch, *models = sys.argv[1:]
sys.path.insert(0, here)
import numpy as np
from engines import ENGINES
runs = [ENGINES[engine].load(Path(model), int(threads), "float32") for model in models]
results = [run(np.load(f"{scratch}/{number}.npy"))[0] for number, run in enumerate(runs)]
print(time.monotonic())
np.savez(f"{scratch}/{engine}.npz", *results)
"""
ONE_OP = "import paddle, time; (paddle.ones([2]) + 1).numpy(); print(time.monotonic())"


def measure(options: argparse.Namespace) -> Table:
    """Start each kind of process in turn, several times."""
    folders = [model_folder(name, "float32", options.peers) for name in MODELS]
    with tempfile.TemporaryDirectory() as scratch:
        for number, name in enumerate(MODELS):
            np.save(f"{scratch}/{number}.npy", CASES[name].make_input(CASES[name].shape))
        milliseconds = _medians(_starters(folders, scratch, options), options.rounds)
        fault = _difference(f"{scratch}/piragua.npz", f"{scratch}/paddle.npz")
    columns = ["piragua", "ONNX Runtime", "Paddle", RATIO]
    table = Table(f"From the start of a process, median ms, threads: {options.threads}", columns)
    for row, peer in PEERS.items():
        ours, theirs = milliseconds[row, "piragua"], milliseconds[row, peer]
        table.rows[row] = {"piragua": ours, ENGINES[peer].title: theirs, RATIO: theirs / ours}
    table.faults[WARM] = {"piragua": fault} if fault else {}
    return table


def _starters(
    folders: list[Path], scratch: str, options: argparse.Namespace
) -> dict[tuple[str, str], Callable[[], str]]:
    """Return the function that runs a process, for each row and engine."""
    threads, numbers = options.threads, itertools.count()

    def first_results(engine: str, cache: str = "warm") -> str:
        python = sys.executable if engine == "piragua" else options.peers
        command = python, "-c", FIRST_RESULTS, HERE, engine, threads, scratch, *folders
        return call(*command, threads=threads, PIRAGUA_CACHE_DIR=f"{scratch}/{cache}")

    piragua = Path(sys.executable).with_name("piragua")
    return {
        (EMPTY, "piragua"): lambda: first_results("piragua", f"empty-{next(numbers)}"),
        (EMPTY, "paddle"): lambda: first_results("paddle"),
        (WARM, "piragua"): lambda: first_results("piragua"),
        (WARM, "onnxruntime"): lambda: first_results("onnxruntime"),
        (IMPORT, "piragua"): lambda: call(piragua, "run", "-c", ONE_OP, threads=threads),
        (IMPORT, "paddle"): lambda: call(options.peers, "-c", ONE_OP, threads=threads),
    }


def _medians(
    starters: dict[tuple[str, str], Callable[[], str]], rounds: int
) -> dict[tuple[str, str], float]:
    samples: dict[tuple[str, str], list[float]] = {key: [] for key in starters}
    for number in range(1 + rounds):  # the first fills the warm cache, and compiles bytecode
        progress(f"Starting processes: round {number} of {rounds}")
        for key, start in starters.items():
            began = time.monotonic()
            samples[key].append(1000 * (float(start().split()[-1]) - began))
    return {key: statistics.median(times[1:]) for key, times in samples.items()}


def _difference(ours: str, paddles: str) -> str | None:
    """Return how the results of a warm start differ from Paddle's, if they do."""
    for name, found, expected in zip(
        MODELS, np.load(ours).values(), np.load(paddles).values(), strict=True
    ):
        error = np.abs(found - expected).max() / np.abs(expected).max()
        if not error <= TOLERANCE:
            return f"wrong: the {name} is off by {error:.2g} of its largest value"
    return None
