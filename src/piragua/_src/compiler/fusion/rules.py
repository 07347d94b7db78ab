"""The rules of fusion. To add one, write a predicate under the decision that it takes part in.

The pass asks each decision where it arises, and acts if any of its rules says yes. It sees to it
that fusions form no cycle and stay small, and that merged groups have one shape.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Generic, ParamSpec

from piragua._src.compiler.forms import DECODERS
from piragua._src.compiler.fusion.groups import FusionGroup, Member, Recomputation
from piragua._src.compiler.fusion.operation import FusionKind

Subjects = ParamSpec("Subjects")
_log = logging.getLogger("piragua.rewrite")
MAX_RECOMPUTED_COST = 16  # instructions
MAX_RECOMPUTED_READS = 2  # with more, storing the value moves fewer bytes


class Decision(Generic[Subjects]):
    """A question that the pass asks, and the rules that can answer it with yes."""

    def __init__(self) -> None:
        self.rules: dict[str, Callable[Subjects, bool]] = {}

    def rule(self, predicate: Callable[Subjects, bool]) -> Callable[Subjects, bool]:
        """Add a rule, under the name of its function."""
        self.rules[predicate.__name__] = predicate
        return predicate

    def __call__(self, *args: Subjects.args, **kwargs: Subjects.kwargs) -> bool:
        """Tell whether any rule says yes."""
        for name, predicate in self.rules.items():
            if predicate(*args, **kwargs):
                _log.debug("the fusion rule %s applies", name)
                return True
        return False


# May an elementwise op or a reduction join the group that computes one of its operands?
joins: Decision[[Member, FusionGroup]] = Decision()
# May the groups of two operands of one op become one? If not, the second goes to memory.
merges: Decision[[FusionGroup, FusionGroup]] = Decision()
# Should a group that is being closed take along another that is still open?
takes_sibling: Decision[[FusionGroup, FusionGroup]] = Decision()
# Should a tuned kernel compute its first operand's group for itself? Nothing else uses that group.
takes_prologue: Decision[[Member, FusionGroup]] = Decision()
# Should a tuned kernel get its own copy of the elementwise op that gives its first operand?
inlines: Decision[[Member, Member]] = Decision()
# Should a value that only fused expressions use be computed again by each, and not be stored?
rematerialises: Decision[[Recomputation]] = Decision()

DECISIONS = joins, merges, takes_sibling, takes_prologue, inlines, rematerialises


@joins.rule
def elementwise_chain(member: Member, group: FusionGroup) -> bool:
    """Elementwise ops of one shape share a loop."""
    return group.kind is FusionKind.LOOP and not member.axes and member.shape == group.shape


@joins.rule
def epilogue(member: Member, group: FusionGroup) -> bool:
    """Elementwise ops follow a tuned kernel while its results are in registers."""
    return group.kind is FusionKind.TUNED and not member.axes and member.shape == group.shape


@joins.rule
def reduce_as_computed(member: Member, group: FusionGroup) -> bool:
    """A reduction takes the elements of its operand as a loop computes them."""
    return group.kind is FusionKind.LOOP and bool(member.axes) and member.shape == group.shape


@joins.rule
def further_reduction(member: Member, group: FusionGroup) -> bool:
    """Reductions of the same axes share a kernel, as the two of softmax do."""
    return bool(member.axes) and member.axes == group.axes and member.shape == group.shape


@joins.rule
def after_row_reduction(member: Member, group: FusionGroup) -> bool:
    """Elementwise ops use a row's reduction while the row is in the cache."""
    if group.kind is not FusionKind.ROWS or member.axes:
        return False
    return member.shape in (group.shape, group.reduced_shape)


@joins.rule
def beside_column_reduction(member: Member, group: FusionGroup) -> bool:
    """The pass that reduces columns also does the other elementwise ops on what it reads."""
    return group.kind is FusionKind.COLUMNS and not member.axes and member.shape == group.shape


@merges.rule
def merge_with_loop(group: FusionGroup, other: FusionGroup) -> bool:
    """Any kernel can also do plain elementwise ops."""
    return FusionKind.LOOP in (group.kind, other.kind)


@merges.rule
def merge_reductions(group: FusionGroup, other: FusionGroup) -> bool:
    """Two groups that reduce the same axes in the same way make their passes together."""
    return bool(group.axes) and (group.kind, group.axes) == (other.kind, other.axes)


@takes_sibling.rule
def sibling_column_reductions(group: FusionGroup, other: FusionGroup) -> bool:
    """Columns are reduced in one pass, as the gradients of a norm's scale and bias are."""
    if group.kind is not FusionKind.COLUMNS or other.kind is not FusionKind.COLUMNS:
        return False
    return (group.axes, group.order) == (other.axes, other.order)


@takes_prologue.rule
def elementwise_prologue(member: Member, group: FusionGroup) -> bool:
    """A 1x1 convolution computes its elementwise operand, which then stays in the cache."""
    return group.kind is FusionKind.LOOP and group.order == member.traits.order


@takes_prologue.rule
def depthwise_prologue(member: Member, group: FusionGroup) -> bool:
    """It does the same with a depthwise convolution and its epilogue."""
    if group.head is None or not group.head.traits.can_be_prologue:
        return False
    return group.order == member.traits.order


@inlines.rule
def low_precision_operand(member: Member, producer: Member) -> bool:
    """A matmul or a convolution reads bfloat16 or int8 as it is stored."""
    return producer.op.definition in DECODERS and member.traits.reads_low_precision


@rematerialises.rule
def cheap_value(recomputation: Recomputation) -> bool:
    """A few instructions take less time than a store and a load."""
    is_quick = recomputation.cost <= MAX_RECOMPUTED_COST
    return is_quick and len(recomputation.reads) <= MAX_RECOMPUTED_READS
