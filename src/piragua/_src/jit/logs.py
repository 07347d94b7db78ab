"""What `to_static` tells of its work, when it is asked to."""

from __future__ import annotations

import ast
import dataclasses
import sys
import types

from piragua._src.core.process_state import side_effect
from piragua._src.jit.source.rewriting import rewritten_tree


@dataclasses.dataclass
class _Channel:
    level: int = 0
    also_to_stdout: bool = False

    def set(self, level: int | None, also_to_stdout: bool) -> None:
        if not isinstance(level, int | None):
            raise TypeError(f"level must be an integer, not {type(level).__name__}")
        self.level, self.also_to_stdout = level or 0, also_to_stdout

    def write(self, text: str) -> None:
        for stream in (sys.stderr, sys.stdout)[: 1 + bool(self.also_to_stdout)]:
            print(f"to_static: {text}", file=stream)


_events, _code = _Channel(), _Channel()


@side_effect
def set_verbosity(level: int = 0, also_to_stdout: bool = False) -> None:
    """With a level above 0, say on standard error each time that a function is traced."""
    _events.set(level, also_to_stdout)


@side_effect
def set_code_level(level: int = 100, also_to_stdout: bool = False) -> None:
    """With a level above 0, show each function on standard error as it is rewritten."""
    _code.set(level, also_to_stdout)


def note_traced(name: str, inputs: object) -> None:
    """Report a tracing."""
    if _events.level > 0:
        _events.write(f"tracing {name} for {inputs}")


def note_rewritten(function: types.FunctionType) -> None:
    """Report a rewriting."""
    if _code.level > 0 and (found := rewritten_tree(function)):
        _code.write(f"rewrote {function.__qualname__}\n{ast.unparse(found[0])}")
