"""The switch that makes the compiler check itself. The tests turn it on."""

from __future__ import annotations

import os


class CompilerError(AssertionError):
    """A failure that would have been a fall-back, if the compiler were not being checked."""


class UsedUpError(Exception):
    """The compiler failed on a Program that it was given to keep, and left it half rewritten."""


def checks_compiler() -> bool:
    """Tell whether to verify a Program after each pass, and to raise the compiler's own errors."""
    return os.environ.get("PIRAGUA_CHECK_COMPILER", "0") not in ("", "0")


def report_fallback(what: str, error: Exception) -> None:
    """Say that a slower path runs `what`, because the compiler failed on it."""
    if checks_compiler():
        raise CompilerError(f"the compiler failed on {what}") from error
    message = "%s runs on a slower path, because the compiler failed on it: %r"
    import logging  # it is slow to load

    logging.getLogger("piragua.compile").warning(message, what, error)
