"""Traces the blocks of a statement that a tensor decides, as a `pd_op.if` or a `pd_op.while`.

A block runs under a journal. What it assigns is undone, and becomes the results of the region.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import types
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from piragua._src import control
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.jit.modes import Mode, Tracing, active_tracing, running_line
from piragua._src.jit.semantics import numbers, unset
from piragua._src.jit.semantics.effects import is_deliberate, raise_when_run
from piragua._src.jit.semantics.sequences import grow, is_grown
from piragua._src.jit.semantics.templates import (
    NUMBER,
    Undecided,
    Widening,
    at_holes,
    filled,
    found_in,
    parts_of,
)
from piragua._src.jit.semantics.views import ViewTracer
from piragua._src.jit.watching.exposure import enter, expose_items, variables_of
from piragua._src.jit.watching.journal import Changes, Journal
from piragua._src.jit.watching.objects import is_same
from piragua._src.jit.watching.slots import MISSING, AllItems, ClosureCell, Slot

Fits = Callable[[Tensor, Tensor], bool]
Block = Callable[[], Any]
RESULT = "_to_static_result"  # the variable that an early `return` assigns


class _Again(BaseException):
    """Abandons the tracing of a region, which has shown that it must start differently."""


def nothing() -> None:
    """The block that is not there."""


def _subject(slot: Slot) -> str:
    return "the result" if slot.key == RESULT else f"`{slot.key}`"


def _is_resized(old: Any, new: Any) -> bool:
    return len(old) != len(new) or is_grown(old) != is_grown(new)


def _differ_in_tensors(old: Any, new: Any) -> bool:
    """Tell whether two values are the same but for their tensors."""
    if isinstance(old, (list, tuple)) and type(old) is type(new):
        return len(old) == len(new) and all(map(_differ_in_tensors, old, new))
    are_tensors = all(isinstance(x, Tensor) and not numbers.role_of(x) for x in (old, new))
    return are_tensors or is_same(old, new)


def _as_yielded(hole: Any, value: Any, other: Any = None) -> Any:
    """Return what a region carries for a hole. A number keeps Python's precision."""
    if hole is NUMBER:
        return np.float64(value) if isinstance(value, float) else value
    return unset.without_flag(numbers.plain(value, other))


def _with_flags(values: Sequence[Any], flagged: Collection[int]) -> list[Any]:
    """Attach the last of `values`, which are flags, to the others at the positions `flagged`."""
    count = len(values) - len(flagged)
    flags = dict(zip(flagged, values[count:], strict=True))
    return [
        unset.with_flag(x, flags.get(position, True)) for position, x in enumerate(values[:count])
    ]


def note_merged(objects: Iterable[Any]) -> None:
    """Remember the parts of objects that eager code has as one, and a Program as several.

    That comes to the same only as long as none is changed, which `has_changed_merged` tells.
    """
    for value in objects:
        parts = dict(parts_of(value) or {})
        active_tracing().merged.append((value, parts))
        if isinstance(value, tuple):
            note_merged(parts.values())


def has_changed_merged(tracing: Tracing) -> bool:
    """Tell whether traced code has changed an object that `note_merged` was given."""
    pairs = ((parts, parts_of(value) or {}) for value, parts in tracing.merged)
    return not all(is_same(tuple(old.items()), tuple(new.items())) for old, new in pairs)


def _note_sharing(result: Any, sources: Sequence[Any]) -> None:
    """In eager code a variable is the very tensor that was assigned to it."""
    tensors = [x for x in sources if isinstance(x, Tensor) and not numbers.role_of(x)]
    if isinstance(state.tracer, ViewTracer) and isinstance(result, Symbolic) and tensors:
        state.tracer.note_sharing(result, tensors)


class _Statement:
    """What the tracing of a branch and of a loop share.

    `roots` are all that its blocks start from: functions, and containers that they fill.
    `private` names the variables that nothing outside the statement reads.
    """

    def __init__(self, roots: Sequence[Any], private: Collection[str]) -> None:
        self.roots, self.private = roots, private
        self.merging: set[Slot] = set()  # those that get a copy in place of an older object
        self.tracing = active_tracing()
        # Lists whose length turned out to depend on a tensor, each with what it came to hold.
        self.growing: list[tuple[list[Any], Any]] = []

    def start(self) -> Journal:
        while self.growing:
            items, later = self.growing.pop()
            if id(items) in self.tracing.journal.outermost():
                self.tracing.decline("a tensor decides the length of a list that outlasts the call")
            grow(items, later)
        journal = Journal(self.tracing.journal)
        with self.tracing.region(journal):
            for root in self.roots:
                self.begin_at(journal, root)
        return journal

    def begin_at(self, journal: Journal, root: Any) -> None:
        journal.know(root)
        if isinstance(root, functools.partial):
            for part in (root.func, *root.args):
                journal.know(part)
                if callable(part):
                    self.begin_at(journal, part)
        elif isinstance(root, types.FunctionType):
            enter(journal, root)
            for slot in variables_of(root):
                journal.know(slot.get())
        elif isinstance(root, dict):
            expose_items(self.tracing, root)

    def widened(
        self, slot: Slot, fits: Fits, journal: Journal, values: Sequence[Any], pair: Sequence[Any]
    ) -> Any:
        """Return a template that covers `pair`, for a slot that has `values` on two paths."""
        outlasts = id(slot.holder) in self.tracing.journal.outermost()
        if outlasts and not _differ_in_tensors(*values):
            self.tracing.decline(f"a tensor decides what {_subject(slot)} becomes in Python")
        widening = Widening(_subject(slot), fits, journal)
        template = widening(*pair)
        if merged := [x for x in widening.merged if id(x) in journal]:
            note_merged(merged)
            self.merging.add(slot)
        return template

    def put(self, slot: Slot, template: Any, values: Iterator[Any], journal: Journal) -> None:
        """Give `slot` its value for what comes next."""
        slot.set(value := filled(template, values, journal))
        note_merged([value] if slot in self.merging else [])

    @contextlib.contextmanager
    def undone(self, journal: Journal) -> Iterator[Changes]:
        """Run a block, and leave what it changed in the dict only."""
        changes: Changes = {}
        try:
            with self.tracing.region(journal):
                yield changes
        except Exception as error:
            vars(error)["_is_from_region"] = True
            raise
        finally:
            found, is_all = journal.restore()
        for slot, (old, new) in found.items():
            is_all &= type(slot) is not AllItems or type(slot.holder) is list
            if not (old is MISSING and type(slot) is ClosureCell and slot.key in self.private):
                changes[slot] = old, new
        if not is_all:
            reason = "a tensor decides whether an array, a set or a queue is changed"
            self.tracing.decline(reason)
            raise TypeError(reason)


class BranchStatement(_Statement):
    """One `pd_op.if`. With `skips_loop`, its false side is where a loop has no iterations."""

    def __init__(
        self,
        sides: Sequence[Block],
        roots: Sequence[Any],
        private: Collection[str] = (),
        skips_loop: bool = False,
    ) -> None:
        super().__init__(roots, private)
        self.sides, self.skips_loop = sides, skips_loop

    def trace(self, condition: Tensor) -> None:
        """Add the region, and give its results to the variables that its sides assign."""
        while True:
            journal = self.start()
            self.outcomes: list[tuple[Any, Changes | None]] = []
            self.templates: dict[Slot, Any] = {}
            self.sources: list[tuple[Any, Any]] = []  # what each side has for each result
            self.flags: dict[int, list[Any]] = {}  # for the results that a side may leave unset
            if_true, if_false = (functools.partial(self._side, journal, f) for f in self.sides)
            align = functools.partial(self._aligned, journal)
            with contextlib.suppress(_Again):
                results = control.branch(condition, if_true, if_false, align)
                break
        results = _with_flags(results, self.flags)
        for result, pair in zip(results, self.sources, strict=True):
            _note_sharing(result, pair)
            if type(result) is Symbolic and self._are_of_two_types(pair):
                self.tracing.of_two_types.add(result._value)
        remaining = iter(results)
        for slot, template in self.templates.items():
            self.put(slot, template, remaining, journal)

    def _are_of_two_types(self, pair: Sequence[Any]) -> bool:
        """Tell whether eager code has something else than the one type that a result can have."""
        present = [x for x in pair if x is not None]
        if any(type(x) is Symbolic and x._value in self.tracing.of_two_types for x in present):
            return True
        kinds = {
            Tensor if issubclass(kind, Tensor) else kind for kind in map(numbers.type_of, present)
        }
        return len(kinds) > 1 or np.ndarray in kinds

    def _side(self, journal: Journal, block: Block) -> list[Any]:
        scope, formats = current_tracer().scope, len(self.tracing.formats)
        try:
            with self.undone(journal) as changes:
                block()
            self.outcomes.append((scope, changes))
        except Exception as error:
            if not is_deliberate(error):
                raise
            del self.tracing.formats[formats:]  # they were for its message
            raise_when_run(error)
            self.outcomes.append((scope, None))
        return []

    def _aligned(self, journal: Journal) -> list[list[Any]]:
        """Return what each side yields, now that it is known what both assign."""
        yielded: list[list[Any]] = [[], []]
        olds = {slot: old for _, found in self.outcomes for slot, (old, _) in (found or {}).items()}
        for slot, old in olds.items():
            pair = [
                MISSING if found is None else found.get(slot, (old, old))[1]
                for _, found in self.outcomes
            ]
            present = [value for value in pair if value is not MISSING]
            if type(slot) is AllItems and (
                _is_resized(present[0], present[-1]) or is_grown(present[0]) > is_grown(old)
            ):
                self.growing.append((slot.holder, present))
                continue
            if self.skips_loop and pair[1] is None:
                pair[1] = MISSING
                self._require_an_iteration(slot)
            finishing = sum(found is not None for _, found in self.outcomes)
            alike = pair if finishing == 2 else (present or pair)[:1] * 2
            template = self.widened(slot, self._fits, journal, alike, pair)
            if self.tracing.mode is Mode.CALL and set(map(type, pair)) == {list, tuple}:
                template = Undecided(_subject(slot), *pair)
            if len(present) < finishing and type(slot) is not ClosureCell:  # code can ask for a key
                template = Undecided(_subject(slot), *pair)
            self.templates[slot] = template
            holes = (at_holes(template, value, journal) for value in pair)
            for (hole, first), (_, second) in zip(*holes, strict=True):
                self._note_flags(slot, first, second)
                self.sources.append((first, second))
                yielded[0].append(self._yielded(0, hole, first, second))
                yielded[1].append(self._yielded(1, hole, second, first))
        if self.growing:
            raise _Again
        return [[*yielded[n], *(pair[n] for pair in self.flags.values())] for n in (0, 1)]

    def _note_flags(self, slot: Slot, *values: Any) -> None:
        sides = zip(values, self.outcomes, strict=True)
        flags = [found is None or unset.flag_of(value) for value, (_, found) in sides]
        if unset.is_tracked(slot) and any(flag is not True for flag in flags):
            self.flags[len(self.sources)] = flags

    def _yielded(self, side: int, hole: Any, value: Any, other: Any) -> Any:
        scope = self.outcomes[side][0]
        with current_tracer().inside(scope):
            value = _as_yielded(hole, value, other)
        return scope.written.get(value, value) if isinstance(value, Tensor) else value

    def _require_an_iteration(self, slot: Slot) -> None:
        """A result cannot be None, so a run that would leave it so has to stop."""
        if type(slot) is not ClosureCell or slot.key not in self.private:
            reason = f"{_subject(slot)} stays None, since a loop makes no iteration"
            with current_tracer().inside(self.outcomes[1][0]):
                raise_when_run(TypeError(reason + running_line()), is_users=False)

    def _fits(self, a: Tensor, b: Tensor) -> bool:
        if self.tracing.mode.may_run_eagerly and not self.skips_loop:
            return a.ndim == b.ndim and a.dtype is b.dtype
        smaller, larger = sorted((a, b), key=lambda tensor: tensor.ndim)
        is_one = smaller.meta.numel == 1 and (self.skips_loop or larger.meta.numel == 1)
        return a.ndim == b.ndim or is_one


class LoopStatement(_Statement):
    """One `pd_op.while`. Its body is traced until it assigns nothing that is not carried.

    `test` gives the truth of the condition.
    """

    def __init__(
        self, test: Block, body: Block, roots: Sequence[Any], private: Collection[str]
    ) -> None:
        super().__init__(roots, private)
        self.test, self.body = test, body
        self.templates: dict[Slot, Any] = {}
        self.may_peel, self.must_peel = True, False

    def trace(self, condition: Any) -> None:
        """Add the region, and give its results to the variables that its body assigns."""
        while not self.must_peel:
            journal = self.start()
            for slot in self.templates:
                journal.know(slot.holder)
                journal.read(slot)
            self.first = self.last = self._at_holes(journal, {})
            initial = [_as_yielded(hole, value) for hole, value in self.first]
            self.flagged = self._may_be_unset(journal)
            initial += [unset.flag_of(self.first[position][1]) for position in self.flagged]
            with contextlib.suppress(_Again):
                results = control.loop(condition, initial, functools.partial(self._step, journal))
                results = _with_flags(results, self.flagged)
                for result, (_, first), (_, last) in zip(
                    results, self.first, self.last, strict=True
                ):
                    _note_sharing(result, [first, last])
                return self._assign(journal, results)
        # The first iteration gives a variable another kind, as in `if state is None`, so is peeled.
        self.templates, self.may_peel, self.must_peel = {}, False, False
        return BranchStatement(
            (self._first_iteration, nothing), self.roots, self.private, True
        ).trace(condition)

    def _first_iteration(self) -> None:
        self.templates = {}
        self.body()
        self.trace(self.test())

    def _may_be_unset(self, journal: Journal) -> list[int]:
        """Return the positions of the variables that are not surely set before the loop."""
        slots = [
            slot
            for slot, template in self.templates.items()
            for _ in at_holes(template, MISSING, journal)
        ]
        return [
            position
            for position, (slot, (_, value)) in enumerate(zip(slots, self.first, strict=True))
            if unset.is_tracked(slot) and unset.flag_of(value) is not True
        ]

    def _at_holes(self, journal: Journal, changes: Changes) -> list[tuple[Any, Any]]:
        return [
            pair
            for slot, template in self.templates.items()
            for pair in at_holes(
                template, changes[slot][1] if slot in changes else slot.get(), journal
            )
        ]

    def _assign(self, journal: Journal, values: Sequence[Any]) -> None:
        remaining = iter(values)
        for slot, template in self.templates.items():
            own = list(itertools.islice(remaining, len(at_holes(template, MISSING, journal))))
            if not own or own[0] is not None:  # else the first iteration is yet to define it
                self.put(slot, template, iter(own), journal)

    def _step(self, journal: Journal, *values: Any) -> list[Any]:
        with self.undone(journal) as changes:
            self._assign(journal, _with_flags(values, self.flagged))
            self.body()
            again = self.test()
        is_settled = True
        for slot, (old, new) in changes.items():
            if type(slot) is AllItems and _is_resized(old, new):
                self.growing.append((slot.holder, new))
                self.templates.pop(slot, None)
                continue
            assumed = self.templates.get(slot, old)
            template = self.widened(slot, self._fits, journal, (old, new), (assumed, new))
            self.templates[slot] = template
            if template is not assumed:
                is_settled = False
                is_other_kind = old is not MISSING and found_in(template, Undecided, journal)
                self.must_peel |= self.may_peel and bool(is_other_kind)
        if self.growing or not is_settled:
            raise _Again
        self.last = self._at_holes(journal, changes)
        flags = [unset.flag_of(self.last[position][1]) for position in self.flagged]
        return [again, *(_as_yielded(hole, value) for hole, value in self.last), *flags]

    @staticmethod
    def _fits(a: Tensor, b: Tensor) -> bool:
        return a.dtype is b.dtype and (a.ndim == b.ndim or (a.ndim < b.ndim and a.meta.numel == 1))
