"""The `converted` suite: piragua's ONNX file of a model beside paddle2onnx's, in ONNX Runtime.

Each `--model` is a folder as the `exports` suite takes it.
"""

import argparse
import contextlib
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from exports import difference
from models import Copied, prepare
from processes import progress
from race import load, race
from table import Table

from piragua._src.formats import load_model
from piragua._src.formats.onnx.saving import program_for, save_onnx

OURS, THEIRS, RATIO = "piragua's file", "paddle2onnx's file", "paddle2onnx ÷ piragua"


def measure(options: argparse.Namespace) -> Table:
    """Time both files of each model."""
    table = Table(f"Median ms in ONNX Runtime, threads: {options.threads}", [OURS, THEIRS, RATIO])
    for folder in options.model:
        progress(folder.name)
        seconds, table.faults[folder.name] = _time_files(folder, options)
        row = table.rows[folder.name] = {file: 1000 * time for file, time in seconds.items()}
        if len(row) == 2:
            row[RATIO] = row[THEIRS] / row[OURS]
    if ratios := [row[RATIO] for row in table.rows.values() if RATIO in row]:
        table.rows["Geometric mean"] = {RATIO: statistics.geometric_mean(ratios)}
        table.rows["Worst"] = {RATIO: min(ratios)}
    return table


def _time_files(
    folder: Path, options: argparse.Namespace
) -> tuple[dict[str, float], dict[str, str]]:
    model = prepare(f"export-{folder.name}", Copied.of(folder), (), options.peers)
    loaded = load_model(folder)
    with np.load(folder / "inputs.npz") as stored:
        inputs = {name: stored[name] for name in sorted(loaded.inputs)}
    arrays, shapes = tuple(inputs.values()), {name: x.shape for name, x in inputs.items()}
    with load("paddle", model, options.threads, "float32", options) as judge:
        fault_in = partial(difference, expected=judge.run(*arrays).result)
    with contextlib.ExitStack() as stack:
        ours = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        save_onnx(program_for(loaded, shapes), ours / "model.onnx")
        workers = {
            file: stack.enter_context(
                load("onnxruntime", where, options.threads, "float32", options)
            )
            for file, where in ((OURS, ours), (THEIRS, model))
        }
        return race(workers, arrays, fault_in, options)
