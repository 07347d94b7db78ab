"""Saves that go on in a thread while training does. One runs at a time."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Callable

_running: list[threading.Thread] = []
_failures: list[Exception] = []


def start(work: Callable[[], None]) -> None:
    """Run `work` in a thread that the process outlasts."""

    def run() -> None:
        try:
            work()
        except Exception as error:
            _failures.append(error)

    thread = threading.Thread(target=run, name="piragua-save", daemon=False)
    thread.start()
    _running.append(thread)
    atexit.unregister(_report)
    atexit.register(_report)  # the latest to be registered runs first, while MPI still does


def clear_async_save_task_queue() -> None:
    """Wait for a `save_state_dict` with `async_save`, and raise its error if it failed."""
    while _running:
        _running[0].join()
        del _running[:1]
    if _failures:
        error = _failures.pop()
        raise RuntimeError(f"a save with async_save has failed: {error}") from error


def _report() -> None:
    """End with a failure if nobody has learnt of one. An exit handler cannot do so by raising."""
    if _failures:
        print("a save with async_save has failed:", file=sys.stderr)
        traceback.print_exception(_failures.pop())
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)
