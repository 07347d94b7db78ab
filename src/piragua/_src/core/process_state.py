"""Marks the functions of ours that change or read the state of the process.

A Program repeats no Python code, so `to_static` must hear of these, however deep in a call they
run. A mark leaves its function as it is. It belongs below any decorator that wraps the function.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

EFFECTS: set[types.CodeType] = set()
QUERIES: dict[types.CodeType, Callable[..., Any]] = {}


def side_effect(function: Function) -> Function:
    """Mark a function that must run in each call. Code that reaches it runs eagerly."""
    EFFECTS.add(function.__code__)
    return function


def state_query(function: Function) -> Function:
    """Mark a function that changes nothing, and whose answer becomes a guard of the trace.

    Its parameters must be positional, and its answer immutable or the same object each time.
    """
    QUERIES[function.__code__] = function
    return function
