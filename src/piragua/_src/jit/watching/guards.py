"""Checks, before each call, that all that a trace has read is still as it was."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

from piragua._src.jit.watching.journal import Changes, Journal, changed_entries
from piragua._src.jit.watching.objects import COLLECTIONS, is_same
from piragua._src.jit.watching.slots import (
    MISSING,
    AllItems,
    ClassAttribute,
    Entry,
    Slot,
    dict_kind,
)

_form_of = operator.attrgetter("meta", "stop_gradient")


class Guards:
    """The conditions under which a trace stands for a call.

    A network has thousands, so they are laid out for loops that Python runs in C. Those compare
    by identity. Only when that fails are the slots gone through one by one.
    """

    def __init__(
        self, journal: Journal, slots: Iterable[Slot], free: Collection[Slot] = ()
    ) -> None:
        """Guard `slots` and what else `journal` has read. The slots `free` may hold anything."""
        reads = journal.reads
        self._old = {slot: journal.old[slot] for slot in slots if slot not in free}
        self._old |= reads.list_items
        self._dicts = list(reads.dicts.values())
        self._free = free
        self._arrays = [(x, x.shape, x.dtype, data) for x, data in reads.arrays.values()]
        self._probes = reads.probes
        self._objects = [value for value, _ in reads.classes.values()]
        self._classes = [kind for _, kind in reads.classes.values()]
        self._tensors = list(reads.tensors)
        self._forms = list(reads.tensors.values())

        self._collections: list[Collection[Any]] = []
        self._empty: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._items: list[Any] = []
        self._lookups: list[tuple[Callable[[Any, Any], Any], Any]] = []
        self._others: list[Slot] = []
        single = {
            slot: old for slot, old in self._old.items() if id(slot.holder) not in reads.dicts
        }
        with_free_keys = {id(slot.holder) for slot in free}
        for live, saved in self._dicts:
            self._add_collection(dict_kind(live).keys(live), saved)
            if id(live) in with_free_keys:
                entries = {Entry(live, key): value for key, value in saved.items()}
                single |= {slot: old for slot, old in entries.items() if slot not in free}
            elif saved:  # an OrderedDict is slow to go through in its own order
                order = [key for key in dict.keys(live) if key in saved]
                self._add_collection(dict.values(live), [saved[key] for key in order])
        single |= {slot: old for slot, old in self._old.items() if type(slot) is not Entry}
        looked_up = []
        for slot, old in single.items():
            if type(slot) is AllItems and type(slot.holder) in COLLECTIONS:
                self._add_collection(slot.holder, old)
            elif type(slot) in (Entry, ClassAttribute):
                self._lookups.append((_getter(slot), slot.key))
                looked_up.append(old)
            else:
                self._others.append(slot)
        self._looked_up = looked_up

    def _add_collection(self, live: Collection[Any], items: Collection[Any]) -> None:
        if not items:
            self._empty.append(live)
            return
        self._collections.append(live)
        self._lengths.append(len(items))
        self._items += items

    def __len__(self) -> int:
        """Return how many values each check compares."""
        groups = self._items, self._empty, self._lookups, self._others, self._probes, self._tensors
        return sum(map(len, groups)) + sum(array.size for array, *_ in self._arrays)

    def obstacles(self) -> Changes | None:
        """Return the slots that hold something else now. None means that more has changed."""
        changes = {} if self._are_identical() else self._changes()
        if changes or changes is None:
            return changes
        holds = (
            list(map(_form_of, self._tensors)) == self._forms
            and list(map(type, self._objects)) == self._classes
            and all(is_same(_answer(question), answer) for question, answer in self._probes)
            and all(
                array.shape == shape and array.dtype == dtype and array.tobytes() == data
                for array, shape, dtype, data in self._arrays
            )
        )
        return changes if holds else None

    def _are_identical(self) -> bool:
        if any(self._empty) or list(map(len, self._collections)) != self._lengths:
            return False
        items = itertools.chain.from_iterable(self._collections)
        found = [get(key, MISSING) for get, key in self._lookups]
        return (
            all(map(operator.is_, items, self._items))
            and all(map(operator.is_, found, self._looked_up))
            and all(is_same(slot.get(), self._old[slot]) for slot in self._others)
        )

    def _changes(self) -> Changes | None:
        pairs = ((slot, old, slot.get()) for slot, old in self._old.items())
        changes = {slot: (old, new) for slot, old, new in pairs if not is_same(old, new)}
        is_reordered = False
        for live, saved in self._dicts:
            changes |= changed_entries(live, saved)
            is_reordered |= not is_same(tuple(dict_kind(live).keys(live)), tuple(saved))
        changes = {slot: pair for slot, pair in changes.items() if slot not in self._free}
        return None if is_reordered and not changes else changes


def _getter(slot: Slot) -> Callable[[Any, Any], Any]:
    if type(slot) is ClassAttribute:
        return vars(slot.holder).get
    return dict.get.__get__(slot.holder)


def _answer(question: Callable[[], object]) -> object:
    try:
        return question()
    except (LookupError, AttributeError):
        return MISSING
