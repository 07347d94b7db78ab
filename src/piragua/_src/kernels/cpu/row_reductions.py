"""Reductions that include the innermost axis, and the elementwise ops before and after them.

A row is all that goes into one result. Where its axes do not merge, it is made of subrows. Which
terms are added first depends on the rows' length, and never on the number of threads.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Generic, NamedTuple

from piragua._src.codegen import language
from piragua._src.codegen.flow import loop, spans, unravel, vectors
from piragua._src.codegen.language import Expr, Index, constant, minimum, where
from piragua._src.codegen.memory import SCALAR, Lanes, Local, Pointer, is_exactly, on_stack
from piragua._src.core import sizes
from piragua._src.core.dtypes import float32
from piragua._src.core.sizes import Size, ceil_divide
from piragua._src.kernels.expression import (
    Apply,
    ExpressionRow,
    Fill,
    FusedExpression,
    Given,
    KernelExpression,
    Load,
    Node,
    Reduce,
    Store,
)
from piragua._src.kernels.schedule import Schedule, Work
from piragua._src.kernels.views import Base, Length, MemRef, View, estimate, has_magnitude

BLOCK = 256  # terms that one lane adds up before it starts anew, which keeps a sum's digits
CHAINS = 4  # vectors in flight, to hide the latency of their instructions
_PART = 4096  # elements of a long row that give one partial result
_MIN_LONG = 8 * _PART
_MAX_SHORT = 128
_MAX_GATHERED = 4  # columns that fill so little of a vector that it is better filled lane by lane
_MIN_SHORT_ROWS = 8
_ROWS_A_THREAD = 3  # with fewer, whole rows are shared out too unevenly


def _width() -> int:
    return language.current().target.lanes(float32)


class Accumulator:
    """A vector of partial results."""

    def __init__(self, reduction: Reduce, width: int) -> None:
        self._reduction = reduction
        self._start = constant(reduction.start, reduction.functor.dtype, width)
        self.total = Local(self._start)

    def add(self, term: Expr, lanes: Lanes | None = None) -> None:
        """Take in a term in each lane, or in each of `lanes`."""
        if lanes and not is_exactly(lanes.count, lanes.width):
            term = where(lanes.mask(), term, self._start)
        self.total.value = self._reduction.functor(self.total.value, term)


def reduce_rows(schedule: Schedule, expression: FusedExpression, first_reduced: int) -> None:
    """Compute a fused expression whose reductions run over the axes from `first_reduced` on.

    Nodes may use earlier reductions, so softmax and the norms are such expressions.
    """
    rows = sizes.product(expression.shape[:first_reduced])
    length = sizes.product(expression.shape[first_reduced:])
    per_reduction = {x.node for x in expression.stores if _repeats(x.view, first_reduced)}
    expression = expression.as_rows(first_reduced)
    subrows = length // expression.shape[-1]
    once = tuple(n for n, store in enumerate(expression.stores) if store.node in per_reduction)
    width = schedule.target.lanes(float32)
    cycles = 2 * expression.cycles(width)
    if estimate(length) >= _MIN_LONG:
        _launch_on_long_rows(schedule, expression, rows, subrows, once, cycles)
    elif subrows == 1 and _is_short(length) and estimate(expression.shape[-2]) >= _MIN_SHORT_ROWS:
        *outer, inner, _ = expression.shape
        units = sizes.product(outer) * ceil_divide(inner, width)
        is_turned = estimate(length) <= _MAX_GATHERED or _lie_side_by_side(expression)
        generator = _reduce_side_by_side if is_turned else _reduce_short_rows
        schedule.launch(generator, expression, once, units=units, cycles=cycles)
    else:
        schedule.launch(_reduce_rows, expression, subrows, once, units=rows, cycles=cycles)


def _repeats(view: View, first: int) -> bool:
    axes = zip(view.shape[first:], view.strides[first:], strict=True)
    return all(length == 1 or stride == 0 for length, stride in axes)


def _lie_side_by_side(expression: FusedExpression) -> bool:
    """Tell whether the neighbours in memory are in the next row, and not in the next column."""
    strides = [view.strides[-2:] for view in expression.views() if 0 not in view.strides[-2:]]
    return bool(strides) and all(down == 1 for down, _ in strides)


def _is_short(length: Size) -> bool:
    return has_magnitude(length) and estimate(length) <= _MAX_SHORT


# Passes over a row.


class _Pass(NamedTuple):
    """One walk along a row. It makes the stores of `expression`, and `reductions`."""

    expression: KernelExpression
    reductions: dict[int, Reduce]

    def roots(self) -> list[int]:
        """Return the nodes that it computes at each column."""
        terms = [reduction.operands[0] for reduction in self.reductions.values()]
        return terms + [store.node for store in self.expression.stores]


def _passes(expression: KernelExpression, once: Collection[int]) -> list[_Pass]:
    """Return a pass for each depth. The last one may have nothing to do."""
    depths, nodes = expression.depths(), list(expression.nodes)
    along = [store for n, store in enumerate(expression.stores) if n not in once]
    # What is costly, as the exponentials of softmax are, waits in the last result's memory.
    room = next((store for store in along if depths[store.node] == max(depths)), None)
    passes = []
    for depth, due in enumerate(expression.passes()):
        stores = [store for store in along if depths[store.node] == depth]
        costly = [x.operands[0] for x in due.values() if _is_costly(nodes[x.operands[0]], room)]
        if room and costly:
            stores.append(Store(room.view, costly[0]))
        passes.append(_Pass(KernelExpression(expression.shape, tuple(nodes), tuple(stores)), due))
        if room and costly:
            nodes[costly[0]], room = Load(room.view), None
    return passes


def _is_costly(node: Node[Pointer, Index], store: Store[Pointer, Index] | None) -> bool:
    if store is None or not isinstance(node, Apply):
        return False
    return node.functor.dtype is store.view.dtype and node.functor.cost > 16


def _accumulated(
    step: _Pass, row: ExpressionRow, left: Index, count: Index, width: int, tail: Index
) -> dict[int, Expr]:
    """Generate a pass over `count` columns, and return a vector for each reduction."""
    totals = {n: Accumulator(reduction, width) for n, reduction in step.reductions.items()}
    for column, lanes in vectors(count, width, tail):
        value = row.at(left + column, lanes)
        for number, reduction in step.reductions.items():
            totals[number].add(value(reduction.operands[0]), lanes)
        row.store_from(value, left + column, lanes)
    return {number: total.total.value for number, total in totals.items()}


def _reduced(
    step: _Pass,
    subrows: tuple[Index, Index],
    columns: tuple[Index, Index],
    known: Mapping[int, Expr],
) -> dict[int, Expr]:
    """Generate a pass over a range of subrows and one of columns, and return its reductions."""
    width, (first, last) = _width(), columns
    wide, tail = CHAINS * width, step.expression.shape[-1] % width
    totals = {n: Accumulator(reduction, width) for n, reduction in step.reductions.items()}

    def add(parts: dict[int, Expr]) -> None:
        for number, part in parts.items():
            totals[number].add(language.across(part, step.reductions[number].functor, width))

    for _, row in step.expression.rows(*subrows, known):
        for left in loop(first, last, BLOCK * width):
            length = minimum(last - left, BLOCK * width)
            chained = length - length % wide
            if not is_exactly(chained, 0):
                add(_accumulated(step, row, left, chained, wide, 0))
            if not is_exactly(step.expression.shape[-1] % wide, 0):
                add(_accumulated(step, row, left + chained, length - chained, width, tail))
    return {
        number: language.across(totals[number].total.value, reduction.functor)
        for number, reduction in step.reductions.items()
    }


def _ends(expression: KernelExpression, once: Collection[int]) -> KernelExpression:
    """Return the expression of the results that have one element for each row."""
    return expression.storing(expression.stores[n] for n in once)


def _reduce_rows(
    work: Work, expression: KernelExpression, subrows: Index, once: tuple[int, ...]
) -> None:
    for unit in loop(work.start, work.stop):
        known: dict[int, Expr] = {}
        top = unit * subrows
        for step in filter(_Pass.roots, _passes(expression, once)):
            known |= _reduced(step, (top, top + subrows), (0, expression.shape[-1]), known)
        _ends(expression, once).row(top, known).store(0, SCALAR)


# Long rows.


@dataclasses.dataclass(frozen=True)
class _LongRows(Generic[Base, Length]):
    """Rows that are cut into parts: groups of subrows, and of those `_PART` columns at a time."""

    expression: FusedExpression[Base, Length]
    once: tuple[int, ...]
    subrows: Length
    together: int  # the subrows of a group
    partials: tuple[View[Base, Length], ...]  # for each reduction, of each row and each part

    @property
    def count(self) -> Length:
        """The parts of a row."""
        return self.partials[0].shape[1]


def _launch_on_long_rows(
    schedule: Schedule,
    expression: FusedExpression,
    rows: Size,
    subrows: Size,
    once: tuple[int, ...],
    cycles: Size,
) -> None:
    """Threads share the parts of a few rows, with a launch for each pass, or else whole rows."""
    columns = expression.shape[-1]
    together = max(_PART // estimate(columns), 1)
    count = ceil_divide(subrows, together) * ceil_divide(columns, _PART)
    reductions = (node for node in expression.nodes if isinstance(node, Reduce))
    partials = tuple(View.new(node.functor.dtype, (rows, count)) for node in reductions)
    cut = _LongRows(expression, once, subrows, together, partials)
    are_many: Size = 1
    if schedule.threads > 1:
        are_many = sizes.minimum(rows // (_ROWS_A_THREAD * schedule.threads), 1)
    if are_many != 0:
        schedule.launch(_reduce_long_rows, cut, units=rows * are_many, cycles=cycles)
    if are_many == 1:
        return
    depths, shared = expression.depths(), rows * (1 - are_many)
    along = (store for n, store in enumerate(expression.stores) if n not in once)
    walks = max(max(depths), *(depths[store.node] + 1 for store in along), 1)
    for depth in range(walks):
        schedule.launch(_reduce_parts, cut, depth, units=shared * count, cycles=cycles // walks)
    if once:
        schedule.launch(_finish_long_rows, cut, units=shared, cycles=shared * count)


class _LongRow:
    """One row in a generator. The results of its parts are in memory."""

    def __init__(self, cut: _LongRows[Pointer, Index], number: Index) -> None:
        self.passes = _passes(cut.expression, cut.once)
        self._cut, self._top = cut, number * cut.subrows
        numbers = (n for n, node in enumerate(cut.expression.nodes) if isinstance(node, Reduce))
        self._partials = {n: x.at(number) for n, x in zip(numbers, cut.partials, strict=True)}
        self._known: dict[int, Expr] = {}

    def walk(self, step: _Pass, first: Index, last: Index) -> None:
        """Generate a pass over a range of the parts."""
        length = step.expression.shape[-1]
        for group, start, stop in spans(first, last, pieces := ceil_divide(length, _PART)):
            top = group * self._cut.together
            bottom = minimum(top + self._cut.together, self._cut.subrows)
            for piece in loop(start, stop):
                columns = piece * _PART, minimum((piece + 1) * _PART, length)
                found = _reduced(step, (self._top + top, self._top + bottom), columns, self._known)
                for number, value in found.items():
                    self._partials[number][group * pieces + piece] = value

    def combine(self, step: _Pass) -> None:
        """Generate the reductions of a pass that every part has had."""
        for number, reduction in step.reductions.items():
            total = Accumulator(reduction, width := _width())
            for part, lanes in vectors(self._cut.count, width):
                total.add((self._partials[number] + part).load(lanes), lanes)
            self._known[number] = language.across(total.total.value, reduction.functor)

    def finish(self) -> None:
        """Generate the results that have one element for each row."""
        _ends(self._cut.expression, self._cut.once).row(self._top, self._known).store(0, SCALAR)


def _reduce_long_rows(work: Work, cut: _LongRows[Pointer, Index]) -> None:
    for number in loop(work.start, work.stop):
        row = _LongRow(cut, number)
        for step in filter(_Pass.roots, row.passes):
            row.walk(step, 0, cut.count)
            row.combine(step)
        row.finish()


def _reduce_parts(work: Work, cut: _LongRows[Pointer, Index], depth: int) -> None:
    for number, first, last in spans(work.start, work.stop, cut.count):
        row = _LongRow(cut, number)
        for step in row.passes[:depth]:
            row.combine(step)
        row.walk(row.passes[depth], first, last)


def _finish_long_rows(work: Work, cut: _LongRows[Pointer, Index]) -> None:
    for number in loop(work.start, work.stop):
        row = _LongRow(cut, number)
        for step in row.passes:
            row.combine(step)
        row.finish()


# Short rows.


def _reduce_short_rows(work: Work, expression: KernelExpression, once: tuple[int, ...]) -> None:
    """Take as many rows at a time as a vector has lanes. What a row has one of is then a lane."""
    *outer, height, _ = expression.shape
    width = _width()
    for number, first, last in spans(work.start, work.stop, ceil_divide(height, width)):
        index = unravel(number, outer)
        for top in loop(first * width, last * width, width):
            lanes = Lanes(width, minimum(height - top, width))
            known: dict[int, Expr] = {}
            for step in filter(_Pass.roots, _passes(expression, once)):
                known |= _pass_over_group(step, index, top, lanes, known)
            _ends_of_group(expression, once, index, known).store(top, lanes)


def _reduce_side_by_side(work: Work, expression: KernelExpression, once: tuple[int, ...]) -> None:
    """Walk along as many rows at a time as a vector has lanes, one in each."""
    *outer, height, length = expression.shape
    width = _width()
    for number, first, last in spans(work.start, work.stop, ceil_divide(height, width)):
        index, count = unravel(number, outer), minimum(last * width, height) - first * width
        for offset, lanes in vectors(count, width, height % width):
            top = first * width + offset
            known: dict[int, Expr] = {}
            for step in filter(_Pass.roots, _passes(expression, once)):
                along, given = _prepared(step, index, top, lanes, known)
                turned = _with_views(along, lambda view: view.moved(-1, -2))
                totals = {n: Accumulator(x, width) for n, x in step.reductions.items()}
                for column in loop(0, length):
                    row = ExpressionRow(turned, [*index, column], given)
                    value = row.at(top, lanes)
                    for node, reduction in step.reductions.items():
                        totals[node].add(value(reduction.operands[0]))
                    row.store_from(value, top, lanes)
                known |= {node: total.total.value for node, total in totals.items()}
            _ends_of_group(expression, once, index, known).store(top, lanes)


def _ends_of_group(
    expression: KernelExpression, once: Collection[int], index: list[Index], known: dict[int, Expr]
) -> ExpressionRow:
    ends = _ends(expression, once)
    return _down(_pruned(ends, [store.node for store in ends.stores], known), index, known)


def _prepared(
    step: _Pass, index: list[Index], top: Index, lanes: Lanes, known: Mapping[int, Expr]
) -> tuple[KernelExpression, dict[int, Expr]]:
    """Generate what a pass needs of the `known` reductions, and return the rest of it with that."""
    derived = _derived_from(known, step.expression)
    along = _pruned(step.expression, step.roots(), derived)
    read = {n for node in along.nodes if isinstance(node, Apply) for n in node.operands}
    given = sorted(derived & {*read, *step.roots()})
    value = _down(_pruned(step.expression.storing(()), given, known), index, known).at(top, lanes)
    return along, {number: value(number) for number in given}


def _pass_over_group(
    step: _Pass, index: list[Index], top: Index, lanes: Lanes, known: Mapping[int, Expr]
) -> dict[int, Expr]:
    """Generate a pass over some short rows. Its reductions have a lane for each, as `known` has."""
    width, length, whole = lanes.width, step.expression.shape[-1], Lanes.full(lanes.width)
    along, given = _prepared(step, index, top, lanes, known)
    spilled = {number: on_stack(value.dtype, width) for number, value in given.items()}
    for number, place in spilled.items():
        place.store(given[number], whole)
    parts = {n: on_stack(x.functor.dtype, width * width) for n, x in step.reductions.items()}
    for lane in loop(0, lanes.count):
        own = {number: place[lane] for number, place in spilled.items()}
        row = ExpressionRow(along, [*index, top + lane], own)
        for number, part in _accumulated(step, row, 0, length, width, length % width).items():
            (parts[number] + lane * width).store(part, whole)
    return {
        number: _each_across(
            [(parts[number] + lane * width).load(whole) for lane in range(width)], reduction.functor
        )
        for number, reduction in step.reductions.items()
    }


def _derived_from(reductions: Collection[int], expression: KernelExpression) -> set[int]:
    """Return `reductions`, and the nodes that depend on them and are the same all along a row."""
    uniform, derived = set(reductions), set(reductions)
    for number, node in enumerate(expression.nodes):
        is_repeated = isinstance(node, Load) and is_exactly(node.view.strides[-1], 0)
        if is_repeated or isinstance(node, Fill):
            uniform.add(number)
        elif isinstance(node, Apply) and uniform.issuperset(node.operands):
            uniform.add(number)
            if not derived.isdisjoint(node.operands):
                derived.add(number)
    return derived


def _pruned(
    expression: KernelExpression, roots: Sequence[int], given: Collection[int]
) -> KernelExpression:
    """Return it with only the nodes that it takes to make `roots` from those that are `given`."""
    needed, nodes = set(roots), list(expression.nodes)
    for number, node in reversed(list(enumerate(nodes))):
        if number in given or number not in needed:
            nodes[number] = Given()
        elif isinstance(node, Apply):
            needed.update(node.operands)
    return dataclasses.replace(expression, nodes=tuple(nodes))


def _down(
    expression: KernelExpression, index: list[Index], known: Mapping[int, Expr]
) -> ExpressionRow:
    """Generate the way to the first column of a matrix of rows, as to a row."""
    column = _with_views(expression, lambda x: View(x.base, x.shape[:-1], x.strides[:-1]))
    return ExpressionRow(column, index, known)


def _with_views(
    expression: KernelExpression, change: Callable[[MemRef], MemRef]
) -> KernelExpression:
    """Return it with other views. An `ExpressionRow` reads no shape but theirs."""
    nodes = [Load(change(x.view)) if isinstance(x, Load) else x for x in expression.nodes]
    stores = [Store(change(store.view), store.node) for store in expression.stores]
    return KernelExpression((), tuple(nodes), tuple(stores))


def _each_across(rows: Sequence[Expr], combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Return `language.across` of each of a square of vectors, as the lanes of one."""
    half = len(rows) // 2
    while half:
        low = [lane for lane in range(2 * rows[0].lanes) if not lane & half]
        high = [lane + half for lane in low]
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [combine(a.shuffled(low, b), a.shuffled(high, b)) for a, b in pairs]
        half //= 2
    return rows[0]
