"""Starts Python again with `paddle` served by piragua. This needs neither NumPy nor Click.

No imitation by `runpy` gets all of `__main__`, tracebacks, exit statuses and signals right.
"""

import os
import re
import sys
from collections.abc import Iterator, Sequence

from piragua._src.alias import pass_to_children

# With these Python skips PYTHONPATH or `sitecustomize`, and would import the real Paddle.
_ISOLATING_FLAGS = "EIS"

# Python's short options: any flags, then at most one option that takes a value, joined or not.
_SHORT_OPTIONS = re.compile(r"-(?P<flags>[^cmWX]*)(?P<option>.?)(?P<value>.*)", re.DOTALL)


def isolating_flag(arguments: Sequence[str]) -> str | None:
    """Return a flag among Python's arguments under which `paddle` cannot be served, if any."""
    return next((flag for flag in _python_flags(arguments) if flag in _ISOLATING_FLAGS), None)


def _python_flags(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the one-letter flags that are meant for Python, and not for the program."""
    remaining = iter(arguments)
    for argument in remaining:
        parts = _SHORT_OPTIONS.fullmatch(argument)
        if parts is None or argument in ("-", "--"):
            return
        if argument == "--check-hash-based-pycs":
            next(remaining, None)
        elif not argument.startswith("--"):
            yield from parts["flags"]
            if parts["option"] in ("c", "m"):
                return
            if parts["option"] and not parts["value"]:
                next(remaining, None)


def become_python(arguments: Sequence[str]) -> None:
    """Go on as Python with these arguments. It does not return."""
    pass_to_children()
    command = [sys.executable, *arguments]
    if os.name == "nt":
        import signal
        import subprocess

        # Windows cannot replace a process. Ctrl-C reaches the child too, and it decides.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
