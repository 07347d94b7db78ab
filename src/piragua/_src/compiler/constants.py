"""Patterns that compute now what does not depend on a run."""

from __future__ import annotations

from collections.abc import Sequence

from piragua._src.core import sizes
from piragua._src.core.meta import Layout
from piragua._src.dispatch import Tensor, structure, wrap
from piragua._src.ir.program import Operation, Value, flatten_operands, map_operands
from piragua._src.ir.rewriter import Builder, Pattern, pattern
from piragua._src.kernels.constants import Constant
from piragua._src.ops.basic import full, full_int_array, reshape

_MOST_GROWTH = 1 << 16  # elements; a larger constant is better made by each run
_LEAVES = (structure.constant, structure.data, structure.parameter, full)


def is_ours(op: Operation) -> bool:
    """Tell whether the compiler may replace an operation: not if a user gave it a kernel."""
    return not any(kernel.is_from_user for kernel in op.definition.kernels)


def is_constant(value: Value) -> bool:
    """Tell whether `value` is data in the Program, or a known number in a known shape."""
    op = value.producer
    return op is not None and op.definition in (structure.constant, full) and not op.symbols


def tensor_of(value: Value) -> Tensor:
    """Return the data of a constant, without a copy."""
    assert value.producer is not None
    attrs = value.producer.attrs
    return (
        full(*attrs.values()) if value.producer.definition is full else wrap(attrs["value"].array)
    )


@pattern()
def fold_constants(op: Operation, build: Builder) -> Sequence[Value] | None:
    """An operation on constants is a constant."""
    operands = flatten_operands(op.operands)
    if op.definition in _LEAVES or op.blocks or op.symbols or op.definition.effects:
        return None
    if not op.results or not all(map(is_constant, operands)):
        return None
    metas = [result.meta for result in op.results]
    if any(m.layout is not Layout.DENSE or m.lod or not sizes.is_known(m.shape) for m in metas):
        return None
    held = sum(x.meta.numel for x in operands if x.producer.definition is structure.constant)
    if max(value.meta.numel for value in (*operands, *op.results)) > held + _MOST_GROWTH:
        return None
    try:
        attrs = tuple(op.attrs.values())
        results = op.definition.replay(map_operands(tensor_of, op.operands), attrs, ())
    except (TypeError, ValueError, IndexError, ArithmeticError, NotImplementedError):
        return None  # a run that gets there reports it
    return [build(structure.constant, Constant(result._array)) for result in results]


def fold_all_but(definition: object) -> Pattern:
    """Return `fold_constants`, for all ops but one."""
    fold = fold_constants.rewrite
    return pattern()(lambda op, build: None if op.definition is definition else fold(op, build))


@pattern()
def compute_from_sizes(op: Operation, build: Builder) -> Value | None:
    """Shape arithmetic needs none of the tensors that it was written with."""
    if len(op.results) != 1 or not flatten_operands(op.operands) or op.has_effects():
        return None
    result = op.result
    if result.content is None or result.symbols or result.meta.lod:
        return None
    if not all(symbol.is_length for symbol in sizes.symbols_in(result.content)):
        return None  # reading data as sizes would interrupt a plan
    if len(set(result.content)) == 1:
        return build(full, result.meta.shape, result.content[0], result.meta.dtype)
    if op.definition is reshape and op.operands[0].producer.definition is full_int_array:
        return None
    flat = build(full_int_array, result.content, result.meta.dtype)
    return flat if result.meta.rank == 1 else build(reshape, flat, result.meta.shape)


PATTERNS = [fold_constants, compute_from_sizes]
