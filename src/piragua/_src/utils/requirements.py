"""Checks of what is installed, and of what is going away."""

from __future__ import annotations

import functools
import importlib
import re
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from piragua._src.autograd.functional import grad
from piragua._src.core.process_state import side_effect
from piragua._src.core.release import PADDLE_VERSION
from piragua._src.dispatch.state import using
from piragua._src.jit.function import to_static
from piragua._src.ops.creation import to_tensor

__all__ = ["deprecated", "require_version", "run_check", "try_import"]


def _numbers(version: str) -> list[int]:
    if not isinstance(version, str):
        raise TypeError(f"a version must be a string, not {type(version).__name__}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f"{version!r} is not a version such as '2.6.1'")
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise unless the Paddle that piragua stands in for is within these versions."""
    lowest, ours = _numbers(min_version), _numbers(PADDLE_VERSION)
    if not lowest <= ours <= (ours if max_version is None else _numbers(max_version)):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"Paddle {wanted} is required, but this is {PADDLE_VERSION}")


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import a module, or say that it must be installed."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise ImportError(err_msg or f"cannot import {module_name}: install it first") from error


@side_effect
def _warn_of_removal(message: str) -> None:
    warnings.warn(message, FutureWarning, stacklevel=3)


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Mark a function: in its docstring alone (level 0), with a warning (1) or an error (2)."""
    if level not in (0, 1, 2):
        raise AssertionError(f"deprecated: level must be 0, 1 or 2, not {level!r}")

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        message = f"{function.__module__}.{function.__name__} is deprecated"
        message += f" since {since}." if since else "."
        message += f" Use {update_to} instead." if update_to else ""
        message += f" {reason}" if reason else ""
        if function.__doc__:
            function.__doc__ = f"{message}\n\n{function.__doc__}"
        is_due = [*map(int, re.findall(r"\d+", since))] <= _numbers(PADDLE_VERSION)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            if is_due:
                _warn_of_removal(message)
            return function(*args, **kwargs)

        return call if level else function

    return decorate


@side_effect
def run_check() -> None:
    """Check the installation: compute a value and its gradient, eagerly and as compiled code."""

    def squares(x: Any) -> Any:
        return (x @ x.T).sum()

    with using(tracer=None, grad_enabled=True):
        for function in (squares, to_static(squares, full_graph=True)):
            x = to_tensor([[1.0, 2.0]], stop_gradient=False)
            total: Any = function(x)
            slope: Any = grad(total, x)[0]
            found = total.item(), slope.tolist()
            if found != (5, [[2, 4]]):
                raise RuntimeError(f"piragua computed {found}, not 5 and [[2, 4]]")
    print(f"piragua works on the CPU, as PaddlePaddle {PADDLE_VERSION}.")
