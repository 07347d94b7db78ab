"""The nodes of a Program.

Every region of PIR has exactly one block, so an operation holds its blocks directly. A block uses
the values of the blocks around it without declaring them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from piragua._src.core import dtypes, sizes
from piragua._src.core.meta import Layout, Meta
from piragua._src.ir.definition import Definition


class Literal:
    """An array as an attribute. It is compared by identity and never written to."""

    __slots__ = ("array",)

    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array = array

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self.array.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.array.dtype


class Value:
    """The result of an operation, or the argument of a block."""

    __slots__ = ("block", "content", "meta", "producer", "stop_gradient", "symbols", "users")

    def __init__(self, meta: Meta, block: Block, producer: Operation | None = None) -> None:
        self.meta = meta
        self.block = block
        self.producer = producer
        self.users: dict[Operation, None] = {}
        self.stop_gradient = True
        # The elements of a small integer tensor, in C order, where sizes alone decide them.
        self.content: tuple[sizes.Size, ...] | None = None
        self.symbols: list[sizes.Symbol] = []  # the unknowns that are read from this value
        self._claim(meta.shape)

    def _claim(self, unknowns: Iterable[sizes.Size]) -> None:
        for index, size in enumerate(unknowns):
            symbol = sizes.as_symbol(size) if isinstance(size, sizes.Dim) else None
            if symbol is not None and symbol.origin is None:
                symbol.origin, symbol.index = self, index
                self.symbols.append(symbol)

    def elements(self) -> tuple[sizes.Size, ...]:
        """Return the elements of an integer tensor as sizes, naming those that are not known."""
        if self.content is None:
            self.content = tuple(sizes.unknown(is_length=False) for _ in range(self.meta.numel))
            self._claim(self.content)
        return self.content

    def own_lengths(self) -> list[sizes.Symbol]:
        """Return the unknown lengths that no other size tells."""
        lengths = (symbol for symbol in self.symbols if symbol.is_length)
        return [x for x in lengths if self.meta.shape[x.index] == sizes.of_symbol(x)]

    def readers(self) -> list[Operation]:
        """Return the users that have it as an operand, and do not only need its sizes."""
        return [user for user in self.users if self in flatten_operands(user.operands)]

    def replace_with(self, other: Value) -> None:
        """Make every user of this value use `other` instead."""
        for symbol in self.symbols:
            symbol.origin = other
        other.symbols += self.symbols
        for user in self.users:
            user.operands = map_operands(lambda v: other if v is self else v, user.operands)
        other.users |= self.users
        self.symbols, self.users = [], {}


Operand: TypeAlias = Value | tuple[Value, ...] | None


class Operation:
    """One application of an op.

    An operand is a Value, None where it is optional, or a tuple of Values. An attribute is
    immutable data, and may hold `Dim`s: the values that their symbols are read from are inputs too.
    """

    __slots__ = (
        "attrs",
        "block",
        "blocks",
        "definition",
        "differentiable",
        "is_indexing",
        "location",
        "operands",
        "results",
        "symbols",
    )
    __match_args__ = ("definition", "operands", "attrs")

    def __init__(
        self, definition: Definition, operands: Sequence[Any], attrs: dict[str, Any], block: Block
    ) -> None:
        self.definition = definition
        self.operands = tuple(operands)
        self.attrs = attrs
        self.block: Block | None = block  # None once erased
        self.results: tuple[Value, ...] = ()
        self.blocks: tuple[Block, ...] = ()
        self.location = ""  # the line of code or the place in a file that made it
        self.differentiable = True  # False if it was made under `no_grad`
        self.is_indexing = False  # True for a gather of one slice, which eager code gets as a view
        self.symbols = sorted(sizes.symbols_in(tuple(attrs.values())), key=lambda s: s.serial)

    @property
    def result(self) -> Value:
        """The only result."""
        (result,) = self.results
        return result

    def inputs(self) -> list[Value]:
        """Return the values that this operation reads, not counting its blocks."""
        return [*flatten_operands(self.operands), *(symbol.origin for symbol in self.symbols)]

    def captures(self) -> list[Value]:
        """Return the outside values that its blocks read."""
        return list({value: None for block in self.blocks for value in block.captures()})

    def has_effects(self) -> bool:
        """Tell whether it, or anything in its blocks, does more than give results."""
        inner = (op for block in self.blocks for op in block.ops)
        return bool(self.definition.effects) or any(op.has_effects() for op in inner)

    def is_dead(self) -> bool:
        """Tell whether dropping it would change nothing."""
        if self.definition.is_interface:
            return False
        return not any(result.users for result in self.results) and not self.has_effects()

    def erase(self) -> None:
        """Unlink it, and whatever only it kept alive. `Block.sweep` then drops them."""
        doomed = [self]
        while doomed:
            op = doomed.pop()
            if op.block is None:
                continue
            op.block = None
            if op.definition.name == "builtin.constant":
                op.attrs = {}  # its data must not wait for the garbage collector
            doomed += (inner for block in op.blocks for inner in block.ops)
            for value in op.inputs():
                value.users.pop(op, None)
                if value.producer is not None and value.producer.is_dead():
                    doomed.append(value.producer)


class Block:
    """Operations in the order in which they run."""

    __slots__ = ("args", "ops", "outer")

    def __init__(self, arg_metas: Iterable[Meta] = (), outer: Block | None = None) -> None:
        self.outer = outer
        self.args = [Value(meta, self) for meta in arg_metas]
        self.ops: list[Operation] = []

    def append(
        self,
        definition: Definition,
        operands: Sequence[Any],
        attrs: dict[str, Any],
        result_metas: Iterable[Meta],
        blocks: Iterable[Block] = (),
    ) -> Operation:
        """Add an operation at the end, and return it."""
        op = Operation(definition, operands, attrs, self)
        op.results = tuple(Value(meta, self, op) for meta in result_metas)
        op.blocks = tuple(blocks)
        for value in op.inputs():
            value.users[op] = None
        self.ops.append(op)
        return op

    def sees(self, value: Value) -> bool:
        """Tell whether `value` belongs to this block or to one around it."""
        return value.block is self or (self.outer is not None and self.outer.sees(value))

    def walk(self) -> Iterator[Operation]:
        """Yield every operation, each before those in its blocks."""
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def captures(self) -> list[Value]:
        """Return the outside values that this block reads."""
        used = (value for op in self.ops for value in (*op.inputs(), *op.captures()))
        return list({value: None for value in used if value.block is not self})

    def sweep(self) -> None:
        """Drop erased and dead operations, here and in nested blocks."""
        for op in reversed(self.ops):
            for block in op.blocks:
                block.sweep()
            if op.block is not None and op.is_dead():
                op.erase()
        self.ops = [op for op in self.ops if op.block is not None]


VARIES = sizes.unknown()  # a length that is not the same for all the tensors that a Meta describes
UNWRITTEN = (sizes.unknown(),)  # the shape of an array that has never had an element
# They belong to a block of no Program, so that no value claims them and no attribute can use them.
Block([Meta((VARIES, *UNWRITTEN), dtypes.bool_, Layout.ARRAY)])


class Program:
    """A block, and the tensors that its `builtin.parameter` operations name."""

    def __init__(self) -> None:
        self.block = Block()
        self.parameters: dict[str, Any] = {}

    def inputs(self) -> dict[str, Value]:
        """Return the result of each `pd_op.data` by its name, in order."""
        return {op.attrs["name"]: op.result for op in self._named("pd_op.data")}

    def outputs(self) -> list[tuple[str, Value]]:
        """Return the name and the operand of each `pd_op.fetch`, in order."""
        return [(op.attrs["name"], op.operands[0]) for op in self._named("pd_op.fetch")]

    def has_lod(self) -> bool:
        """Tell whether any value has a LoD."""
        return any(value.meta.lod for op in self.block.walk() for value in op.results)

    def _named(self, name: str) -> list[Operation]:
        return [op for op in self.block.ops if op.definition.name == name]


def map_operands(function: Callable[[Any], object], operands: Iterable[Any]) -> tuple[Any, ...]:
    """Apply `function` to each operand, or to each item of one that is a tuple. None stays."""
    return tuple(
        [
            x if x is None else tuple(map(function, x)) if type(x) is tuple else function(x)
            for x in operands
        ]
    )


def flatten_operands(operands: Iterable[Any]) -> list[Any]:
    """Return the operands that are present, with tuples spread out."""
    return [item for x in operands if x is not None for item in (x if type(x) is tuple else (x,))]
