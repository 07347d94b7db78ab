"""The `attention` suite: time and memory of a long sequence with its gradient, beside PyTorch."""

import argparse
import contextlib
import math
import sys
from functools import partial

import steps
from processes import Worker, progress
from race import noting, race
from table import Table

TOKENS, FEW_TOKENS = 8192, 256
TOLERANCE = 1e-3
OURS, TORCH, RATIO = "piragua", "PyTorch", "PyTorch ÷ piragua"


def measure(options: argparse.Namespace) -> Table:
    """Run both frameworks on equal inputs, with and without a causal mask."""
    sizes = f"{TOKENS:,} tokens, {steps.HEADS} heads of {steps.HEAD_WIDTH}"
    title = f"Attention with backward, {sizes}, threads: {options.threads}"
    table = Table(title, [OURS, TORCH, RATIO])
    for name, is_causal in {"Causal": True, "No mask": False}.items():
        progress(f"Attention: {name}")
        figures, faults = _run(is_causal, options)
        for unit, row in figures.items():
            ratio = {RATIO: row[TORCH] / row[OURS]} if len(row) == 2 else {}
            table.rows[f"{name}: {unit}"], table.faults[f"{name}: {unit}"] = row | ratio, faults
    return table


def _run(is_causal: bool, options: argparse.Namespace) -> tuple[dict[str, dict], dict[str, str]]:
    sides = {OURS: ("piragua", sys.executable), TORCH: ("torch", options.torch)}
    workers, before, results, faults = {}, {}, {}, {}
    with contextlib.ExitStack() as stack:
        for column, (package, python) in sides.items():
            job = partial(steps.attention, package, is_causal, options.threads)
            worker = stack.enter_context(Worker(python, job, options.threads))
            with noting(faults, column):
                worker.run(FEW_TOKENS)  # so that libraries and compilers count as loaded before
                before[column] = worker.peak_megabytes()
                results[column] = worker.run(TOKENS).result
                workers[column] = worker

        def fault_in(result: float) -> str | None:
            expected = results.get(TORCH, math.nan)
            is_right = math.isclose(result, expected, rel_tol=TOLERANCE)
            return None if is_right else f"it gives {result:.6g}, and PyTorch {expected:.6g}"

        seconds, later_faults = race(workers, (TOKENS,), fault_in, options)
        peaks = {column: workers[column].peak_megabytes() for column in seconds}
    figures = {
        "median ms": {column: 1000 * time for column, time in seconds.items()},
        "peak MB of the process": peaks,
        f"of that, MB more than for {FEW_TOKENS} tokens": {x: peaks[x] - before[x] for x in peaks},
    }
    return figures, faults | later_faults
