"""What a traced call gave and assigned, as a template that each run fills with its own tensors."""

from __future__ import annotations

import copy
import types
from collections.abc import Container, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from piragua._src.core.readings import Reading, fixed
from piragua._src.dispatch import Tensor
from piragua._src.jit.libraries import is_user_function
from piragua._src.jit.semantics.sequences import is_grown
from piragua._src.jit.semantics.templates import (
    HOLE,
    ObjectMap,
    found_in,
    replaced,
)
from piragua._src.jit.watching.journal import Changes, Journal
from piragua._src.jit.watching.objects import is_immutable, is_same
from piragua._src.jit.watching.slots import Slot
from piragua._src.nn.layer import Layer

_COPIED = (np.ndarray, set, bytearray)


class _Appending(Slot):
    """The end of a list."""

    __slots__ = ()

    def set(self, value: Any) -> None:
        self.holder.extend(value)


class _Storing(Slot):
    """Some positions of a list."""

    __slots__ = ()

    def set(self, value: Any) -> None:
        for position, item in value.items():
            self.holder[position] = item


class _Counting(Slot):
    """An integer in the slot `holder`, to be added to."""

    __slots__ = ()

    def set(self, value: Any) -> None:
        self.holder.set(self.holder.get() + value)


def effects_and_guards(journal: Journal, changes: Changes) -> tuple[dict[Slot, Any], list[Slot]]:
    """Return what each run must assign, and the slots whose old values the trace depends on."""
    effects: dict[Slot, Any] = {}
    blind = set()
    for slot, (old, new) in changes.items():
        is_unread = slot not in journal.reads.slots and id(slot.holder) not in journal.reads.dicts
        if is_unread and slot in journal.counted:
            effects[_Counting(slot, None)] = new - old
            journal.probe(lambda slot=slot: type(slot.get()), int)  # type: ignore[misc]
        elif is_unread and slot in journal.stored and len(old) == len(new):
            effects[_Storing(slot.holder, None)] = {n: new[n] for n in journal.stored[slot]}
        elif (
            is_unread
            and slot not in journal.stored
            and type(slot.holder) is list
            and is_same(new[: len(old)], old)
        ):
            effects[_Appending(slot.holder, None)] = new[len(old) :]
        else:
            effects[slot] = new
            is_unread &= slot in journal.assigned
        if is_unread:
            blind.add(slot)
    # A slot that was open to change and holds the same may have been assigned what it held.
    return effects, [slot for slot in journal.old if slot not in blind]


def with_arrays(value: Any, known: Container[int]) -> Any:
    """Return `value` with the tensor array in place of each list that stands for one."""

    def is_leaf(item: Any) -> bool:
        return is_grown(item) or id(item) in known

    return ObjectMap(lambda leaf: leaf[0].array if is_grown(leaf) else leaf, is_leaf)(value)


def mentions(outcome: Any, slots: Iterable[Slot], records: Set[int], known: Container[int]) -> bool:
    """Tell whether a key or a text has the identity of a record, which a run cannot replace."""
    keys: list[object] = [slot.key for slot in slots]
    copier = ObjectMap(lambda leaf: leaf, lambda item: id(item) in known)
    copier(outcome)
    keys += [list(made) for made in copier.made if isinstance(made, dict)]
    in_keys = found_in(keys, object, records)
    texts = [x.lower() for x in (*in_keys, *found_in(outcome, str, known)) if isinstance(x, str)]
    has_address = any(f"{record:x}" in text for record in records for text in texts)
    return has_address or not records.isdisjoint(map(id, in_keys))


def unrepeatable(outcome: Any, known: Container[int], keeps_layers: bool) -> type | None:
    """Return the type of a new object in `outcome` that a run could not make again, or None."""
    for leaf in found_in(outcome, object, known):
        is_kept = id(leaf) in known or (keeps_layers and isinstance(leaf, Layer))
        if not (is_kept or _can_be_made_again(leaf, known)):
            return type(leaf)
    return None


def _can_be_made_again(leaf: Any, known: Container[int]) -> bool:
    if isinstance(leaf, (set, frozenset)):
        return all(map(is_immutable, leaf))
    if isinstance(leaf, slice):
        return all(is_immutable(fixed(x)) for x in (leaf.start, leaf.stop, leaf.step))
    if isinstance(leaf, np.ndarray):  # a copy of a view would not share
        return not leaf.dtype.hasobject and (leaf.base is None or id(leaf.base) not in known)
    if isinstance(leaf, types.FunctionType):
        return not is_user_function(leaf) and not leaf.__closure__
    return isinstance(leaf, (Tensor, type, bytearray)) or is_immutable(leaf)


def instance_of(
    template: Any, values: Iterator[Any], known: Container[int], given: Mapping[int, Any]
) -> Any:
    """Return a new outcome, which shares nothing that can change with an earlier one.

    `given` has the caller's own lists, dicts and numbers, by the ids of what was traced for them.
    """

    def fill(leaf: Any) -> Any:
        if leaf is HOLE:
            return next(values)
        if id(leaf) in known or type(leaf) is Reading:
            return given.get(id(leaf), leaf)
        return copy.copy(leaf) if isinstance(leaf, _COPIED) else leaf

    return replaced(template, fill, known)
