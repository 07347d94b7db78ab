"""Locks that a forked child can take, even if a thread that it has left behind held them."""

from __future__ import annotations

import os
import threading
import weakref

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()


def new_lock() -> threading.RLock:
    """Return a reentrant lock. What it guards must be usable after its holder stops halfway."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_abandoned() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):  # it is free, or this thread holds it
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]  # as `logging` does for its locks


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_abandoned)
