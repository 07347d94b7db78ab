"""Measure piragua beside Paddle, ONNX Runtime, OpenVINO and PyTorch, and print Markdown tables.

Run this on Linux, with a Python that has piragua[examples]. The peers and the models are set up on
first use, in the user's cache folder. The exit status is 1 if piragua fails a case or its outputs
are not Paddle's.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import accuracy
import attention
import converted
import decoding
import exports
import footprint
import imported
import inference
import memory
import pages
import startup
import steps
import sweep
import threads
import training
import weights
from cases import CASES
from engines import PRECISIONS
from processes import PEERS, TORCH, CommandError, python_with
from table import Table

SUITES = {
    "inference": inference.measure,
    "exports": exports.measure,
    "converted": converted.measure,
    "accuracy": accuracy.measure,
    "pages": pages.measure,
    "startup": startup.measure,
    "decoding": decoding.measure,
    "prompt": decoding.measure_prompt,
    "generate": decoding.measure_generate,
    "perplexity": decoding.measure_perplexity,
    "training": training.measure,
    "attention": attention.measure,
    "onnx": imported.measure,
    "ops": sweep.measure,
    "training-memory": memory.measure,
    "predictor-memory": weights.measure,
    "bound": threads.bound,
    "speed-up": threads.speed_up,
    "crowding": threads.crowding,
    "footprint": footprint.measure,
}
# The precisions and instruction sets that `inference` takes when everything is run.
SETTINGS = [("float32", "host"), ("float32", "avx2"), ("bfloat16", "host"), ("int8", "host")]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, but got {text!r}")
    return int(text)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"{', '.join(SUITES)} (default: all, in every setting)",
    )
    add("--case", action="append", choices=CASES, help="only this case; may be repeated")
    add(
        "--model",
        nargs="+",
        type=Path,
        default=[],
        metavar="FOLDER",
        help="of `exports` and `converted`",
    )
    add("--engine", action="append", choices=decoding.TITLES, help="only this one; may be repeated")
    add("--weights", action="append", choices=decoding.WEIGHTS, help="only these; may be repeated")
    add("--job", action="append", choices=steps.JOBS, help="only this job; may be repeated")
    add("--call", metavar="REGEX", default="", help="of `ops`: only the calls that match")
    add("--worst", type=_count, default=20, help="of `ops`: rows to list (default: 20)")
    add("--precision", choices=PRECISIONS, help="of `inference` (default: float32)")
    add("--isa", choices=["host", "avx2"], help="of `inference` (default: host)")
    add("--threads", type=_count, default=2, help="threads for every engine (default: 2)")
    add("--rounds", type=_count, default=5, help="turns for each engine (default: 5)")
    add("--repeats", type=_count, default=10, help="most timed runs in a turn (default: 10)")
    add("--pages", type=_count, default=50, help="pages to read (default: 50)")
    add("--tokens", type=_count, default=32, help="tokens to decode (default: 32)")
    add("--peers", type=Path, metavar="PYTHON", help="a Python that already has the peers")
    add("--torch", type=Path, metavar="PYTHON", help="a Python that already has PyTorch")
    add("--llama", type=Path, metavar="FOLDER", help="one that has the programs of llama.cpp")
    add("--json", type=Path, metavar="FILE", help="also write the tables there, for chart.py")
    options = parser.parse_args()
    for suite in options.suites:
        if suite not in SUITES:
            parser.error(f"unknown suite {suite!r} (choose from {', '.join(SUITES)})")
    return options


def _measure(options: argparse.Namespace) -> Iterator[tuple[str, Table]]:
    """Yield the tables, under names such as `pages` and `inference-int8`."""
    asked = [(options.precision or "float32", options.isa or "host")]
    settings = asked if options.suites or options.precision or options.isa else SETTINGS
    if set(options.suites or SUITES) - {"attention", "footprint", "predictor-memory"}:
        options.peers = options.peers or python_with(PEERS)
    if {"training", "attention", "ops", "decoding", "prompt", "perplexity"} & set(
        options.suites or SUITES
    ):
        options.torch = options.torch or python_with(TORCH)
    for suite in options.suites or SUITES:
        for setting in settings if suite == "inference" else SETTINGS[:1]:
            options.precision, options.isa = setting
            name = "-".join([suite, *(word for word in setting if word not in SETTINGS[0])])
            result = SUITES[suite](options)
            for part, table in (result if isinstance(result, dict) else {"": result}).items():
                yield f"{name}-{part}".rstrip("-"), table


def main() -> int:
    """Run the chosen suites, and return the exit status."""
    options, tables = _parse_options(), {}
    try:
        for name, table in _measure(options):  # each at once, so that a later failure loses none
            tables[name] = table
            print(table.markdown(), end="\n\n", flush=True)
            if options.json:
                options.json.write_text(json.dumps(tables, default=vars, indent=2))
    except (CommandError, OSError) as error:
        sys.exit(f"error: {error}")
    failed = [
        column for table in tables.values() for row in table.faults.values() for column in row
    ]
    return int(any(column.startswith("piragua") for column in failed))


if __name__ == "__main__":
    sys.exit(main())
