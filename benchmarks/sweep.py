"""The `ops` suite: each large eager call of `calls.py` beside Paddle and PyTorch, worst first."""

import argparse
import contextlib
import math
import re
import statistics
import sys
from functools import partial

from caller import Caller
from calls import CALLS, Call, Shape
from processes import CommandError, Worker, progress
from table import Table, figure

COLUMNS = {"piragua": "piragua", "paddle": "Paddle", "torch": "PyTorch"}
RATIO = "Faster peer ÷ piragua"
TOLERANCE = 2e-3
TURNS, TURN_SECONDS = 2, 0.02


class _Framework(contextlib.AbstractContextManager):
    """A process that makes calls. One that crashes or takes too long is started again."""

    def __init__(self, python: object, package: str, threads: int) -> None:
        self._start = partial(Worker, python, partial(Caller, package), threads)
        self.worker = self._start()

    def begin(self, call: Call, shape: Shape, has_backward: bool) -> float | str:
        """Return the checksum of a new call, or why there is none."""
        try:
            return self.worker.run((call, shape, has_backward)).result
        except CommandError:
            self.worker.__exit__()
            self.worker = self._start()
            return "it crashed, or took too long"

    def __exit__(self, *exception: object) -> None:
        self.worker.__exit__()


def measure(options: argparse.Namespace) -> Table:
    """Time the chosen calls, and list those that do worst against the faster peer."""
    pythons = {"piragua": sys.executable, "paddle": options.peers, "torch": options.torch}
    calls = [call for call in CALLS if re.search(options.call, call.paddle)]
    cases = [(call, x, flag) for call in calls for x in call.shapes for flag in (False, True)]
    rows, faults = {}, {}
    with contextlib.ExitStack() as stack:
        frameworks = {
            package: stack.enter_context(_Framework(python, package, options.threads))
            for package, python in pythons.items()
        }
        for call, shape, has_backward in cases:
            title = f"`{call.paddle}`, {'×'.join(map(str, shape))}"
            title += ", with backward" if has_backward else ""
            times, fault = _time(frameworks, call, shape, has_backward, options.repeats)
            if fault:
                faults[title] = {"piragua": fault}
                progress(f"{title}: {fault}")
            elif RATIO in times:
                rows[title] = times
                progress(f"{title}: {' '.join(map(figure, times.values()))}")
    return _worst(rows, faults, options)


def _time(
    frameworks: dict[str, _Framework], call: Call, shape: Shape, has_backward: bool, repeats: int
) -> tuple[dict[str, float], str | None]:
    """Return the milliseconds of the frameworks that can make a call, and piragua's fault."""
    checksums = {name: x.begin(call, shape, has_backward) for name, x in frameworks.items()}
    ours, paddles = checksums["piragua"], checksums["paddle"]
    if isinstance(paddles, float):
        if not isinstance(ours, float):
            return {}, f"cannot run it: {ours}"
        if call.is_checked and not math.isclose(ours, paddles, rel_tol=TOLERANCE, abs_tol=1e-2):
            torchs = checksums["torch"]  # Paddle's own sums lose digits
            if not (isinstance(torchs, float) and math.isclose(ours, torchs, rel_tol=TOLERANCE)):
                return {}, f"wrong: its magnitudes add up to {ours:.6g}, not {paddles:.6g}"
    able = [package for package, checksum in checksums.items() if isinstance(checksum, float)]
    samples: dict[str, list[float]] = {package: [] for package in able}
    for _ in range(TURNS):
        for package in able:
            worker = frameworks[package].worker
            samples[package] += worker.run(repeats=repeats, seconds=TURN_SECONDS).seconds
    times = {COLUMNS[package]: 1000 * min(seconds) for package, seconds in samples.items()}
    peers = [time for column, time in times.items() if column != "piragua"]
    if peers and "piragua" in times:
        times[RATIO] = min(peers) / times["piragua"]
    return times, None


def _worst(
    rows: dict[str, dict[str, float]],
    faults: dict[str, dict[str, str]],
    options: argparse.Namespace,
) -> Table:
    table = Table(f"Least ms, threads: {options.threads}", [*COLUMNS.values(), RATIO])
    ordered = sorted(rows.items(), key=lambda item: item[1][RATIO])
    table.rows, table.faults = dict(ordered[: options.worst]), faults
    if ratios := [times[RATIO] for times in rows.values()]:
        mean = statistics.geometric_mean(ratios)
        table.rows[f"All {len(ratios)} calls, geometric mean"] = {RATIO: mean}
        below = {limit: sum(ratio < limit for ratio in ratios) for limit in (0.5, 0.8)}
        table.notes.append(f"{below[0.5]} calls are below 0.5, and {below[0.8]} below 0.8.")
    return table
