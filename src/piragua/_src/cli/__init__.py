"""The `piragua` command. A subcommand loads only when it is named, so that `run` starts fast."""

import importlib
import re
from typing import Any

import click

# Each subcommand, and the module that has a function of its name.
_MODULES = {
    "bench": "bench",
    "cache": "cache",
    "check": "check",
    "compile": "compile",
    "convert": "convert",
    "disable": "switch",
    "doctor": "doctor",
    "enable": "switch",
    "inspect": "inspect",
    "predict": "predict",
    "run": "run",
}
# What bad files, inputs and settings raise. Anything else is a bug, and keeps its traceback.
_REFUSALS = (
    ArithmeticError,
    IndexError,
    MemoryError,
    NotImplementedError,
    OSError,
    TypeError,
    ValueError,
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[cmd_name]}"), cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(_one_line(error.format_message())) from None

    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand. Whatever it refuses is told in one line."""
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Click ends quietly, as `| head` expects
            raise
        except click.ClickException as error:
            kind = click.UsageError if isinstance(error, click.UsageError) else click.ClickException
            raise kind(_one_line(error.format_message())) from None
        except _REFUSALS as error:
            message = re.sub(r"^\[Errno \d+] ", "", str(error)) or type(error).__name__
            raise click.ClickException(_one_line(message)) from None


def _one_line(message: str) -> str:
    from piragua._src.cli.output import printable

    return printable(" ".join(message.split()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="piragua", message="piragua %(version)s")
def commands() -> None:
    """Run PaddlePaddle programs and models on piragua."""


def main() -> None:
    """Run the command line, and exit."""
    # On Windows Click would expand the wildcards in a script's arguments, which Python does not.
    commands.main(prog_name="piragua", windows_expand_args=False)
