"""The switch that makes the compiler check itself. The tests turn it on."""

from __future__ import annotations

import os


def checks_compiler() -> bool:
    """Tell whether to verify a Program after each pass, and to raise the compiler's own errors."""
    return os.environ.get("PIRAGUA_CHECK_COMPILER", "0") not in ("", "0")
