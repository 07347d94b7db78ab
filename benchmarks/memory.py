"""The `training-memory` suite: the peak memory of a process that trains ResNet-18."""

import argparse
import math
from functools import partial

import jobs
from engines import ENGINES
from processes import progress
from race import noting, start
from table import Table

BATCH = 16
STEPS = 2  # the optimizer's state exists only from the second
TOLERANCE = 1e-3
RATIO = "piragua ÷ Paddle"


def measure(options: argparse.Namespace) -> Table:
    """Train from equal weights on both frameworks, and compare their losses and their memory."""
    title = f"Peak MB, training ResNet-18 on {BATCH}×3×224×224"
    table = Table(title, ["piragua", "Paddle", RATIO])
    for row, static in {"Eager": False, "`to_static`": True}.items():
        progress(f"Training: {row}")
        peaks, losses, faults = {}, {}, {}
        for package in ("piragua", "paddle"):
            column, job = ENGINES[package].title, partial(jobs.train, package, BATCH, static=static)
            with noting(faults, column), start(package, job, options.threads, options) as worker:
                losses[column] = worker.run(repeats=STEPS, seconds=math.inf).result
                peaks[column] = worker.peak_megabytes()
        if not faults:
            if math.isclose(*losses.values(), abs_tol=TOLERANCE):
                peaks[RATIO] = peaks["piragua"] / peaks["Paddle"]
            else:
                faults["piragua"] = f"wrong: the losses are {losses}"
        table.rows[row], table.faults[row] = peaks, faults
    return table
