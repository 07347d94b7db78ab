"""The places where Python keeps a value. Reading or setting one runs none of the user's code."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import Any

from piragua._src.jit.watching.objects import COLLECTIONS, members_of

MISSING: Any = object()  # the value of a variable, an attribute or a key that is not there


class Slot:
    """A place for a value. Two are equal if they are the same place."""

    __slots__ = ("_hash", "holder", "key")

    def __init__(self, holder: Any, key: Hashable) -> None:
        self.holder, self.key = holder, key
        self._hash = hash((id(holder), key))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Slot) or self.holder is not other.holder:
            return False
        return self.key is other.key or self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def in_another(self, holder: Any) -> Slot:
        """Return the same place in another holder."""
        slot = object.__new__(type(self))
        Slot.__init__(slot, holder, self.key)
        return slot

    def get(self) -> Any:
        """Return the value, or `MISSING`."""
        raise NotImplementedError

    def set(self, value: Any) -> None:
        """Put in what `get` is to return."""
        raise NotImplementedError


class ClosureCell(Slot):
    """A local variable that functions share through a cell. The key is its name."""

    __slots__ = ()

    def get(self) -> Any:
        """Return what the cell holds."""
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        """Fill or empty the cell."""
        if value is not MISSING:
            self.holder.cell_contents = value
        elif self.get() is not MISSING:
            del self.holder.cell_contents


class Entry(Slot):
    """A key of a dict, which may hold the variables of a module or the attributes of an object."""

    __slots__ = ()

    def get(self) -> Any:
        """Return the key's value."""
        return dict.get(self.holder, self.key, MISSING)

    def set(self, value: Any) -> None:
        """Set or remove the key."""
        kind = dict_kind(self.holder)
        if value is not MISSING:
            kind.__setitem__(self.holder, self.key, value)
        elif self.get() is not MISSING:
            kind.__delitem__(self.holder, self.key)


class ClassAttribute(Slot):
    """An attribute that a class has itself, and not from its bases."""

    __slots__ = ()

    def get(self) -> Any:
        """Return the attribute, unbound."""
        return vars(self.holder).get(self.key, MISSING)

    def set(self, value: Any) -> None:
        """Set or remove the attribute."""
        if value is not MISSING:
            type.__setattr__(self.holder, str(self.key), value)
        elif self.get() is not MISSING:
            type.__delattr__(self.holder, str(self.key))


class DeclaredAttribute(Slot):
    """An attribute that is listed in `__slots__`."""

    __slots__ = ()

    def get(self) -> Any:
        """Return the attribute."""
        try:
            return members_of(self.holder.__class__)[str(self.key)].__get__(self.holder)
        except AttributeError:
            return MISSING

    def set(self, value: Any) -> None:
        """Set or remove the attribute."""
        member = members_of(self.holder.__class__)[str(self.key)]
        if value is not MISSING:
            member.__set__(self.holder, value)
        elif self.get() is not MISSING:
            member.__delete__(self.holder)


class ListItem(Slot):
    """One position of a list. It is only read: a change to a list is one to `AllItems`."""

    __slots__ = ()

    def get(self) -> Any:
        """Return the item."""
        try:
            return self.holder[self.key]
        except IndexError:
            return MISSING


class AllItems(Slot):
    """All the items of a list, a deque or a set, as a tuple."""

    __slots__ = ()

    def __init__(self, holder: Any) -> None:
        super().__init__(holder, f"an item of a {type(holder).__name__}")

    def get(self) -> tuple[Any, ...]:
        """Return the items."""
        return tuple(self._kind().__iter__(self.holder))

    def set(self, value: Any) -> None:
        """Replace the items."""
        kind = self._kind()
        kind.clear(self.holder)
        (set.update if kind is set else kind.extend)(self.holder, value)

    def _kind(self) -> Any:
        if type(self.holder) in COLLECTIONS:
            return type(self.holder)
        return next(kind for kind in COLLECTIONS if isinstance(self.holder, kind))


def dict_kind(holder: dict[Any, Any]) -> type[dict[Any, Any]]:
    """Return the built-in class whose methods keep `holder` consistent."""
    return collections.OrderedDict if isinstance(holder, collections.OrderedDict) else dict
