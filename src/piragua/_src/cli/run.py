"""`piragua run`: Python itself, started again with `paddle` served by piragua.

No imitation by `runpy` gets all of `__main__`, tracebacks, exit statuses and signals right.
"""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

import click

from piragua._src.alias import pass_to_children

# With these Python skips PYTHONPATH or `sitecustomize`, and would import the real Paddle.
_ISOLATING_FLAGS = "EIS"

# Python's short options: any flags, then at most one option that takes a value, joined or not.
_SHORT_OPTIONS = re.compile(r"-(?P<flags>[^cmWX]*)(?P<option>.?)(?P<value>.*)", re.DOTALL)


class _Verbatim(click.Command):
    """A command that interprets none of its arguments but a leading request for help."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        wants_help = bool(args) and args[0] in ctx.help_option_names
        return super().parse_args(ctx, args[:1] if wants_help else ["--", *args])


@click.command(cls=_Verbatim, options_metavar="[PYTHON OPTIONS]")
@click.argument("arguments", nargs=-1, metavar="[SCRIPT | -m MODULE | -c CODE | -] [ARGS]...")
def run(arguments: tuple[str, ...]) -> None:
    """Run Python, with `import paddle` served by piragua.

    Write `piragua run` where you would write `python`. Child processes get piragua too.

    \b
        piragua run train.py --epochs 3
        piragua run -m pytest tests
    """
    for flag in _python_flags(arguments):
        if flag in _ISOLATING_FLAGS:
            raise click.UsageError(
                f"Python's option -{flag} turns off the start-up hook that serves `paddle`. "
                "Leave it out, or call piragua.install_as_paddle() in the program."
            )
    pass_to_children()
    _become([sys.executable, *arguments])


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


def _become(command: list[str]) -> NoReturn:
    if os.name == "nt":
        # Windows cannot replace a process. Ctrl-C reaches the child too, and it decides.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
