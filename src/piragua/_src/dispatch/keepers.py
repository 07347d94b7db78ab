"""Copy on write for the tape, which holds tensors without copying them.

A tensor's counter, which its views share, is a list: the number of writes, the number of updates
among them, whether any keeper must hear of updates too, and then a weak reference to each keeper.
"""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias
from weakref import ref

from piragua._src.core import gpu
from piragua._src.core.locks import new_lock
from piragua._src.dispatch.tensor import Array

Counter: TypeAlias = list[Any]
_MINDS_UPDATES = 2
_FIRST = 3  # where the references start
TIDY_AT = frozenset(1 << power for power in range(5, 48))  # lengths of the list

# It guards what threads share on the tape: these lists, and the gradients of leaves.
lock = new_lock()


class Keeper(Protocol):
    """Something that keeps memory for a gradient."""

    def rescue(self, write: Write) -> bool:
        """Take copies of what `write` is about to change. Tell whether it keeps that memory on."""


class Write:
    """A write that is about to happen. Keepers of the same array share one copy of it."""

    def __init__(self, counter: Counter, is_update: bool) -> None:
        self.counter, self.is_update = counter, is_update
        self._copies: dict[int, tuple[Array, Array, Counter]] = {}

    def copy_for(self, keeper: Keeper, array: Array) -> tuple[Array, Counter]:
        """Return a copy of `array` and its counter, in which `keeper` is entered."""
        if id(array) not in self._copies:
            self._copies[id(array)] = array, gpu.copied(array), [0, 0, False]
        _, copy, counter = self._copies[id(array)]
        counter.append(ref(keeper))
        return copy, counter


def enter(keeper: Keeper, counter: Counter, minds_updates: bool = False) -> None:
    """Have `keeper` told before the memory of `counter` is written to."""
    counter.append(ref(keeper))
    if minds_updates:
        counter[_MINDS_UPDATES] = True
    if len(counter) in TIDY_AT:
        tidy(counter)


def tidy(counter: Counter) -> None:
    """Drop dead references, but only if most are, so that the time stays linear."""
    with lock:
        references = counter[_FIRST:]
        live = [reference for reference in references if reference() is not None]
        if 2 * len(live) < len(references):
            counter[_FIRST : _FIRST + len(references)] = live


def warn(counter: Counter | None, is_update: bool) -> None:
    """Let all that keep some memory copy what they need, before it is written to."""
    if counter is None or len(counter) == _FIRST or (is_update and not counter[_MINDS_UPDATES]):
        return
    with lock:
        counter[_MINDS_UPDATES] = False
        write, references = Write(counter, is_update), counter[_FIRST:]
        keepers = filter(None, [reference() for reference in references])
        staying = [ref(keeper) for keeper in keepers if keeper.rescue(write)]
        counter[_FIRST : _FIRST + len(references)] = staying
