"""Python's control flow as rewritten code calls it, which a tensor may turn into a region.

The blocks of a statement arrive as functions that assign their variables with `nonlocal`. `private`
names the variables that nothing outside the statement reads. Without a tracer it is plain Python.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Iterable, Iterator
from numbers import Number
from typing import Any

from piragua._src.core import dtypes, sizes
from piragua._src.core.errors import UnknownValueError
from piragua._src.core.readings import fixed, type_of
from piragua._src.dispatch import Symbolic, Tensor
from piragua._src.dispatch.state import state
from piragua._src.dispatch.tracer import current_tracer
from piragua._src.jit.modes import active_tracing, current
from piragua._src.jit.semantics import accesses, numbers
from piragua._src.jit.semantics.effects import raise_when_run, raised
from piragua._src.jit.semantics.numbers import number, shown_size
from piragua._src.jit.semantics.regions import Block, BranchStatement, LoopStatement, nothing
from piragua._src.jit.semantics.sequences import Rows, grown, len_, open_rows, rows_of
from piragua._src.jit.semantics.templates import Undecided
from piragua._src.jit.semantics.views import ViewTracer
from piragua._src.jit.watching.journal import Journal
from piragua._src.jit.watching.slots import AllItems
from piragua._src.ops.basic import as_type, reshape

_MAX_UNROLLED_ROWS = 32  # of a tensor whose length is known
_MAX_GUARDED_ITERATIONS = 1000  # of a Python loop that a tensor may already have ended
_ORDERINGS = {"Lt": operator.lt, "LtE": operator.le, "Gt": operator.gt, "GtE": operator.ge}


def truth(value: Any) -> Any:
    """Return `bool(value)`: as a tensor with no axes, if only a run can tell."""
    if current() is None:
        return bool(value)
    if grown(value) or isinstance(value, Rows):
        value = len_(value)
    if not isinstance(value, Tensor):
        return bool(value)
    if not sizes.may_equal(value.meta.numel, 1):
        raise ValueError(f"a condition must have one element, not shape {list(value.meta.shape)}")
    value = as_type(current_tracer().lift(value), dtypes.bool_)
    return number(reshape(value, ()) if value.ndim else value)


def not_(value: Any) -> Any:
    """`not value`."""
    value = truth(value)
    return number(~value) if isinstance(value, Tensor) else not value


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
    BranchStatement(sides, (if_true, if_false, outcome)).trace(condition)
    return defined(outcome["the expression"])


@contextlib.contextmanager
def speculating() -> Iterator[None]:
    """Trace code that eager code may skip, and give up if it has any effect."""
    tracing, tracer = current(), state.tracer
    if tracing is None or not tracing.mode.may_run_eagerly:
        yield
        return
    assert isinstance(tracer, ViewTracer)
    journal, count, written = Journal(tracing.journal), len(tracer.block.ops), len(tracer.written)
    with tracing.region(journal):
        yield
    has_effects = any(op.definition.effects for op in tracer.block.ops[count:])
    if has_effects or journal.changes() or len(tracer.written) > written:
        tracing.decline("a tensor decides how far `any` or `all` goes through items with effects")


def _disjunction(conditions: Iterable[Any]) -> Any:
    return number(functools.reduce(operator.or_, map(truth, conditions), False))


def _are_open_shapes(a: Any, b: Any) -> bool:
    are_lists = isinstance(a, (list, tuple)) and isinstance(b, (list, tuple))
    return are_lists and any(isinstance(size, Symbolic) for size in (*a, *b))


def compare(name: str, a: Any, b: Any) -> Any:
    """One comparison, by the name of its node in `ast`."""
    if name in ("Is", "IsNot"):
        return _is(a, b) == (name == "Is")
    if name in ("In", "NotIn"):
        return _is_in(a, b) if name == "In" else not_(_is_in(a, b))
    accesses.used((a, b))
    if name in _ORDERINGS:
        return numbers.applied(_ORDERINGS[name], a, b)
    return _equal(a, b) if name == "Eq" else _not_equal(a, b)


def _is(a: Any, b: Any) -> bool:
    tracing = current()
    if tracing and isinstance(a, Tensor) and isinstance(b, Tensor) and a is not b:
        tracing.compares_tensors = True
    if any(numbers.role_of(x) and isinstance(y, bool) for x, y in ((a, b), (b, a))):
        raise UnknownValueError("`is True` and `is False` need the value of a tensor")
    if a is not b and isinstance(a, Number) and type_of(a) is type_of(b):
        a, b = fixed(a), fixed(b)
    return defined(a) is defined(b)


def _equal(a: Any, b: Any) -> Any:
    """`a == b`, which may be shapes with unknown sizes."""
    if not _are_open_shapes(a, b):
        return numbers.applied(operator.eq, a, b)
    return len(a) == len(b) and not_(_disjunction(map(_not_equal, a, b)))


def _not_equal(a: Any, b: Any) -> Any:
    return not_(_equal(a, b)) if _are_open_shapes(a, b) else numbers.applied(operator.ne, a, b)


def _is_in(item: Any, container: Any) -> Any:
    """`item in container`, for a size or a loop's counter among numbers too."""
    accesses.contains(container, item)
    is_number = isinstance(item, Symbolic) and item.ndim == 0 and item.dtype.kind in "iu"
    has_numbers = any(map(numbers.role_of, item if isinstance(item, (list, tuple)) else [item]))
    if (is_number or has_numbers) and isinstance(
        container, (list, tuple, set, frozenset, dict, range)
    ):
        return _disjunction(_equal(item, other) for other in container)
    return defined(item) in container


def defined(value: Any) -> Any:
    """Return `value`, unless what it is depends on a tensor."""
    return value.refuse() if isinstance(value, Undecided) else value


def assert_(condition: Any, message: Block | None = None) -> None:
    """`assert condition, message()`."""
    condition = truth(condition)
    if condition is False:
        raise raised(AssertionError(*([message()] if message else [])))
    if condition is not True and message is None:
        raise_when_run(AssertionError(), ~condition)
    elif condition is not True:  # the message is worked out only if it is due
        failing = functools.partial(assert_, False, message)
        BranchStatement((nothing, failing), [message]).trace(condition)


def if_(condition: Any, body: Block, orelse: Block | None, private: Collection[str]) -> None:
    """The `if` statement."""
    condition, sides = truth(condition), (body, orelse or nothing)
    if isinstance(condition, Tensor):
        BranchStatement(sides, sides, private).trace(condition)
    else:
        sides[not condition]()


def while_(test: Block, body: Block, private: Collection[str]) -> None:
    """The `while` statement. Iterations run in Python for as long as no tensor decides them."""
    while (condition := truth(test())) is True:
        body()
    if condition is not False:
        LoopStatement(lambda: truth(test()), body, (test, body), private).trace(condition)


def for_(
    iterable: Any, body: Callable[[Any], None], stopped: Block, private: Collection[str]
) -> None:
    """The `for` statement. `stopped` tells whether the body has left the loop."""
    rows = rows_of(iterable) if current() else None

    def loop_from(rows: Rows, first: int) -> bool:
        """Trace the rest as one loop. One of known length may be unrolled if that fails."""
        known: Any = () if isinstance(rows.length, sizes.Dim) else Exception
        with contextlib.suppress(known):
            _counted_loop(rows, first, body, stopped, private)
            return True
        return False

    if rows and not isinstance(iterable, range):
        is_long = isinstance(rows.length, sizes.Dim) or rows.length > _MAX_UNROLLED_ROWS
        if is_long and loop_from(rows, 0):
            return
    stop, guarded = False, 0
    for position, item in enumerate(iterable):
        if stop is False:
            body(item)
        elif guarded == 0 and rows and loop_from(rows, position):
            return
        elif (guarded := guarded + 1) > _MAX_GUARDED_ITERATIONS:
            raise ValueError("a tensor ends a loop over too many Python values: use range or while")
        else:
            if_(stop, nothing, functools.partial(body, item), private)
        if (stop := truth(stopped())) is True:
            return


def listed(iterable: Any, listing: Callable[[Any], list[Any]]) -> list[Any]:
    """A list comprehension, given as a function of what it goes over."""
    if current() is None or not open_rows(iterable):
        return listing(iterable)
    items: list[Any] = []
    for_(iterable, functools.partial(_extend, items, listing), lambda: False, ())
    return items


def _extend(items: list[Any], listing: Callable[[Any], list[Any]], item: Any) -> None:
    active_tracing().journal.watch(AllItems(items))
    (grown(items) or items).extend(listing([item]))


def _counted_loop(
    rows: Rows, first: int, body: Callable[[Any], None], stopped: Block, private: Collection[str]
) -> None:
    counter = {"position": first}

    def test() -> Any:
        return truth(not_(stopped()) & truth(counter["position"] < shown_size(rows.length)))

    def iteration() -> None:
        body(rows.item(counter["position"]))
        counter["position"] = number(counter["position"] + 1)

    LoopStatement(test, iteration, (body, stopped, counter), private).trace(test())
