"""The Python state that a function can reach: its variables, and the objects that they hold.

Comparing it before and after shows what a branch or a loop's body assigns, what a whole function
does besides returning, and whether a Program that was traced earlier still stands for it.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import operator
import types
from collections.abc import Iterator
from typing import Any

from piragua._src.dispatch import Tensor
from piragua._src.jit.libraries import is_user_function
from piragua._src.jit.templates import MISSING, Undecided, holds_tensors, is_record
from piragua._src.nn.layer import Layer

_MOST_ITEMS = 4096  # a longer list or dict is a data set or a vocabulary, and is not watched


@dataclasses.dataclass(frozen=True)
class Slot:
    """A place for a value: a variable's cell, a key of a dict, or all the items of a list."""

    holder: Any = dataclasses.field(compare=False)
    key: Any
    identity: int

    @property
    def is_variable(self) -> bool:
        """Whether it is a local variable."""
        return isinstance(self.holder, types.CellType)

    def get(self) -> Any:
        """Return the value, or `MISSING`. The items of a list come as a tuple."""
        if isinstance(self.holder, dict):
            return dict.get(self.holder, self.key, MISSING)
        if isinstance(self.holder, list):
            return tuple(self.holder)
        try:
            return self.holder.cell_contents
        except ValueError:
            return MISSING

    def set(self, value: Any) -> None:
        """Put in what `get` is to return."""
        if isinstance(self.holder, list):
            self.holder[:] = value
        elif isinstance(self.holder, dict):
            if value is MISSING:
                self.holder.pop(self.key, None)
            else:
                self.holder[self.key] = value
        elif value is not MISSING:
            self.holder.cell_contents = value
        elif self.get() is not MISSING:
            del self.holder.cell_contents


def slot_of(holder: Any, key: Any = "an item of a list") -> Slot:
    """Return the slot for a key of `holder`. For a cell or a list the key is only its name."""
    return Slot(holder, key, id(holder))


@functools.lru_cache(maxsize=4096)
def _global_names(code: types.CodeType) -> frozenset[str]:
    inner = (item for item in code.co_consts if isinstance(item, types.CodeType))
    own = (step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL"))
    return frozenset(own).union(*map(_global_names, inner))


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, (int, float, str)) and a == b)


class Snapshot:
    """What each slot held when this was made."""

    def __init__(self, *roots: Any) -> None:
        self.objects: dict[int, Any] = {}  # all that was reached, by id
        self.lists: list[list[Any]] = []
        self._dicts: list[tuple[dict[Any, Any], dict[Any, Any]]] = []
        self._slots: dict[Slot, Any] = {}
        self._reach(list(roots))

    def add_globals(self, function: types.FunctionType) -> None:
        """Also watch the global variables that `function` names."""
        self._reach([*self._globals_of(function)])

    def _globals_of(self, function: types.FunctionType) -> Iterator[Any]:
        names = _global_names(function.__code__)
        return (self._noted(slot_of(function.__globals__, name)) for name in sorted(names))

    def _noted(self, slot: Slot) -> Any:
        return self._slots.setdefault(slot, slot.get())

    def _reach(self, pending: list[Any]) -> None:
        while pending:
            value = pending.pop()
            if not isinstance(value, int | float | str | None) and id(value) not in self.objects:
                self.objects[id(value)] = value
                pending += self._inside(value)

    def _inside(self, value: Any) -> Any:
        if isinstance(value, (list, tuple, dict)) and len(value) > _MOST_ITEMS:
            return ()
        if isinstance(value, list):
            self.lists.append(value)
            return self._noted(slot_of(value))
        if isinstance(value, dict):
            self._dicts.append((value, dict(value.items())))
            return value.values()
        if isinstance(value, types.MethodType):
            return value.__self__, value.__func__
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if is_user_function(value):
            cells = zip(value.__closure__ or (), value.__code__.co_freevars, strict=True)
            return [*(self._noted(slot_of(*pair)) for pair in cells), *self._globals_of(value)]
        if isinstance(value, Layer) or is_record(value) or holds_tensors(value):
            return [vars(value)]
        if callable(value) and not isinstance(value, Undecided):  # a library's decorator, perhaps
            return [getattr(value, "__dict__", {}).get("__wrapped__")]
        return value if isinstance(value, tuple) else ()

    def tensors(self) -> list[Tensor]:
        """Return the tensors that were reached."""
        return [x for x in self.objects.values() if isinstance(x, Tensor) and not holds_tensors(x)]

    def changes(self) -> dict[Slot, tuple[Any, Any]]:
        """Return the old and the new value of each slot that holds something else now."""
        found = {}
        for slot, old in self._slots.items():
            new = slot.get()
            if isinstance(slot.holder, list):
                if len(old) != len(new) or not all(map(_same, old, new)):
                    found[slot] = old, new
            elif not _same(old, new):
                found[slot] = old, new
        for live, saved in self._dicts:
            if not (live or saved):
                continue
            if live.keys() != saved.keys() or any(
                map(operator.is_not, live.values(), saved.values())
            ):
                for key in {**saved, **live}:
                    old, new = saved.get(key, MISSING), dict.get(live, key, MISSING)
                    if not _same(old, new):
                        found[slot_of(live, key)] = old, new
        return found

    def restore(self) -> dict[Slot, tuple[Any, Any]]:
        """Undo the changes, and return them."""
        changes = self.changes()
        for slot, (old, _) in changes.items():
            slot.set(old)
        return changes
