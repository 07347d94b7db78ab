"""Pauses the garbage collector while many objects are made that will stay.

It would walk through all of them again and again, for a fifth of the time that loading takes.
"""

from __future__ import annotations

import contextlib
import gc
import os
from collections.abc import Iterator

_is_paused = False


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Pause it in this block or function, unless it is off already."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _resume()


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Pause it while modules load, and have what they make grow old without a walk through it."""
    with uncollected():
        yield
        if not gc.get_freeze_count():  # or this would undo the program's own `freeze`
            gc.freeze()
            gc.unfreeze()  # which puts them in the oldest generation


def _resume() -> None:
    global _is_paused
    if _is_paused:
        _is_paused = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # the thread that paused it may not be in the child
    os.register_at_fork(after_in_child=_resume)
