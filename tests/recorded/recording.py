"""Scenarios that run on either framework, and the values that real Paddle gave for them.

A scenario is a function in a module of `scenarios/`. It takes the framework, and returns numbers,
text, tensors and arrays, in any lists and dicts. To record some modules, or all of them:

    $PADDLE_PYTHON -m tests.recorded.recording [MODULE...]
"""

import functools
import importlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

_HERE = Path(__file__).parent
MODULES = sorted(path.stem for path in _HERE.glob("scenarios/[!_]*.py"))


class Scenario(NamedTuple):
    """One call of a scenario function."""

    function: Callable
    rtol: float
    atol: float

    def run(self, paddle):
        """Return the outcome as plain data. Automatic names start afresh."""
        with paddle.utils.unique_name.guard():
            return _plain(self.function(paddle))


def scenario(cases=None, *, rtol=1e-4, atol=1e-6):
    """Mark a scenario. With `cases`, a dict, it runs for each value, as its second argument."""

    def mark(function):
        name, calls = function.__name__, {function.__name__: function}
        if cases is not None:
            calls = {
                f"{name}[{k}]": functools.partial(_with, function, v) for k, v in cases.items()
            }
        function.scenarios = {key: Scenario(call, rtol, atol) for key, call in calls.items()}
        return function

    return mark


def _with(function, case, paddle):
    return function(paddle, case)


def scenarios_of(module):
    """Return a module's scenarios by name."""
    members = vars(importlib.import_module(f"tests.recorded.scenarios.{module}")).values()
    return {k: v for member in members for k, v in getattr(member, "scenarios", {}).items()}


@functools.cache
def recorded(module):
    """Return Paddle's outcomes for a module, by the scenario's name."""
    return json.loads((_HERE / "data" / f"{module}.json").read_text())


def _plain(value):
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    if hasattr(value, "numpy") or isinstance(value, (np.ndarray, np.generic)):
        return _plain(np.asarray(value).tolist())
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _record(module):
    import paddle

    assert paddle.__name__ == "paddle", "recording needs real Paddle"
    outcomes = {name: case.run(paddle) for name, case in scenarios_of(module).items()}
    compact = functools.partial(json.dumps, separators=(",", ":"))
    lines = (f"{compact(name)}:{compact(outcome)}" for name, outcome in outcomes.items())
    (_HERE / "data" / f"{module}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or MODULES:
        _record(name)
