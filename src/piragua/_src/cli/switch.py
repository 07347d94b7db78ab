"""`piragua enable` and `piragua disable`: `paddle` for every program of an environment."""

import sys
import sysconfig
from pathlib import Path

import click

# Python runs a line of a .pth file that starts with `import`. This one loads `alias.py` by its
# path, which spares other programs NumPy. It does nothing once piragua is uninstalled.
_HOOK = """\
# Makes `import paddle` give piragua. `piragua disable` removes this file.
import importlib.util as util; home = util.find_spec("piragua"); \
spec = home and home.origin and util.spec_from_file_location(\
"piragua._src.alias", home.submodule_search_locations[0] + "/_src/alias.py"); \
alias = spec and util.module_from_spec(spec); \
alias and (spec.loader.exec_module(alias), alias.install_finder())
"""


def hook_file() -> Path:
    """Return the file that `enable` writes."""
    return Path(sysconfig.get_path("purelib"), "piragua-as-paddle.pth")


def _refusal(error: OSError) -> click.ClickException:
    return click.ClickException(
        f"cannot change {hook_file()}: {error.strerror}. "
        "Use a virtual environment of your own, or `piragua run`."
    )


@click.command()
def enable() -> None:
    """Make `import paddle` give piragua in this environment.

    It holds for every Python of the environment that starts from now on, whatever starts it. An
    installed Paddle is hidden, not changed.
    """
    from piragua._src.formats.files import replacing  # the other commands need none of this

    try:
        with replacing(hook_file()) as (stream,):
            stream.write(_HOOK.encode())
    except OSError as error:
        raise _refusal(error) from None
    click.echo(f"`import paddle` now gives piragua in {sys.prefix}")


@click.command()
def disable() -> None:
    """Undo `piragua enable`."""
    try:
        hook_file().unlink(missing_ok=True)
    except OSError as error:
        raise _refusal(error) from None
    click.echo(f"`import paddle` no longer gives piragua in {sys.prefix}")
