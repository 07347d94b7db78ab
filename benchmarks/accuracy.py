"""The `accuracy` suite: what lower precision does to the trained PP-OCRv4 models."""

import argparse
import difflib
import itertools

import numpy as np
import printing
from cases import CASES, model_folder
from engines import ENGINES
from processes import progress
from race import chosen_engines, load, noting, relative_error
from table import Table

PAGES, LINES = 2, 48
TEXT_THRESHOLD = 0.3  # above which PaddleOCR takes a pixel for text


def _equal_pixels(output: np.ndarray, expected: np.ndarray) -> float:
    found, right = output > TEXT_THRESHOLD, expected > TEXT_THRESHOLD
    return (found & right).sum() / (found | right).sum()


def _equal_characters(output: np.ndarray, expected: np.ndarray) -> float:
    equal = total = 0
    for read, right in zip(map(_characters, output), map(_characters, expected), strict=True):
        blocks = difflib.SequenceMatcher(None, read, right).get_matching_blocks()
        equal += sum(block.size for block in blocks)
        total += max(len(read), len(right))
    return equal / total


def _characters(scores: np.ndarray) -> list[int]:
    """Return a line's likeliest classes, without repeats and blanks."""
    return [kind for kind, _ in itertools.groupby(scores.argmax(-1).tolist()) if kind]


def measure(options: argparse.Namespace) -> Table:
    """Compare each engine with Paddle's float32, on text that no calibration has seen."""
    pages = [printing.page(640, 640, seed) for seed in range(PAGES)]
    lines = [printing.line(320, 48, seed) for seed in range(LINES)]
    jobs = {
        "detection": (pages, "equal pixels of text", _equal_pixels),
        "recognition": (lines, "equal characters", _equal_characters),
    }
    table = Table("Against Paddle's float32, %", [])
    for name, (images, unit, agreement) in jobs.items():
        batch = np.float32(images).transpose(0, 3, 1, 2).copy() / 127.5 - 1
        expected = _output("paddle", name, "float32", batch, options)
        for precision in ("bfloat16", "int8"):
            progress(f"Accuracy of {name} in {precision}")
            row, errors, shares, faults = f"PP-OCRv4 {name}, {precision}", {}, {}, {}
            for engine in chosen_engines(options, precision):
                with noting(faults, title := ENGINES[engine].title):
                    output = _output(engine, name, precision, batch, options)
                    errors[title] = 100 * relative_error(output, expected)
                    shares[title] = 100 * float(agreement(output, expected))
            table.rows |= {f"{row}: output error": errors, f"{row}: {unit}": shares}
            table.faults[f"{row}: output error"] = faults
            table.columns = list(dict.fromkeys([*table.columns, *errors, *faults]))
    table.notes.append("The output error is the root mean square, over that of Paddle's output.")
    return table


def _output(
    engine: str, name: str, precision: str, batch: np.ndarray, options: argparse.Namespace
) -> np.ndarray:
    model = model_folder(name, precision, options.peers)
    with load(engine, model, options.threads, precision, options) as worker:
        parts = np.split(batch, len(batch) // CASES[name].shape[0])
        return np.concatenate([worker.run(part).result[0] for part in parts])
