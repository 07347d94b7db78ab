"""The `piragua` command. It is outside the package so that `piragua run` does not import that.

The Python that it becomes imports piragua, and doing so twice would double the time to start.
"""

import os
import sys


def main() -> None:
    """Run the command line, and exit."""
    if sys.argv[1:2] == ["run"] and sys.argv[2:3] not in (["-h"], ["--help"]):
        _try_to_run(sys.argv[2:])
    from piragua._src import cli

    cli.main()


def _try_to_run(arguments: list[str]) -> None:
    """Become Python. It returns only if the command line has something to say first."""
    package = sys.modules["piragua"] = type(sys)("piragua")  # its modules, without its body
    package.__path__ = [os.path.join(os.path.dirname(__file__), "piragua")]
    try:
        from piragua._src import launching

        if launching.isolating_flag(arguments) is None:
            launching.become_python(arguments)
    except OSError:
        pass  # the command line tries again, and tells why
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "piragua"]:
            del sys.modules[name]
