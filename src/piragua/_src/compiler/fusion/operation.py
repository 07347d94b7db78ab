"""The ops that the fusion pass writes, and what their blocks may hold."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from piragua._src.core.meta import Meta
from piragua._src.dispatch import Array, OpDef, Tensor, op
from piragua._src.dispatch.attributes import Ints
from piragua._src.ir.program import Operation, flatten_operands
from piragua._src.ir.verifier import agree
from piragua._src.ops.basic import cast, sum_to
from piragua._src.ops.elementwise import Elementwise
from piragua._src.ops.reduction import Reduction

Order: TypeAlias = "tuple[int, ...]"  # the axes, from the outermost in memory to the innermost


class FusionKind(enum.Enum):
    """What makes the loops of a fusion."""

    LOOP = "loop"  # nothing but elementwise ops
    TUNED = "tuned"  # a tuned kernel; the ops before it are its prologue, the rest its epilogue
    ROWS = "rows"  # reductions over the innermost axis or a short one; other ops may use them
    COLUMNS = "columns"  # reductions of other axes; only `combine_partials` uses them


class _FusionOp(OpDef[Sequence[Tensor]]):
    """An op that gives what its one block yields."""

    def infer(self, operands: Sequence[object], attrs: Mapping[str, object]) -> None:
        """Leave the results to the block."""

    def replay(
        self,
        operands: tuple[object, ...],
        attrs: tuple[object, ...],
        blocks: Sequence[Callable[[], Sequence[Tensor]]],
    ) -> Sequence[Tensor]:
        """Run the block op by op. Under a tracer, that undoes the fusion."""
        return blocks[0]()

    def fault_in_blocks(self, operation: Operation) -> str | None:
        """Return why no kernel can be made of the block, if that is so."""
        return _fault_in_yield(operation) or _fault_in_members(operation)


def _fusion(kind: str, order: Ints) -> None:
    """Operations that share a kernel. Its loops, and the results in memory, follow `order`."""


fusion = _FusionOp(_fusion, name="piragua.fusion")


@op(name="piragua.combine_partials", is_view=True)
def combine_partials(x: Meta) -> Meta:
    """Return `x`, a reduction of columns, which generated code has so far for each block of rows.

    Combining those blocks takes a second kernel, which can have an epilogue.
    """
    return x


@combine_partials.reference
def _(x: Array) -> Array:
    return x


def is_elementwise(operation: Operation) -> bool:
    """Tell whether an operation applies a scalar function at each index."""
    return isinstance(operation.definition, Elementwise) or operation.definition is cast


def is_fusible(operation: Operation) -> bool:
    """Tell whether an operation can be in a fused expression, and so needs no operand in memory."""
    definition = operation.definition
    return is_elementwise(operation) or isinstance(definition, Reduction) or definition is sum_to


def reduced_axes(operation: Operation) -> tuple[int, ...]:
    """Return the axes that an operation reduces, but for those of length 1."""
    if isinstance(operation.definition, Reduction):
        axes = sorted(operation.attrs["axis"])
    elif operation.definition is sum_to:
        axes = [axis for axis, length in enumerate(operation.result.meta.shape) if length == 1]
    else:
        return ()
    shape = operation.operands[0].meta.shape
    return tuple(axis for axis in axes if shape[axis] != 1)


def split_at_kernel(ops: Sequence[Operation]) -> tuple[Sequence[Operation], Sequence[Operation]]:
    """Return the prologue, and then the last tuned kernel with its epilogue."""
    start = max((n for n, inner in enumerate(ops) if not is_fusible(inner)), default=0)
    return ops[:start], ops[start:]


def _fault_in_yield(operation: Operation) -> str | None:
    if len(operation.blocks) != 1:
        return "must have one block"
    (block,) = operation.blocks
    yielded = block.ops[-1].operands[0]
    if not yielded or any(value.block is not block for value in yielded):
        return "must yield values that its block computes"
    metas = [value.meta for value in yielded]
    declared = [result.meta for result in operation.results]
    if len(metas) != len(declared) or not all(map(agree, metas, declared)):
        return "yields other types than it is declared to give"
    return None


def _fault_in_members(operation: Operation) -> str | None:
    *ops, end = operation.blocks[0].ops
    prologue, main = split_at_kernel(ops)
    reductions = [inner for inner in ops if reduced_axes(inner)]
    if not is_fusible(main[0]):
        kinds = [] if reductions else [FusionKind.TUNED]
    else:
        kinds = [FusionKind.ROWS, FusionKind.COLUMNS] if reductions else [FusionKind.LOOP]
    if operation.attrs["kind"] not in [kind.value for kind in kinds]:
        return f"does not hold what one of the kind {operation.attrs['kind']} does"
    if sorted(operation.attrs["order"]) != list(range(operation.results[0].meta.rank)):
        return "has an order that does not list each axis once"
    if len(set(map(reduced_axes, reductions))) > 1:
        return "reduces different axes"
    is_columns = operation.attrs["kind"] == FusionKind.COLUMNS.value
    if is_columns and any(list(inner.result.users) != [end] for inner in reductions):
        return "uses a reduction of columns before its partial results are combined"
    if not all(map(is_fusible, prologue[1:])):
        return "has a tuned kernel that does not start its prologue"
    if _uses_prologue(prologue, [*main, end]):
        return "uses its prologue for more than the kernel's first operand"
    return None


def _uses_prologue(prologue: Sequence[Operation], rest: Sequence[Operation]) -> bool:
    read = [x for inner in rest for x in flatten_operands(inner.operands)]
    return any(x.producer in prologue for x in read[1:])
