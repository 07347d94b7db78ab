"""Sizes that a plan only learns as it runs: where they are defined, and where they are checked.

All that is assumed of the other sizes is checked before a run. What is assumed of a late one is
checked just before the operation that needs it, and an operation with empty results is skipped.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from piragua._src.compiler.fusion.operation import fusion
from piragua._src.compiler.lowering.context import LoweringContext, LoweringRule
from piragua._src.core import sizes
from piragua._src.core.sizes import Dim, Shape, Size
from piragua._src.ir.program import Operation, Value, flatten_operands, map_operands
from piragua._src.kernels.schedule import Check


@contextlib.contextmanager
def checking(context: LoweringContext) -> Iterator[None]:
    """Check the late conditions that arise meanwhile, before the launches that are added."""
    schedule = context.schedule
    if not schedule.late:
        yield
        return
    schedule.launches.append(check := Check([]))
    with sizes.collecting_conditions() as found:
        yield
    for condition in dict.fromkeys(found):
        if schedule.is_late(condition):
            check.conditions.append(condition)
        else:
            sizes.may_be_at_most(0, condition)
    if not check.conditions and schedule.launches[-1] is check:
        schedule.launches.pop()


def read_elements(context: LoweringContext, values: Iterable[Value]) -> None:
    """Define the sizes that operations read from the data of some values."""
    for value in values:
        for symbol in value.symbols:
            if not symbol.is_length and symbol in context.used_symbols:
                view, number, index = context.view(value), symbol.index, list[Size]()
                for length in reversed(view.shape):
                    index.insert(0, number % length)
                    number //= length  # type: ignore[assignment]
                context.schedule.define(symbol, view.at(*index))


def define_lengths(context: LoweringContext, value: Value, shape: Shape) -> None:
    """Give the lengths that are a value's own what `shape` has for them."""
    for symbol in value.own_lengths():
        context.schedule.define(symbol, shape[symbol.index])


def check_operands(context: LoweringContext, op: Operation) -> None:
    """Check all that the meta rules of an operation, or of a fusion's members, leave open."""
    with checking(context):
        for member in _members(op):
            member.definition.infer(map_operands(lambda x: x.meta, member.operands), member.attrs)
        for length in _late_lengths(context, op):
            sizes.may_be_at_most(0, length)


@contextlib.contextmanager
def guarding(context: LoweringContext, op: Operation, rule: LoweringRule) -> Iterator[None]:
    """Make it safe to run the launches of an operation that are added meanwhile."""
    if op.blocks and op.definition is not fusion:  # its rule has its blocks guarded
        yield
        return
    schedule = context.schedule
    is_late = bool(schedule.late) and (
        _late_lengths(context, op) or any(x.symbols for x in _members(op))
    )
    if is_late:
        check_operands(context, op)
    if rule.lengths is not None and (is_late or op.result.own_lengths()):
        _settle_shape(context, op, rule.lengths)
    if rule.takes_empty or not is_late:
        with checking(context):
            yield
        return
    with skipping_empty(context, sum(x.meta.numel for x in op.results)), checking(context):
        for length in _late_lengths(context, op):
            sizes.may_be_at_most(1, length)
        yield


def _settle_shape(
    context: LoweringContext, op: Operation, lengths: Callable[[Operation], Shape]
) -> None:
    """Define the result's own lengths, and check that the others are what they were taken for."""
    result = op.result
    with checking(context):
        shape = lengths(op)
        own = [symbol.index for symbol in result.own_lengths()]
        for axis, length in enumerate(result.meta.shape):
            if axis not in own:
                sizes.require_equal(length, shape[axis])
    define_lengths(context, result, shape)


@contextlib.contextmanager
def skipping_empty(context: LoweringContext, count: Size) -> Iterator[None]:
    """Skip the launches that are added meanwhile if `count` is 0."""
    if not isinstance(count, Dim) or sizes.is_non_negative(count - 1):
        yield
        return
    with context.schedule.unless_zero(count):
        yield
    context.forget_fills()


def _members(op: Operation) -> list[Operation]:
    return op.blocks[0].ops[:-1] if op.definition is fusion else [op]


def _late_lengths(context: LoweringContext, op: Operation) -> list[Size]:
    values = (
        x for member in _members(op) for x in (*flatten_operands(member.operands), *member.results)
    )
    lengths = dict.fromkeys(length for value in values for length in value.meta.shape)
    return list(filter(context.schedule.is_late, lengths))
