"""Loops, branches and calls of the loop language.

The body of a Python `for` over one of these runs once for each copy of it in the generated code.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence

from piragua._src.codegen.language import (
    Condition,
    Expr,
    Index,
    any_lane,
    as_expr,
    assign,
    call,
    current,
    lane_bits,
    lowest_bit,
    maximum,
    minimum,
    statement,
    where,
)
from piragua._src.codegen.memory import Lanes, Local, is_exactly, on_stack
from piragua._src.core.dtypes import bool_, int32, int64
from piragua._src.core.sizes import ceil_divide

_FLUSH_TO_ZERO, _DENORMALS_ARE_ZERO = 1 << 15, 1 << 6  # bits of x86's MXCSR


def _branch(condition: Condition, if_true: str, if_false: str, following: str) -> None:
    current().branch(as_expr(condition, bool_), if_true, if_false, following)


@contextlib.contextmanager
def when(condition: Condition) -> Iterator[None]:
    """Run the body only if `condition` holds."""
    body, end = current().fresh(), current().fresh()
    _branch(condition, body, end, body)
    yield
    current().label(end)


def branches(condition: Condition) -> Iterator[bool]:
    """Yield True for the code that runs if `condition` holds, and False for that which does not."""
    if not isinstance(condition, Expr):
        yield bool(condition)
        return
    then, otherwise, end = (current().fresh() for _ in range(3))
    _branch(condition, then, otherwise, then)
    yield True
    _branch(True, end, end, otherwise)
    yield False
    current().label(end)


def unless(is_rare: Expr, usual: Expr, rare: Callable[[], Expr]) -> Expr:
    """Return `usual`, or `rare()` in the lanes where `is_rare` holds. Most vectors skip that."""
    result = Local(usual)
    with when(any_lane(is_rare) if is_rare.lanes > 1 else is_rare):
        result.value = where(is_rare, rare(), usual)
    return result.value


@contextlib.contextmanager
def while_(condition: Callable[[], Condition]) -> Iterator[None]:
    """Repeat the body as long as `condition()` holds."""
    test, body, end = (current().fresh() for _ in range(3))
    current().label(test)
    _branch(condition(), body, end, body)
    yield
    _branch(True, test, test, end)


def loop(start: Index, stop: Index, step: Index = 1) -> Iterator[Index]:
    """Count as `range` does, upwards."""
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        known_range = range(start, stop, step)
        if len(known_range) <= 1:
            yield from known_range
            return
    index = Local(start)
    body, end = current().fresh(), current().fresh()
    _branch(start < stop, body, end, body)
    value = index.value
    yield value
    index.value = following = value + step
    _branch(following < stop, body, end, end)


def nested(ranges: Sequence[tuple[Index, Index]]) -> Iterator[tuple[Index, ...]]:
    """Generate a loop for each range, one within the other."""
    if not ranges:
        yield ()
        return
    for outer in loop(*ranges[0]):
        yield from ((outer, *inner) for inner in nested(ranges[1:]))


def spans(start: Index, stop: Index, period: Index) -> Iterator[tuple[Index, Index, Index]]:
    """Cut a range at multiples of `period`. Yield each period's number and its part of the range.

    This is how a flat range of work becomes nested loops, without a division for each step.
    """
    if is_exactly(period, 1):
        yield from ((number, 0, 1) for number in loop(start, stop))
        return
    for number in loop(start // period, ceil_divide(stop, period)):
        base = number * period
        yield number, maximum(start - base, 0), minimum(stop - base, period)


def vectors(count: Index, width: int, tail: Index | None = None) -> Iterator[tuple[Index, Lanes]]:
    """Yield the offset and the lanes of each vector in `count` elements.

    A known `tail` promises that the last vector is either whole or has that many lanes.
    """
    whole = count - count % width
    for offset in loop(0, whole, width):
        yield offset, Lanes.full(width)
    rest = tail if isinstance(tail, int) and isinstance(count, Expr) else count - whole
    if not is_exactly(rest, 0):
        with when(whole < count):
            yield whole, Lanes(width, rest)


def unmasked_vectors(count: Index, width: int, tail: Index) -> Iterator[tuple[Index, Lanes]]:
    """Do as `vectors` does, but cut a known tail into powers of two.

    That suits memory that is updated again soon: a load waits long for a masked store.
    """
    for offset, lanes in vectors(count, width, tail):
        if not isinstance(lanes.count, int) or lanes.count == width:
            yield offset, lanes
            continue
        for power in reversed(range(lanes.count.bit_length())):
            if piece := lanes.count & 1 << power:
                yield offset, Lanes.full(piece)
                offset += piece


def true_lanes(mask: Expr) -> Iterator[Expr]:
    """Generate a loop over the numbers of the lanes in which a vector of bools is true."""
    left = Local(lane_bits(mask))
    with while_(lambda: left.value != 0):
        yield lowest_bit(left.value)
        left.value &= left.value - 1


def unravel(flat: Index, shape: Sequence[Index]) -> list[Index]:
    """Return the index on each axis of the element that is number `flat` in C order."""
    index = []
    for length in reversed(shape[1:]):
        index.append(flat % length)
        flat = flat // length
    return [flat, *reversed(index)] if shape else []


def leave(result: Index = 0) -> None:
    """Return from the generated function."""
    statement(f"ret {as_expr(result, int64)}")
    statement(f"{current().fresh()}:")


def call_address(address: Index, *args: Index) -> Expr:
    """Call native code that takes integers or pointers."""
    function = assign(f"inttoptr {as_expr(address, int64)} to ptr")
    listed = ", ".join(str(as_expr(arg, int64)) for arg in args)
    return Expr(assign(f"call i64 {function}({listed})"), int64)


def pause() -> None:
    """Tell the processor that this loop is waiting for another thread."""
    if current().target.name == "neon":
        call("llvm.aarch64.hint", "void", "i32 1")
    else:
        call("llvm.x86.sse2.pause", "void")


@contextlib.contextmanager
def flushing_subnormals() -> Iterator[None]:
    """Have subnormal operands and results count as zero, on x86. The body must not `leave`.

    An Intel processor takes a hundred cycles for each instruction that meets one.
    """
    if current().target.name == "neon":
        yield
        return
    before, during = on_stack(int32, 1), on_stack(int32, 1)
    call("llvm.x86.sse.stmxcsr", "void", before)
    during.store(before.load() | _FLUSH_TO_ZERO | _DENORMALS_ARE_ZERO)
    call("llvm.x86.sse.ldmxcsr", "void", during)
    yield
    call("llvm.x86.sse.ldmxcsr", "void", before)


def checked(operation: str, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Return the "add" or "mul" of two int64, and whether it overflowed."""
    pair = "{ i64, i1 }"
    both = call(f"llvm.s{operation}.with.overflow.i64", pair, a, b)
    result, overflowed = (assign(f"extractvalue {pair} {both}, {n}") for n in range(2))
    return Expr(result, int64), Expr(overflowed, bool_)
