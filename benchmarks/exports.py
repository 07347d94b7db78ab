"""The `exports` suite: models that someone else exported, beside ONNX Runtime and OpenVINO.

Each `--model` is a folder with `model.json` or `model.pdmodel`, `model.pdiparams`, and an
`inputs.npz` that has an array for each input's name.
"""

import argparse
import contextlib
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from engines import ENGINES, paddle_files
from inference import OVER_FASTEST
from models import Copied, prepare
from processes import CommandError, progress
from race import by_title, load, race
from table import Table

from piragua import inference

ENGINE_NAMES = ["piragua", "onnxruntime", "openvino"]
TOLERANCE = 5e-3  # as a share of an output's largest value


def measure(options: argparse.Namespace) -> Table:
    """Time the engines on each model."""
    engines = [engine for engine in ENGINE_NAMES if engine in (options.engine or ENGINE_NAMES)]
    columns = [*(ENGINES[engine].title for engine in engines), OVER_FASTEST]
    table = Table(f"Median ms, threads: {options.threads}", columns)
    for folder in options.model:
        progress(folder.name)
        try:
            seconds, faults = _time_model(folder, engines, options)
        except CommandError as error:
            table.notes.append(f"{folder.name} is left out: Paddle fails on it ({error.reason}).")
            continue
        times = {engine: 1000 * time for engine, time in seconds.items()}
        table.rows[folder.name], table.faults[folder.name] = by_title(times), by_title(faults)
        peers = [time for engine, time in times.items() if engine != "piragua"]
        if peers and "piragua" in times:
            table.rows[folder.name][OVER_FASTEST] = min(peers) / times["piragua"]
    if ratios := [row[OVER_FASTEST] for row in table.rows.values() if OVER_FASTEST in row]:
        table.rows["Geometric mean"] = {OVER_FASTEST: statistics.geometric_mean(ratios)}
        table.rows["Worst"] = {OVER_FASTEST: min(ratios)}
    return table


def _time_model(
    folder: Path, engines: list[str], options: argparse.Namespace
) -> tuple[dict[str, float], dict[str, str]]:
    model = prepare(f"export-{folder.name}", Copied.of(folder), (), options.peers)
    with np.load(folder / "inputs.npz") as inputs:
        arrays = tuple(inputs[name] for name in sorted(input_names(model)))
    with load("paddle", model, options.threads, "float32", options) as judge:
        fault_in = partial(difference, expected=judge.run(*arrays).result)
    with contextlib.ExitStack() as stack:
        workers = {
            engine: stack.enter_context(load(engine, model, options.threads, "float32", options))
            for engine in engines
        }
        return race(workers, arrays, fault_in, options)


def input_names(model: Path) -> list[str]:
    """Return the names of the inputs of the model in a folder."""
    config = inference.Config(*paddle_files(model))
    return inference.create_predictor(config).get_input_names()


def difference(outputs: list[np.ndarray], expected: list[np.ndarray]) -> str | None:
    """Say how the outputs differ from Paddle's, if they do.

    A model that ranks near-equal scores may give them in any order, so the sorted values count.
    """
    counts, expected_counts = ([array.size for array in side] for side in (outputs, expected))
    if counts != expected_counts:
        return f"the outputs have {counts} elements, and Paddle's have {expected_counts}"
    for number, pair in enumerate(zip(outputs, expected, strict=True)):
        output, right = (np.sort(array.astype(np.float64), axis=None) for array in pair)
        if right.size and not np.median(abs(output - right)) <= TOLERANCE * abs(right).max():
            return f"output {number} has other values than Paddle's"
    return None
