"""What the rules of fusion look at: operations, the groups that they form, and their kernels."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator
from typing import NamedTuple

from piragua._src.compiler.fusion.operation import FusionKind, Order
from piragua._src.core.sizes import Shape
from piragua._src.ir.program import Operation, Value


class Role(enum.Enum):
    """What a back end makes of an operation."""

    FUSIBLE = enum.auto()  # a part of a fused expression
    TUNED = enum.auto()  # a kernel that ends in a fused expression
    OPAQUE = enum.auto()  # kernels that take part in no fusion, or no generated code at all
    MOVEMENT = enum.auto()  # a view, a copy or a constant


class KernelTraits(NamedTuple):
    """What a back end says of one operation."""

    role: Role
    order: Order | None = None  # of its result, if the kernel decides that
    cost: int = 0  # the instructions for each element of an elementwise op
    takes_epilogue: bool = True  # False if its result should go straight to memory
    takes_prologue: bool = False  # whether it can compute its first operand, a block at a time
    can_be_prologue: bool = False  # whether such a kernel can do this one for itself
    reads_low_precision: bool = False  # whether it can decode its first operand
    walks_down_columns: bool = False  # whether a short column can be reduced as a row is


Describe = Callable[[Operation], KernelTraits]


class Member(NamedTuple):
    """An operation, with what the rules need to know of it."""

    op: Operation
    traits: KernelTraits
    # The indices that it runs over: its result's, or the operand's for a reduction. Lengths that
    # must be equal at run time are equal here.
    shape: Shape
    axes: tuple[int, ...]  # those that it reduces


@dataclasses.dataclass(eq=False)
class FusionGroup:
    """Operations that will be one fusion. It is open until something needs it in memory."""

    shape: Shape
    kind: FusionKind = FusionKind.LOOP
    order: Order | None = None  # None until a kernel or an operand decides it
    axes: tuple[int, ...] = ()  # those that its reductions run over
    head: Member | None = None  # the tuned kernel
    prologue: FusionGroup | None = None  # what the head computes for itself
    members: dict[Value, Member] = dataclasses.field(default_factory=dict)  # by their results

    @property
    def reduced_shape(self) -> Shape:
        """The shape of its reductions' results."""
        return tuple(1 if n in self.axes else length for n, length in enumerate(self.shape))

    def holds(self, op: Operation) -> bool:
        """Tell whether an operation is a member."""
        return bool(op.results) and op.results[0] in self.members

    def outside_users(self, value: Value) -> Iterator[Operation]:
        """Yield the users of a member's result that are not members."""
        return (user for user in value.users if not self.holds(user))

    def absorb(self, other: FusionGroup) -> None:
        """Take over the members of a group of the same shape. Neither uses the other."""
        self.members = other.members | self.members
        if other.kind is FusionKind.LOOP:
            self.order = self.order or other.order
            return
        self.kind, self.order, self.axes = other.kind, other.order, other.axes
        self.head, self.prologue = other.head, other.prologue


class Recomputation(NamedTuple):
    """What it takes to compute a value again, from values that are in memory."""

    cost: int  # instructions for each element
    reads: frozenset[Value]  # the operands that are as large as the value
