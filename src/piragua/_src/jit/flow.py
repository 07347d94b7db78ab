"""All that rewritten code calls: Python's control flow, which a tensor may turn into a region.

The blocks of a statement arrive as functions that assign their variables with `nonlocal`. `private`
names the variables that nothing outside the statement reads. Without a tracer it is plain Python.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from piragua._src import control
from piragua._src.core import dtypes, sizes
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state
from piragua._src.jit.effects import is_deliberate, raise_when_run, raised
from piragua._src.jit.sequences import (
    Indexed,
    Rows,
    grow,
    grown,
    is_grown,
    len_,
    open_rows,
    rows_of,
)
from piragua._src.jit.snapshots import Slot, Snapshot
from piragua._src.jit.templates import MISSING, Undecided, at_holes, filled, found_in, widened
from piragua._src.ops.basic import as_type, reshape
from piragua._src.tensor.properties import shown_size

Block = Callable[[], Any]
Changes = dict[Slot, tuple[Any, Any]]
RESULT = "_to_static_result"  # the variable that an early `return` assigns
_MOST_UNROLLED_ROWS = 32  # of a tensor whose length is known
_MOST_GUARDED_TRIPS = 1000  # of a Python loop that a tensor may already have ended


class _Again(Exception):
    """Abandons the tracing of a region, which has shown that it must start differently."""


def _nothing() -> None:
    return None


def callee(function: Any) -> Any:
    """Return what to call in place of `function`."""
    return function if state.convert is None else state.convert(function)


def indexed(value: Any) -> Any:
    """Return what to index in place of `value`."""
    if state.tracer is None or type(value) not in (list, tuple):
        return value
    return grown(value) or Indexed(value)


def truth(value: Any) -> Any:
    """Return `bool(value)`: as a tensor with no axes, if only a run can tell."""
    if state.tracer is None:
        return bool(value)
    if grown(value):
        value = len_(value)
    if not isinstance(value, Tensor):
        return bool(value)
    if not sizes.may_equal(value.meta.numel, 1):
        raise ValueError(f"a condition must have one element, not shape {list(value.meta.shape)}")
    value = as_type(state.tracer.lift(value), dtypes.bool_)
    return reshape(value, ()) if value.ndim else value


def not_(value: Any) -> Any:
    """`not value`."""
    value = truth(value)
    return ~value if isinstance(value, Tensor) else not value


def and_(left: Any, right: Block) -> Any:
    """`left and right()`."""
    return choose(left, right, lambda: left)


def or_(left: Any, right: Block) -> Any:
    """`left or right()`."""
    return choose(left, lambda: left, right)


def choose(condition: Any, if_true: Block, if_false: Block) -> Any:
    """`if_true() if condition else if_false()`."""
    condition = truth(condition)
    if not isinstance(condition, Tensor):
        return if_true() if condition else if_false()
    outcome: dict[str, Any] = {"the expression": None}
    sides = [lambda f=f: outcome.update({"the expression": f()}) for f in (if_true, if_false)]
    _Branch(sides, (if_true, if_false, outcome)).trace(condition)
    return defined(outcome["the expression"])


def _disjunction(conditions: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, map(truth, conditions), False)


def _are_open_shapes(a: Any, b: Any) -> bool:
    are_lists = isinstance(a, (list, tuple)) and isinstance(b, (list, tuple))
    return are_lists and any(isinstance(size, Symbolic) for size in (*a, *b))


def equal(a: Any, b: Any) -> Any:
    """`a == b`, which may be shapes with unknown sizes."""
    if not _are_open_shapes(a, b):
        return a == b
    return len(a) == len(b) and not_(_disjunction(map(not_equal, a, b)))


def not_equal(a: Any, b: Any) -> Any:
    """`a != b`, which may be shapes with unknown sizes."""
    return not_(equal(a, b)) if _are_open_shapes(a, b) else a != b


def is_in(item: Any, container: Any) -> Any:
    """`item in container`, for a size or a loop's counter among numbers too."""
    is_number = isinstance(item, Symbolic) and item.ndim == 0 and item.dtype.kind in "iu"
    if is_number and isinstance(container, (list, tuple, set, frozenset, dict, range)):
        return _disjunction(item == other for other in container)
    return defined(item) in container


def defined(value: Any) -> Any:
    """Return `value`, unless what it is depends on a tensor."""
    return value.refuse() if isinstance(value, Undecided) else value


def assert_(condition: Any, message: Block | None = None) -> None:
    """`assert condition, message()`."""
    condition = truth(condition)
    if condition is not True:
        error = AssertionError(*([message()] if message else []))
        if condition is False:
            raise raised(error)
        raise_when_run(error, ~condition)


def if_(condition: Any, body: Block, orelse: Block | None, private: Collection[str]) -> None:
    """The `if` statement."""
    condition, sides = truth(condition), (body, orelse or _nothing)
    if isinstance(condition, Tensor):
        _Branch(sides, sides, private).trace(condition)
    else:
        sides[not condition]()


def while_(test: Block, body: Block, private: Collection[str]) -> None:
    """The `while` statement. Trips run in Python for as long as no tensor decides them."""
    while (condition := truth(test())) is True:
        body()
    if condition is not False:
        _Loop(test, body, (test, body), private).trace(condition)


def for_(
    iterable: Any, body: Callable[[Any], None], stopped: Block, private: Collection[str]
) -> None:
    """The `for` statement. `stopped` tells whether the body has left the loop."""
    rows = rows_of(iterable) if state.tracer else None

    def loop_from(rows: Rows, first: int) -> bool:
        """Trace the rest as one loop. One of known length may be unrolled if that fails."""
        known: Any = () if isinstance(rows.length, sizes.Dim) else Exception
        with contextlib.suppress(known):
            _counted_loop(rows, first, body, stopped, private)
            return True
        return False

    if rows and not isinstance(iterable, range):
        is_long = isinstance(rows.length, sizes.Dim) or rows.length > _MOST_UNROLLED_ROWS
        if is_long and loop_from(rows, 0):
            return
    stop, guarded = False, 0
    for position, item in enumerate(iterable):
        if stop is False:
            body(item)
        elif guarded == 0 and rows and loop_from(rows, position):
            return
        elif (guarded := guarded + 1) > _MOST_GUARDED_TRIPS:
            raise ValueError("a tensor ends a loop over too many Python values: use range or while")
        else:
            if_(stop, _nothing, functools.partial(body, item), private)
        if (stop := truth(stopped())) is True:
            return


def listed(iterable: Any, listing: Callable[[Any], list[Any]]) -> list[Any]:
    """A list comprehension, given as a function of what it goes over."""
    if state.tracer is None or not open_rows(iterable):
        return listing(iterable)
    items: list[Any] = []
    for_(iterable, functools.partial(_extend, items, listing), lambda: False, ())
    return items


def _extend(items: list[Any], listing: Callable[[Any], list[Any]], item: Any) -> None:
    (grown(items) or items).extend(listing([item]))


def _counted_loop(
    rows: Rows, first: int, body: Callable[[Any], None], stopped: Block, private: Collection[str]
) -> None:
    counter = {"position": first}

    def test() -> Any:
        return not_(stopped()) & truth(counter["position"] < shown_size(rows.length))

    def trip() -> None:
        body(rows.item(counter["position"]))
        counter["position"] += 1

    _Loop(test, trip, (body, stopped, counter), private).trace(test())


def _subject(slot: Slot) -> str:
    return "the result" if slot.key == RESULT else f"`{slot.key}`"


def _is_resized(old: Any, new: Any) -> bool:
    return len(old) != len(new) or is_grown(old) != is_grown(new)


class _Region:
    """What the tracing of a branch and of a loop share."""

    def __init__(self, roots: Sequence[Any], private: Collection[str]) -> None:
        self.roots, self.private = roots, private
        # Lists whose length turned out to depend on a tensor, each with what it came to hold.
        self.growing: list[tuple[list[Any], Any]] = []

    def start(self) -> Snapshot:
        while self.growing:
            grow(*self.growing.pop())
        before = Snapshot(*self.roots)
        if any([is_grown(items) and len(items) > 1 and grown(items) for items in before.lists]):
            return Snapshot(*self.roots)
        return before

    @contextlib.contextmanager
    def undone(self, before: Snapshot) -> Iterator[Changes]:
        """Run a block, and leave what it changed in the dict only."""
        changes: Changes = {}
        try:
            yield changes
            for items in before.lists:
                grown(items)
        finally:
            for slot, (old, new) in before.restore().items():
                if not (old is MISSING and slot.is_variable and slot.key in self.private):
                    changes[slot] = old, new


class _Branch(_Region):
    """One `pd_op.if`. With `skips_loop`, its false side is the one where a loop has no trips."""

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
        while True:
            before = self.start()
            self.outcomes: list[tuple[Any, Changes | None]] = []
            self.templates: dict[Slot, Any] = {}
            if_true, if_false = (functools.partial(self.side, before, f) for f in self.sides)
            with contextlib.suppress(_Again):
                results = iter(control.branch(condition, if_true, if_false, self.aligned))
                break
        for slot, template in self.templates.items():
            slot.set(filled(template, results, before.objects))

    def side(self, before: Snapshot, block: Block) -> list[Any]:
        scope = state.tracer.scope
        try:
            with self.undone(before) as changes:
                block()
            self.outcomes.append((scope, changes))
        except Exception as error:
            if not is_deliberate(error):
                raise
            raise_when_run(error)
            self.outcomes.append((scope, None))
        return []

    def aligned(self) -> list[list[Any]]:
        """Return what each side yields, now that it is known what both assign."""
        yielded: list[list[Any]] = [[], []]
        olds = {slot: old for _, found in self.outcomes for slot, (old, _) in (found or {}).items()}
        for slot, old in olds.items():
            pair = [
                MISSING if found is None else found.get(slot, (old, old))[1]
                for _, found in self.outcomes
            ]
            present = [value for value in pair if value is not MISSING]
            if isinstance(slot.holder, list) and (
                _is_resized(present[0], present[-1]) or is_grown(present[0]) > is_grown(old)
            ):
                self.growing.append((slot.holder, present))
                continue
            if self.skips_loop and pair[1] is None:
                pair[1] = MISSING
            template = widened(pair[0], pair[1], _subject(slot), self.fits)
            finishing = sum(found is not None for _, found in self.outcomes)
            if len(present) < finishing and not slot.is_variable:  # code can ask if a key is there
                template = Undecided(_subject(slot), *pair)
            self.templates[slot] = template
            for values, value, (scope, _) in zip(yielded, pair, self.outcomes, strict=True):
                leaves = at_holes(template, value)
                values += [scope.written.get(x, x) if isinstance(x, Tensor) else x for x in leaves]
        if self.growing:
            raise _Again
        return yielded

    def fits(self, a: Tensor, b: Tensor) -> bool:
        smaller, larger = sorted((a, b), key=lambda tensor: tensor.ndim)
        is_one = smaller.meta.numel == 1 and (self.skips_loop or larger.meta.numel == 1)
        return a.ndim == b.ndim or is_one


class _Loop(_Region):
    """One `pd_op.while`. Its body is traced until it assigns nothing that is not carried."""

    def __init__(
        self, test: Block, body: Block, roots: Sequence[Any], private: Collection[str]
    ) -> None:
        super().__init__(roots, private)
        self.test, self.body = test, body
        self.templates: dict[Slot, Any] = {}
        self.may_peel, self.must_peel = True, False

    def trace(self, condition: Any) -> None:
        while not self.must_peel:
            before = self.start()
            initial = self.leaves({})
            with contextlib.suppress(_Again):
                step = functools.partial(self.step, before)
                self.assign(before, control.loop(condition, initial, step))
                return
        # The first trip gives a variable another kind, as in `if state is None`. It goes in front.
        self.templates, self.may_peel, self.must_peel = {}, False, False
        _Branch((self.first_trip, _nothing), self.roots, self.private, True).trace(condition)

    def first_trip(self) -> None:
        self.templates = {}
        self.body()
        self.trace(truth(self.test()))

    def leaves(self, changes: Changes) -> list[Any]:
        values = (changes[slot][1] if slot in changes else slot.get() for slot in self.templates)
        return [*itertools.chain(*map(at_holes, self.templates.values(), values))]

    def assign(self, before: Snapshot, values: Sequence[Any]) -> None:
        remaining = iter(values)
        for slot, template in self.templates.items():
            own = list(itertools.islice(remaining, len(at_holes(template, MISSING))))
            if not own or own[0] is not None:  # else the first trip is yet to define it
                slot.set(filled(template, iter(own), before.objects))

    def step(self, before: Snapshot, *values: Any) -> list[Any]:
        with self.undone(before) as changes:
            self.assign(before, values)
            self.body()
            again = truth(self.test())
        is_settled = True
        for slot, (old, new) in changes.items():
            if isinstance(slot.holder, list) and _is_resized(old, new):
                self.growing.append((slot.holder, new))
                self.templates.pop(slot, None)
                continue
            assumed = self.templates.get(slot, old)
            self.templates[slot] = template = widened(assumed, new, _subject(slot), self.fits)
            if template is not assumed:
                is_settled = False
                is_other_kind = old is not MISSING and found_in(template, Undecided, before.objects)
                self.must_peel |= self.may_peel and bool(is_other_kind)
        if self.growing or not is_settled:
            raise _Again
        return [again, *self.leaves(changes)]

    @staticmethod
    def fits(a: Tensor, b: Tensor) -> bool:
        return a.dtype is b.dtype and (a.ndim == b.ndim or (a.ndim < b.ndim and a.meta.numel == 1))
