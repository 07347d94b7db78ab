"""The `inference` suite: the time of one run of each model on each engine."""

import argparse
import contextlib
import statistics
from functools import partial

import numpy as np
from cases import CASES, OTHERS, SUITE, model_folder, text
from engines import ENGINES
from processes import CommandError, progress
from race import by_title, chosen_engines, load, race, relative_error
from table import Table

# As a share of an output's largest value. Sums in another order stay inside; bfloat16 does not.
TOLERANCE = 1e-3
# Lower precisions are held to a `relative_error`. In int8 it is against the same quantized model
# computed in floats, and grows because one flipped rounding flips more in the layers that follow.
ROUGH_TOLERANCES = {"bfloat16": 0.1, "int8": 0.25}
# The OCR models give probabilities near 0 or 1, which an edge that moves by a pixel flips. Peers
# that read the text well are up to 0.3 away; the `accuracy` suite says what that costs.
OCR_TOLERANCE = 0.45

OVER_FASTEST, OVER_ONEDNN = "Fastest peer ÷ piragua", "Paddle, oneDNN ÷ piragua"
MEAN = "The suite, geometric mean"
SUMMARIES = {
    MEAN: (SUITE, statistics.geometric_mean),
    "The suite, worst": (SUITE, min),
    "The others, worst": (OTHERS, min),
}


def measure(options: argparse.Namespace) -> Table:
    """Time the chosen engines on the chosen cases."""
    engines = chosen_engines(options, options.precision)
    ratios = [OVER_FASTEST, *([OVER_ONEDNN] if "paddle-onednn" in engines else [])]
    setting = options.precision + ("" if options.isa == "host" else f", {options.isa.upper()}")
    columns = [*(ENGINES[engine].title for engine in engines), *ratios]
    table = Table(f"Median ms, {setting}, threads: {options.threads}", columns)
    for name in options.case or (CASES if setting == "float32" else SUITE):
        row = str(CASES[name])
        progress(f"{row}, {setting}")
        try:
            seconds, faults = _time_case(name, engines, options)
        except CommandError as error:
            progress(str(error))
            fault = f"not run: Paddle gave no outputs to compare with ({error.reason})"
            seconds, faults = {}, dict.fromkeys(engines, fault)
        times = {engine: 1000 * time for engine, time in seconds.items()}
        table.rows[row], table.faults[row] = by_title(times) | _ratios(times), by_title(faults)
    for title, (cases, summarise) in SUMMARIES.items():
        rows = [table.rows.get(str(case), {}) for case in cases.values()]
        for ratio in ratios:
            if all(ratio in row for row in rows):  # a summary of some cases would mislead
                table.rows.setdefault(title, {})[ratio] = summarise(row[ratio] for row in rows)
    return table


def _time_case(
    name: str, engines: list[str], options: argparse.Namespace
) -> tuple[dict[str, float], dict[str, str]]:
    case, precision = CASES[name], options.precision
    threads, array = case.threads or options.threads, case.make_input(case.shape)
    model = model_folder(name, precision, options.peers)
    rough = ROUGH_TOLERANCES.get(precision)
    if rough and case.make_input is text:
        rough = OCR_TOLERANCE
    with contextlib.ExitStack() as stack:
        workers = {
            engine: stack.enter_context(load(engine, model, threads, precision, options))
            for engine in engines
        }
        judge = workers.get("paddle") or stack.enter_context(
            load("paddle", model, threads, "float32", options)
        )
        fault_in = partial(difference, expected=judge.run(array).result, rough=rough)
        return race(workers, (array,), fault_in, options)


def difference(
    outputs: list[np.ndarray],
    expected: list[np.ndarray],
    rough: float | None,
    judge: str = "Paddle",
) -> str | None:
    """Say how the outputs differ from the judge's, if they do."""
    shapes, expected_shapes = ([array.shape for array in side] for side in (outputs, expected))
    if shapes != expected_shapes:
        return f"the outputs have shapes {shapes}, and {judge}'s have {expected_shapes}"
    for output, right in zip(outputs, expected, strict=True):
        if rough is None:
            error, allowed = np.abs(output - right).max(), TOLERANCE * np.abs(right).max()
        else:
            error, allowed = relative_error(output, right), rough
        if not error <= allowed:  # which a NaN fails too
            return f"an output is {error:.2g} away from {judge}'s, where {allowed:.2g} is allowed"
    return None


def _ratios(times: dict[str, float]) -> dict[str, float]:
    peers = {engine: time for engine, time in times.items() if engine != "piragua"}
    if "piragua" not in times or not peers:
        return {}
    ratios = {OVER_FASTEST: min(peers.values()) / times["piragua"]}
    if "paddle-onednn" in peers:
        ratios[OVER_ONEDNN] = peers["paddle-onednn"] / times["piragua"]
    return ratios
