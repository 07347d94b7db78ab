"""The one cache of eager code.

It maps a function or an op, with the Metas, placement, strides and attributes of a call, to what
runs that call. It is bounded, and drops its oldest entry to make room for a new one.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Hashable
from typing import Any, TypeVar

Entry = TypeVar("Entry")
MAX_ENTRIES = 8192

entries: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


class Costly:
    """An entry that took a compiler to make. It stays for as long as it keeps being used."""

    was_used = True


def store(key: Hashable, entry: Entry) -> Entry:
    """Enter `entry`, and return it."""
    with contextlib.suppress(KeyError):  # another thread has just cleared the cache
        while len(entries) >= MAX_ENTRIES:
            oldest_key, oldest = entries.popitem(last=False)
            if isinstance(oldest, Costly) and oldest.was_used:
                oldest.was_used = False
                entries[oldest_key] = oldest
    entries[key] = entry
    return entry


def clear() -> None:
    """Forget every call, as a newly registered kernel requires."""
    entries.clear()
