"""Blocks, operations and values, under the names that Paddle's PIR gives their parts."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from piragua._src.control import arrays
from piragua._src.core.dtypes import DType
from piragua._src.core.errors import require_type
from piragua._src.core.meta import Layout, Meta
from piragua._src.core.names import unique_name
from piragua._src.dispatch import Symbolic, Tensor, opdef_of, structure
from piragua._src.dispatch.state import state, using
from piragua._src.dispatch.tensor import symbolic
from piragua._src.ir import program as ir
from piragua._src.ir.printer import print_operation, print_type
from piragua._src.nn.parameter import Parameter
from piragua._src.static import editing
from piragua._src.static.builder import ProgramCopy, StaticTracer, builder_of, owner_of


def _handle(value: ir.Value) -> Symbolic:
    owner = owner_of(value.block)
    return symbolic(value) if owner is None else owner.builder.handle(value)


def _value_in(block: ir.Block, tensor: Tensor) -> ir.Value:
    """Return the value of a tensor, or that of a parameter in the Program of `block`."""
    require_type(tensor, Tensor, "expected a tensor of the Program")
    return (tensor if isinstance(tensor, Symbolic) else builder_of(block).lift(tensor))._value


@contextlib.contextmanager
def inserting_before(builder: StaticTracer, anchor: ir.Operation | None) -> Iterator[None]:
    """Move the insertion point of a Program for the length of a block."""
    before = builder.insertion_point()
    if anchor is not before:
        builder.insert_before(anchor)
    try:
        yield
    finally:
        if builder.insertion_point() is not before:
            builder.insert_before(before)


@dataclasses.dataclass(frozen=True)
class Type:
    """The shape and dtype of a value. Two unknown lengths count as equal."""

    _meta: Meta = dataclasses.field(compare=False)
    _text: str

    @property
    def shape(self) -> list[int]:
        """The length of each axis, or -1 where it is unknown."""
        return [length if isinstance(length, int) else -1 for length in self._meta.shape]

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._meta.dtype

    def __repr__(self) -> str:
        return self._text


@dataclasses.dataclass(frozen=True)
class CloneOptions:
    """What `Operation.clone` copies. A copy here is always whole."""

    clone_regions: bool = True
    clone_operands: bool = True
    clone_successors: bool = True


class IrMapping:
    """Pairs values with their copies."""

    def __init__(self) -> None:
        self._copies: dict[ir.Value, Symbolic] = {}

    def add(self, value: Symbolic, copy: Symbolic) -> None:
        """Enter a pair."""
        self._copies[value._value] = copy

    def has(self, value: Symbolic) -> bool:
        """Tell whether `value` has a copy."""
        return value._value in self._copies

    def look_up(self, value: Symbolic) -> Symbolic:
        """Return the copy of `value`."""
        if not self.has(value):
            raise ValueError("the mapping has no copy of this value")
        return self._copies[value._value]

    def size(self) -> int:
        """Return the number of pairs."""
        return len(self._copies)


@dataclasses.dataclass(frozen=True)
class Block:
    """Operations in the order in which they run. Inside `with`, new ones are added to it."""

    _block: ir.Block
    _entered: list[contextlib.ExitStack] = dataclasses.field(
        default_factory=list, compare=False, repr=False
    )

    @property
    def ops(self) -> list[Operation]:
        """The operations."""
        return [*map(Operation, self._ops())]

    def _ops(self) -> list[ir.Operation]:
        if (owner := owner_of(self._block)) is not None:
            owner.builder.settle()
        return self._block.ops

    def _end(self) -> ir.Operation | None:
        """Return the `cf.yield`, which stays last. The outermost block has none."""
        return self._ops()[-1] if self._block.outer else None

    def __enter__(self) -> Block:
        builder, stack = builder_of(self._block), contextlib.ExitStack()
        stack.enter_context(inserting_before(builder, self._end()))
        stack.enter_context(builder.active())
        self._entered.append(stack)
        return self

    def __exit__(self, *exception: object) -> None:
        self._entered.pop().close()

    def remove_op(self, op: Operation) -> None:
        """Remove an operation whose results nothing uses."""
        if op._op.block is not self._block:
            raise ValueError(f"remove_op: this {op.name()} is not in the block")
        editing.remove(op._op)

    def move_op(self, op: Operation, offset: int) -> None:
        """Put an operation before the one that is at `offset` now."""
        ops = self._ops()
        editing.move(op._op, self._block, self._end() if offset == len(ops) else ops[offset])

    def move_op_to_block_end(self, op: Operation) -> None:
        """Make an operation the last one that this block computes."""
        editing.move(op._op, self._block, self._end())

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
        return Operation(self._ops()[0])

    def back(self) -> Operation:
        """Return the last operation."""
        return Operation(self._ops()[-1])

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

    def set_source(self, value: Tensor) -> None:
        """Make the operation take another value here."""
        op = self._owner._op
        editing.set_operand(op, self._index, _value_in(editing.block_of(op), value))

    def owner(self) -> Operation:
        """Return the operation that uses it."""
        return self._owner

    def index(self) -> int:
        """Return its place among the operands."""
        return self._index


@dataclasses.dataclass(frozen=True, eq=False)
class Operation:
    """One application of an op. A list of operands counts as its items."""

    _op: ir.Operation

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and other._op is self._op

    def __hash__(self) -> int:
        return hash(self._op)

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

    def get_output_names(self) -> list[str]:
        """Return names for its results: `out`, or `out_0` and so on if there are several."""
        count = self.num_results()
        return ["out"] if count == 1 else [f"out_{index}" for index in range(count)]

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

    def _attribute(self, name: str) -> Any:
        return self.attrs()[name]

    def _set_attribute(self, name: str, value: object) -> None:
        editing.set_attribute(self._op, name, value)

    int_attr = str_attr = _attribute
    set_bool_attr = set_int_attr = set_str_attr = set_int_array_attr = _set_attribute

    def replace_all_uses_with(self, values: Sequence[Tensor]) -> None:
        """Make the users of its results take `values` instead."""
        if len(values) != self.num_results():
            raise ValueError(f"{self.name()} has {self.num_results()} results, not {len(values)}")
        for old, new in zip(self._op.results, values, strict=True):
            editing.replace_uses(old, _value_in(old.block, new))

    def erase(self) -> None:
        """Remove it from its block. Nothing may use its results."""
        editing.remove(self._op)

    def move_before(self, other: Operation) -> None:
        """Put it just before another operation."""
        editing.move(self._op, editing.block_of(other._op), other._op)

    def clone(self, mapping: IrMapping, options: CloneOptions | None = None) -> Operation:
        """Add a copy at the insertion point, on the copies of its inputs, and enter its results."""
        builder, source = state.tracer, builder_of(editing.block_of(self._op))
        if not isinstance(builder, StaticTracer):
            raise RuntimeError("Operation.clone needs static mode: call enable_static() first")
        options = options or CloneOptions()
        if not options.clone_operands or (self._op.blocks and not options.clone_regions):
            raise NotImplementedError("Operation.clone always copies operands and regions")
        op, copy = self._op, ProgramCopy(source.program.parameters, {})
        for value in (*op.inputs(), *op.captures()):
            copy.tensors[value] = mapping._copies.get(value, source.handle(value))
        with using(grad_enabled=True):
            copy.run(editing.block_of(op), {op}, builder)
        copies = [builder.lift(copy.tensors[value]) for value in op.results]
        mapping._copies.update(zip(op.results, copies, strict=True))
        made = copies[0]._value.producer if copies else None
        return Operation(made or builder.block.ops[-1])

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

    @property
    def id(self) -> str:
        """A text that no other value has."""
        return str(id(self._value))

    def type(self) -> Type:
        """Return its shape and dtype."""
        return Type(self.meta, print_type(self.meta))

    def initialized(self) -> bool:
        """Tell whether it stands for a value."""
        return hasattr(self, "_value")

    def index(self) -> int:
        """Return its place among the results of its operation, or the arguments of its block."""
        value = self._value
        return (value.producer.results if value.producer else value.block.args).index(value)

    def is_same(self, other: Any) -> bool:
        """Tell whether `other` is the same value of the Program."""
        if isinstance(other, Tensor) and not isinstance(other, Symbolic):
            owner = owner_of(self._value.block)
            return owner is not None and owner.builder.holder(self._value) is other
        return isinstance(other, Symbolic) and other._value is self._value

    def first_use(self) -> OpOperand | None:
        """Return one of its uses, if it has any."""
        uses = (use for op in self._value.readers() for use in Operation(op).operands())
        return next((use for use in uses if self.is_same(use.source())), None)

    def replace_all_uses_with(self, other: Tensor) -> None:
        """Make every operation that takes it take `other`."""
        editing.replace_uses(self._value, _value_in(self._value.block, other))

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


def _as_value(name: str) -> Any:
    """Return a method for parameters, which are values too while a Program is being built."""

    @functools.wraps(getattr(Symbolic, name))
    def method(parameter: Parameter, *args: Any) -> Any:
        if state.tracer is None:
            raise RuntimeError(f"{name} needs static mode: call enable_static() first")
        return getattr(state.tracer.lift(parameter), name)(*args)

    return method


def _is_same(parameter: Parameter, other: Any) -> bool:
    """Tell whether `other` is this parameter, or its value in a Program."""
    is_value: bool = isinstance(other, Symbolic)
    return bool(other.is_same(parameter)) if is_value else other is parameter


for _name in ("all_used_ops", "get_defining_op", "replace_all_uses_with", "use_empty"):
    setattr(Parameter, _name, _as_value(_name))
setattr(Parameter, "is_same", _is_same)  # noqa: B010
