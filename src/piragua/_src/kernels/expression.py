"""Fused elementwise ops, as data. They are the epilogue of a tuned kernel, or a kernel alone."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias

from piragua._src.codegen import flow, generating
from piragua._src.codegen.language import Expr, Index, as_expr
from piragua._src.codegen.llvm import LLVM
from piragua._src.codegen.memory import SCALAR, Lanes, Pointer, is_exactly
from piragua._src.codegen.target import TARGETS
from piragua._src.core import sizes
from piragua._src.core.dtypes import DType, float16, widened
from piragua._src.core.sizes import Size
from piragua._src.kernels.views import Address, Base, Length, Storage, View, coalesced

_NOWHERE = Address(Storage(float16, 0))

ScalarFunction: TypeAlias = Callable[..., Any]  # of Exprs and attributes, to an Expr or a number


class Functor:
    """A scalar function on given dtypes and attributes. Its repr is a digest of its code."""

    def __init__(self, function: ScalarFunction, attrs: tuple[object, ...], result: DType) -> None:
        self._function, self._attrs, self.dtype = function, attrs, result
        self._digest = ""
        self.cost = 0  # instructions
        self.calls_library = False  # for each lane, which NumPy's vector code beats
        self.needs_cpu = False

    def __call__(self, *operands: Expr) -> Expr:
        """Write it for scalars or for vectors."""
        lanes = max(operand.lanes for operand in operands)
        operands = tuple(as_expr(x, widened(x.dtype), lanes) for x in operands)
        return as_expr(self._function(*operands, *self._attrs), self.dtype, lanes)

    def __repr__(self) -> str:
        return self._digest


def functor(
    function: ScalarFunction, operands: Sequence[DType], attrs: Sequence[object], result: DType
) -> Functor | None:
    """Return a Functor, or None if `function` does something that generated code cannot."""
    for attr in attrs:
        if attr is not None and not isinstance(attr, (int, float, str, DType)):
            return None
    return _functor(function, tuple(operands), tuple(attrs), repr(attrs), result)


@functools.lru_cache(maxsize=4096)
def _functor(
    function: ScalarFunction,
    operands: tuple[DType, ...],
    attrs: tuple[object, ...],
    exact: str,
    result: DType,
) -> Functor | None:  # `exact` tells 0.0 from -0.0 and 1 from 1.0, which are equal as keys
    traced = Functor(function, attrs, result)

    emitter = LLVM(TARGETS["sse2"])
    try:
        with generating.writing(emitter):  # on vectors of two lanes, with names that suit both
            value = traced(*(Expr(f"%x{n};%y{n}", d, 2) for n, d in enumerate(operands)))
    except (NotImplementedError, TypeError, AttributeError):  # a user's may call NumPy directly
        return None
    text = "\n".join([repr(operands), *emitter.lines, value.name, result.label])
    traced._digest = hashlib.sha256(text.encode()).hexdigest()[:24]
    traced.cost = text.count(" = ")
    traced.calls_library, traced.needs_cpu = emitter.calls_library, emitter.needs_cpu
    return traced


def binary(function: ScalarFunction, dtype: DType) -> Functor:
    """Return a Functor of two operands that keeps their dtype."""
    found = functor(function, (dtype, dtype), (), dtype)
    assert found is not None
    return found


def unchanged(dtype: DType) -> Functor:
    """Return the Functor that gives its operand."""
    found = functor(_same, (dtype,), (), dtype)
    assert found is not None
    return found


def _same(x: Expr) -> Expr:
    return x


@dataclasses.dataclass(frozen=True)
class Load(Generic[Base, Length]):
    """An operand in memory."""

    view: View[Base, Length]


@dataclasses.dataclass(frozen=True)
class Fill(Generic[Length]):
    """A number, or a size."""

    value: float | Length
    dtype: DType


class Given(NamedTuple):
    """What the kernel computed before the expression."""


class Apply(NamedTuple):
    """A functor on earlier nodes."""

    functor: Functor
    operands: tuple[int, ...]


class Reduce(NamedTuple):
    """A reduction of an earlier node. Its kernel knows over which axes."""

    functor: Functor
    operands: tuple[int]
    start: float


@dataclasses.dataclass(frozen=True)
class Store(Generic[Base, Length]):
    """A result. One that follows a Reduce may repeat itself, as a broadcast view does."""

    view: View[Base, Length]
    node: int


Node: TypeAlias = Load[Base, Length] | Fill[Length] | Given | Apply | Reduce


@dataclasses.dataclass(frozen=True)
class FusedExpression(Generic[Base, Length]):
    """Nodes that are computed at each index of `shape`, which every view in them has too."""

    shape: tuple[Length, ...]
    nodes: tuple[Node[Base, Length], ...]
    stores: tuple[Store[Base, Length], ...]

    @staticmethod
    def writing(target: View, source: Node | None = None) -> FusedExpression:
        """Return the expression that only stores one node, by default the given value."""
        node = Given() if source is None else source
        return FusedExpression(target.shape, (node,), (Store(target, 0),))

    def views(self) -> list[View[Base, Length]]:
        """Return what it loads, and then what it stores."""
        nodes: Sequence[Node[Base, Length]] = self.nodes
        loaded = [node.view for node in nodes if isinstance(node, Load)]
        return loaded + [store.view for store in self.stores]

    def storing(self, stores: Iterable[Store[Base, Length]]) -> FusedExpression[Base, Length]:
        """Return it with other stores."""
        return FusedExpression(self.shape, self.nodes, tuple(stores))

    def depths(self) -> list[int]:
        """Return how many passes over a row come before each node is known."""
        depths: list[int] = []
        for node in self.nodes:
            operands = node.operands if isinstance(node, (Apply, Reduce)) else ()
            deepest = max((depths[number] for number in operands), default=0)
            depths.append(deepest + isinstance(node, Reduce))
        return depths

    def passes(self) -> list[dict[int, Reduce]]:
        """Return for each pass over a row the reductions that it makes, by their numbers."""
        depths = self.depths()
        passes: list[dict[int, Reduce]] = [{} for _ in range(max(depths) + 1)]
        for number, node in enumerate(self.nodes):
            if isinstance(node, Reduce):
                passes[depths[number] - 1][number] = node
        return passes

    def _with_views(
        self: FusedExpression, change: Callable[[list[View]], list[View]]
    ) -> FusedExpression:
        # A view of no memory stands for the index space, which may have no other.
        space = View(_NOWHERE, self.shape, (0,) * len(self.shape))
        space, *views = change([space, *self.views()])
        new = iter(views)
        nodes = [Load(next(new)) if type(x) is Load else x for x in self.nodes]
        stores = [Store(next(new), x.node) for x in self.stores]
        return FusedExpression(space.shape, tuple(nodes), tuple(stores))

    def map(self: FusedExpression, change: Callable[[View], View]) -> FusedExpression:
        """Return it over another index space, such as a transposed or a sliced one."""
        return self._with_views(lambda views: list(map(change, views)))

    def transposed(self: FusedExpression, order: Sequence[int]) -> FusedExpression:
        """Return it with its axes in another order."""
        if list(order) == sorted(order):
            return self
        return self.map(lambda view: view.transposed(order))

    def as_rows(self: FusedExpression, columns_from: int = -1) -> FusedExpression:
        """Return it with as few axes as can be. Columns are cut from the axes `columns_from` on."""

        def merge(views: list[View]) -> list[View]:
            merged = coalesced(views, columns_from % max(len(self.shape), 1))
            return [view.with_shape(merged[0].shape) for view in merged]

        return self._with_views(merge)

    def given(self: FusedExpression, node: Node) -> FusedExpression:
        """Return it with `node` in place of what a kernel would give."""
        return dataclasses.replace(
            self, nodes=tuple(node if isinstance(x, Given) else x for x in self.nodes)
        )

    def preceded_by(self: FusedExpression, functor: Functor, operand: Fill) -> FusedExpression:
        """Return it with `functor` of the given value and `operand` in place of the given value."""
        nodes: list[Node] = [Given(), operand]
        for node in self.nodes:
            if isinstance(node, Given):
                node = Apply(functor, (0, 1))
            elif isinstance(node, Apply):
                node = Apply(node.functor, tuple(number + 2 for number in node.operands))
            nodes.append(node)
        stores = tuple(Store(store.view, store.node + 2) for store in self.stores)
        return FusedExpression(self.shape, tuple(nodes), stores)

    def cycles(self: FusedExpression, lanes: int) -> Size:
        """Return a rough cost."""
        steps = sum(x.functor.cost if isinstance(x, (Apply, Reduce)) else 2 for x in self.nodes)
        vectors = sizes.product(self.shape[:-1]) * sizes.ceil_divide(self.shape[-1], lanes)
        return vectors * (4 + steps // 2)

    def prefetch_addresses(self: KernelExpression, row: Index) -> list[Pointer]:
        """Generate the address of a row in each view that moves on from row to row."""
        index = flow.unravel(row, self.shape[:-1])
        in_memory = (view for view in self.views() if isinstance(view.base, Pointer))
        return [view.at(*index) for view in in_memory if not is_exactly(view.strides[-2], 0)]

    def row(
        self: KernelExpression, number: Index, reductions: Mapping[int, Expr] | None = None
    ) -> ExpressionRow:
        """Generate the way to one row. Rows are numbered through all axes but the last."""
        return ExpressionRow(self, flow.unravel(number, self.shape[:-1]), reductions or {})

    def rows(
        self: KernelExpression,
        first: Index,
        last: Index,
        reductions: Mapping[int, Expr] | None = None,
    ) -> Iterator[tuple[Index, ExpressionRow]]:
        """Generate a loop over a range of rows. Yield each one's number too."""
        if len(self.shape) == 2:
            yield from ((number, self.row(number, reductions)) for number in flow.loop(first, last))
            return
        for outer, start, stop in flow.spans(first, last, self.shape[-2]):
            leading: list[Index] = flow.unravel(outer, self.shape[:-2])
            for inner in flow.loop(start, stop):
                row = ExpressionRow(self, [*leading, inner], reductions or {})
                yield outer * self.shape[-2] + inner, row


KernelExpression: TypeAlias = FusedExpression[Pointer, Index]


class ExpressionRow:
    """An expression at one row, in a generator. What all columns share is computed once."""

    def __init__(
        self, expression: KernelExpression, index: list[Index], reductions: Mapping[int, Expr]
    ) -> None:
        self._expression = expression
        self._targets: list[Pointer] = [store.view.at(*index) for store in expression.stores]
        self._sources = {
            n: x.view.at(*index) for n, x in enumerate(expression.nodes) if type(x) is Load
        }
        self._uniform = dict(reductions)
        for number, node in enumerate(expression.nodes):
            if isinstance(node, Fill):
                self._uniform[number] = as_expr(node.value, node.dtype)
            elif isinstance(node, Load) and is_exactly(node.view.strides[-1], 0):
                self._uniform[number] = self._sources[number].load()
            elif isinstance(node, Apply) and all(n in self._uniform for n in node.operands):
                self._uniform[number] = node.functor(*map(self._uniform.__getitem__, node.operands))

    def at(self, column: Index, lanes: Lanes, given: Expr | None = None) -> Callable[[int], Expr]:
        """Return a function that generates a node's value at some columns, each node once."""

        @functools.cache
        def value(number: int) -> Expr:
            node = self._expression.nodes[number]
            if number in self._uniform:
                return self._uniform[number]
            if isinstance(node, Load):
                stride = node.view.strides[-1]
                return (self._sources[number] + column * stride).load(lanes, stride)
            if isinstance(node, Apply):
                return node.functor(*map(value, node.operands))
            assert isinstance(node, Given) and given is not None
            return given

        return value

    def store(self, column: Index, lanes: Lanes, given: Expr | None = None) -> None:
        """Generate the results at some columns."""
        self.store_from(self.at(column, lanes, given), column, lanes)

    def store_from(self, value: Callable[[int], Expr], column: Index, lanes: Lanes) -> None:
        """Generate what `store` does, from values that `at` gave."""
        results = [value(store.node) for store in self._expression.stores]
        for store, target, result in zip(
            self._expression.stores, self._targets, results, strict=True
        ):
            stride = store.view.strides[-1]
            if is_exactly(stride, 0):
                target.store(result.lane(0), SCALAR)
            else:
                (target + column * stride).store(result, lanes, stride)
