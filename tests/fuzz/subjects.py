"""Find the fuzzers.

A fuzzer is a module of `tests/fuzz/fuzzers` with a function `check(seed)`, which makes one random
case from the seed and raises if compiled code and eager NumPy kernels disagree on it, and a number
`QUICK`, which says how many seeds the ordinary tests try.
"""

import importlib
import pathlib

FOLDER = pathlib.Path(__file__).parent / "fuzzers"
NAMES = sorted(path.stem for path in FOLDER.glob("[!_]*.py"))


def load(name):
    return importlib.import_module(f"tests.fuzz.fuzzers.{name}")
