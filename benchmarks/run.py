"""Measure piragua beside Paddle, ONNX Runtime and OpenVINO, and print Markdown tables.

Run this with a Python that has piragua. The peers and the models are set up on first use, in the
user's cache folder. The exit status is 1 if piragua fails a case or its outputs are not Paddle's.
"""

import argparse
import json
import sys
from pathlib import Path

import footprint
import inference
from cases import CASES
from engines import ENGINES
from processes import CommandError

SUITES = {"inference": inference.measure, "footprint": footprint.measure}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, but got {text!r}")
    return int(text)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (default: all)")
    add("--case", action="append", choices=CASES, help="only this case; may be repeated")
    add("--engine", action="append", choices=ENGINES, help="only this engine; may be repeated")
    add("--threads", type=_count, default=2, help="threads for every engine (default: 2)")
    add("--rounds", type=_count, default=5, help="processes for each figure (default: 5)")
    add("--repeats", type=_count, default=10, help="timed runs in each process (default: 10)")
    add("--peers", type=Path, metavar="PYTHON", help="a Python that already has the peers")
    add("--json", action="store_true", help="print JSON instead of Markdown")
    options = parser.parse_args()
    for suite in options.suites:
        if suite not in SUITES:
            parser.error(f"unknown suite {suite!r} (choose from {', '.join(SUITES)})")
    return options


def main() -> int:
    """Run the chosen suites, and return the exit status."""
    options = _parse_options()
    try:
        tables = {suite: SUITES[suite](options) for suite in options.suites or SUITES}
    except CommandError as error:
        sys.exit(f"error: {error}")
    if options.json:
        print(json.dumps({suite: vars(table) for suite, table in tables.items()}, indent=2))
    else:
        print("\n\n".join(table.markdown() for table in tables.values()))
    return int(any("piragua" in row for table in tables.values() for row in table.faults.values()))


if __name__ == "__main__":
    sys.exit(main())
