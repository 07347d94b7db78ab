"""The old way to leave static mode."""

from __future__ import annotations

import contextlib
from typing import Any

from piragua._src.dispatch.state import using
from piragua._src.ops.creation import check_device


def guard(place: Any = None) -> contextlib.AbstractContextManager[None]:
    """Return a context in which ops run at once."""
    check_device(place)
    return using(tracer=None)
