"""The `training` suite: steps and small jobs, eager and compiled, beside PyTorch and Paddle."""

import argparse
import contextlib
import math
import statistics
import sys
import tempfile
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import steps
from processes import Worker, progress
from race import noting, race
from table import Table

# Each framework's column, eager and compiled.
COLUMNS = {
    "piragua": ("piragua", "piragua, `to_static`"),
    "torch": ("PyTorch", "`torch.compile`"),
    "paddle": ("Paddle", "Paddle, `to_static`"),
}
OURS, TORCH, PADDLE = COLUMNS.values()
ALL = [*OURS, *TORCH, *PADDLE]
EAGER, COMPILED = "Eager: fastest peer ÷ piragua", "Compiled: fastest peer ÷ piragua"
MEAN, SHARE = "The models, geometric mean", "`to_static` ÷ PyTorch's least"
APPLIED_MEAN = "Embeddings to detector, geometric mean"
CHECKED_STEPS = 3  # later losses drift apart, as rounding errors grow
TOLERANCE, MIXED_TOLERANCE = 2e-3, 3e-2


class _Figures(NamedTuple):
    milliseconds: dict[str, float]
    first_seconds: dict[str, float]
    megabytes: dict[str, float]
    faults: dict[str, str]


def measure(options: argparse.Namespace) -> dict[str, Table]:
    """Time the chosen jobs, and note how long the first step takes and how much memory all take."""
    times = Table(f"Median ms, threads: {options.threads}", [*ALL, EAGER, COMPILED])
    firsts = Table("Seconds for the first step, with empty caches", ALL)
    peaks = Table("Peak MB of the process", [*ALL, SHARE])
    for name in options.job or steps.JOBS:
        progress(f"Training: {name}")
        figures = _run(name, options)
        times.rows[name] = figures.milliseconds | _ratios(figures.milliseconds)
        times.faults[name] = figures.faults
        if name in steps.MODELS:
            firsts.rows[name] = figures.first_seconds
            peaks.rows[name] = figures.megabytes | _over(SHARE, figures.megabytes, OURS[1:], TORCH)
    for title, names in ((MEAN, steps.MODELS), (APPLIED_MEAN, steps.APPLIED)):
        rows = [times.rows.get(name, {}) for name in names]
        for ratio in (EAGER, COMPILED):
            if all(ratio in row for row in rows):  # a summary of some models would mislead
                mean = statistics.geometric_mean(row[ratio] for row in rows)
                times.rows.setdefault(title, {})[ratio] = mean
    return {"": times, "first-step": firsts, "peak": peaks}


def _run(name: str, options: argparse.Namespace) -> _Figures:
    pythons = {"piragua": sys.executable, "torch": options.torch, "paddle": options.peers}
    modes = [False] if name in (steps.SMALL, steps.SMALL_TAPED) else [False, True]
    workers, firsts, results, faults = {}, {}, {}, {}
    with contextlib.ExitStack() as stack:
        for package, is_compiled in [(package, mode) for package in COLUMNS for mode in modes]:
            column = COLUMNS[package][is_compiled]
            job = partial(steps.prepare, name, package, is_compiled, options.threads)
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            caches = {"PIRAGUA_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
            worker = stack.enter_context(Worker(pythons[package], job, options.threads, **caches))
            with noting(faults, column):
                reply = worker.run(repeats=CHECKED_STEPS, seconds=math.inf)
                workers[column], firsts[column] = worker, reply.seconds[0]
                results[column] = reply.result
        faults |= _disagreements(results, MIXED_TOLERANCE if name in steps.NOISY else TOLERANCE)
        workers = {column: worker for column, worker in workers.items() if column not in faults}
        seconds, later_faults = race(workers, (), _fault_in, options)
        megabytes = {column: workers[column].peak_megabytes() for column in seconds}
    milliseconds = {column: 1000 * time for column, time in seconds.items()}
    return _Figures(milliseconds, firsts, megabytes, faults | later_faults)


def _disagreements(results: dict[str, float], tolerance: float) -> dict[str, str]:
    expected = results.get(TORCH[0], math.nan)
    return {
        column: f"wrong: it gives {result:.6g}, and PyTorch {expected:.6g}"
        for column, result in results.items()
        if not math.isclose(result, expected, rel_tol=tolerance)
    }


def _fault_in(result: float) -> str | None:
    return None if math.isfinite(result) else f"it gives {result}"


def _ratios(times: dict[str, float]) -> dict[str, float]:
    eager = _over(EAGER, times, [TORCH[0], PADDLE[0]], OURS[:1])
    return eager | _over(COMPILED, times, [*TORCH, *PADDLE], OURS[1:])


def _over(
    title: str, figures: dict[str, float], above: Iterable[str], below: Iterable[str]
) -> dict[str, float]:
    """Return the least figure of some columns over the least of others, if both have one."""
    sides = [[figures[column] for column in side if column in figures] for side in (above, below)]
    return {title: min(sides[0]) / min(sides[1])} if all(sides) else {}
