"""Errors that are caught under more than one name.

Paddle raises different types for the same mistake in eager and in static mode. We raise one error
in both modes, so it is an instance of every type that a Paddle script may be catching.
"""

from __future__ import annotations

import numbers
from typing import Any


class ArgumentError(TypeError, ValueError):
    """An argument is the wrong kind of thing, such as a list where a tensor belongs."""


class DTypeError(TypeError, ValueError, RuntimeError):
    """An op was given a dtype that it does not take."""


class RangeError(IndexError, ValueError):
    """An axis or an index lies outside the tensor."""


class SettingError(TypeError, ValueError, AssertionError):
    """Something was given a setting, or a saved state, that it cannot use."""


class TracingError(Exception):
    """Code needs something while it is traced that only a run can tell. Eager code would not."""


class UnknownValueError(TracingError, TypeError):
    """That is the value of a tensor."""


class UnknownSizeError(TracingError, ValueError):
    """That is a size."""


def require(holds: Any, name: str, value: Any, expected: str) -> None:
    """Refuse the setting `name` unless the condition on it holds."""
    if not holds:
        raise SettingError(f"{name} must be {expected}, not {value!r:.60}")


def require_type(value: Any, kinds: Any, expectation: str) -> None:
    """Refuse an argument that is none of `kinds`. The error adds what came to `expectation`."""
    if not isinstance(value, kinds):
        raise ArgumentError(f"{expectation}, not {type(value).__name__}")


def require_count(name: str, value: Any, least: int = 1) -> int:
    """Return `value` if it is an integer of at least `least`."""
    is_count = isinstance(value, numbers.Integral) and int(value) >= least
    require(is_count, name, value, f"an integer of at least {least}")
    return int(value)


def reworded(error: Exception, before: str = "", after: str = "") -> Exception:
    """Return an error that is caught as `error` is, with more words around its message."""
    ours = (ArgumentError, DTypeError, RangeError, UnknownValueError, UnknownSizeError)
    builtin = (NotImplementedError, TypeError, ValueError, IndexError, MemoryError, OverflowError)
    kind = next((kind for kind in (*ours, *builtin) if isinstance(error, kind)), RuntimeError)
    return kind(f"{before}{error}{after}")
