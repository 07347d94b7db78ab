"""Keeps the traces of one function, and decides what the next one leaves unknown."""

from __future__ import annotations

import collections
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from piragua._src.core.lru import LruCache
from piragua._src.dispatch import Tensor
from piragua._src.jit import logs
from piragua._src.jit.modes import Mode, Unproven, users_line
from piragua._src.jit.preamble import NUMBER_TYPES, Source, ValueNeeded
from piragua._src.jit.records import Closing, RecordClasses
from piragua._src.jit.semantics.effects import is_deliberate
from piragua._src.jit.signatures import Arguments, Description
from piragua._src.jit.tracing import Trace, explained, settings
from piragua._src.jit.watching import fed
from piragua._src.jit.watching.guards import Guards
from piragua._src.jit.watching.journal import Changes, Journal
from piragua._src.jit.watching.slots import AllItems, ListItem, Slot
from piragua._src.nn.layer import Layer

MAX_SIGNATURES = 64  # that one function keeps Programs for
MAX_VARIANTS = 8  # of one signature, for different modes, attributes and conditions
_MAX_CHANGING_SLOTS = 1024
_MAX_FREE_NUMBERS = 32  # among the arguments; more are data, and would each be an input
_MAX_FAILURES = 3  # tracings in a row that needed a value, after which it is no longer left unknown
# A tracing takes as long as a hundred calls or so, and a function earns one with that many.
CALLS_PER_TRACING = 128
STEADY_CALLS = 256  # in a row with the same lengths, which then get a Program of their own

_Mask = frozenset[int]  # the positions of the lengths and numbers that a trace leaves unknown


class Declined(NamedTuple):
    """A call that runs eagerly. As long as the guards hold, another tracing would end the same."""

    reason: str
    guards: Guards | None = None
    constants: Sequence[object] = ()  # the key has their ids, so they must stay alive


class Match(NamedTuple):
    """A trace that serves a call, with the call's tensors and what the trace's preamble gave."""

    trace: Trace
    tensors: list[Tensor]
    values: Sequence[Any]


class Budget:
    """How many tracings a function may still have."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._credit: float = limit
        self._calls = 0

    def spend(self, calls: int) -> bool:
        """Take one tracing if there is one, now that the function has had `calls` calls."""
        earned = (calls - self._calls) / CALLS_PER_TRACING
        self._credit = min(self._credit + earned, self._limit)
        self._calls = calls
        if self._credit < 1:
            return False
        self._credit -= 1
        return True


class _Request:
    """A call, together with the tensors that its function keeps as its state."""

    __slots__ = ("arguments", "count", "family", "keys", "slots", "tensors", "values")

    def __init__(self, arguments: Arguments, slots: Collection[Slot], generation: int) -> None:
        self.arguments = arguments
        self.tensors: list[Tensor] = arguments.tensors
        self.slots: Sequence[Slot] = ()
        lengths: list[Any] = arguments.lengths
        forms: tuple[Hashable, ...] = ()
        if slots:
            forms = tuple([fed.form_of(slot.get()) for slot in slots])
            self.slots = [slot for slot in slots if fed.is_state(slot.get())]
            states = fed.tensors_in(self.slots)
            self.tensors = [*self.tensors, *states]
            lengths = [*lengths, *(n for x in states for n in x.meta.shape)]
        self.family: Hashable = arguments.key, forms, generation, settings()
        self.count = len(lengths)
        self.values = (*lengths, *arguments.numbers)
        # As text, NaN equals itself, and -0.0 is not 0.0.
        self.keys = (*lengths, *[x if type(x) is int else repr(x) for x in arguments.numbers])

    def signature(self, mask: _Mask) -> Hashable:
        """Return the key of the traces that leave these positions unknown."""
        if not mask:
            return self.family, self.keys
        return self.family, tuple([None if n in mask else x for n, x in enumerate(self.keys)])


class _History:
    """What has changed among the calls that differ only in their lengths and numbers."""

    def __init__(self, request: _Request) -> None:
        self.first = request.keys
        arguments = request.arguments
        self.description = None if arguments.records else arguments.description()
        self.changed: set[int] = set()
        self.masks: list[_Mask] = []  # of its traces, those that leave the least unknown first
        self.failures = collections.Counter[Source]()
        self.lengths: tuple[Hashable, ...] = ()  # of the latest call that had unknown ones
        self.repeats = 0

    def note(self, keys: tuple[Hashable, ...]) -> None:
        """Learn the lengths and numbers of a call that no trace serves."""
        pairs = enumerate(zip(self.first, keys, strict=True))
        self.changed.update(position for position, (old, new) in pairs if old != new)

    def add_mask(self, mask: _Mask) -> None:
        """Have later calls look for traces that leave these positions unknown."""
        if mask and mask not in self.masks:
            self.masks = sorted([*self.masks[: MAX_VARIANTS - 1], mask], key=len)

    def is_steady(self, lengths: tuple[Hashable, ...]) -> bool:
        """Count a call, and tell whether it is the one that makes its lengths steady."""
        self.repeats = self.repeats + 1 if lengths == self.lengths else 1
        self.lengths = lengths
        return self.repeats == STEADY_CALLS


class _Misses:
    """Why the traces that a call has tried do not serve it."""

    def __init__(self) -> None:
        self.of_guards: list[tuple[list[Trace | Declined], Trace | Declined, Changes]] = []
        self.of_conditions = 0


class TraceCache:
    """The traces of `function`. Only one thread at a time may use it.

    `for_state` pays for tracings that its Python state causes, and `for_arguments` for the others.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        mode: Mode,
        for_state: Budget,
        for_arguments: Budget,
    ) -> None:
        self._function, self._name, self._mode = function, name, mode
        self._for_state, self._for_arguments = for_state, for_arguments
        self._traces = LruCache[Hashable, list[Trace | Declined]](MAX_SIGNATURES)
        self._histories = LruCache[Hashable, _History](MAX_SIGNATURES)
        self._tensor_slots: dict[Slot, None] = {}  # those that have held different tensors
        self._number_slots = LruCache[Slot, None](_MAX_CHANGING_SLOTS)
        self._generation = 0  # counts the times that one of `_tensor_slots` was forgotten
        self._calls = 0
        self.classes = RecordClasses()
        # The arguments of the latest call that was traced, or would have been if all were known.
        self.latest: Description | None = None

    def __len__(self) -> int:
        """Return the number of Programs."""
        return sum(isinstance(x, Trace) for variants in self._traces.values() for x in variants)

    def find(self, arguments: Arguments, is_exact: bool = False) -> Match | Declined:
        """Return the trace that serves a call, or else make one.

        With `is_exact`, it leaves nothing unknown. It raises `Closing` if records are in the way.
        """
        self._calls += 1
        request = _Request(arguments, self._tensor_slots, self._generation)
        misses = _Misses()
        if found := self._among(request, frozenset(), misses, is_exact):
            return found
        history = self._histories.get(request.family)
        if history is None:
            history = self._histories[request.family] = _History(request)
        for mask in () if is_exact else history.masks:
            if found := self._among(request, mask, misses, is_exact):
                return self._served(request, history, mask, found)
        if self._learn_of_state(misses):
            return self.find(arguments, is_exact)
        history.note(request.keys)
        if not self.classes.admits(arguments.records, arguments.key):
            raise Closing(arguments.records)
        are_layers = all(isinstance(x, Layer) for x in arguments.constants)
        if misses.of_guards or not are_layers:
            if not self._for_state.spend(self._calls):
                return Declined("the Python values that it reads keep changing")
        elif not self._for_arguments.spend(self._calls):
            return Declined("it needs the values of arguments or lengths that keep changing")
        is_exact |= misses.of_conditions >= MAX_VARIANTS
        free = frozenset() if is_exact else self._changing(request, history)
        return self._traced(request, history, free, misses)

    # Finding.

    def _among(
        self, request: _Request, mask: _Mask, misses: _Misses, is_exact: bool
    ) -> Match | Declined | None:
        variants = self._traces.get(request.signature(mask)) or []
        for trace in reversed(variants):
            values: Sequence[Any] | None = ()
            if isinstance(trace, Trace) and trace.preamble is not None:
                values = None if is_exact else trace.preamble.run(request.values)
            if values is None:
                misses.of_conditions += 1
                continue
            obstacles = trace.guards.obstacles() if trace.guards is not None else {}
            if obstacles != {}:
                misses.of_guards.append((variants, trace, obstacles or {}))
                continue
            if trace is not variants[-1]:  # it is tried first from now on, and evicted last
                _remove(variants, trace)
                variants.append(trace)
            return Match(trace, request.tensors, values) if isinstance(trace, Trace) else trace
        return None

    def _served(
        self, request: _Request, history: _History, mask: _Mask, found: Match | Declined
    ) -> Match | Declined:
        """Note a call that a trace with unknowns serves. Known lengths make faster code."""
        self.latest = request.arguments.description(history.description)
        has_free_lengths = min(mask) < request.count
        is_steady = has_free_lengths and history.is_steady(request.keys[: request.count])
        if not (is_steady and self._for_arguments.spend(self._calls)):
            return found
        numbers = self._changing(request, history) - set(range(request.count))
        return self._traced(request, history, numbers, _Misses())

    def _learn_of_state(self, misses: _Misses) -> bool:
        """Note the slots that hold another tensor or number. Tell whether any tensor's is new."""
        count = len(self._tensor_slots)
        for _, _, obstacles in misses.of_guards:
            for slot, (old, new) in obstacles.items():
                if type(slot) is AllItems:
                    continue
                if type(slot) is not ListItem and fed.is_state(old) and fed.is_state(new):
                    self._tensor_slots[slot] = None
                elif type(old) in NUMBER_TYPES and type(new) in NUMBER_TYPES:
                    self._number_slots[slot] = None
        is_new = len(self._tensor_slots) > count
        while len(self._tensor_slots) > _MAX_CHANGING_SLOTS:
            del self._tensor_slots[next(iter(self._tensor_slots))]
            self._generation += 1
        return is_new

    # Tracing.

    def _changing(self, request: _Request, history: _History) -> frozenset[Source]:
        """Return what to leave unknown. An empty tensor takes other paths through many ops."""
        lengths = [n for n in history.changed if n < request.count and request.values[n] > 0]
        numbers = [n for n in history.changed if n >= request.count]
        slots = [slot for slot in self._number_slots if type(slot.get()) in NUMBER_TYPES]
        sources: list[Source] = [*lengths, *slots]
        if len(numbers) <= _MAX_FREE_NUMBERS:
            sources += numbers
        return frozenset(x for x in sources if history.failures[x] < _MAX_FAILURES)

    def _traced(
        self, request: _Request, history: _History, free: frozenset[Source], misses: _Misses
    ) -> Match | Declined:
        logs.note_traced(self._name, request.arguments.specs())
        self.latest = request.arguments.description()
        trace = self._general_trace(request, free) or self._exact_trace(request)
        preamble = trace.preamble if isinstance(trace, Trace) else None
        freed = frozenset(preamble.sources if preamble else ())
        for source in free:
            history.failures[source] = 0 if source in freed else history.failures[source] + 1
        for slot in [x for x in history.failures if isinstance(x, Slot)]:
            if slot not in self._number_slots:
                del history.failures[slot]
        mask = frozenset(source for source in freed if isinstance(source, int))
        history.add_mask(mask)
        signature = request.signature(mask)
        variants = self._traces.get(signature) or []
        for others, missed, obstacles in misses.of_guards:
            is_superseded = bool(obstacles) and obstacles.keys() <= freed
            if is_superseded and others is not variants:  # each call would try it first, in vain
                _remove(others, missed)
        self._traces[signature] = [*variants, trace][-MAX_VARIANTS:]
        if isinstance(trace, Declined):
            return trace
        self.classes.note_made(trace.new_objects())
        return Match(trace, request.tensors, preamble.examples if preamble else ())

    def _general_trace(self, request: _Request, free: frozenset[Source]) -> Trace | None:
        """Return a trace that leaves as much of `free` unknown as the function allows."""
        pending = [free]
        while pending:
            if not (free := pending.pop()):
                continue
            try:
                trace = Trace(self._function, request.arguments, self._mode, request.slots, free)
                trace.prepare(request.tensors)
            except Closing:
                raise
            except ValueNeeded as needed:
                pending.append(free - needed.sources if free & needed.sources else frozenset())
            except (Exception, Unproven):  # if the function is at fault, the exact trace will tell
                lengths = free & set(range(request.count))
                if lengths and lengths != free:
                    pending += [free - lengths, lengths]
            else:
                return trace
        return None

    def _exact_trace(self, request: _Request) -> Trace | Declined:
        journal, arguments = Journal(), request.arguments
        try:
            return Trace(self._function, arguments, self._mode, request.slots, journal=journal)
        except Closing:
            raise
        except Unproven as error:
            if arguments.records:
                raise Closing(arguments.records) from None
            reason = str(error)
        except Exception as error:
            if arguments.records and not is_deliberate(error):
                raise Closing(arguments.records) from None
            if self._mode is Mode.FULL_GRAPH and not is_deliberate(error):
                raise explained(error, self._name) from None
            reason = f"{error}{users_line(error)}"
        read: Iterable[Slot] = journal.reads.slots.keys() & journal.old
        return Declined(reason, Guards(journal, read, request.slots), arguments.constants)


def _remove(variants: list[Trace | Declined], trace: Trace | Declined) -> None:
    variants[:] = [other for other in variants if other is not trace]
