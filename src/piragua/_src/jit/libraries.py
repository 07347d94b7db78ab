"""Tells the user's code, which is rewritten and watched, from libraries, which are only called."""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

_packages = {*sys.stdlib_module_names, "numpy", "piragua", "PIL", "rich", "scipy"}
_modules: set[str] = set()


def is_library(module_name: Any) -> bool:
    """Tell whether the module of this name is left as it is."""
    parts = str(module_name).split(".")
    return parts[0] in _packages or any(
        ".".join(parts[:length]) in _modules for length in range(1, len(parts) + 1)
    )


def is_user_function(value: Any) -> bool:
    """Tell whether `value` is a Python function from outside the libraries."""
    return isinstance(value, types.FunctionType) and not is_library(
        value.__globals__.get("__name__")
    )


def ignore_module(modules: Iterable[types.ModuleType]) -> None:
    """Make `to_static` trace the functions of these modules without rewriting them."""
    _modules.update(module.__name__ for module in modules)


def not_to_static(func: Callable[..., Any] | None = None) -> Any:
    """Make `to_static` trace this function without rewriting it."""
    if func is None:
        return not_to_static
    getattr(func, "__func__", func)._not_to_static = True  # type: ignore[union-attr]
    return func
