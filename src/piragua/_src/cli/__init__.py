"""The `piragua` command. Each subcommand has a module of its own."""

import click

from piragua._src.cli.convert import convert
from piragua._src.cli.run import run
from piragua._src.cli.switch import disable, enable


@click.group(
    commands=[convert, disable, enable, run],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="piragua", message="piragua %(version)s")
def commands() -> None:
    """Run PaddlePaddle programs and models on piragua."""


def main() -> None:
    """Run the command line, and exit."""
    # On Windows Click would expand the wildcards in a script's arguments, which Python does not.
    commands.main(prog_name="piragua", windows_expand_args=False)
