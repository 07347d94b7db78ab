"""What the kernels on sequences share between devices. None of them trusts its offsets."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from piragua._src.codegen import scalar
from piragua._src.codegen.flow import loop, when
from piragua._src.codegen.language import (
    Expr,
    Index,
    as_expr,
    clamp,
    constant,
    maximum,
    minimum,
)
from piragua._src.codegen.memory import Lanes, Local
from piragua._src.core import dtypes, sizes
from piragua._src.core.dtypes import int64
from piragua._src.core.sizes import Size
from piragua._src.kernels.views import MemRef, View

BLOCK = 256  # terms that are added up by themselves, so that a long sum keeps its digits


class Reducer(NamedTuple):
    """How the elements of a sequence become one."""

    combine: Callable[[Expr, Expr], Expr]
    identity: float


SUM, MAX, MIN = Reducer(operator.add, 0), Reducer(maximum, -math.inf), Reducer(minimum, math.inf)


def fold_of(kind: str) -> Reducer:
    """Return the fold that a kind of pooling begins with."""
    return {"MAX": MAX, "MIN": MIN}.get(kind, SUM)


def sequence_count(offsets: View) -> Size:
    """Return the number of sequences. The plan holds only if there is one to check the rows."""
    count = offsets.shape[0] - 1
    if not sizes.may_be_at_most(1, count):
        raise NotImplementedError("there is no sequence")
    return count


def span(offsets: MemRef, number: Index, rows: Index, fault: MemRef) -> tuple[Expr, Expr]:
    """Generate the first row of a sequence and the one after its last, both within `rows`.

    The run fails if the sequence is not a part of offsets that rise from 0 to `rows`.
    """
    start, stop = offsets.at(number).load(), offsets.at(number + 1).load()
    is_first = as_expr(number, int64) == 0
    is_last = as_expr(number + 2, int64) == offsets.shape[0]
    with when((stop < start) | (is_first & (start != 0)) | (is_last & (stop != rows))):
        fault.base.store(1)
    start = clamp(start, 0, rows)
    return start, clamp(stop, start, rows)


def pooled(x: MemRef, start: Expr, stop: Expr, lanes: Lanes, kind: str) -> Expr:
    """Generate the pool of the first columns of `x`, over a range of rows that is not empty."""
    dtype = dtypes.widened(x.dtype)

    def read(row: Index) -> Expr:
        return x.at(row).load(lanes, x.strides[1]).astype(dtype)

    if kind in ("FIRST", "LAST"):
        return read(start if kind == "FIRST" else stop - 1)
    combine, identity = fold_of(kind)
    total = Local(constant(identity, dtype, lanes.width))
    for first in loop(start, stop, BLOCK):
        part = Local(constant(identity, dtype, lanes.width))
        for row in loop(first, minimum(first + BLOCK, stop)):
            part.value = combine(part.value, read(row))
        total.value = combine(total.value, part.value)
    return scaled(total.value, stop - start, kind)


def scaled(total: Expr, length: Expr, kind: str) -> Expr:
    """Generate a pool from the fold of its sequence."""
    if kind not in ("AVERAGE", "SQRT"):
        return total
    count = length.astype(total.dtype)
    return total / (count if kind == "AVERAGE" else scalar.sqrt(count))
