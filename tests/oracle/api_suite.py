"""Runs `framework/api` of PaddlePaddle/PaddleTest, and compares piragua's outcomes with Paddle's.

    PADDLE_PYTHON api_suite.py FOLDER paddle.jsonl
    piragua run api_suite.py FOLDER piragua.jsonl --against paddle.jsonl

Both need pytest and SciPy. Paddle is imported once, and each test file runs in a fork. The outcomes
of a file are added to the log as it ends, and a file that is in the log is not run again, so an
interrupted run goes on where it stopped.
"""

from __future__ import annotations

import argparse
import faulthandler
import gc
import json
import os
import random
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pytest

SECONDS_TO_STOP = 10  # for a test that is out of time, before its process is killed

PASSED = "passed"
Outcomes = dict[str, str]  # for each test of a file, PASSED or the reason why it did not


class OutOfTime(BaseException):
    """Ends a test. The suite's helpers catch every `Exception`."""


def _stop_test(*_: object) -> None:
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, SECONDS_TO_STOP)
    raise OutOfTime


def _reason(error: BaseException) -> str:
    """Describe the first error of a chain, since the suite wraps it in a bare assertion."""
    while error.__context__ is not None and isinstance(error, AssertionError):
        error = error.__context__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = " ".join(str(error).split())[:200]
    return f"{type(error).__name__}: {message} ({Path(frame.filename).name}:{frame.lineno})"


class Reporter:
    """A pytest plugin that writes each outcome at once, so that a crash loses only one."""

    def __init__(self, stream: IO[str], finished: Outcomes, seconds: float) -> None:
        self.stream = stream
        self.finished = finished
        self.seconds = seconds

    def _write(self, name: str, outcome: str) -> None:
        print(json.dumps({name: outcome}), file=self.stream, flush=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._write("(import)", report.longreprtext.strip().splitlines()[-1])

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if _name(item) not in self.finished]

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._write(nodeid.partition("::")[2], "crashed")
        # What a test draws must not depend on how far the tests before it came.
        np.random.seed(33)
        random.seed(33)
        signal.signal(signal.SIGPROF, _stop_test)
        signal.setitimer(signal.ITIMER_PROF, self.seconds)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Iterator[Any]:
        report = yield  # only this gives the errors of a `unittest.TestCase` to `call`
        if call.excinfo is not None:
            self._write(_name(item), _reason(call.excinfo.value))
        elif call.when == "call" and report.passed:
            self._write(_name(item), PASSED)
        return report


def _name(item: pytest.Item) -> str:
    return item.nodeid.partition("::")[2]


def _run_in_child(path: Path, reporter: Reporter) -> None:
    os.chdir(path.parent)  # the tests find their helpers and data from there
    faulthandler.disable()
    with open(os.devnull, "w") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())
    unused = [f"-pno:{name}" for name in ("cacheprovider", "faulthandler", "logging", "warnings")]
    options = ["-s", "--assert=plain", "--tb=native", "-c", os.devnull, "--rootdir=."]
    pytest.main([path.name, *options, *unused], plugins=[reporter])


def run_file(path: Path, paddles: Outcomes, seconds: float) -> Outcomes:
    """Run the tests of a file in a fork, and after a crash the rest in another.

    Those that fail on Paddle run too, as they leave state for later ones, unless they were slow.
    """
    outcomes = {name: x for name, x in paddles.items() if x.startswith(OutOfTime.__name__)}
    while True:
        before = len(outcomes)
        with tempfile.TemporaryFile("w+") as stream:
            child = os.fork()
            if child == 0:
                try:
                    signal.setitimer(signal.ITIMER_PROF, seconds + SECONDS_TO_STOP)
                    _run_in_child(path, Reporter(stream, outcomes, seconds))
                finally:
                    os._exit(0)
            _, status = os.waitpid(child, 0)
            stream.seek(0)
            for line in stream:
                outcomes |= json.loads(line)
        if status == 0 or len(outcomes) == before:
            return outcomes


def read_log(log: Path) -> dict[str, Outcomes]:
    """Return the latest outcomes of each file."""
    lines = log.read_text().splitlines() if log.exists() else []
    return dict(json.loads(line) for line in lines)


def failures(ours: Outcomes, paddles: Outcomes) -> Outcomes:
    """Return the tests of a file that pass only on Paddle."""
    absent = ours.get("(import)", "did not run")
    wanted = {name: ours.get(name, absent) for name in paddles if paddles[name] == PASSED}
    return {name: outcome for name, outcome in wanted.items() if outcome != PASSED}


def load_the_compiler() -> None:
    """Run a first Program, which each fork would pay for again. Paddle's threads forbid it."""
    import paddle

    paddle.enable_static()
    with paddle.static.program_guard(paddle.static.Program()):
        x = paddle.static.data("x", [2, 2])
        x.stop_gradient = False
        fetches = paddle.static.gradients((x @ x).exp().mean(), x)
        paddle.static.Executor().run(feed={"x": np.eye(2, dtype="float32")}, fetch_list=fetches)
    paddle.disable_static()


def run_files(folder: Path, files: dict[str, Outcomes], log: Path, seconds: float) -> None:
    """Run some files, each given with what is known of Paddle's outcomes, and add to the log."""
    import paddle

    # Each fork would load these again.
    for module in ("nn", "optimizer", "static", "jit"):
        getattr(paddle, module)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    gc.freeze()
    for name, paddles in files.items():
        outcomes = run_file(folder / name, paddles, seconds)
        with log.open("a") as stream:
            print(json.dumps([name, outcomes]), file=stream)


def report(ours: dict[str, Outcomes], paddles: dict[str, Outcomes]) -> float:
    """Print each failure and the counts, and return the share of Paddle's passes that hold."""
    wanted: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    for name, outcomes in paddles.items():
        group = name.partition("/")[0]
        wanted[group] += list(outcomes.values()).count(PASSED)
        for test, reason in failures(ours.get(name, {}), outcomes).items():
            print(f"FAIL {name}::{test}: {reason}")
            failed[group] += 1
    for group, count in wanted.items():
        print(f"{group}: {count - failed[group]}/{count}")
    passed = wanted.total() - failed.total()
    print(f"{passed}/{wanted.total()} of the tests that pass on Paddle pass here")
    return passed / max(wanted.total(), 1)


def main() -> int:
    """Run the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="PaddleTest's framework/api")
    parser.add_argument("log", type=Path, help="the outcomes so far, to which this run adds")
    parser.add_argument("--against", type=Path, help="the log of Paddle's run")
    parser.add_argument("--failed", action="store_true", help="run files with failures again")
    parser.add_argument("--only", default="*", help="a pattern of files, such as 'nn/*conv*'")
    parser.add_argument("--seconds", type=float, default=60, help="the CPU time for one test")
    parser.add_argument("--share", type=float, default=0.97, help="the share that must pass")
    options = parser.parse_args()
    folder, done = options.folder.resolve(), read_log(options.log)

    found = [path for path in sorted(folder.rglob("test_*.py")) if path.match(options.only)]
    names = [path.relative_to(folder).as_posix() for path in found]
    if not names:
        parser.error(f"there are no such tests in {folder}")
    if options.against is None:
        run_files(
            folder, {name: {} for name in names if name not in done}, options.log, options.seconds
        )
        return 0

    recorded = read_log(options.against)
    paddles = {name: recorded[name] for name in names if PASSED in recorded.get(name, {}).values()}
    due = {
        name: paddles[name]
        for name in paddles
        if name not in done or (options.failed and failures(done[name], paddles[name]))
    }
    load_the_compiler()
    run_files(folder, due, options.log, options.seconds)
    return int(report(read_log(options.log), paddles) < options.share)


if __name__ == "__main__":
    sys.exit(main())
