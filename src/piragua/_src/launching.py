"""Starts Python again with `paddle` served by piragua. It imports as little as it can.

No imitation by `runpy` gets all of `__main__`, tracebacks, exit statuses and signals right.
"""

import os
import sys

from piragua._src.alias import pass_to_children

# With these Python skips PYTHONPATH or `sitecustomize`, and would import the real Paddle.
_ISOLATING_FLAGS = "EIS"
_VALUE_OPTIONS = "cmWX"


def isolating_flag(arguments: list[str]) -> str | None:
    """Return a flag among Python's arguments under which `paddle` cannot be served, if any."""
    return next((flag for flag in _python_flags(arguments) if flag in _ISOLATING_FLAGS), None)


def _python_flags(arguments: list[str]) -> str:
    """Return the one-letter flags that are meant for Python, and not for the program."""
    flags, remaining = "", iter(arguments)
    for argument in remaining:
        if not argument.startswith("-") or argument in ("-", "--"):
            break
        if argument == "--check-hash-based-pycs":
            next(remaining, None)
        elif not argument.startswith("--"):
            # Any flags come first, then at most one option that takes a value, joined or not.
            end = next((n for n, x in enumerate(argument) if x in _VALUE_OPTIONS), len(argument))
            flags += argument[1:end]
            if argument[end : end + 1] in ("c", "m"):
                break
            if end == len(argument) - 1:
                next(remaining, None)
    return flags


def become_python(arguments: list[str]) -> None:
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
