"""All that rewritten code calls. It behaves as plain Python does when nothing is being traced."""

from __future__ import annotations

from typing import Any

from piragua._src.dispatch.state import state
from piragua._src.jit.effects import raised
from piragua._src.jit.flow import (
    and_,
    assert_,
    choose,
    defined,
    equal,
    for_,
    if_,
    is_in,
    listed,
    not_,
    not_equal,
    or_,
    truth,
    while_,
)
from piragua._src.jit.sequences import Indexed, grown

__all__ = [
    "and_",
    "assert_",
    "callee",
    "choose",
    "defined",
    "equal",
    "for_",
    "if_",
    "indexed",
    "is_in",
    "listed",
    "not_",
    "not_equal",
    "or_",
    "raised",
    "truth",
    "while_",
]


def callee(function: Any) -> Any:
    """Return what to call in place of `function`."""
    return function if state.convert is None else state.convert(function)


def indexed(value: Any) -> Any:
    """Return what to index in place of `value`."""
    if state.tracer is None or type(value) not in (list, tuple):
        return value
    return grown(value) or Indexed(value)
