"""Errors that are caught under more than one name.

Paddle raises different types for the same mistake in eager and in static mode. We raise one error
in both modes, so it is an instance of every type that a Paddle script may be catching.
"""

from __future__ import annotations


class ArgumentError(TypeError, ValueError):
    """An argument is the wrong kind of thing, such as a list where a tensor belongs."""


class DTypeError(TypeError, ValueError, RuntimeError):
    """An op was given a dtype that it does not take."""


class RangeError(IndexError, ValueError):
    """An axis or an index lies outside the tensor."""


class SettingError(TypeError, ValueError, AssertionError):
    """An optimizer or a schedule was given a setting, or a saved state, that it cannot use."""


def reworded(error: Exception, before: str = "", after: str = "") -> Exception:
    """Return an error that is caught as `error` is, with more words around its message."""
    ours = (ArgumentError, DTypeError, RangeError)
    builtin = (NotImplementedError, TypeError, ValueError, IndexError, MemoryError, OverflowError)
    kind = next((kind for kind in (*ours, *builtin) if isinstance(error, kind)), RuntimeError)
    return kind(f"{before}{error}{after}")
