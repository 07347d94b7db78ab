"""`piragua run`: Python itself, started again with `paddle` served by piragua."""

import click

from piragua._src import launching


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
    if flag := launching.isolating_flag(list(arguments)):
        raise click.UsageError(
            f"Python's option -{flag} turns off the start-up hook that serves `paddle`. "
            "Leave it out, or call piragua.install_as_paddle() in the program."
        )
    launching.become_python(list(arguments))
