"""Sends seeded random calls to real Paddle and to piragua, and prints where they differ.

    PADDLE_PYTHON=/path/to/python python -m tests.oracle.differential.compare --seed 7 --count 9000

Each difference is printed as source to paste after `import paddle, paddle.nn.functional as F` and
`from math import inf, nan`. A call that Paddle refuses is no difference, whatever piragua does.
"""

import argparse
import collections
import json
import math
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.oracle.differential.calls import CALLS
from tests.oracle.differential.drawing import Draw
from tests.oracle.differential.known import KNOWN

TOLERANCES = {"bfloat16": 6e-2, "float16": 1e-2, "float32": 3e-4, "complex64": 3e-4}
DOUBLE_TOLERANCE = 1e-6  # Paddle holds many attributes as float32
STEP = 1e-6  # of a central difference
COUNT = 16 * len(CALLS)


class Worker:
    """A process that runs calls in one package."""

    def __init__(self, python, package):
        self.process = subprocess.Popen(
            [python, Path(__file__).with_name("worker.py"), package],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )

    def run(self, source):
        """Return the outcome of `source`. None asks for a process with fresh memory."""
        print(json.dumps(source), file=self.process.stdin, flush=True)
        if not (reply := self.process.stdout.readline()):
            raise RuntimeError(f"this worker ended: {self.process.args}")
        return json.loads(reply)


@dataclass
class Difference:
    """How one call differs.

    `aspect` is refused, count, dtype, shape or value, with "gradient-" before it if the results
    agree. It is "slope" where the gradients differ and Paddle's own results bear out piragua's.
    """

    name: str
    aspect: str
    traits: set
    source: str
    theirs: object
    ours: object

    @property
    def title(self):
        return f"{self.name} {self.aspect} ({' '.join(sorted(self.traits))})"

    def __str__(self):
        outcomes = f"# Paddle:  {self.theirs!s:.400}\n# piragua: {self.ours!s:.400}"
        return f"# {self.title}\n{self.source}\n{outcomes}\n"


def mismatch(theirs, ours, traits):
    """Return the first aspect in which two lists of results differ, and the two sides of it."""
    if len(theirs) != len(ours):
        return "count", len(theirs), len(ours)
    for left, right in zip(theirs, ours, strict=True):
        for aspect in ("shape", "dtype"):
            if left[aspect] != right[aspect]:
                return aspect, left[aspect], right[aspect]
        tolerance = max(TOLERANCES.get(name, DOUBLE_TOLERANCE) for name in {*traits, left["dtype"]})
        expected, found = (np.ravel(side["values"]).astype(float) for side in (left, right))
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        is_close = np.isclose(found, expected, tolerance, tolerance * min(scale, 10), True)
        if not is_close.all():
            at = np.flatnonzero(~is_close)[:6]
            return "value", f"{expected[at].tolist()} at {at.tolist()}", found[at].tolist()
    return None


def disagreement(theirs, ours, traits):
    """Compare the results, and then the gradients, as far as Paddle has them."""
    for part, prefix in (("results", ""), ("gradients", "gradient-")):
        if part not in theirs:
            break
        if part not in ours:
            return prefix + "refused", [[*x.values()] for x in theirs[part]], ours["error"]
        if found := mismatch(theirs[part], ours[part], traits):
            return prefix + found[0], *found[1:]
    return None


def along_turns(tensors, angle):
    """Return the inner product of some described tensors with the worker's `turns`."""
    total = 0
    for tensor in tensors:
        angles = angle * np.arange(math.prod(tensor["shape"]))
        weights = np.concatenate([np.cos(angles), np.sin(angles)])
        total += np.dot(tensor["values"], weights[: len(tensor["values"])])
    return total


def is_slope(gradients, source, paddle):
    """Return whether `gradients` match a central difference of Paddle's own results."""
    source = source.replace("float32", "float64").replace("complex64", "complex128")
    ends = []
    for step in (STEP, -STEP):
        nudged = re.sub(r"(\w+).stop_gradient = False", rf"\1 += {step} * turns(\1, 2)", source)
        ends.append(along_turns(paddle.run(nudged).get("results", []), 1))
    slope = (ends[0] - ends[1]) / (2 * STEP)
    return math.isclose(slope, along_turns(gradients, 2), rel_tol=1e-3, abs_tol=1e-4)


def difference(name, source, traits, paddle, piragua, tally):
    """Run one call in both packages, and return how it differs, if it does."""
    theirs = paddle.run(source)
    tally[name] += "results" in theirs
    if "results" not in theirs or not disagreement(theirs, ours := piragua.run(source), traits):
        return None
    paddle.run(None)  # an earlier call may have damaged Paddle's memory
    if not (found := disagreement(paddle.run(source), ours, traits)):
        return None
    aspect, *sides = found
    if aspect == "gradient-value" and is_slope(ours["gradients"], source, paddle):
        aspect = "slope"
    return Difference(name, aspect, traits, source, *sides)


def differences(seed, count, tally, only=""):
    """Yield the unknown differences of `count` calls, going round the names that match `only`.

    `tally` counts, for each name, the calls that Paddle accepted.
    """
    calls = [call for call in CALLS if re.search(only, call[0])]
    paddle = Worker(os.environ["PADDLE_PYTHON"], "paddle")
    piragua = Worker(sys.executable, "piragua")
    with paddle.process, piragua.process:
        for number in range(count):
            name, template = calls[number % len(calls)]
            draw = Draw([seed, number])
            source = draw.source(template).replace("@", name.rpartition(".")[2])
            found = difference(name, source, draw.traits, paddle, piragua, tally)
            if found and not any(known.covers(found) for known in KNOWN):
                yield found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=COUNT, help="the number of calls")
    parser.add_argument("--only", default="", help="a regular expression for the names to call")
    options = parser.parse_args()
    tally, total = collections.Counter(), 0
    for found in differences(options.seed, options.count, tally, options.only):
        print(found, flush=True)
        total += 1
    print(f"# Paddle accepted {tally.total()} of {options.count} calls; {total} differ.")
    if never := [name for name, accepted in tally.items() if not accepted]:
        print("# It accepted no call of:", *never)
    return bool(total)


if __name__ == "__main__":
    sys.exit(main())
