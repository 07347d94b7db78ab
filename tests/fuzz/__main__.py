"""Run the fuzzers on new seeds for a time. Each gets an equal share of it.

python -m tests.fuzz --minutes 60
python -m tests.fuzz functors --seed 1234 --count 1
"""

import argparse
import faulthandler
import multiprocessing
import os
import random
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from tests.fuzz import subjects

# A turn has a process of its own, so that a crash is reported and compiled kernels do not pile up.
TURN_SECONDS = 60


def take_turn(name, first, last, seconds):
    """Try seeds from `first`. Return the first one that was not tried, and those that failed."""
    faulthandler.enable()
    os.environ["PIRAGUA_CHECK_COMPILER"] = "1"
    check = subjects.load(name).check
    deadline = time.monotonic() + seconds
    seed, failed = first, []
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("PIRAGUA_CACHE_DIR", folder)
        while seed < last and time.monotonic() < deadline:
            try:
                check(seed)
            except Exception:
                print(f"FAIL {name} --seed {seed}\n{traceback.format_exc()}", flush=True)
                failed.append(seed)
            seed += 1
    return seed, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="FUZZER", help=", ".join(subjects.NAMES))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first seed")
    parser.add_argument("--count", type=int, default=10**9, help="the most seeds for each fuzzer")
    options = parser.parse_args()
    names = options.names or subjects.NAMES
    if unknown := set(names) - set(subjects.NAMES):
        parser.error(f"there is no fuzzer named {min(unknown)}")

    print(f"The first seed is {options.seed}.", flush=True)
    last = options.seed + options.count
    turns = max(1, round(options.minutes * 60 / len(names) / TURN_SECONDS))
    seconds = options.minutes * 60 / len(names) / turns
    reached = dict.fromkeys(names, options.seed)
    failures = dict.fromkeys(names, 0)
    for name in names * turns:
        if reached[name] >= last:
            continue
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            turn = pool.submit(take_turn, name, reached[name], last, seconds)
            try:
                reached[name], failed = turn.result()
            except BrokenProcessPool:
                sys.exit(f"FAIL {name}: the process died on a seed from {reached[name]} on")
        failures[name] += len(failed)
    for name in names:
        print(f"{name}: {failures[name]} of {reached[name] - options.seed} seeds failed")
    sys.exit(any(failures.values()))


if __name__ == "__main__":
    from tests.fuzz.__main__ import main  # by its name, so that a new process can import it

    main()
