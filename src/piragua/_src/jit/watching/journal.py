"""A record of the Python state that traced code reads and changes.

Only objects that were there before the record began matter. The journal *knows* those: it starts
from a few, and whatever is read from a known object is known too. What was read becomes the guards
of a trace. What was changed is undone, and becomes the effects of a trace or the results of a
region. A region's journal lies inside the trace's, which hears of all that the region does.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from piragua._src.dispatch import Array, Symbolic, Tensor
from piragua._src.jit.watching.objects import (
    BOUND_METHODS,
    COLLECTIONS,
    SCALARS,
    Machinery,
    attributes_of,
    is_immutable,
    is_same,
)
from piragua._src.jit.watching.slots import MISSING, AllItems, Entry, ListItem, Slot, dict_kind

Changes = dict[Slot, tuple[Any, Any]]  # the old and the new value of each slot
Probe = tuple[Callable[[], object], object]  # a question about the state, and its answer


@dataclasses.dataclass
class Reads:
    """What traced code has depended on, as it was when the journal began."""

    slots: dict[Slot, None] = dataclasses.field(default_factory=dict)
    # The dicts that were read whole, by id, each with a copy.
    dicts: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = dataclasses.field(
        default_factory=dict
    )
    list_items: dict[Slot, Any] = dataclasses.field(default_factory=dict)
    arrays: dict[int, tuple[Array, bytes]] = dataclasses.field(default_factory=dict)
    classes: dict[int, tuple[object, type]] = dataclasses.field(default_factory=dict)
    probes: list[Probe] = dataclasses.field(default_factory=list)
    tensors: dict[Tensor, tuple[Any, bool]] = dataclasses.field(default_factory=dict)


class Journal:
    """What has been read and changed since this was made. `id(x) in journal` if it knows `x`."""

    def __init__(self, outer: Journal | None = None) -> None:
        self.outer = outer
        self.reads = Reads()
        self.old: dict[Slot, Any] = {}  # what each slot that is watched first held
        self.assigned: set[Slot] = set()  # given a value that owes nothing to the old one
        self.counted: set[Slot] = set()  # changed only by adding integers
        self.stored: dict[Slot, set[int]] = {}  # the positions in a list that were assigned
        self._known: dict[int, object] = {}
        self._called: set[int] = set()
        self._entries: dict[int, list[Slot]] = {}  # the watched keys of each dict, by its id

    def __contains__(self, identity: object) -> bool:
        return identity in self._known or (self.outer is not None and identity in self.outer)

    def chain(self) -> Iterator[Journal]:
        """Yield this journal and those around it."""
        journal: Journal | None = self
        while journal is not None:
            yield journal
            journal = journal.outer

    def knowing(self, value: object) -> list[Journal]:
        """Return the journals that began after `value` was made."""
        if self.outer is None:
            return [self] if id(value) in self._known else []
        return [journal for journal in self.chain() if id(value) in journal]

    def outermost(self) -> Journal:
        """Return the journal of the whole trace."""
        return self if self.outer is None else self.outer.outermost()

    def know(self, value: object) -> None:
        """Learn that `value` was there before, and so was all that it is fixed to."""
        if type(value) in SCALARS or id(value) in self._known:
            return
        if is_immutable(value) and not isinstance(value, (enum.Enum, Machinery)):
            return
        self._known[id(value)] = value
        if type(value) is not Symbolic and issubclass(type(value), Tensor):
            tensor: Any = value
            self.reads.tensors[tensor] = (tensor.meta, tensor.stop_gradient)
        for part in _fixed_parts(value):
            self.know(part)

    def forget(self, containers: Iterable[object]) -> None:
        """Keep no guard on these containers."""
        identities = set(map(id, containers))
        if not identities:
            return
        self.old = {
            slot: old for slot, old in self.old.items() if id(slot.holder) not in identities
        }
        for identity in identities:
            self.reads.dicts.pop(identity, None)

    def watch(self, slot: Slot) -> None:
        """Note that `slot` may be about to change."""
        for journal in self.knowing(slot.holder):
            journal._watch(slot)
            if journal is not self:  # a region may leave the old value there
                journal._read(slot)

    def assign(self, slot: Slot) -> None:
        """Note that `slot` has been given a new value, after `watch`."""
        if slot in self.old:
            self.assigned.add(slot)
            self.counted.discard(slot)

    def read(self, slot: Slot) -> None:
        """Note that the code depends on what `slot` holds."""
        if self.outer is None and slot in self.reads.slots:
            return
        for journal in self.knowing(slot.holder):
            journal._watch(slot)
            journal._read(slot)

    def _watch(self, slot: Slot) -> None:
        if slot in self.old:
            return
        self.old[slot] = slot.get()
        if type(slot) is Entry:
            self._entries.setdefault(id(slot.holder), []).append(slot)
            if whole := self.reads.dicts.get(id(slot.holder)):
                self.old[slot] = whole[1].get(slot.key, MISSING)

    def _read(self, slot: Slot) -> None:
        if slot not in self.assigned and slot not in self.reads.slots:
            self.reads.slots[slot] = None
            for value in self.old[slot] if type(slot) is AllItems else [self.old[slot]]:
                self.know(value)

    def read_dict(self, live: dict[Any, Any]) -> None:
        """Note that the code depends on, or may change, all the keys and values of a dict."""
        for journal in self.knowing(live):
            if id(live) not in journal.reads.dicts:
                saved = journal._as_it_was(live)
                journal.reads.dicts[id(live)] = live, saved
                for value in (*saved, *saved.values()):
                    if type(value) not in SCALARS:
                        journal.know(value)

    def has_read_dict(self, live: dict[Any, Any]) -> bool:
        """Tell whether `read_dict` has been called for a dict that is older than this journal."""
        return id(live) in self.reads.dicts

    def _as_it_was(self, live: dict[Any, Any]) -> dict[Any, Any]:
        saved = dict(dict_kind(live).items(live))
        for slot in self._entries.get(id(live), ()):
            Entry(saved, slot.key).set(self.old[slot])
        return saved

    def read_array(self, array: Array) -> None:
        """Note that the code depends on, or may change, the elements of an array."""
        for journal in self.knowing(array):
            if id(array) not in journal.reads.arrays:
                journal.reads.arrays[id(array)] = array, array.tobytes()

    def read_class(self, value: object) -> None:
        """Note that the code depends on the class of an object, which can be assigned."""
        journal = self.outermost()
        if id(value) in journal:
            journal.reads.classes[id(value)] = value, type(value)

    def is_first_call(self, function: object) -> bool:
        """Tell whether a function is older than the trace, which has not called it before."""
        journal = self.outermost()
        is_first = id(function) in journal and id(function) not in journal._called
        if is_first:
            journal._called.add(id(function))
        return is_first

    def probe(self, question: Callable[[], object], answer: object) -> None:
        """Note that the code depends on the answer to a question that changes nothing."""
        journal = self.outermost()
        journal.reads.probes.append((question, answer))
        journal.know(answer)

    def read_item(self, slot: ListItem) -> None:
        """Note that the code depends on one item of a list that is still as it was."""
        journal = self.outermost()
        journal.reads.list_items[slot] = slot.get()
        journal.know(slot.get())

    def store(self, items: list[Any], position: int) -> None:
        """Note that one item of a list is about to be assigned."""
        self.watch(AllItems(items))
        self.stored.setdefault(AllItems(items), set()).add(position)
        self.probe(items.__len__, len(items))

    def count(self, slot: Slot) -> None:
        """Note that an integer is about to be added to `slot`."""
        self.watch(slot)
        if slot in self.old and slot not in self.assigned:
            self.counted.add(slot)

    def is_untouched(self, container: object) -> bool:
        """Tell whether a container is older than the trace, and is still as it was."""
        journal, identity = self.outermost(), id(container)
        if identity in journal.reads.dicts or identity in journal.reads.arrays:
            return False
        slots = [*journal._entries.get(identity, ()), AllItems(container)]
        pairs = ((journal.old[slot], slot.get()) for slot in slots if slot in journal.old)
        return identity in journal and all(is_same(*pair) for pair in pairs)

    def disown(self, values: Iterable[object]) -> None:
        """Take these objects for new ones from now on."""
        for value in values:
            self._known.pop(id(value), None)

    def changes(self) -> Changes:
        """Return the slots that hold something else now."""
        pairs = ((slot, old, slot.get()) for slot, old in self.old.items())
        found = {slot: (old, new) for slot, old, new in pairs if not is_same(old, new)}
        for live, saved in self.reads.dicts.values():
            found |= changed_entries(live, saved)
        return found

    def restore(self) -> tuple[Changes, bool]:
        """Undo the changes. Return them, and whether they are all that has changed."""
        changes, is_all = self.changes(), True
        dicts = [pair for pair in self.reads.dicts.values() if not _has_keys_of(*pair)]
        for live, saved in dicts:
            expected = [key for key in saved if dict.__contains__(live, key)]
            is_all &= list(dict_kind(live).__iter__(live))[: len(expected)] == expected
        for slot, (old, _) in changes.items():
            slot.set(old)
        for live, saved in dicts:
            if not _has_keys_of(live, saved):
                _refill(live, saved)
        for array, data in reversed(self.reads.arrays.values()):  # two may overlap
            if array.tobytes() != data:
                is_all = False
                array.flat[:] = np.frombuffer(data, array.dtype)
        return changes, is_all


def changed_entries(live: dict[Any, Any], saved: dict[Any, Any]) -> Changes:
    """Return the keys whose values differ between a dict and an earlier copy of it."""
    found: Changes = {}
    if len(saved) == dict.__len__(live):
        values = map(dict.get.__get__(live), saved, itertools.repeat(MISSING))
        if all(map(operator.is_, values, saved.values())):
            return found
    for key in {**saved, **dict(dict.items(live))}:
        old, new = saved.get(key, MISSING), dict.get(live, key, MISSING)
        if not is_same(old, new):
            found[Entry(live, key)] = old, new
    return found


def _has_keys_of(live: dict[Any, Any], saved: dict[Any, Any]) -> bool:
    return list(dict_kind(live).__iter__(live)) == list(saved)


def _refill(live: dict[Any, Any], saved: dict[Any, Any]) -> None:
    dict_kind(live).clear(live)
    for key, value in saved.items():
        Entry(live, key).set(value)


def _fixed_parts(value: Any) -> list[object]:
    """Return what an object holds that cannot be replaced."""
    kind = type(value)
    if kind is dict or kind in COLLECTIONS:
        return []
    if issubclass(kind, BOUND_METHODS):
        return [value.__self__, getattr(value, "__func__", None)]
    if issubclass(kind, (staticmethod, classmethod)):
        return [value.__func__]
    if issubclass(kind, property):
        return [value.fget, value.fset, value.fdel]
    if issubclass(kind, functools.partial):
        return [value.func, value.args, value.keywords, *value.keywords.values()]
    if kind is types.FunctionType:
        keywords = value.__kwdefaults__ or {}
        return [value.__closure__, value.__defaults__, *keywords.values(), value.__dict__]
    if kind is slice:
        return [value.start, value.stop, value.step]
    if issubclass(kind, type):
        return list(value.__mro__)
    parts: list[object] = [attributes_of(value)]
    if issubclass(kind, tuple):
        parts += tuple.__iter__(value)
    elif issubclass(kind, frozenset):
        parts += frozenset.__iter__(value)
    return parts
