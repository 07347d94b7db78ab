"""A cache of a fixed size."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Generic, TypeVar

Key = TypeVar("Key")
Item = TypeVar("Item")


class LruCache(Generic[Key, Item]):
    """Holds at most `limit` items, and drops the one that was used longest ago for a new one."""

    __slots__ = ("_items", "_limit")

    def __init__(self, limit: int) -> None:
        self._items = collections.OrderedDict[Key, Item]()
        self._limit = limit

    def get(self, key: Key) -> Item | None:
        """Return the item for `key`, which counts as a use of it, or None."""
        try:
            self._items.move_to_end(key)
            return self._items[key]
        except KeyError:
            return None

    def __setitem__(self, key: Key, item: Item) -> None:
        self._items[key] = item
        with contextlib.suppress(KeyError):  # another thread may be evicting too
            self._items.move_to_end(key)
            while len(self._items) > self._limit:
                self._items.popitem(last=False)

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[Key]:
        return iter(list(self._items))

    def __len__(self) -> int:
        return len(self._items)

    def values(self) -> list[Item]:
        """Return the items, the one that was used longest ago first."""
        return list(self._items.values())
