"""Blocks, operations and values, under the names that Paddle's PIR gives their parts."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from piragua._src.control import arrays
from piragua._src.core.meta import Layout
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Symbolic, Tensor, opdef_of, structure
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ir import program as ir
from piragua._src.ir.printer import print_operation
from piragua._src.static.builder import RootBlock


def owner_of(block: ir.Block) -> Any:
    """Return the `static.Program` that a block is part of, or None."""
    while block.outer is not None:
        block = block.outer
    return block.owner if isinstance(block, RootBlock) else None


def _handle(value: ir.Value) -> Symbolic:
    owner = owner_of(value.block)
    return symbolic(value) if owner is None else owner.builder.handle(value)


@dataclasses.dataclass(frozen=True)
class Block:
    """Operations in the order in which they run."""

    _block: ir.Block

    @property
    def ops(self) -> list[Operation]:
        """The operations."""
        return [Operation(op) for op in self._block.ops]

    @property
    def program(self) -> Any:
        """The Program that it is part of."""
        return owner_of(self._block)

    @property
    def parent_block(self) -> Block | None:
        """The block around it."""
        return Block(self._block.outer) if self._block.outer else None

    @property
    def parent_op(self) -> Operation | None:
        """The loop or branch that it belongs to."""
        around = self._block.outer.ops if self._block.outer else []
        return next((Operation(op) for op in around if self._block in op.blocks), None)

    def args(self) -> list[Symbolic]:
        """Return its arguments: in the body of a loop, the variables."""
        return [*map(_handle, self._block.args)]

    def front(self) -> Operation:
        """Return the first operation."""
        return Operation(self._block.ops[0])

    def back(self) -> Operation:
        """Return the last operation."""
        return Operation(self._block.ops[-1])

    def empty(self) -> bool:
        """Tell whether it has no operation."""
        return not self._block.ops

    def num_ops(self) -> int:
        """Return the number of operations, not counting those in nested blocks."""
        return len(self._block.ops)

    __len__ = num_ops

    def all_parameters(self) -> list[Tensor]:
        """Return the parameters of its Program."""
        return self.program.all_parameters()

    def var(self, name: str) -> Tensor:
        """Return the input, parameter or result called `name`."""
        return self.program.find(name)


@dataclasses.dataclass(frozen=True)
class OpOperand:
    """One use of a value."""

    _owner: Operation
    _index: int

    def source(self) -> Symbolic:
        """Return the value."""
        return self._owner.operand_source(self._index)

    def owner(self) -> Operation:
        """Return the operation that uses it."""
        return self._owner

    def index(self) -> int:
        """Return its place among the operands."""
        return self._index


@dataclasses.dataclass(frozen=True)
class Operation:
    """One application of an op. A list of operands counts as its items."""

    _op: ir.Operation

    def name(self) -> str:
        """Return the op's name, such as `pd_op.add`."""
        return self._op.definition.name

    def id(self) -> int:
        """Return a number that no other operation has."""
        return id(self._op)

    def operands_source(self) -> list[Symbolic]:
        """Return the values that it takes."""
        return [*map(_handle, ir.flatten_operands(self._op.operands))]

    def operand_source(self, index: int) -> Symbolic:
        """Return one of the values that it takes."""
        return self.operands_source()[index]

    def operands(self) -> list[OpOperand]:
        """Return its uses of values."""
        return [OpOperand(self, index) for index in range(self.num_operands())]

    def operand(self, index: int) -> OpOperand:
        """Return one of its uses of values."""
        return self.operands()[index]

    def num_operands(self) -> int:
        """Return the number of values that it takes."""
        return len(ir.flatten_operands(self._op.operands))

    def get_input_names(self) -> list[str]:
        """Return the op's names for its operands."""
        return list(opdef_of(self._op).operand_names)

    def results(self) -> list[Symbolic]:
        """Return the values that it gives."""
        return [*map(_handle, self._op.results)]

    def result(self, index: int) -> Symbolic:
        """Return one of the values that it gives."""
        return self.results()[index]

    def num_results(self) -> int:
        """Return the number of values that it gives."""
        return len(self._op.results)

    def attrs(self) -> dict[str, Any]:
        """Return its attributes by name."""
        attrs = {key: list(x) if isinstance(x, tuple) else x for key, x in self._op.attrs.items()}
        return attrs | {"stop_gradient": [result.stop_gradient for result in self._op.results]}

    def get_attr_names(self) -> list[str]:
        """Return the names of the op's attributes."""
        return list(self._op.attrs)

    def has_attr(self, name: str) -> bool:
        """Tell whether it has an attribute called `name`."""
        return name in self.attrs()

    def blocks(self) -> Iterator[Block]:
        """Yield its blocks."""
        return map(Block, self._op.blocks)

    def num_regions(self) -> int:
        """Return the number of its regions, each of which is one block."""
        return len(self._op.blocks)

    def get_parent_block(self) -> Block | None:
        """Return the block that it is in."""
        return Block(self._op.block) if self._op.block else None

    @property
    def callstack(self) -> list[str]:
        """The line that made it."""
        return [self._op.location]

    def as_while_op(self) -> WhileOp:
        """Return it as a loop."""
        return WhileOp(self._checked("pd_op.while"))

    def as_if_op(self) -> IfOp:
        """Return it as a branch."""
        return IfOp(self._checked("pd_op.if"))

    def _checked(self, name: str) -> ir.Operation:
        if self.name() != name:
            raise ValueError(f"{self.name()} is not {name}")
        return self._op

    def __repr__(self) -> str:
        return print_operation(self._op)


class _WithBlocks(Operation):
    def cond(self) -> Symbolic:
        """Return the condition."""
        return self.operand_source(0)

    def as_operation(self) -> Operation:
        """Return it as a plain operation."""
        return Operation(self._op)


class WhileOp(_WithBlocks):
    """A `pd_op.while`."""

    def body(self) -> Block:
        """Return the block that each iteration runs."""
        return Block(self._op.blocks[0])

    def block_arguments(self) -> list[Symbolic]:
        """Return the variables, as the body sees them."""
        return self.body().args()


class IfOp(_WithBlocks):
    """A `pd_op.if`."""

    def true_block(self) -> Block:
        """Return the block that runs if the condition holds."""
        return Block(self._op.blocks[0])

    def false_block(self) -> Block:
        """Return the block that runs otherwise."""
        return Block(self._op.blocks[1])


class _StaticMembers(Symbolic):
    @property
    def name(self) -> str:
        """The name by which it can be fetched. It gets an automatic one when first asked."""
        if self._name is None:
            maker = self._value.producer
            key = {structure.data: "name", structure.parameter: "parameter_name"}
            if maker is not None and maker.definition in key:
                return maker.attrs[key[maker.definition]]
            self.name = unique_name("tmp")
        return str(self._name)

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        if (owner := owner_of(self._value.block)) is not None:
            owner.named[name] = self

    @property
    def block(self) -> Block:
        """The block that it belongs to."""
        return Block(self._value.block)

    @property
    def lod_level(self) -> int:
        """The number of levels of sequences."""
        return len(self.meta.lod)

    def is_same(self, other: Any) -> bool:
        """Tell whether `other` is the same value of the Program."""
        return isinstance(other, Symbolic) and other._value is self._value

    def get_defining_op(self) -> Operation | None:
        """Return the operation that gives it, or None for the argument of a block."""
        return Operation(self._value.producer) if self._value.producer else None

    def all_used_ops(self) -> list[Operation]:
        """Return the operations that take it."""
        return [*map(Operation, self._value.users)]

    def use_empty(self) -> bool:
        """Tell whether nothing takes it."""
        return not self._value.users

    def has_one_use(self) -> bool:
        """Tell whether it is taken exactly once."""
        return sum(op.inputs().count(self._value) for op in self._value.users) == 1

    def is_dense_tensor_type(self) -> bool:
        """Tell whether it is a plain tensor."""
        return self.meta.layout is Layout.DENSE

    def is_dense_tensor_array_type(self) -> bool:
        """Tell whether it is a tensor array."""
        return self.meta.layout is Layout.ARRAY

    append = arrays.array_append
    pop = arrays.array_pop


for _name, _member in vars(_StaticMembers).items():
    if not _name.startswith("__"):
        setattr(Symbolic, _name, _member)
